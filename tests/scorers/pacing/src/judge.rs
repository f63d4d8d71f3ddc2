//! Holds one scenario's runs against its truth.

use gpuledger_simulator::kernels::Scenario;

use crate::episode::{Episode, episodes};
use crate::fixed_pace::FixedPaces;
use crate::play::Run;
use crate::totals::{Detection, Fraction, Totals};
use crate::truth::{Truth, window_at, window_start};
use crate::{HARMFUL_SLOWDOWN, MENDED_SLOWDOWN, TAIL_TARGET, VICTIM, WINDOW_SECONDS, inputs, verdict};

/// A slowdown above this that lasts for so many windows should be found.
const CLEAR_SLOWDOWN: f64 = 1.3;
const CLEAR_WINDOWS: usize = 12;
/// A finding that comes this long after an episode's end still counts.
const GRACE_SECONDS: f64 = 30.0;
/// Harm that lasts for this many windows should be mended.
const LASTING_WINDOWS: usize = 60;
/// A server's tail is measured from this long after an episode's start.
const SETTLING_SECONDS: f64 = 120.0;
/// A victim has a history once it has worked alone for this many windows.
const HISTORY_WINDOWS: usize = 12;
/// A slowdown of no more than this is no harm by any measure.
const HARMLESS_SLOWDOWN: f64 = 1.1;
/// The cost of probes is given by job for the jobs that have worked for this long.
const LONG_JOB_SECONDS: f64 = 600.0;

/// The results of one scenario.
pub struct Judgement<'a> {
    scenario: &'a Scenario,
    /// The truth without control.
    free: &'a Truth,
    history_from: f64,
    /// The totals before the victim has a history, and from then on.
    pub totals: [Totals; 2],
    /// A line for each case that falls short of a target.
    pub failures: Vec<String>,
}

impl<'a> Judgement<'a> {
    /// Judges the findings, and counts the time and the costs.
    pub fn new(scenario: &'a Scenario, free: &'a Truth, enforced: &Run, dry_run: Option<&Run>) -> Self {
        let is_alone = |&window: &usize| {
            (0..scenario.jobs.len()).all(|job| (free.tally(job, window).seconds > 0.0) == (job == VICTIM))
        };
        let history_from = free.windows().filter(is_alone).nth(HISTORY_WINDOWS - 1).map_or(f64::INFINITY, window_start);
        let mut judgement =
            Judgement { scenario, free, history_from, totals: Default::default(), failures: Vec::new() };

        judgement.add_findings(enforced, "", |totals| &mut totals.enforced);
        if let Some(run) = dry_run {
            judgement.add_findings(run, "dry-run ", |totals| &mut totals.dry_run);
        }
        judgement.add_windows(&enforced.truth);
        judgement.add_costs(enforced);
        judgement
    }

    /// Judges what became of each lasting episode of harm.
    pub fn add_pacing(&mut self, controlled: &Truth) {
        let floor = f64::from(inputs::config(self.scenario, false).control.floor) / 100.0;
        for episode in episodes(self.scenario, self.free, HARMFUL_SLOWDOWN, LASTING_WINDOWS) {
            let fixed = FixedPaces::new(self.scenario, &episode, floor);
            self.add_mending(&episode, controlled, &fixed);
            self.add_tail(&episode, controlled, &fixed);
        }
    }

    fn totals_at(&mut self, seconds: f64) -> &mut Totals {
        &mut self.totals[usize::from(seconds >= self.history_from)]
    }

    fn fail(&mut self, what: &str, at: f64, details: String) {
        let Scenario { seed, is_time_sliced, jobs, .. } = self.scenario;
        let mode = if *is_time_sliced { "time-slicing" } else { "MPS" };
        let history = if at >= self.history_from { "history" } else { "no history" };
        let victim = &jobs[VICTIM].label;
        self.failures
            .push(format!("{what}: seed {seed} at {at:.0} s, {mode}, {history}: {details}; job 0 is {victim}"));
    }

    fn fail_episode(&mut self, what: &str, episode: &Episode, details: String) {
        let seconds = episode.end() - episode.start();
        let slowdown = self.free.slowdown(&episode.windows);
        let cause = &self.scenario.jobs[episode.cause].label;
        self.fail(what, episode.start(), format!("{slowdown:.2}x for {seconds:.0} s{details}, beside {cause}"));
    }

    fn add_findings(&mut self, run: &Run, prefix: &str, detection: fn(&mut Totals) -> &mut Detection) {
        let mut true_alarms = Vec::new();
        for alarm in &run.alarms {
            let raised = verdict::judge(alarm, alarm.measured_at, &run.truth, self.free);
            let confirmed = alarm.confirmed_at.map(|at| verdict::judge(alarm, at, &run.truth, self.free));
            let counts = detection(self.totals_at(alarm.measured_at));
            counts.false_findings.count(raised.is_false());
            counts.baseless += f64::from(raised.harm <= HARMLESS_SLOWDOWN);
            counts.wrong_aggressors += f64::from(raised.harm > HARMFUL_SLOWDOWN && raised.wrong_naming.is_some());
            if let Some(confirmed) = &confirmed {
                counts.false_confirmations.count(confirmed.is_false());
            }
            if !verdict::judge(alarm, alarm.last_seen_at, &run.truth, self.free).is_false() {
                true_alarms.push(alarm);
            }
            if raised.is_false() {
                let kind = if confirmed.is_some_and(|verdict| verdict.is_false()) { "confirmed" } else { "measured" };
                let stated = alarm.stated_slowdown.unwrap_or(f64::NAN);
                let blame = raised
                    .wrong_naming
                    .map(|(tenant, at)| format!(", wrongly named tenant {tenant} at {at:.0} s"))
                    .unwrap_or_default();
                let doing: Vec<_> = self.scenario.jobs[alarm.job].activities_at(alarm.measured_at).collect();
                let details =
                    format!("job {} said {stated:.2}x, was {:.2}x{blame}, in {doing:.2?}", alarm.job, raised.harm);
                self.fail(&format!("{prefix}false {kind}"), alarm.measured_at, details);
            }
        }

        for episode in episodes(self.scenario, self.free, CLEAR_SLOWDOWN, CLEAR_WINDOWS) {
            let alarms = true_alarms.iter().filter(|alarm| alarm.job == VICTIM && alarm.last_seen_at > episode.start());
            let found_at = alarms
                .map(|alarm| alarm.measured_at)
                .filter(|&at| at <= episode.end() + GRACE_SECONDS)
                .reduce(f64::min);
            // A pace that is still in force from earlier harm can keep an episode from happening at all.
            if found_at.is_none() && run.truth.slowdown(&episode.windows) <= HARMFUL_SLOWDOWN {
                continue;
            }
            let counts = detection(self.totals_at(episode.start()));
            counts.found.count(found_at.is_some());
            counts.delays.extend(found_at.zip(episode.onset).map(|(at, onset)| (at - onset).max(0.0)));
            if found_at.is_none() {
                self.fail_episode(&format!("{prefix}missed"), &episode, String::new());
            }
        }
    }

    fn add_mending(&mut self, episode: &Episode, controlled: &Truth, fixed: &FixedPaces) {
        let mended = episode.mended_windows(controlled);
        let lowest = fixed.lowest_slowdown();
        let totals = self.totals_at(episode.start());
        totals.mended.count(mended.is_some());
        if lowest <= MENDED_SLOWDOWN {
            totals.mended_of_mendable.count(mended.is_some());
        }
        let Some(windows) = mended else {
            let second_half = controlled.slowdown(&episode.windows[episode.windows.len() / 2..]);
            let what = if lowest <= MENDED_SLOWDOWN { "unmended" } else { "beyond the floor" };
            return self.fail_episode(
                what,
                episode,
                format!(", {second_half:.3}x in its second half, {lowest:.3}x at the floor"),
            );
        };
        totals.seconds_to_mend.extend(episode.onset.map(|onset| (window_start(windows[0]) - onset).max(0.0)));

        // With two neighbours, one pace for both would be too easy to beat.
        let is_only_neighbour = self.free.blame(VICTIM, windows)[self.scenario.jobs[episode.cause].tenant] > 0.99;
        if is_only_neighbour && let Some(best) = fixed.best_work(windows, self.free) {
            let work = controlled.work(episode.cause, windows);
            self.totals_at(episode.start()).neighbours_work.add(work, best);
            if work < 0.8 * best {
                let left = controlled.slowdown(windows);
                self.fail_episode(
                    "overpaced",
                    episode,
                    format!(", {left:.3}x with {:.2} of the best work", work / best),
                );
            }
        }
    }

    fn add_tail(&mut self, episode: &Episode, controlled: &Truth, fixed: &FixedPaces) {
        let settled = window_at(episode.start() + SETTLING_SECONDS);
        let windows = &episode.windows[episode.windows.partition_point(|&window| window < settled)..];
        let Some((ratio, lowest)) = controlled.tail_ratio(windows).zip(fixed.lowest_tail_ratio(windows)) else {
            return;
        };
        let totals = self.totals_at(episode.start());
        totals.tail_ratios.push(ratio);
        totals.tail_ratios_at_floor.push(lowest);
        if ratio > TAIL_TARGET {
            self.fail_episode("long tail", episode, format!(", p99 {ratio:.2}x, {lowest:.2}x at the floor"));
        }
    }

    fn add_windows(&mut self, controlled: &Truth) {
        let Judgement { scenario, free, .. } = *self;
        for window in free.windows() {
            let start = window_start(window);
            let present = scenario.jobs.iter().filter(|job| job.present.contains(&(start + WINDOW_SECONDS / 2.0)));
            let totals = self.totals_at(start);
            if present.count() > 1 {
                totals.shared_seconds += WINDOW_SECONDS;
            }
            if free.tally(VICTIM, window).slowdown().is_none_or(|slowdown| slowdown <= HARMLESS_SLOWDOWN) {
                for job in (0..scenario.jobs.len()).filter(|&job| job != VICTIM) {
                    totals.harmless_work.add(controlled.work(job, &[window]), free.work(job, &[window]));
                }
            }
        }
    }

    fn add_costs(&mut self, run: &Run) {
        for &at in &run.actions {
            self.totals_at(at).actions += 1.0;
        }
        for &at in &run.restarts {
            self.totals_at(at).restarts += 1.0;
        }
        for (index, job) in self.scenario.jobs.iter().enumerate().filter(|&(index, _)| index != VICTIM) {
            let mut probed = Fraction::default();
            for window in run.truth.windows() {
                let tally = run.truth.tally(index, window);
                probed.add(tally.probed_seconds, if tally.seconds > 0.0 { WINDOW_SECONDS } else { 0.0 });
            }
            let totals = self.totals_at(job.present.start);
            totals.probed.add(probed.part, probed.whole);
            totals.probed_by_job.extend(probed.value().filter(|_| probed.whole >= LONG_JOB_SECONDS));
        }
    }
}
