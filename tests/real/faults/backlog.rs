//! A real exporter delivers what the production spool has gathered on a simulated clock.

use gpuledger_exporter::delivery::spool::Spool;
use gpuledger_model::config;
use gpuledger_model::time::DAY_MS;
use gpuledger_model::usage::span::{Span, SpanSet};
use gpuledger_tests::batches::{minute_span, origin};
use gpuledger_tests::decimal_value;

use super::*;

#[test]
fn a_week_without_the_aggregator_in_a_spool_too_small_for_its_detail_is_billed_in_full() {
    const WEEK_MINUTES: i64 = 7 * 24 * 60;
    let rig = busy_node();
    let max_size = 1 << 20;
    rig.set_config("spool", "max_size = '1MiB'");
    let mut spool = Spool::open(&rig.path("state"), config::Spool { max_size, ..Default::default() }).unwrap();
    // One GPU changes its tenant every 100 minutes. A flush has five minutes.
    let turn = |number: i64| ["even", "odd"][number as usize / 100 % 2];
    for first in (0..WEEK_MINUTES).step_by(5) {
        let mut spans = SpanSet::default();
        spans.extend(
            (first..first + 5)
                .flat_map(|number| [minute_span("a", "steady", number), minute_span("b", turn(number), number)]),
        );
        spool.append(&origin(), &mut spans.take(), None).unwrap();
    }
    let status = spool.status();
    assert!(status.bytes <= max_size && status.losses.coarsened_records > 0, "{status:?}");
    drop(spool);

    let aggregator = rig.start_aggregator();
    let address = aggregator.address.clone();
    let url = aggregator.url();
    aggregator.stop();
    let exporter = rig.start_exporter("state", Some(&url));
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "failed")], 2.0);
    let aggregator = Daemon::start(&mut rig.gpuledger(&["serve", "--listen", &address]));
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 0.0);
    drain(&rig, &exporter);
    exporter.stop();
    aggregator.stop();

    assert!(!verify(&rig).contains("Set aside"));
    assert_unbroken(&booked(&rig.path("data")));
    let statement = run(&mut rig.gpuledger(&["report", "--month", "2025-03", "--format", "json"])).json();
    let tenants = statement["tenants"].as_array().unwrap().iter();
    let minutes =
        tenants.map(|tenant| (tenant["tenant"].as_str().unwrap(), decimal_value(&tenant["gpu_seconds"]) / 60.0));
    assert_eq!(minutes.collect::<BTreeMap<_, _>>(), [("even", 5_080.0), ("odd", 5_000.0), ("steady", 10_080.0)].into());
}

#[test]
fn a_bad_batch_is_set_aside_and_reported_and_the_nodes_later_ones_go_on() {
    let rig = busy_node();
    let mut spool = Spool::open(&rig.path("state"), Default::default()).unwrap();
    let mut greedy = minute_span("a", "greedy", 1);
    greedy.records[0].held.amount *= 2;
    let far = minute_span("a", "early", 70 * 365 * DAY_MS / 60_000);
    let batches: [Span; 4] = [minute_span("a", "steady", 0), greedy, far, minute_span("a", "steady", 2)];
    for span in batches {
        spool.append(&origin(), &mut vec![span], None).unwrap();
    }
    drop(spool);

    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    let scrape = exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 3.0);
    assert_eq!(scrape.sum(ATTEMPTS, &[("outcome", "invalid")]), Some(2.0));
    let log = exporter.stop();
    assert!(log.contains("where one device has") && log.contains("over a year ahead"), "{log}");
    aggregator.stop();

    assert!(!run(&mut rig.gpuledger(&["verify"])).success);
    let dismissed =
        run(&mut rig.gpuledger(&["set-aside", "dismiss", "--forfeit-usage", "--reason", "a test"])).succeeded();
    assert!(dismissed.starts_with("2 batches") && verify(&rig).contains("Set aside (dismissed invalid)"));
    let booked = booked(&rig.path("data"));
    assert_unbroken(&booked);
    assert_eq!((booked["a"].held_ms, booked["a"].extent_ms), (120_000.0, 180_000.0));
}
