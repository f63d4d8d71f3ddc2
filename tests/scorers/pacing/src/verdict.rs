//! Says whether a finding is true.

use gpuledger_simulator::kernels::Tally;

use crate::play::Alarm;
use crate::truth::{Truth, window_at};
use crate::{HARMFUL_SLOWDOWN, VICTIM};

/// A finding's stated start counts for at most this long before the finding was raised.
const MAX_LOOK_BACK_SECONDS: f64 = 120.0;
/// A tenant that causes less than this share of the harm is not its aggressor.
const MIN_BLAME: f64 = 0.2;

/// What is true of a finding at one moment.
pub struct Verdict {
    /// The greatest harm in a window that the finding covers.
    pub harm: f64,
    /// A tenant that it has named without cause, and when it did.
    pub wrong_naming: Option<(usize, f64)>,
}

impl Verdict {
    pub fn is_false(&self) -> bool {
        self.harm <= HARMFUL_SLOWDOWN || self.wrong_naming.is_some()
    }
}

/// Returns a job's slowdown by its neighbours. For a server that nothing holds, its mean latency's growth counts too.
fn harm(tally: &Tally, is_never_held: bool) -> f64 {
    let slowdown = tally.slowdown_by_neighbours().unwrap_or(1.0);
    if !is_never_held || tally.latencies.is_empty() {
        return slowdown;
    }
    let shared: f32 = tally.latencies.iter().map(|latency| latency.seconds).sum();
    let alone: f32 = tally.latencies.iter().map(|latency| latency.alone_seconds).sum();
    slowdown.max(f64::from(shared / alone))
}

/// Returns the windows from the finding's start, or two minutes before `from`, until `until`.
fn covered(alarm: &Alarm, from: f64, until: f64) -> Vec<usize> {
    let last = window_at(until - 0.5);
    (window_at(alarm.stated_start.max(from - MAX_LOOK_BACK_SECONDS)).min(last)..=last).collect()
}

/// Judges what a finding has said up to `until`. Harm that a pace keeps away is real, so `free` counts beside `played`.
pub fn judge(alarm: &Alarm, until: f64, played: &Truth, free: &Truth) -> Verdict {
    let job = alarm.job;
    let harm_in = |window| harm(played.tally(job, window), job == VICTIM).max(harm(free.tally(job, window), true));
    let is_innocent = |&(tenant, named_at): &(usize, f64)| {
        let windows = covered(alarm, named_at, named_at);
        // The cause can change, as when one neighbour has been paced, so the last window counts by itself too.
        let spans = [&windows[..], &windows[windows.len() - 1..]];
        [played, free].iter().all(|truth| spans.iter().all(|span| truth.blame(job, span)[tenant] < MIN_BLAME))
    };
    Verdict {
        harm: covered(alarm, alarm.measured_at, until).into_iter().map(harm_in).fold(1.0, f64::max),
        wrong_naming: alarm.aggressors.clone().into_iter().find(is_innocent),
    }
}
