//! Backfills from servers and proxies that fail.

use axum::body::{Body, Bytes};
use axum::response::Response;
use serde_json::{Value, json};

use super::prometheus::{Prometheus, Query, series};
use super::{GPU, POD, hours, ten_hours};
use crate::commands::TestFolder;
use crate::loopback::response;

/// A header that asks for an immediate retry, so that the test does not wait.
const RETRY_AT_ONCE: &[(&str, &str)] = &[("Retry-After", "0")];

/// Asserts that a backfill reads all ten hours despite `fault`. Returns the length of each query's range, in seconds.
#[track_caller]
fn assert_reads_everything(
    flags: &str,
    fault: impl Fn(&Query) -> Option<Response> + Send + Sync + 'static,
) -> Vec<i64> {
    let folder = TestFolder::new("", []);
    let prometheus = Prometheus::with_faults([ten_hours()], fault);
    folder.run(&prometheus.backfill(flags));
    assert_eq!(hours(&folder), "maple 10");
    prometheus.lengths_s()
}

/// Returns an answer that has lost its series, and says so under `key`.
fn partial(query: &Query, key: &str, value: &Value) -> Response {
    let mut answer = query.answer.clone();
    answer["data"]["result"] = json!([]);
    answer[key] = value.clone();
    response(200, RETRY_AT_ONCE, answer.to_string())
}

fn signs_of_a_partial_answer() -> [(&'static str, Value); 2] {
    [("warnings", json!(["receive series from Addr: 10.0.0.7:10901: rpc error"])), ("isPartial", json!(true))]
}

#[test]
fn a_page_that_fails_once_is_asked_for_again() {
    for (status, body) in [
        (503, "Service Unavailable"),
        (502, "<html>Bad Gateway</html>"),
        (500, r#"{"status":"error","errorType":"internal","error":"failed to fetch some blocks"}"#),
        (429, "too many outstanding requests"),
        (200, r#"{"status":"success","data":{"resultType":"matrix","result":[{"metric":"#),
    ] {
        let lengths =
            assert_reads_everything("", move |query| (query.number == 1).then(|| response(status, &[], body)));
        assert_eq!(lengths[1], lengths[2]);
    }
}

#[test]
fn a_server_that_fails_every_other_query_is_still_read_in_long_pages() {
    let lengths =
        assert_reads_everything("", |query| query.number.is_multiple_of(2).then(|| response(503, RETRY_AT_ONCE, "")));
    assert!(lengths.len() < 20, "{lengths:?}");
}

#[test]
fn pages_shrink_to_what_a_proxy_lets_through_and_seldom_try_more() {
    for status in [504, 502] {
        let lengths = assert_reads_everything("", move |query| {
            (query.length_s > 1_000).then(|| response(status, RETRY_AT_ONCE, ""))
        });
        let failed = lengths.iter().filter(|&&length| length > 1_000).count();
        assert!(failed <= 12 && lengths.len() < 120, "{lengths:?}");
    }
}

#[test]
fn an_answer_that_never_ends_is_given_up_for_a_shorter_page() {
    let endless = || Body::from_stream(futures_util::stream::pending::<Result<Bytes, std::io::Error>>());
    let lengths = assert_reads_everything("--timeout 3s", move |query| {
        (query.number == 1).then(|| response(200, &[], endless()))
    });
    assert_eq!(lengths[2], lengths[1] / 2);
}

#[test]
fn pages_shorter_than_the_scrape_interval_bill_the_same() {
    let body = r#"{"status":"error","errorType":"execution","error":"query processing would load too many samples into memory in query execution"}"#;
    let fault = move |query: &Query| (query.length_s > 30).then(|| response(422, &[], body));
    let prometheus = Prometheus::with_faults([series(&format!("{GPU},{POD}"), 0..6)], fault);
    let folder = TestFolder::new("", []);
    folder.run(&format!("backfill {} --from 2025-10-10 --until 2025-10-10T00:10:00", prometheus.url));
    assert_eq!(hours(&folder), "maple 0.1");
}

#[test]
fn retry_after_is_obeyed_up_to_five_minutes() {
    let folder = TestFolder::new("", []);
    let asking = |wait: &'static str| {
        let fault = move |query: &Query| (query.number == 0).then(|| response(429, &[("Retry-After", wait)], ""));
        Prometheus::with_faults([ten_hours()], fault)
    };
    folder.assert_fails(&asking("3600").backfill(""), "asks for a wait of 3600 s");
    folder.assert_fails(&asking("Fri, 31 Dec 2100 23:59:59 GMT").backfill(""), "asks for a wait of");
    let output = folder.command(&asking("1").backfill("")).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("429 Too Many Requests; trying again in 1.0 s"));
    assert_eq!(hours(&folder), "maple 10");
}

#[test]
fn a_partial_answer_is_never_billed_from() {
    for (key, value) in signs_of_a_partial_answer() {
        assert_reads_everything("", move |query| (1..3).contains(&query.number).then(|| partial(query, key, &value)));
    }
    for (key, value) in signs_of_a_partial_answer() {
        let folder = TestFolder::new("", []);
        let fault = move |query: &Query| (query.number > 0).then(|| partial(query, key, &value));
        folder.assert_fails(
            &Prometheus::with_faults([ten_hours()], fault).backfill(""),
            "The last time, its answer is incomplete",
        );
        assert_eq!(hours(&folder), "");
    }
}

#[test]
fn attempts_are_bounded_and_a_refusal_is_not_repeated() {
    let folder = TestFolder::new("", []);
    for (status, cause, attempts) in [(503, "10 attempts", 10), (504, "10 attempts", 10), (401, "answered 401", 1)] {
        let prometheus = Prometheus::with_faults([ten_hours()], move |_| Some(response(status, RETRY_AT_ONCE, "")));
        folder.assert_fails(&prometheus.backfill(""), cause);
        assert_eq!(prometheus.lengths_s().len(), attempts);
    }
}
