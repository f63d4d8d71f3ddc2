//! When the node flushes, what it does while the disk fails, and when it asks for host figures.

use gpuledger_model::config::Config;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::usage::span::{Span, record_count};

use super::flush::MAX_UNSPOOLED_RECORDS;
use super::{Flush, Flushing, Input, Node, Output, Setup};
use crate::fixtures::{process, reading, users, whole};
use crate::input::time::Now;

/// 2026-11-01 in UTC.
const START: Timestamp = Timestamp(1_793_491_200_000);

fn setup() -> Setup {
    Setup::new("n1", Config::default(), Now { wall: START, uptime_ms: 0 })
}

/// Reads a device on which these processes of one user run, and ticks.
fn sample(node: &mut Node, second: i64, pids: &[u32]) -> Output {
    let processes = pids.iter().map(|&pid| process(pid, "a", 1, Some(0.1))).collect();
    let layout = whole(Some(0.5), users(processes, Vec::new()));
    node.step(Input::Reading(Box::new(reading(second * 1_000, None, layout))));
    node.step(Input::Tick(second * 1_000))
}

/// Returns a node that has booked its first three seconds, and flushes only on request.
fn node_with_usage() -> Node {
    let mut node = Node::new(setup());
    for second in 0..=3 {
        sample(&mut node, second, &[1]);
    }
    node
}

fn flush(node: &mut Node, second: i64) -> Flush {
    *node.step(Input::Flush { uptime_ms: second * 1_000 }).flush.unwrap()
}

fn booked_ms(spans: &[Span]) -> i64 {
    spans.iter().map(|span| span.end - span.start).sum()
}

/// Returns the seconds at which a node flushes, if `pids_at` says which processes run at each.
fn flush_seconds(pids_at: impl Fn(i64) -> Vec<u32>) -> Vec<i64> {
    let mut node = Node::new(Setup { flushing: Flushing::Scheduled, ..setup() });
    let mut seconds = Vec::new();
    for second in 0..130 {
        if sample(&mut node, second, &pids_at(second)).flush.is_some() {
            node.step(Input::Spooled { unwritten: Vec::new() });
            seconds.push(second);
        }
    }
    seconds
}

#[test]
fn the_first_flush_comes_early_and_the_rest_a_minute_apart() {
    assert_eq!(flush_seconds(|_| vec![1]), [3, 63, 123]);
}

#[test]
fn a_new_holder_is_flushed_at_once_but_at_most_once_in_ten_seconds() {
    let pids_at = |second| match second {
        ..20 => vec![1],
        20..22 => vec![1, 2],
        _ => vec![1, 2, 3],
    };
    assert_eq!(flush_seconds(pids_at), [3, 20, 30, 90]);
}

#[test]
fn usage_that_the_disk_refuses_goes_with_the_next_flush() {
    let mut node = node_with_usage();
    let refused = flush(&mut node, 3);
    let output = node.step(Input::Spooled { unwritten: refused.spans });
    assert!(output.lost.is_empty() && output.findings_to_save.is_none());

    sample(&mut node, 4, &[1]);
    assert_eq!(booked_ms(&flush(&mut node, 4).spans), 4_000);
    assert!(node.step(Input::Spooled { unwritten: Vec::new() }).findings_to_save.is_some());
    assert!(flush(&mut node, 4).report.is_none());
}

#[test]
fn beyond_the_limit_the_oldest_quarter_of_the_refused_usage_is_lost() {
    let mut node = node_with_usage();
    let first = flush(&mut node, 3).spans.remove(0);
    let count = 4 * (MAX_UNSPOOLED_RECORDS / record_count(std::slice::from_ref(&first)) / 4 + 1);
    let later = |index: usize| {
        let shift_ms = 10_000 * index as i64;
        Span { start: first.start + shift_ms, end: first.end + shift_ms, ..first.clone() }
    };

    let lost = node.step(Input::Spooled { unwritten: (0..count).map(later).collect() }).lost;
    assert_eq!((lost.len(), lost[0].start), (count / 4, first.start));
    assert_eq!(flush(&mut node, 3).spans.len(), count - count / 4);
}

#[test]
fn what_the_last_flush_cannot_write_is_lost() {
    let mut node = node_with_usage();
    let last = node.step(Input::Stop { uptime_ms: 3_000 }).flush.unwrap();
    assert_eq!(booked_ms(&node.step(Input::Spooled { unwritten: last.spans }).lost), 3_000);
}

#[test]
fn usage_is_flushed_under_the_old_name_when_the_cluster_is_renamed() {
    let mut node = node_with_usage();
    let unchanged = Box::new(Config::default());
    assert!(node.step(Input::Config { config: unchanged, uptime_ms: 3_000 }).flush.is_none());

    let renamed = Box::new(Config::parse("cluster = 'west'").unwrap());
    let flush = node.step(Input::Config { config: renamed, uptime_ms: 3_000 }).flush.unwrap();
    assert_eq!((flush.origin.cluster, booked_ms(&flush.spans)), (Config::default().cluster, 3_000));
    assert_eq!(node.origin().cluster, "west");
}

#[test]
fn a_shorter_interval_applies_to_the_reviews_at_once() {
    let mut node = Node::new(Setup { config: Config::parse("[meter]\ninterval = '15m'").unwrap(), ..setup() });
    sample(&mut node, 0, &[1]);
    assert!(sample(&mut node, 1, &[1]).review.is_none());

    node.step(Input::Config { config: Box::default(), uptime_ms: 1_000 });
    assert!(sample(&mut node, 2, &[1]).review.is_some());
}

#[test]
fn usage_is_flushed_under_the_old_dates_when_the_wall_clock_leaps() {
    let mut node = node_with_usage();
    assert!(node.step(Input::Clock(Now { wall: START + 60_000, uptime_ms: 3_000 })).flush.is_none());

    let leapt = START + 2 * DAY_MS;
    let flush = node.step(Input::Clock(Now { wall: leapt, uptime_ms: 3_000 })).flush.unwrap();
    assert_eq!(flush.report.unwrap().at, START + 3_000);
    assert_eq!(node.time_at(3_000).wall, leapt);
}

#[test]
fn host_figures_are_asked_for_once_a_window_and_the_window_closes_without_an_answer() {
    let mut node = Node::new(Setup { has_host_figures: true, ..setup() });
    let mut asked_at = Vec::new();
    for second in 0..=30 {
        if let Some(processes) = sample(&mut node, second, &[7]).host_request {
            assert!(processes.iter().map(|process| process.pid).eq([7]));
            assert!(node.step(Input::Tick(second * 1_000)).review.unwrap().snapshot.is_some());
            asked_at.push(second);
        }
    }
    assert_eq!(asked_at, [10, 20, 30]);
}
