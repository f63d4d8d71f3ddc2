//! Finds the episodes of harm in a run without control, and says when a run with control has mended one.

use gpuledger_node::statistics::median;
use gpuledger_simulator::kernels::Scenario;

use crate::truth::{Truth, window_start};
use crate::{MENDED_SLOWDOWN, VICTIM, WINDOW_SECONDS};

/// An episode goes on over a lull of this many windows.
const MAX_LULL: usize = 12;
/// A recovery must hold for this many windows at once, and not only on average over the rest of the episode.
const RECOVERY_WINDOWS: usize = 6;
/// A job's start is the onset of an episode that begins within this time of it.
const ONSET_SECONDS: f64 = 2.0 * WINDOW_SECONDS;

/// A time in which neighbours slow the victim, unless something is done.
pub struct Episode {
    /// The windows with harm. Lulls are left out.
    pub windows: Vec<usize>,
    /// The job that causes most of the harm at first.
    pub cause: usize,
    /// When that job and the victim began to work side by side, if that is how the episode began.
    pub onset: Option<f64>,
}

/// Returns the median slowdown of the five windows around this one, if the victim works in it.
fn smoothed_slowdown(truth: &Truth, window: usize) -> Option<f64> {
    truth.tally(VICTIM, window).slowdown()?;
    let around = window.saturating_sub(2)..(window + 3).min(truth.windows().end);
    median(around.map(|other| truth.tally(VICTIM, other).slowdown().unwrap_or(1.0)))
}

fn main_cause(scenario: &Scenario, truth: &Truth, window: usize) -> Option<usize> {
    let delays = truth.tally(VICTIM, window).delay_by_tenant;
    let workers = (0..scenario.jobs.len()).filter(|&job| job != VICTIM && truth.tally(job, window).seconds > 0.0);
    workers.max_by(|&a, &b| delays[scenario.jobs[a].tenant].total_cmp(&delays[scenario.jobs[b].tenant]))
}

/// Returns the episodes that have at least `min_windows` windows with a slowdown above `threshold`.
pub fn episodes(scenario: &Scenario, truth: &Truth, threshold: f64, min_windows: usize) -> Vec<Episode> {
    let is_harmed = |&window: &usize| smoothed_slowdown(truth, window).is_some_and(|slowdown| slowdown > threshold);
    let mut episodes: Vec<Episode> = Vec::new();
    for window in truth.windows().filter(is_harmed) {
        let start = window_start(window);
        if let Some(episode) = episodes.last_mut()
            && window - episode.last() <= MAX_LULL + 1
            && start < scenario.jobs[episode.cause].present.end
        {
            episode.windows.push(window);
        } else if let Some(cause) = main_cause(scenario, truth, window) {
            let starts = [VICTIM, cause].into_iter().flat_map(|job| scenario.jobs[job].starts());
            let onset = starts.filter(|at| (at - start).abs() <= ONSET_SECONDS).reduce(f64::max);
            episodes.push(Episode { windows: vec![window], cause, onset });
        }
    }
    episodes.retain(|episode| episode.windows.len() >= min_windows && truth.slowdown(&episode.windows) > threshold);
    episodes
}

impl Episode {
    pub fn first(&self) -> usize {
        self.windows[0]
    }

    pub fn last(&self) -> usize {
        self.windows[self.windows.len() - 1]
    }

    pub fn start(&self) -> f64 {
        self.onset.unwrap_or(window_start(self.first()))
    }

    pub fn end(&self) -> f64 {
        window_start(self.last() + 1)
    }

    /// Returns the windows from the victim's recovery on, if it recovers in the episode's first half and stays so.
    pub fn mended_windows(&self, controlled: &Truth) -> Option<&[usize]> {
        let mut rests = (0..=self.windows.len() / 2).map(|first| &self.windows[first..]);
        rests.find(|rest| {
            let lengths = [1, RECOVERY_WINDOWS.min(rest.len()), rest.len()];
            lengths.into_iter().all(|length| controlled.slowdown(&rest[..length]) <= MENDED_SLOWDOWN)
        })
    }
}
