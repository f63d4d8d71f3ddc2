//! Tests that usage reaches the ledger exactly once, whichever side stops or is killed.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Instant;

use gpuledger_tests::{Daemon, decimal_value, eventually, post, program, run};

use crate::{HELD, busy_node};

const ATTEMPTS: &str = "gpuledger_push_attempts_total";

#[test]
fn sigterm_delivers_what_had_not_been_flushed() {
    let (rig, _) = busy_node(1, "1h");
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    let held = exporter.wait_for_metric(HELD, &[], 1.5).sum(HELD, &[]).unwrap();
    exporter.stop();
    // What was acknowledged survives the aggregator's death.
    drop(aggregator);
    assert!(decimal_value(&rig.statement()["gpu_seconds"]) >= held);
}

#[test]
fn nothing_is_lost_or_doubled_when_both_sides_are_killed_and_the_exporters_absence_is_bridged() {
    let (rig, _) = busy_node(1, "300ms");
    let aggregator = rig.start_aggregator();
    let address = aggregator.address.clone();
    let url = aggregator.url();
    let began = Instant::now();
    let exporter = rig.start_exporter("state", Some(&url));
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 1.0);
    let metering = Instant::now();
    drop(aggregator);
    exporter.wait_for_metric("gpuledger_spool_pending_batches", &[], 3.0);
    drop(exporter);

    let exporter = rig.start_exporter("state", Some(&url));
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "failed")], 1.0);
    let _aggregator = Daemon::start(&mut rig.gpuledger(&["serve", "--listen", &address]));
    eventually("the backlog to drain", || exporter.log().contains("has taken the backlog").then_some(()));
    let at_least = metering.elapsed().as_secs_f64();
    exporter.stop();
    let at_most = began.elapsed().as_secs_f64();

    let statement = rig.statement();
    assert!((at_least..at_most).contains(&decimal_value(&statement["gpu_seconds"])), "{statement:#}");
    assert_eq!(statement["gpu_hours"], statement["fleet"]["capacity_gpu_hours"]);
    assert!(decimal_value(&statement["tenants"][0]["lines"][0]["basis"]["bridged"]) > 0.0);
    assert!(!run(&mut rig.gpuledger(&["verify"])).succeeded().contains("Set aside"));
}

#[test]
fn a_server_that_gives_no_receipt_acknowledges_nothing_and_cannot_block_shutdown() {
    let (rig, _) = busy_node(1, "300ms");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let exporter = rig.start_exporter("state", Some(&format!("http://{}", listener.local_addr().unwrap())));
    // The server answers "OK" once, as a proxy's login page would, and never answers again.
    let (mut first, _) = listener.accept().unwrap();
    assert!(first.read(&mut [0; 512]).unwrap() > 0);
    first.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}").unwrap();
    let before = exporter.wait_for_metric(HELD, &[], 1.0);
    assert_eq!(before.sum(ATTEMPTS, &[]), before.sum(ATTEMPTS, &[("outcome", "failed")]));
    let log = exporter.stop();
    assert!(log.contains("answered 200 without a receipt") && log.contains("wait in the spool"), "{log}");

    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    let after = exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 3.0);
    exporter.stop();
    let counted: f64 = [before, after].iter().filter_map(|scrape| scrape.sum(HELD, &[])).sum();
    assert!(decimal_value(&rig.statement()["gpu_seconds"]) > counted - 1e-6);
}

#[test]
fn two_exporters_on_one_node_bill_it_once_and_are_reported() {
    let (rig, _) = busy_node(1, "400ms");
    let aggregator = rig.start_aggregator();
    let began = Instant::now();
    let exporters = ["one", "two"].map(|state| rig.start_exporter(state, Some(&aggregator.url())));
    for exporter in &exporters {
        exporter.wait_for_metric(HELD, &[], 2.5);
    }
    for exporter in exporters {
        exporter.stop();
    }
    let at_most = began.elapsed().as_secs_f64();

    assert!((2.5..at_most).contains(&decimal_value(&rig.statement()["gpu_seconds"])));
    assert!(run(&mut rig.gpuledger(&["verify"])).succeeded().contains("Set aside (overlap)"));
}

#[test]
fn a_request_that_is_not_a_valid_batch_is_refused_with_the_cause() {
    let (rig, _) = busy_node(1, "1s");
    let aggregator = rig.start_aggregator();
    const ARROW: &str = "application/vnd.apache.arrow.stream";
    const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    for (sequence, content_type, body, expected_status, cause) in [
        (1, "text/plain", "abc", 415, "a batch is"),
        (0, ARROW, "abc", 400, "sequence number"),
        (1, ARROW, "abd", 400, "SHA-256"),
        (1, ARROW, "abc", 422, "not an Arrow IPC stream"),
    ] {
        let url = format!(
            "{}/api/v1/batches/{}/{sequence}?previous=0&sha256={SHA256_OF_ABC}",
            aggregator.url(),
            "7".repeat(32)
        );
        let (status, text) = post(&url, content_type, body.as_bytes());
        assert!(status == expected_status && text.contains(cause), "{status} {text}");
    }
    assert_eq!(aggregator.status("/health"), 200);
}

#[test]
fn a_process_that_started_since_the_last_regular_flush_is_bridged_over_a_crash() {
    let (rig, mut node) = busy_node(1, "1h");
    let job = node.devices[0].jobs.remove(0);
    rig.simulate(&node);
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric("gpuledger_spool_pending_batches", &[], 0.0);
    node.devices[0].jobs.push(job);
    rig.simulate(&node);
    exporter.wait_for_metric("gpuledger_spool_pending_batches", &[], 1.0);
    drop(exporter);
    rig.start_exporter("state", None).wait_for_metric(HELD, &[("basis", "bridged")], 0.0);
}

#[test]
fn usage_that_cannot_be_spooled_at_shutdown_is_reported_as_lost() {
    let (rig, _) = busy_node(1, "300ms");
    let exporter = rig.start_exporter("state", None);
    std::fs::rename(rig.path("state"), rig.path("moved")).unwrap();
    exporter.wait_for_metric("gpuledger_spool_write_errors_total", &[], 1.0);
    assert!(exporter.stop().contains("so they are lost"));
}

#[test]
fn idle_connections_cannot_take_the_descriptors_that_metering_needs() {
    let (rig, _) = busy_node(1, "300ms");
    let mut limited = std::process::Command::new("/bin/sh");
    limited.args(["-c", "ulimit -n 64 && exec \"$0\" \"$@\""]).arg(program("gpuledger-exporter").get_program());
    limited
        .args(["--address", "127.0.0.1:0", "--config"])
        .arg(rig.path("config.toml"))
        .arg("--state-dir")
        .arg(rig.path("state"));
    let exporter = Daemon::start(rig.on_simulated_host(&mut limited));
    let _idle: Vec<_> = (0..80).map(|_| std::net::TcpStream::connect(&exporter.address).unwrap()).collect();
    let files = || std::fs::read_dir(rig.path("state/spool")).unwrap().count();
    let before = files();
    eventually("more flushes", || (files() > before + 4).then_some(()));
    assert!(!exporter.stop().contains("cannot write"));
}
