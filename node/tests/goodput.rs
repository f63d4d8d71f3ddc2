//! What a node makes of a workload's progress reports, from the readings to the goodput in its report.

#![allow(clippy::unwrap_used)]

use gpuledger_model::config::Config;
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::goodput::{Count, Outcome, Tally};
use gpuledger_node::bench::{START, of_user, with};
use gpuledger_node::input::progress::{Message, ProgressMessage, Source};
use gpuledger_node::input::reading::Process;
use gpuledger_node::input::time::Now;
use gpuledger_node::step::Setup;
use gpuledger_node::{Input, Node, fixtures};

/// A node on which user `a` takes the GPU after a minute. Each second is a reading, then its reports, then a review.
struct Run {
    node: Node,
    process: Process,
    second: i64,
    step: u32,
}

impl Run {
    fn new(tenant: &str) -> Run {
        let config = Config::parse(&format!("[[tenant]]\nname = 'a'\nmatch = [{{ user = 'a' }}]\n{tenant}")).unwrap();
        let node = Node::new(Setup::new("n1", config, Now { wall: START, uptime_ms: 0 }));
        let mut run = Run { node, process: of_user(1, "a", 1_000, 0.9), second: 0, step: 0 };
        run.leave_idle_for_a_minute();
        run
    }

    fn leave_idle_for_a_minute(&mut self) {
        for _ in 0..60 {
            self.tick(Vec::new(), None);
        }
    }

    fn tick(&mut self, processes: Vec<Process>, text: Option<String>) {
        self.second += 1;
        let uptime_ms = self.second * 1_000;
        self.node.step(Input::Reading(fixtures::reading(uptime_ms, None, with(processes)).into()));
        if let Some(text) = text {
            self.node.step(Input::Progress(ProgressMessage {
                source: Source::Process(self.process.id),
                sender: self.process.owner.clone(),
                uptime_ms,
                message: Message::parse(text.as_bytes()).unwrap(),
            }));
        }
        self.node.step(Input::Tick(uptime_ms));
    }

    /// Holds the GPU for `seconds`, and sends `text` at the end of them.
    fn after(&mut self, seconds: u32, text: &str) {
        for left in (0..seconds).rev() {
            self.tick(vec![self.process.clone()], (left == 0 && !text.is_empty()).then(|| text.to_owned()));
        }
    }

    fn train(&mut self, steps: u32) {
        for _ in 0..steps {
            self.step += 1;
            self.after(1, &format!(r#"{{"work": {}}}"#, self.step));
        }
    }

    /// The workload leaves. Returns its GPU-seconds by outcome, and all of its tally.
    fn finish(mut self) -> (Vec<(Outcome, u64)>, Tally) {
        self.leave_idle_for_a_minute();
        let flush = self.node.step(Input::Flush { uptime_ms: self.second * 1_000 }).flush.unwrap();
        let mut sum = Tally::default();
        for entry in flush.report.unwrap().goodput {
            assert!(entry.is_valid());
            sum.add(&entry.tally);
        }
        assert!(sum.outcomes.values().sum::<u64>() <= sum.watched);
        let seconds = |amount: u64| (amount as f64 / PART_MS_PER_GPU_SECOND as f64).round() as u64;
        (sum.outcomes.iter().map(|(&outcome, &amount)| (outcome, seconds(amount))).collect(), sum)
    }
}

#[test]
fn a_training_runs_time_is_split_into_what_was_kept_and_why_the_rest_was_not() {
    use Outcome::*;
    let mut run = Run::new("");
    run.after(30, r#"{"work": 0}"#);
    run.train(999);
    run.after(1, r#"{"work": 1000, "phase": "checkpoint"}"#);
    run.after(20, r#"{"phase": "running"}"#);
    run.step = 1_000;
    run.train(50);
    run.after(200, "");
    run.train(50);
    // It dies, and comes back at its checkpoint.
    run.process.id.pid += 1;
    run.after(40, r#"{"work": 1000}"#);
    run.step = 1_000;
    run.train(300);
    let (outcomes, tally) = run.finish();
    assert_eq!(
        outcomes,
        [(Productive, 1_300), (Startup, 30), (Checkpoint, 20), (Redone, 100), (Stall, 200), (Fault, 40)]
    );
    assert_eq!((tally.counts[&Count::Steps], tally.unit.as_deref()), (1_300.0, Some("steps")));
    assert_eq!(tally.outcomes.values().sum::<u64>(), 1_690 * PART_MS_PER_GPU_SECOND);
}

#[test]
fn the_time_that_a_neighbour_is_measured_to_take_is_contention() {
    let mut run = Run::new("");
    run.train(200);
    for second in 1..=600 {
        let processes = vec![of_user(1, "a", 1_000, 0.45), of_user(2, "b", 1_000, 0.55)];
        run.tick(processes, (second % 2 == 0).then(|| format!(r#"{{"work": {}}}"#, 200 + second / 2)));
    }
    // Half of the 0.45 that it held, but for the half minute that it takes to measure.
    let (outcomes, _) = run.finish();
    let (_, lost) = outcomes.into_iter().find(|&(outcome, _)| outcome == Outcome::Contention).unwrap();
    assert!((124..=135).contains(&lost), "{lost}");
}

#[test]
fn a_workload_that_says_nothing_has_no_outcome() {
    let mut run = Run::new("");
    run.after(100, "");
    let (outcomes, tally) = run.finish();
    assert!(outcomes.is_empty() && tally.counts.is_empty() && tally.resident == 100 * PART_MS_PER_GPU_SECOND);
}

#[test]
fn a_servers_requests_and_tokens_are_compared_with_its_target_and_a_rest_is_no_stall() {
    for (target, good) in [("latency_target = '200ms'", Some(300.0)), ("", None)] {
        let mut run = Run::new(target);
        run.after(10, r#"{"work": 0, "unit": "tokens", "queue": 0}"#);
        for second in 1..=100 {
            run.after(1, &format!(r#"{{"work": {}, "latency": [0.1, 0.1, 0.2, 0.3]}}"#, 40 * second));
        }
        run.after(300, "");
        let (outcomes, tally) = run.finish();
        let served =
            good.map_or(vec![(Outcome::Productive, 100)], |_| vec![(Outcome::Productive, 75), (Outcome::Late, 25)]);
        let mut expected = [served, vec![(Outcome::Startup, 10), (Outcome::Idle, 300)]].concat();
        expected.sort();
        assert_eq!(outcomes, expected);
        let counts = [Count::Requests, Count::Tokens, Count::GoodRequests, Count::GoodTokens];
        assert_eq!(
            counts.map(|count| tally.counts.get(&count).copied()),
            [Some(400.0), Some(4_000.0), good, good.map(|requests| 10.0 * requests)]
        );
    }
}
