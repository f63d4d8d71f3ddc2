//! Requests that are too large or too frequent are refused, and the refusals are counted.

use std::io::{Read, Write};
use std::net::TcpStream;

use gpuledger::server::limits::*;

use super::*;

/// Sends only the request line and headers in `head`, and returns all that the server sends back.
fn send_raw(server: &TestServer, head: &str) -> String {
    let mut stream = TcpStream::connect(&server.address).unwrap();
    write!(stream, "{head}\r\nconnection: close\r\n\r\n").unwrap();

    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn what_is_too_large_is_refused_before_it_is_read() {
    let server = TestServer::start(Ledger::in_memory().unwrap(), "");
    let admin = server.role_token(Role::Admin);
    let post = |path: &str, token: &str, bytes: usize| {
        send_raw(&server, &format!("POST {path} HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-length: {bytes}"))
    };
    let batch = encoded_batch(1, 1, []).path_and_query();
    for (response, status, words) in [
        (post("/api/v1/credits", &admin, 65_537), 413, "at most 65536 bytes"),
        (post(&batch, &admin, (32 << 20) + 1), 413, "at most 33554432 bytes"),
        (post(&batch, "wrong", 1 << 20), 401, "no such token"),
        (send_raw(&server, &format!("GET /?{} HTTP/1.1", "a".repeat(8_192))), 414, "8192 bytes"),
        (send_raw(&server, &format!("GET / HTTP/1.1\r\nx: {}", "a".repeat(40_000))), 431, ""),
    ] {
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(words), "{response}");
    }
    assert!(server.get(&admin, "/metrics").text.contains("gpuledger_http_refused_requests_total{reason=\"size\"} 3\n"));
}

#[test]
fn one_caller_that_asks_too_often_is_refused_and_no_other() {
    let server = TestServer::start(Ledger::in_memory().unwrap(), "");
    let eager = server.role_token(Role::Viewer);
    let patient = server.role_token(Role::Viewer);

    for token in [eager.as_str(), "wrong"] {
        // The requests are pipelined, so that they come faster than the limit however slow the machine is.
        let request = format!("GET /api/v1/else HTTP/1.1\r\nauthorization: Bearer {token}");
        let responses = send_raw(&server, &vec![request; 500].join("\r\n\r\n"));
        let first_refused = responses
            .split("HTTP/1.1 ")
            .skip(1)
            .position(|response| response.starts_with("429") && response.contains("retry-after: 1"));
        assert!(first_refused >= Some(200), "{first_refused:?}");
        assert_eq!([server.get(&patient, "/api/v1/tokens").status, server.get(NO_TOKEN, "/health").status], [200; 2]);
    }
}

#[test]
fn the_manual_states_the_limits() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/api.md")).unwrap();
    for words in [
        format!("| {} KiB | 414", MAX_URL_BYTES >> 10),
        format!("| {} KiB | 431", gpuledger_service::http::server::MAX_HEADER_BYTES >> 10),
        format!("| {} KiB; a batch {} MiB | 413", MAX_BODY_BYTES >> 10, gpuledger_model::wire::MAX_BATCH_BYTES >> 20),
        format!("| {} MiB | 503", MAX_PENDING_BATCH_BYTES >> 20),
        format!("| {} a second, and {} at once | 429", REQUEST_RATE.per_second, REQUEST_RATE.burst),
        format!("| {} a second, and {} at once | 429", BATCH_RATE.per_second, BATCH_RATE.burst),
        format!("| {}; the next waits {} s | 503", gpuledger::ingest::MAX_PENDING_BATCHES, QUEUE_TIMEOUT.as_secs()),
        format!("| {} s | 408", BODY_TIMEOUT.as_secs()),
        format!("| {} s | 504", REPORT_TIMEOUT.as_secs()),
        format!(
            "| {MAX_REPORTS} in all, {MAX_TENANT_REPORTS} for all tenants together, and 1 for each tenant; \
             the next waits {} s | 503",
            QUEUE_TIMEOUT.as_secs()
        ),
    ] {
        assert!(page.contains(&words), "{words}");
    }
}

#[test]
fn a_batch_that_gets_no_permit_is_told_to_retry_and_is_then_stored() {
    let server = TestServer::start(Ledger::in_memory().unwrap(), "");
    let batch = encoded_batch(1, 1, [exclusive("T4", "a", "2025-10-01 00:00", 60)]);
    let headers = [("content-type", gpuledger_model::wire::delivery::CONTENT_TYPE)];
    let deliver = || server.send("POST", &batch.path_and_query(), &headers, &batch.body);

    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let mut permits = Vec::new();
    for _ in 0..gpuledger::ingest::MAX_PENDING_BATCHES {
        permits.push(runtime.block_on(server.committer.acquire_permit()).unwrap());
    }
    let response = deliver();
    assert!(response.headers.contains_key("retry-after"));
    response.assert_error(503, "busy");

    permits.pop();
    assert_eq!(deliver().json()["outcome"], "stored");
}
