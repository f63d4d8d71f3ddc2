//! Plays many scenarios, and adds up their results by the kind of case.

use std::ops::Range;
use std::sync::Mutex;

use gpuledger_simulator::kernels::{KernelData, Scenario};

use crate::VICTIM;
use crate::judge::Judgement;
use crate::play::play;
use crate::totals::Totals;
use crate::truth::{Truth, window_at};

/// Says whether a case belongs to a group, given its scenario and whether its victim has a history.
type Membership = fn(&Scenario, bool) -> bool;

/// The table's columns. The targets are for the first.
pub const GROUPS: [(&str, Membership); 9] = [
    ("All", |_, _| true),
    ("MPS", |scenario, _| !scenario.is_time_sliced),
    ("Time-slicing", |scenario, _| scenario.is_time_sliced),
    ("Trainers", |scenario, _| !scenario.jobs[VICTIM].is_server()),
    ("Servers", |scenario, _| scenario.jobs[VICTIM].is_server()),
    ("With a latency target", |scenario, _| scenario.jobs[VICTIM].latency_target_seconds().is_some()),
    ("History", |_, has_history| has_history),
    ("No history", |_, has_history| !has_history),
    ("Three tenants", |scenario, _| scenario.jobs.iter().any(|job| job.tenant > 1)),
];

/// How the scenarios are played.
#[derive(Clone, Copy)]
pub struct Scope {
    /// Whether pacing is judged too, which takes a search for each slowdown's best fixed pace.
    pub has_pacing: bool,
    /// Whether the detectors also watch the run without control.
    pub has_dry_run: bool,
    pub threads: usize,
}

/// The results of many scenarios.
pub struct Scores {
    pub(crate) by_group: [Totals; GROUPS.len()],
    pub(crate) scope: Scope,
    /// A line for each case that falls short of a target, sorted by the kind of shortfall.
    pub failures: Vec<String>,
}

impl Scores {
    pub fn simulate(data: &KernelData, seeds: Range<u64>, scope: Scope) -> Scores {
        let seeds = Mutex::new(seeds);
        let next_seed = || seeds.lock().expect("no thread has panicked").next();
        let scores = Mutex::new(Scores { by_group: Default::default(), scope, failures: Vec::new() });
        let work = || {
            while let Some(seed) = next_seed() {
                let scenario = Scenario::generate(data, seed);
                let enforced = play(&scenario, false);
                let dry_run = scope.has_dry_run.then(|| play(&scenario, true));
                let free = match &dry_run {
                    Some(run) => &run.truth,
                    None => &Truth::under_limit(&scenario, 0..window_at(scenario.seconds), None),
                };
                let mut judgement = Judgement::new(&scenario, free, &enforced, dry_run.as_ref());
                if scope.has_pacing {
                    judgement.add_pacing(&enforced.truth);
                }
                scores.lock().expect("no thread has panicked").add(&scenario, judgement);
            }
        };
        std::thread::scope(|threads| {
            for _ in 0..scope.threads {
                threads.spawn(work);
            }
        });
        let mut scores = scores.into_inner().expect("no thread has panicked");
        scores.failures.sort();
        scores
    }

    fn add(&mut self, scenario: &Scenario, judgement: Judgement) {
        for (sum, (_, includes)) in self.by_group.iter_mut().zip(GROUPS) {
            for (totals, has_history) in judgement.totals.iter().zip([false, true]) {
                if includes(scenario, has_history) {
                    sum.add(totals);
                }
            }
        }
        self.failures.extend(judgement.failures);
    }
}
