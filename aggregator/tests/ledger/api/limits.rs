//! What is too large or too frequent is refused, and counted.

use std::io::{Read, Write};
use std::net::TcpStream;

use gpuledger::server::api::limits::*;

use super::*;

/// The answer to a head whose body never comes.
fn answer_to(served: &Served, head: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(&served.address).unwrap(), String::new());
    write!(stream, "{head}\r\nconnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn what_is_too_large_is_refused_before_it_is_read() {
    let served = Served::start(Ledger::in_memory().unwrap(), "");
    let admin = served.token(Grant::of(Role::Admin));
    let post = |path: &str, token: &str, bytes: usize| {
        answer_to(&served, &format!("POST {path} HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-length: {bytes}"))
    };
    let batch = parcel(1, 1, []).path_and_query();
    for (answer, status, words) in [
        (post("/api/v1/credits", &admin, 65_537), 413, "at most 65536 bytes"),
        (post(&batch, &admin, (32 << 20) + 1), 413, "at most 33554432 bytes"),
        (post(&batch, "wrong", 1 << 20), 401, "no such token"),
        (answer_to(&served, &format!("GET /?{} HTTP/1.1", "a".repeat(8_192))), 414, "8192 bytes"),
        (answer_to(&served, &format!("GET / HTTP/1.1\r\nx: {}", "a".repeat(40_000))), 431, ""),
    ] {
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(words), "{answer}");
    }
    assert!(served.get(&admin, "/metrics").text.contains("gpuledger_http_refused_requests_total{reason=\"size\"} 3\n"));
}

#[test]
fn one_caller_that_asks_too_often_is_refused_and_no_other() {
    let served = Served::start(Ledger::in_memory().unwrap(), "");
    let [eager, patient] = [(); 2].map(|()| served.token(Grant::of(Role::Viewer)));
    for token in [eager.as_str(), "wrong"] {
        // They are sent at once, so that however slow the machine is, they come faster than the limit.
        let request = format!("GET /api/v1/else HTTP/1.1\r\nauthorization: Bearer {token}");
        let answers = answer_to(&served, &vec![request; 500].join("\r\n\r\n"));
        let first =
            answers.split("HTTP/1.1 ").skip(1).position(|own| own.starts_with("429") && own.contains("retry-after: 1"));
        assert!(first >= Some(200), "{first:?}");
        assert_eq!([served.get(&patient, "/api/v1/tokens").status, served.get("", "/health").status], [200; 2]);
    }
}

#[test]
fn the_manual_states_the_limits() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/api.md")).unwrap();
    for words in [
        format!("| {} KiB | 414", MOST_URL_BYTES >> 10),
        format!("| {} KiB | 431", gpuledger_service::http::server::MOST_HEAD_BYTES >> 10),
        format!("| {} KiB; a batch {} MiB | 413", MOST_BODY_BYTES >> 10, gpuledger_model::wire::MAX_BATCH_BYTES >> 20),
        format!("| {} MiB | 503", MOST_BATCH_BYTES_IN_HAND >> 20),
        format!("| {} a second, and {} at once | 429", RATE.0, RATE.1),
        format!("| {} a second, and {} at once | 429", BATCH_RATE.0, BATCH_RATE.1),
        format!("| {}; the next waits {} s | 503", gpuledger::ingest::PLACES, WAIT_TIME.as_secs()),
        format!("| {} s | 408", BODY_TIME.as_secs()),
        format!("| {} s | 504", REPORT_TIME.as_secs()),
        format!(
            "| {REPORTS}, of which tenants have {TENANTS_REPORTS}, and each one; the next waits {} s | 503",
            WAIT_TIME.as_secs()
        ),
    ] {
        assert!(page.contains(&words), "{words}");
    }
}

#[test]
fn a_batch_that_finds_no_place_is_told_to_come_back_and_is_then_taken() {
    let (served, mut places) = (Served::start(Ledger::in_memory().unwrap(), ""), Vec::new());
    let batch = parcel(1, 1, [exclusive("T4", "a", "2025-10-01 00:00", 60)]);
    let headers = [("content-type", gpuledger_model::wire::delivery::CONTENT_TYPE)];
    let deliver = || served.send("POST", &batch.path_and_query(), &headers, &batch.body);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for _ in 0..gpuledger::ingest::PLACES {
        places.push(runtime.block_on(served.committer.place()).unwrap());
    }
    let answer = deliver();
    assert!(answer.headers.contains_key("retry-after"));
    answer.refused(503, "busy");
    places.pop();
    assert_eq!(deliver().json()["outcome"], "stored");
}
