//! Adds up simulated days, and holds them against the simulator's truth and the targets.

use std::fmt::Write;

use gpuledger_node::statistics::median;
use gpuledger_simulator::contention::mps_day::{DAY_SECONDS, MpsDay, NeighbourJob};
use gpuledger_simulator::contention::reference::ReferenceData;

use super::day::{self, JobOutcome, Recovery, TARGET_SLOWDOWN};

/// A slowdown above this is an episode, as it is for the detectors.
const HARMFUL_SLOWDOWN: f64 = 1.2;
const MAX_STEPS: u32 = 3;
const POLICIES: [&str; 3] = ["The control loop", "No control", "A fixed 50/50 split"];

/// The totals of a run.
#[derive(Default)]
pub struct Scores {
    days: u32,
    contended_seconds: f64,
    episodes: u32,
    /// The episodes that some allowed cap could resolve.
    pub fixable: u32,
    /// The fixable episodes in which the detectors measured no harm: first with a steady victim, then with an erratic one.
    unmeasured: [u32; 2],
    /// The episodes that were resolved, by the number of steps that it took.
    resolved: [u32; MAX_STEPS as usize + 1],
    minutes_to_resolve: Vec<f64>,
    restarts: u32,
    harmless: u32,
    harmless_capped: u32,
    /// The work done, by policy and tenant, in seconds of running alone.
    work: [[f64; 2]; 3],
    /// The days on which the victim did better under the control loop than under each of the other two policies.
    better_days: [u32; 2],
}

fn contended_seconds(day: &MpsDay) -> f64 {
    day.neighbour_jobs.iter().map(|job| job.during.end - job.during.start).sum()
}

impl Scores {
    /// Simulates `days` days, taking only those in which the neighbour is there for at least half the time.
    pub fn simulate(data: &ReferenceData, first_seed: u64, days: u32) -> Scores {
        let mut scores = Scores { days, ..Scores::default() };
        let seeds = (first_seed..).filter(|&seed| contended_seconds(&MpsDay::new(data, seed)) >= DAY_SECONDS / 2.0);
        for seed in seeds.take(days as usize) {
            scores.add_day(data, seed);
        }
        scores
    }

    fn add_day(&mut self, data: &ReferenceData, seed: u64) {
        let lowest_cap = f64::from(day::config().control.floor);
        let mut controlled = MpsDay::new(data, seed);
        self.contended_seconds += contended_seconds(&controlled);
        let outcomes = day::run_with_controller(&mut controlled);
        for (outcome, job) in outcomes.iter().zip(&controlled.neighbour_jobs) {
            self.add_job(job, outcome, lowest_cap, controlled.is_erratic);
        }

        let uncapped = day::run_with_fixed_caps(MpsDay::new(data, seed), [100.0; 2]);
        let split = day::run_with_fixed_caps(MpsDay::new(data, seed), [50.0; 2]);
        for (days, [victims_work, _]) in self.better_days.iter_mut().zip([uncapped, split]) {
            *days += u32::from(controlled.work[0] > victims_work);
        }
        let days_work = [controlled.work, uncapped, split].into_iter().flatten();
        for (total, work) in self.work.iter_mut().flatten().zip(days_work) {
            *total += work;
        }
    }

    fn add_job(&mut self, job: &NeighbourJob, outcome: &JobOutcome, lowest_cap: f64, is_erratic: bool) {
        let [uncapped_slowdown, _] = job.pair.uncapped;
        let [best_slowdown, _] = job.pair.slowdowns([100.0, lowest_cap]);
        self.restarts += outcome.restarts;
        if uncapped_slowdown <= TARGET_SLOWDOWN {
            self.harmless += 1;
            self.harmless_capped += u32::from(outcome.steps > 0);
        }
        if uncapped_slowdown <= HARMFUL_SLOWDOWN {
            return;
        }
        self.episodes += 1;
        if best_slowdown > TARGET_SLOWDOWN {
            return;
        }
        self.fixable += 1;
        match outcome.recovery {
            Some(Recovery { steps, at_seconds }) if steps <= MAX_STEPS => {
                self.resolved[steps as usize] += 1;
                self.minutes_to_resolve.push((at_seconds - job.during.start) / 60.0);
            }
            _ => self.unmeasured[usize::from(is_erratic)] += u32::from(!outcome.was_measured),
        }
    }

    fn measured(&self) -> u32 {
        self.fixable - self.unmeasured.iter().sum::<u32>()
    }

    /// Returns the resolved episodes as a share of the fixable ones, and of the fixable ones that the detectors measured.
    pub fn resolved_shares(&self) -> [f64; 2] {
        [self.fixable, self.measured()].map(|whole| f64::from(self.resolved.iter().sum::<u32>()) / f64::from(whole))
    }

    pub fn victim_does_best(&self) -> bool {
        let [controlled, uncapped, split] = self.work.map(|[victims_work, _]| victims_work);
        controlled > uncapped.max(split)
    }

    pub fn markdown(&self) -> String {
        let share = |part: u32, whole: u32| format!("{part} ({:.1}%)", 100.0 * f64::from(part) / f64::from(whole));
        let seconds = f64::from(self.days) * DAY_SECONDS;
        let contended = 100.0 * self.contended_seconds / seconds;
        let mut text =
            format!("{} simulated days, with the neighbour there for {contended:.0}% of the time.\n\n", self.days);

        let fixable = self.fixable;
        let resolved = self.resolved.iter().sum();
        let minutes = median(self.minutes_to_resolve.iter().copied()).unwrap_or(f64::NAN);
        let rows = [
            ("Episodes", self.episodes.to_string()),
            ("No allowed cap could resolve", share(self.episodes - fixable, self.episodes)),
            ("Some allowed cap could resolve", share(fixable, self.episodes)),
            ("Of those, resolved within three steps (the target is 90%)", share(resolved, fixable)),
            ("Of those, resolved by the first step", share(self.resolved[0] + self.resolved[1], fixable)),
            ("Of those, never measured, with a steady victim", share(self.unmeasured[0], fixable)),
            ("Of those, never measured, with an erratic victim", share(self.unmeasured[1], fixable)),
            ("Of those that were measured, resolved within three steps", share(resolved, self.measured())),
            ("Median minutes from the neighbour's start to the victim's recovery", format!("{minutes:.0}")),
            ("Harmless jobs that were capped", format!("{} of {}", self.harmless_capped, self.harmless)),
            ("Restarts a day", format!("{:.1}", f64::from(self.restarts) / f64::from(self.days))),
        ];
        text += "| | |\n|---|---:|\n";
        for (name, value) in rows {
            let _ = writeln!(text, "| {name} | {value} |");
        }

        text += "\n| Throughput, relative to running alone | Victim | Neighbour | Days on which the loop served the victim better |\n|---|---:|---:|---:|\n";
        for (index, (name, [victim, neighbour])) in POLICIES.iter().zip(self.work).enumerate() {
            let days = index.checked_sub(1).map(|other| share(self.better_days[other], self.days)).unwrap_or_default();
            let victim = victim / seconds;
            let neighbour = neighbour / self.contended_seconds;
            let _ = writeln!(text, "| {name} | {victim:.3} | {neighbour:.3} | {days} |");
        }
        text
    }
}
