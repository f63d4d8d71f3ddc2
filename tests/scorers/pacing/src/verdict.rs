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
    pub blames_wrongly: bool,
}

impl Verdict {
    pub fn is_false(&self) -> bool {
        self.harm <= HARMFUL_SLOWDOWN || self.blames_wrongly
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

/// Judges what a finding has said up to `until`. Harm that a pace keeps away is real, so `free` counts beside `own`.
pub fn judge(alarm: &Alarm, until: f64, own: &Truth, free: &Truth) -> Verdict {
    let job = alarm.job;
    let harm_in = |window| harm(own.tally(job, window), job == VICTIM).max(harm(free.tally(job, window), true));
    let is_innocent = |(&tenant, &named_at): (&usize, &f64)| {
        let windows = covered(alarm, named_at, named_at);
        [own, free].iter().all(|truth| truth.blame(job, &windows)[tenant] < MIN_BLAME)
    };
    Verdict {
        harm: covered(alarm, alarm.measured_at, until).into_iter().map(harm_in).fold(1.0, f64::max),
        blames_wrongly: alarm.aggressors.iter().any(is_innocent),
    }
}
