//! The states that launches show of a workload's held time.

use gpuledger_model::usage::goodput::LaunchState::{self, *};
use gpuledger_model::usage::goodput::{Outcome, Tally};
use gpuledger_node::Input;
use gpuledger_node::input::progress::{Message, ProgressMessage, Source};

use crate::run::{Client, Run, client, gpu_seconds};

/// Returns a node that has watched its empty GPU for a while, so that it sees a workload start.
fn watching() -> Run {
    let mut run = Run::new("");
    run.run(10, &[]);
    run
}

/// The workloads leave. Returns the sum of their tallies.
fn finish(mut run: Run) -> Tally {
    run.run(20, &[]);
    let flush = run.node.step(Input::Flush { uptime_ms: run.second * 1_000 }).flush.unwrap();
    let mut sum = Tally::default();
    for entry in flush.report.unwrap().goodput {
        assert!(entry.is_valid());
        sum.add(&entry.tally);
    }
    sum
}

fn states(tally: &Tally) -> Vec<(LaunchState, f64)> {
    tally.launch_states.iter().map(|(&state, &amount)| (state, gpu_seconds(amount).round())).collect()
}

#[test]
fn all_of_an_unmodified_jobs_time_gets_a_state_and_none_is_called_productive() {
    let job = |outstanding| client(1, "a", 8, outstanding);
    let mut run = watching();
    run.run(30, &[job(0..0).without_shim()]);
    run.run(1_000, &[job(20..100)]);
    // The first 10 s without a launch are only a wait, and the first 60 s of a kernel are no stall.
    run.run(50, &[job(0..0)]);
    run.run(100, &[Client { held: 0..70, ..job(70..100) }]);
    run.run(100, &[Client { launches: 0, ..job(0..100) }]);

    let tally = finish(run);
    let expected = [(Launching, 890.0), (Startup, 30.0), (Waiting, 210.0), (Idle, 40.0), (Stall, 40.0), (Paced, 70.0)];
    assert_eq!(states(&tally), expected);
    assert_eq!(tally.launch_states.values().sum::<u64>(), tally.watched);
    assert!(tally.outcomes.is_empty() && tally.counts.is_empty());
}

#[test]
fn the_time_that_a_neighbour_is_measured_to_take_is_contention() {
    let job = |launches| Client { launches, ..client(1, "a", 8, 0..100) };
    let mut run = Run::new("");
    run.run(100, &[job(10)]);
    run.run(600, &[job(5), client(2, "b", 8, 0..100)]);
    // It loses half of the half that it holds, but for the minute or less that it takes to measure that.
    let lost = gpu_seconds(finish(run).launch_states[&Contention]);
    assert!((135.0..=150.0).contains(&lost), "{lost}");
}

#[test]
fn time_before_the_first_report_is_no_startup_if_launches_may_have_gone_unseen() {
    let mut after_another_process = watching();
    after_another_process.run(30, &[client(1, "a", 8, 0..100).without_shim()]);
    let mut after_a_restart = Run::new("");
    after_a_restart.run(30, &[client(2, "a", 8, 0..100).without_shim()]);

    for mut run in [after_another_process, after_a_restart] {
        run.run(100, &[client(2, "a", 8, 0..100)]);
        let states = states(&finish(run));
        assert!(
            states.contains(&(Launching, 100.0)) && states.iter().all(|&(state, _)| state != Startup),
            "{states:?}"
        );
    }
}

#[test]
fn a_workload_with_a_process_that_has_no_shim_has_no_state() {
    let mut run = watching();
    run.run(100, &[client(1, "a", 8, 0..0), client(2, "a", 8, 0..100).without_shim()]);
    assert_eq!(states(&finish(run)), []);
}

#[test]
fn a_workloads_own_reports_win() {
    let job = client(1, "a", 8, 0..100);
    let mut run = Run::new("");
    run.run(2, &[job.clone().without_shim()]);
    for work in 0..=100 {
        run.step(Input::Progress(ProgressMessage {
            source: Source::Process(job.process.id),
            sender: job.process.owner.clone(),
            uptime_ms: run.second * 1_000,
            message: Message { work: Some(work.into()), ..Message::default() },
        }));
        run.run(1, std::slice::from_ref(&job));
    }
    let tally = finish(run);
    assert_eq!((states(&tally), gpu_seconds(tally.outcomes[&Outcome::Productive])), (vec![], 100.0));
}
