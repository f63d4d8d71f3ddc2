//! The expected values here are worked out by hand, or by a model that takes one kernel at a time.

use std::sync::Arc;

use super::reference::parse_sequence;
use super::scenario::{Activity, Jitter, Job, Phase, Role, Traffic};
use super::*;

const SECONDS: f64 = 100.0;

/// A step is 1,000 kernels and 100 ms.
fn trainer(tenant: usize) -> Job {
    Job::new(tenant, 0.0..SECONDS, Arc::new(Sequence::made_up(1_000, 0.1)))
}

/// A request takes 10 ms, and the server is busy for 30% of the time.
fn server(tenant: usize) -> Job {
    let traffic =
        Traffic { seed: 1, requests_per_second: 30.0, levels: [1.0].into(), is_bursty: false, size_spread: 0.0 };
    let role = Role::Server { traffic, latency_target_seconds: None };
    Job { role, ..Job::new(tenant, 0.0..SECONDS, Arc::new(Sequence::made_up(100, 0.01))) }
}

/// Each job takes twice as long beside any other.
fn device(jobs: Vec<Job>, is_time_sliced: bool) -> Device {
    let slowdowns = vec![vec![2.0; jobs.len()]; jobs.len()];
    Device::new(Scenario { seed: 7, seconds: SECONDS, is_time_sliced, has_gpm: true, jobs, slowdowns }, 0.0, Some(0.02))
}

fn limit(kind: LimitKind, share: f64) -> Limit {
    Limit { kind, share, period_seconds: 0.2, seed: 0, in_flight_seconds: 1e-3, victims: vec![0], rest_seconds: 1.0 }
}

/// Runs the jobs to the end, with an order for the second.
fn run(jobs: Vec<Job>, order: Order) -> (Vec<Tally>, Vec<Report>) {
    let mut device = device(jobs, false);
    device.run_until(1e-3);
    device.set_orders(|job| if job == 1 { order.clone() } else { Order::default() });
    device.run_until(SECONDS);
    (device.take_tallies(), device.take_reports())
}

fn limited(jobs: Vec<Job>, limit: Limit) -> Vec<Tally> {
    run(jobs, Order { probe: None, limit: Some(limit) }).0
}

fn sum(report: &Report, count: fn(&Tick) -> u32) -> f64 {
    report.ticks.iter().map(|tick| f64::from(count(tick))).sum()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}

#[test]
fn a_job_alone_is_never_slowed_whatever_it_does_itself() {
    let activities = [
        Activity::Checkpoint,
        Activity::Evaluation,
        Activity::OtherBatchSize,
        Activity::Heavier(1.5),
        Activity::CpuStarvation { extra: 1.0, is_visible: false },
    ];
    let phase = |(start, activity)| Phase { during: start..start + 10.0, activity };
    let phases: Vec<Phase> = [10.0, 25.0, 40.0, 55.0, 70.0].into_iter().zip(activities).map(phase).collect();
    let waiting = |steps_per_wait| Job { role: Role::Trainer { steps_per_wait }, gap_seconds: 0.03, ..trainer(0) };
    for job in [waiting(1), waiting(10), Job { replays_graphs: true, ..waiting(100) }, server(0)] {
        let jitter = Arc::new(Jitter::new(&[0.1, 0.12, 0.07, 0.1, 0.5]));
        let evaluation = Arc::new(Sequence::made_up(200, 0.005));
        let job = Job { phases: phases.clone(), other_size: 2.0, jitter, evaluation, ..job };
        let (tallies, _) = run(vec![job], Order::default());
        assert_near(tallies[0].slowdown().unwrap(), 1.0, 0.002);
        assert!(tallies[0].latencies.iter().all(|latency| (latency.seconds - latency.alone_seconds).abs() < 1e-5));
    }
}

#[test]
fn launches_follow_a_model_that_takes_one_kernel_at_a_time() {
    // Three steps of 3,000 kernels fill the queue, and the host waits only after the third.
    let mut launch_times = Vec::new();
    let mut end_times: Vec<f64> = Vec::new();
    let mut host = 0.0_f64;
    for launch in 0..60_000_usize {
        let last_end = end_times.last().copied().unwrap_or(0.0);
        if launch % 3_000 == 0 {
            host = 0.01 + if launch % 9_000 == 0 { last_end } else { host };
        }
        host = (host + 5e-6).max(launch.checked_sub(1_024).map_or(0.0, |oldest| end_times[oldest]));
        launch_times.push(host);
        end_times.push(host.max(last_end) + 0.165 * (1 + launch % 10) as f64 / 16_500.0);
    }

    let job = Job::new(0, 0.0..SECONDS, Arc::new(Sequence::made_up(3_000, 0.165)));
    let mut device = device(vec![Job { role: Role::Trainer { steps_per_wait: 3 }, gap_seconds: 0.01, ..job }], false);
    device.run_until(3.0);
    let mut launches = 0;
    for tick in &device.take_reports()[0].ticks {
        launches += tick.launches as usize;
        let expected = launch_times.partition_point(|&at| at * 1e6 <= tick.at_us as f64);
        assert!(launches.abs_diff(expected) <= 30, "{launches} and not {expected} at {} µs", tick.at_us);
    }
    assert!(launches > 50_000);
}

#[test]
fn a_neighbour_slows_a_job_only_while_it_has_work_on_the_device() {
    let (tallies, _) = run(vec![trainer(0), trainer(1)], Order::default());
    assert_near(tallies[0].slowdown().unwrap(), 2.0, 0.001);
    // In every second the neighbour is there for 0.2 s, in which the victim loses 0.1 s.
    let (tallies, _) = run(vec![trainer(0), Job { gap_seconds: 0.8, ..trainer(1) }], Order::default());
    assert_near(tallies[0].slowdown().unwrap(), 1.0 / 0.9, 0.002);
    assert_near(tallies[0].delay_by_tenant[1], 10.0, 0.01);
}

#[test]
fn a_servers_queue_has_the_mean_wait_of_theory() {
    let (tallies, _) = run(vec![server(0)], Order::default());
    let latencies = &tallies[0].latencies;
    let mean = latencies.iter().map(|latency| f64::from(latency.seconds)).sum::<f64>() / latencies.len() as f64;
    assert_near(latencies.len() as f64, 3_000.0, 0.06);
    assert_near(mean, 0.01 * (1.0 + 0.3 / (2.0 * 0.7)), 0.04);
}

#[test]
fn a_duty_cycle_gives_its_share_even_to_graphs_that_outlast_the_open_span() {
    for (replays_graphs, seed) in [(false, 0), (false, 5), (true, 0), (true, 5)] {
        let neighbour = Job { replays_graphs, role: Role::Trainer { steps_per_wait: 100 }, ..trainer(1) };
        let tallies = limited(vec![trainer(0), neighbour], Limit { seed, ..limit(LimitKind::DutyCycle, 0.3) });
        assert_near(tallies[1].alone_seconds, 0.3 * SECONDS / 2.0, 0.06);
        assert_near(tallies[0].slowdown().unwrap(), 1.0 / 0.85, 0.015);
    }
}

#[test]
fn a_limit_is_waived_while_the_victim_rests() {
    let victim = Job { phases: vec![Phase { during: 49.0..SECONDS, activity: Activity::Checkpoint }], ..trainer(0) };
    let tallies = limited(vec![victim, trainer(1)], limit(LimitKind::DutyCycle, 0.2));
    assert_near(tallies[1].alone_seconds, 0.2 * 50.0 / 2.0 + 50.0, 0.01);
}

#[test]
fn a_gate_gives_the_neighbour_a_servers_idle_time_and_never_less_than_its_share() {
    let tallies = limited(vec![server(0), trainer(1)], limit(LimitKind::Gate, 0.1));
    assert!((1.01..1.15).contains(&tallies[0].slowdown().unwrap()), "{:?}", tallies[0].slowdown());
    assert_near(tallies[1].alone_seconds, 0.68 * SECONDS, 0.05);

    let tallies = limited(vec![trainer(0), trainer(1)], limit(LimitKind::Gate, 0.4));
    assert_near(tallies[1].alone_seconds, 0.4 * SECONDS / 2.0, 0.04);
}

#[test]
fn a_probe_finds_the_device_drained_unless_its_order_came_too_late_for_that() {
    // The 1,024 queued kernels take 205 ms beside the victim, and the order arrives at 21 ms.
    for (start_us, drained_us) in [(10_000_000, 10_000_000), (50_000, 226_000)] {
        let neighbour = Job { role: Role::Trainer { steps_per_wait: 1_000 }, ..trainer(1) };
        let start = start_us as f64 / 1e6;
        let (tallies, reports) =
            run(vec![trainer(0), neighbour], Order { probe: Some(start..start + 1.0), limit: None });
        let report = &reports[1];
        let end_us = start_us + 1_000_000;
        assert_eq!(report.holds.iter().map(|hold| [hold.start, hold.end]).collect::<Vec<_>>(), [[start_us, end_us]]);
        assert_near(tallies[1].probed_seconds, 1.0, 0.005);
        assert_near(sum(report, |tick| tick.held_us), 1e6, 0.005);

        let during = |span: std::ops::Range<i64>| report.ticks.iter().filter(move |tick| span.contains(&tick.at_us));
        assert!(during(start_us + 40_000..end_us).all(|tick| tick.launches == 0));
        assert!(during(0..drained_us - 5_000).all(|tick| tick.is_outstanding));
        assert!(during(drained_us + 5_000..end_us).all(|tick| !tick.is_outstanding));
    }
}

#[test]
fn holds_are_a_duty_cycles_closed_spans_joined_with_the_probe() {
    let order = Order { probe: Some(0.15..0.22), limit: Some(limit(LimitKind::DutyCycle, 0.25)) };
    let (_, reports) = run(vec![trainer(0), trainer(1)], order);
    assert_eq!(reports[1].holds[..3], [50_000..220_000, 250_000..400_000, 450_000..600_000]);
}

#[test]
fn bursts_and_timings_show_a_servers_slowdown() {
    for is_time_sliced in [false, true] {
        let mut device = device(vec![Job { replays_graphs: true, ..server(0) }, trainer(1)], is_time_sliced);
        device.run_until(SECONDS);
        let report = &device.take_reports()[0];
        let timings: Vec<u64> = report.ticks.iter().filter_map(|tick| Some(tick.timing?.1)).collect();
        assert_near(report.ticks.len() as f64, 5_000.0, 0.02);
        assert_near(sum(report, |tick| tick.burst_us) / sum(report, |tick| tick.burst_launches), 20_000.0, 0.01);
        assert_near(timings.iter().sum::<u64>() as f64 / timings.len() as f64, 20e6, 0.02);
    }
}

#[test]
fn the_mix_adds_up_to_the_launches_and_changes_with_the_batch_size() {
    let phases = vec![Phase { during: 10.0..SECONDS, activity: Activity::OtherBatchSize }];
    let mut device = device(vec![Job { phases, other_size: 2.0, ..trainer(0) }], false);
    let [before, _, after] = [9.0, 11.0, 31.0].map(|at| {
        device.run_until(at);
        device.take_reports().remove(0)
    });
    assert_near(before.launches as f64, 90_000.0, 0.012);
    assert_near(after.launches as f64, 100_000.0, 0.012);
    assert_near(sum(&after, |tick| tick.launches), 100_000.0, 0.012);
    let shared = |(bucket, _): &&(u8, u64)| after.mix.iter().any(|(other, _)| other == bucket);
    assert!(before.mix.len() >= 9 && before.mix.iter().filter(shared).count() <= 2);
}

#[test]
fn a_job_that_ends_gives_a_last_report_and_frees_the_device() {
    let mut device = device(vec![Job { present: 0.0..5.0, ..trainer(0) }], false);
    device.run_until(10.0);
    assert!(device.take_reports()[0].is_last);
    assert!(device.take_reports().is_empty());
    assert_near(device.take_gauges().busy, 0.5, 1e-6);
}

#[test]
fn a_bad_line_of_a_trace_is_named() {
    assert_near(parse_sequence("header\nf<a, b>,1,0,98,1000\ng,0,0,2,500\n").unwrap().seconds(), 1.5e-6, 1e-9);
    assert_eq!(parse_sequence("header\nf,1,0,98,1000\ng,0,0\n").unwrap_err(), "line 3 is not a kernel: g,0,0");
    assert!(parse_sequence("header\nf,1,0,98,0\n").is_err());
}
