use gpuledger_model::config::Config;
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::goodput::Tally;
use gpuledger_model::usage::goodput::{Count, Outcome};
use gpuledger_node::bench::{START, of_user, with};
use gpuledger_node::input::progress::ProgressMessage;
use gpuledger_node::input::progress::{Message, Source};
use gpuledger_node::input::reading::Process;
use gpuledger_node::input::time::Now;
use gpuledger_node::meter::Meter;
use gpuledger_node::{Input, fixtures};

use super::pipeline::Pipeline;

/// A node on which user `a` takes the GPU after a minute. Each second is a reading, then its reports, then a review.
struct Run {
    pipeline: Pipeline,
    config: Config,
    process: Process,
    second: i64,
    step: u32,
}

impl Run {
    fn new(tenant: &str) -> Run {
        let config = Config::parse(&format!("[[tenant]]\nname = 'a'\nmatch = [{{ user = 'a' }}]\n{tenant}")).unwrap();
        let meter = Meter::new(config.meter.clone(), None, Now { wall: START, uptime_ms: 0 });
        let pipeline = Pipeline::detached(meter, "n1", &config);
        let mut run = Run { pipeline, config, process: of_user(1, "a", 1_000, 0.9), second: 0, step: 0 };
        (0..60).for_each(|_| run.tick(Vec::new(), None));
        run
    }

    fn tick(&mut self, processes: Vec<Process>, text: Option<String>) {
        self.second += 1;
        let uptime_ms = self.second * 1_000;
        self.pipeline.take(Input::Reading(fixtures::reading(uptime_ms, None, with(processes)).into()), &self.config);
        if let Some(message) = text.map(|text| Message::parse(text.as_bytes()).unwrap()) {
            let (source, sender) = (Source::Process(self.process.id), self.process.owner.clone());
            self.pipeline.take_progress(ProgressMessage { source, sender, uptime_ms, message }, &self.config);
        }
        self.pipeline.review_if_due(&self.config, uptime_ms);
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
        (0..60).for_each(|_| self.tick(Vec::new(), None));
        let mut sum = Tally::default();
        for entry in self.pipeline.goodput.take_entries() {
            assert!(entry.is_sound());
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
    let lost = run.finish().0.into_iter().find(|own| own.0 == Outcome::Contention).unwrap().1;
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
fn a_servers_requests_and_tokens_are_held_against_its_target_and_a_rest_is_no_stall() {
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
            counts.map(|own| tally.counts.get(&own).copied()),
            [Some(400.0), Some(4_000.0), good, good.map(|own| 10.0 * own)]
        );
    }
}
