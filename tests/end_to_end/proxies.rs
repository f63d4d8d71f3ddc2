//! Tests that a node keeps its usage and carries on, whatever a proxy answers in the aggregator's place.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Bytes;
use axum::http::Request;
use gpuledger_exporter::delivery::spool::Spool;
use gpuledger_model::wire::delivery::CONTENT_TYPE;
use gpuledger_tests::batches::{minute_span, origin};
use gpuledger_tests::{MockServer, Rig, decimal_value, eventually, post, run};
use serde_json::json;

use crate::busy_node;

/// Writes one batch to the node's spool, which covers `minutes` in March 2025.
fn spool_backlog(rig: &Rig, minutes: i64) {
    let mut spans: Vec<_> = (0..minutes).map(|number| minute_span("gpu", "vision", 24 * 60 + number)).collect();
    Spool::open(&rig.path("state"), Default::default()).unwrap().append(&origin(), &mut spans, None).unwrap();
}

/// Passes a request on to the aggregator at `url`, as a working proxy would.
fn forward(url: &str, request: &Request<Bytes>) -> (u16, Vec<u8>) {
    let (status, text) = post(&format!("{url}{}", request.uri()), CONTENT_TYPE, request.body());
    (status, text.into_bytes())
}

#[track_caller]
fn assert_delivered_once(rig: &Rig, proxy: &MockServer, minutes: i64) {
    let exporter = rig.start_exporter("state", Some(&proxy.url));
    let billed = || {
        let statement = run(&mut rig.gpuledger(&["report", "--month", "2025-03", "--format", "json"])).json();
        decimal_value(&statement["gpu_seconds"])
    };
    exporter.wait_for_metric("gpuledger_push_attempts_total", &[("outcome", "stored")], 0.0);
    eventually("all of the usage to be billed", || (billed() == minutes as f64 * 60.0).then_some(()));
    exporter.stop();
    let verification = run(&mut rig.gpuledger(&["verify"])).succeeded();
    assert!(!verification.contains("Set aside") && !verification.contains("Missing batches"), "{verification}");
}

#[test]
fn a_batch_that_is_too_large_for_a_proxy_goes_through_in_pieces() {
    let (rig, _) = busy_node(1, "1h");
    spool_backlog(&rig, 600);
    let aggregator = rig.start_aggregator();
    let url = aggregator.url();
    let refused = Arc::new(AtomicUsize::new(0));
    let counter = refused.clone();
    let proxy = MockServer::start(move |request| {
        if request.body().len() <= 64 << 10 {
            return forward(&url, &request);
        }
        counter.fetch_add(1, Ordering::Relaxed);
        (413, b"<html>413 Request Entity Too Large</html>".to_vec())
    });
    assert_delivered_once(&rig, &proxy, 600);
    assert!(refused.load(Ordering::Relaxed) > 1);
}

#[test]
fn a_node_keeps_a_batch_whatever_the_status_until_it_gets_that_batchs_receipt() {
    const STATUSES: [u16; 19] =
        [200, 202, 204, 301, 307, 400, 401, 403, 404, 408, 409, 413, 415, 422, 429, 500, 501, 502, 503];
    let (rig, _) = busy_node(1, "250ms");
    spool_backlog(&rig, 1);
    let aggregator = rig.start_aggregator();
    let url = aggregator.url();
    let requests = Arc::new(AtomicUsize::new(0));
    let foreign = json!({"spool": "7".repeat(32), "sequence": 1, "outcome": "stored", "high_water": 1}).to_string();
    let proxy = MockServer::start(move |request| {
        let count = requests.fetch_add(1, Ordering::Relaxed);
        match STATUSES.get(count) {
            Some(&status) => (status, foreign.clone().into_bytes()),
            // The aggregator takes the batch, and the proxy gives up waiting.
            None if count == STATUSES.len() => {
                let (status, _) = forward(&url, &request);
                (504, status.to_string().into_bytes())
            }
            None => forward(&url, &request),
        }
    });
    assert_delivered_once(&rig, &proxy, 1);
}
