//! Holds the verdicts about one tenant against what was true in the simulation.

use std::ops::Range;

use gpuledger_simulator::contention::{Frame, WINDOW_SECONDS};

use super::verdicts::Verdict;

/// A finding is true if the slowdown is above this.
const HARMFUL_SLOWDOWN: f64 = 1.2;
/// A slowdown above this must be found, if it lasts for [`SEVERE_WINDOWS`].
const SEVERE_SLOWDOWN: f64 = 1.3;
const SEVERE_WINDOWS: usize = 12;
/// Harm, and a simple rule's alarms, count as one episode across a gap of up to this many windows.
pub const MAX_GAP_WINDOWS: usize = 6;
/// Harm has a single cause if one tenant brings at least this share of it.
const SINGLE_CAUSE_SHARE: f64 = 0.8;

/// The counts that precision, recall and the other figures are worked out from.
#[derive(Clone, Debug, Default)]
pub struct Score {
    pub shared_days: f64,
    pub findings: u32,
    pub false_findings: u32,
    /// The severe slowdowns that should have been found.
    pub episodes: u32,
    /// For each of those that was found, the seconds that it took.
    pub delays: Vec<f64>,
    /// How often an aggressor was named.
    pub namings: u32,
    pub right_namings: u32,
    /// The episodes that had a single cause.
    pub single_causes: u32,
    pub single_causes_named: u32,
    /// The co-locations or, for a confounder, its occurrences.
    pub cases: u32,
    pub harmless_cases: u32,
}

impl Score {
    pub fn add(&mut self, other: &Score) {
        self.shared_days += other.shared_days;
        self.findings += other.findings;
        self.false_findings += other.false_findings;
        self.episodes += other.episodes;
        self.delays.extend(&other.delays);
        self.namings += other.namings;
        self.right_namings += other.right_namings;
        self.single_causes += other.single_causes;
        self.single_causes_named += other.single_causes_named;
        self.cases += other.cases;
        self.harmless_cases += other.harmless_cases;
    }
}

/// Returns the runs of windows in which a condition holds, joined across gaps of up to `max_gap` windows.
pub fn runs(condition: impl Iterator<Item = bool>, max_gap: usize) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (window, _) in condition.enumerate().filter(|&(_, holds)| holds) {
        match runs.last_mut() {
            Some(last) if window - last.end <= max_gap => last.end = window + 1,
            _ => runs.push(window..window + 1),
        }
    }
    runs
}

/// What really happened to one tenant.
pub struct Truth<'a> {
    /// Each window's slowdown is the median of five, since one window's tail latency is noisy.
    slowdowns: Vec<f64>,
    frames: &'a [Frame],
    tenant: usize,
}

impl<'a> Truth<'a> {
    pub fn new(frames: &'a [Frame], tenant: usize) -> Self {
        let raw = |window: usize| frames[window][tenant].as_ref().map_or(1.0, |observation| observation.slowdown);
        let smoothed = |window: usize| {
            let mut nearby: [f64; 5] =
                std::array::from_fn(|offset| raw((window + offset).saturating_sub(2).min(frames.len() - 1)));
            let (_, median, _) = nearby.select_nth_unstable_by(2, f64::total_cmp);
            *median
        };
        Truth { slowdowns: (0..frames.len()).map(smoothed).collect(), frames, tenant }
    }

    pub fn is_harmed(&self, during: Range<usize>) -> bool {
        self.slowdowns[during].iter().any(|&slowdown| slowdown > HARMFUL_SLOWDOWN)
    }

    /// Returns the tenant that caused the most harm (several if they tie), and its share of all the harm.
    fn main_causes(&self, during: Range<usize>) -> (Vec<usize>, f64) {
        let harm_by = |cause: usize| {
            let observations = self.frames[during.clone()].iter().filter_map(|frame| frame[self.tenant].as_ref());
            observations.map(|observation| observation.causes[cause]).sum()
        };
        let harms: Vec<f64> = (0..self.frames[0].len()).map(harm_by).collect();
        let largest = harms.iter().copied().fold(0.0, f64::max);
        let causes = (0..harms.len()).filter(|&cause| largest > 0.0 && harms[cause] == largest).collect();
        (causes, largest / harms.iter().sum::<f64>())
    }

    /// Scores one verdict for each window. Also returns the windows in which false findings were raised.
    ///
    /// A detector's finding is judged by what was true when it was raised. With `is_lenient`, which is for the simple
    /// rules, a finding is true if any harm comes while it is open.
    pub fn score(&self, verdicts: &[Option<Verdict>], is_lenient: bool) -> (Score, Vec<usize>) {
        let mut score = Score::default();
        let mut false_windows = Vec::new();
        for (window, verdict) in verdicts.iter().enumerate() {
            let Some(verdict) = verdict else { continue };
            let previous = window.checked_sub(1).and_then(|before| verdicts[before]);
            let continued = previous.filter(|previous| previous.start == verdict.start);
            let end = match (is_lenient, continued) {
                (false, _) => window + 1,
                (true, None) => window + verdicts[window..].iter().take_while(|later| later.is_some()).count(),
                (true, Some(_)) => window,
            };
            let is_true = || self.is_harmed(verdict.start.max(window.saturating_sub(SEVERE_WINDOWS))..end);

            if continued.is_none() {
                score.findings += 1;
                if !is_true() {
                    score.false_findings += 1;
                    false_windows.push(window);
                }
            }
            if let Some(aggressor) = verdict.aggressor
                && continued.is_none_or(|previous| previous.aggressor != verdict.aggressor)
            {
                let (causes, _) = self.main_causes(window.saturating_sub(2)..window + 1);
                score.namings += 1;
                score.right_namings += u32::from(is_true() && causes.contains(&aggressor));
            }
        }
        self.score_episodes(verdicts, &mut score);
        (score, false_windows)
    }

    /// Counts the severe slowdowns, and whether and when each one was found.
    fn score_episodes(&self, verdicts: &[Option<Verdict>], score: &mut Score) {
        for harm in runs(self.slowdowns.iter().map(|&slowdown| slowdown > HARMFUL_SLOWDOWN), MAX_GAP_WINDOWS) {
            let severe = runs(self.slowdowns[harm.clone()].iter().map(|&slowdown| slowdown > SEVERE_SLOWDOWN), 0);
            let Some(lasting) = severe.iter().find(|run| run.len() >= SEVERE_WINDOWS) else { continue };
            let holding = |window: usize| verdicts[window].filter(|verdict| verdict.holds);

            score.episodes += 1;
            if let Some(found) = harm.clone().find(|&window| holding(window).is_some()) {
                score.delays.push((found + 1).saturating_sub(harm.start + lasting.start) as f64 * WINDOW_SECONDS);
            }
            let (_, largest_share) = self.main_causes(harm.clone());
            if largest_share >= SINGLE_CAUSE_SHARE {
                score.single_causes += 1;
                let is_named = harm.filter_map(holding).any(|verdict| verdict.aggressor.is_some());
                score.single_causes_named += u32::from(is_named);
            }
        }
    }
}
