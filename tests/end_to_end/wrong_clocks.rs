//! Tests that no usage is lost when the aggregator's clock, or a node's, is wrong by over a year.

use std::fs;
use std::process::Command;

use gpuledger_model::time::DAY_MS;
use gpuledger_tests::batches::{batch_body, deliver, minute_span};
use gpuledger_tests::{Daemon, Identity, Rig, decimal_value, eventually, run};

use crate::{HELD, busy_node};

const ATTEMPTS: &str = "gpuledger_push_attempts_total";

/// Starts an aggregator whose wall clock [`set_clock`] can move.
fn serve_with_clock(rig: &Rig, days_ahead: i64) -> Daemon {
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", concat!(env!("CARGO_MANIFEST_DIR"), "/end_to_end/shifted_clock.c")]);
    run(compiler.arg(format!("-DSHIFT_FILE={:?}", rig.path("shift"))).arg("-o").arg(rig.path("clock.so"))).succeeded();
    set_clock(rig, days_ahead);
    Daemon::start(rig.gpuledger(&["serve", "--listen", "127.0.0.1:0"]).env("LD_PRELOAD", rig.path("clock.so")))
}

fn set_clock(rig: &Rig, days_ahead: i64) {
    fs::write(rig.path("shift.new"), (days_ahead * 86_400).to_string()).unwrap();
    fs::rename(rig.path("shift.new"), rig.path("shift")).unwrap();
}

fn wait_until_nothing_is_set_aside(rig: &Rig) {
    let is_empty = || run(&mut rig.gpuledger(&["set-aside"])).succeeded().contains("Nothing");
    eventually("the usage to be booked", || is_empty().then_some(()));
}

/// Meters until the aggregator has answered a few batches. Returns a lower bound of the seconds that were held.
fn meter_for_a_while(rig: &Rig, aggregator: &Daemon) -> f64 {
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric(ATTEMPTS, &[], 2.0);
    let held = exporter.scrape().sum(HELD, &[]).unwrap();
    exporter.wait_for_metric(HELD, &[], held + 1.0);
    let answered = exporter.scrape().sum(ATTEMPTS, &[]).unwrap();
    let pending = exporter.scrape().sum("gpuledger_spool_pending_batches", &[]).unwrap();
    exporter.wait_for_metric(ATTEMPTS, &[], answered + pending + 1.0);
    exporter.stop();
    held
}

#[test]
fn nothing_is_lost_when_the_aggregators_clock_is_400_days_behind_and_is_then_corrected() {
    let (rig, _) = busy_node(1, "300ms");
    let aggregator = serve_with_clock(&rig, -400);
    let before = meter_for_a_while(&rig, &aggregator);
    let verdict = run(&mut rig.gpuledger(&["verify"]));
    assert!(!verdict.success && verdict.stderr.contains("gpuledger set-aside"), "{verdict:#?}");

    set_clock(&rig, 0);
    let after = meter_for_a_while(&rig, &aggregator);
    wait_until_nothing_is_set_aside(&rig);
    aggregator.stop();
    let statement = rig.statement();
    assert!(decimal_value(&statement["gpu_seconds"]) >= before + after, "{statement:#}");
    assert_eq!(statement["gpu_hours"], statement["fleet"]["capacity_gpu_hours"]);
}

#[test]
fn a_clock_that_is_400_days_ahead_drops_no_record_closes_no_month_and_hides_no_silence_once_it_is_corrected() {
    let (rig, _) = busy_node(1, "300ms");
    let aggregator = serve_with_clock(&rig, 400);
    let held = meter_for_a_while(&rig, &aggregator);
    let findings = || run(&mut rig.gpuledger(&["findings"])).succeeded();
    eventually("the node to be silent", || findings().contains("node_silent").then_some(()));
    let month = rig.statement()["month"].take();
    run(&mut rig.gpuledger(&["close", "--month", month.as_str().unwrap()])).failed_with(&["unobserved"]);

    set_clock(&rig, 0);
    eventually("the node to be silent by the right clock", || findings().contains("node_silent").then_some(()));
    aggregator.stop();
    let statement = rig.statement();
    assert!(decimal_value(&statement["gpu_seconds"]) >= held, "{statement:#}");
    let verdict = run(&mut rig.gpuledger(&["verify"])).succeeded();
    assert!(!verdict.contains(": 0 records"), "{verdict}");
}

#[test]
fn usage_of_a_node_whose_clock_was_years_ahead_blocks_a_close_until_it_is_booked_or_dismissed() {
    let rig = Rig::new(Identity::Staged, "1s");
    rig.set_config("billing", "max_unknown = '100%'");
    let aggregator = rig.start_aggregator();
    let command = |arguments: &str| run(&mut rig.gpuledger(&arguments.split(' ').collect::<Vec<_>>()));
    let ahead = 20_000 * DAY_MS / 60_000;
    // The usage starts on 2 March, which is within the month in every time zone.
    let first = 24 * 60;
    let batches =
        [first, first + ahead + 1, first + ahead + 2].map(|number| batch_body(&[minute_span("gpu", "vision", number)]));
    let delivery_status = |spool, sequence, body| {
        let (status, _) = deliver(&aggregator.url(), spool, sequence, body).unwrap();
        status
    };
    let send = |sequence: u64| delivery_status(1, sequence, batches[sequence as usize - 1].clone());
    assert_eq!([1, 2, 3].map(send), [200, 422, 422]);
    assert_eq!(delivery_status(1, 4, b"no batch".to_vec()), 422);
    let billed = || decimal_value(&command("report --month 2025-03 --format json").json()["gpu_seconds"]);

    assert!(!command("verify").success);
    command("close --month 2025-03").failed_with(&["3 batches were set aside", "gpuledger set-aside"]);
    command("set-aside dismiss --node n1 --reason test").failed_with(&["--forfeit-usage"]);
    assert_eq!(command("set-aside --format json").json()[1]["unbooked"]["gpu_ms"], 120_000);
    let output = command("set-aside book").succeeded();
    assert!(
        output.contains("2 batches are dated in the future") && output.contains("1 batches are malformed"),
        "{output}"
    );
    command("set-aside book --node n1 --earlier-by 40000d").failed_with(&["before 2000"]);
    let output = command("set-aside book --node n1 --earlier-by 20000d1m --dry-run").succeeded();
    assert!(output.contains("Would book 60.000") && output.contains("Another 60.000"), "{output}");
    assert!(command("set-aside book --node n2 --earlier-by 20000d").succeeded().contains("from 0 batches"));
    assert_eq!(billed(), 60.0);

    assert!(command("set-aside book --node n1 --earlier-by 20000d").succeeded().contains("Booked 120.000"));
    // Neither a repeat of the batch nor another shift books it again.
    assert_eq!(send(3), 422);
    assert!(command("set-aside book --node n1 --earlier-by 19999d").succeeded().contains("from 0 batches"));
    assert_eq!(billed(), 180.0);

    assert!(command("verify").succeeded().contains("Set aside (invalid): 1 batches"));
    command("set-aside dismiss --node n1 --reason test").failed_with(&["no such batches"]);
    command("set-aside dismiss --reason test").succeeded();
    command("set-aside dismiss --undo").succeeded();
    command("close --month 2025-03").failed_with(&["1 batches were set aside"]);
    command("set-aside dismiss --reason test").succeeded();
    assert_eq!(delivery_status(2, 1, batches[0].clone()), 200);
    let output = command("close --month 2025-03").succeeded();
    assert!(output.contains("Tolerated: n1: 1 batches were set aside"), "{output}");
    let audit = command("audit").succeeded();
    assert!(audit.contains("book_set_aside") && audit.contains("dismiss_set_aside"), "{audit}");
}
