//! Follows the victim that a cap protects, by comparing its pace with the baseline of its finding.
//!
//! The detectors' finding cannot serve for this: it ends once the slowdown is small, and the controller must go on
//! measuring to know whether a step has reached the target, and whether the cap may rise again.

use std::collections::VecDeque;

use gpuledger_model::config::{Config, ControlTimings};
use gpuledger_model::time::Timestamp;

use super::history::MAX_DOUBLINGS;
use super::input::{SliceState, Slowdown, tenant};
use crate::statistics::median;

/// The slowdown is the median of at least and at most this many windows.
const MIN_SAMPLES: usize = 3;
const MAX_SAMPLES: usize = 30;
/// A server's tail latencies are not comparable at loads that differ by this factor or more.
const MAX_LOAD_RATIO: f64 = 1.25;
/// A victim that is over the target and has no finding may have changed its work. Its cap stays this many times as
/// long before it is relaxed.
const OVER_TARGET_WAIT_FACTOR: i64 = 4;

/// The victim in one window.
#[derive(Clone, Copy, Debug)]
struct Sample {
    slowdown: f64,
    load: Option<f64>,
}

/// The workload that a cap is for, and how it has done under the cap.
#[derive(Clone, Debug)]
pub(super) struct ProtectedVictim {
    /// The slowdown for which the cap was last tightened.
    cause: Slowdown,
    /// The slowdown before any cap.
    pub uncapped_slowdown: f64,
    /// The latest windows since the cap last changed.
    samples: VecDeque<Sample>,
    /// Since when the victim has had no finding, and the cap no change.
    pub well_since: Timestamp,
    /// Whether the cap has risen since it was last tightened.
    pub was_relaxed: bool,
    /// How often the slowdown has come back after the cap was relaxed.
    pub relapses: u32,
}

impl ProtectedVictim {
    /// Begins to follow the victim of a step. `earlier` is the victim of the same cap's previous step.
    pub fn new(cause: &Slowdown, earlier: Option<&ProtectedVictim>, now: Timestamp) -> ProtectedVictim {
        ProtectedVictim {
            cause: cause.clone(),
            uncapped_slowdown: earlier.map_or(0.0, |earlier| earlier.uncapped_slowdown).max(cause.factor),
            samples: VecDeque::new(),
            well_since: now,
            was_relaxed: false,
            relapses: earlier.map_or(0, |earlier| earlier.relapses + u32::from(earlier.was_relaxed)),
        }
    }

    pub fn tenant(&self) -> &str {
        tenant(&self.cause.victim)
    }

    pub fn forget_samples(&mut self) {
        self.samples.clear();
    }

    /// Takes in one window. One in which the aggressor does no work says nothing about its cap, and is skipped.
    pub fn observe(&mut self, slice: &SliceState, aggressor: &str, now: Timestamp) {
        if slice.blames(aggressor) {
            self.well_since = now;
        }
        if slice.members_of(aggressor).any(|member| !member.is_inactive)
            && let Some(victim) = slice.member(&self.cause.victim)
            && let Some(seconds) = victim.seconds
        {
            self.samples.push_back(Sample { slowdown: seconds / self.cause.baseline_seconds, load: victim.load });
        }
        self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLES));
    }

    /// Returns the victim's slowdown under the cap, if there are enough samples at the load of its baseline.
    pub fn slowdown(&self) -> Option<f64> {
        let loads = median(self.samples.iter().filter_map(|sample| sample.load)).zip(self.cause.load);
        let is_comparable = loads.is_none_or(|(now, then)| now < MAX_LOAD_RATIO * then && then < MAX_LOAD_RATIO * now);
        if !is_comparable || self.samples.len() < MIN_SAMPLES {
            return None;
        }
        median(self.samples.iter().map(|sample| sample.slowdown))
    }

    pub fn exceeds_target(&self, config: &Config) -> bool {
        self.slowdown() > Some(config.control.target_slowdown)
    }

    /// Returns whether a standing finding says that `aggressor` slows the victim's tenant by more than the target.
    /// Nothing is tightened without one, since the victim's own figures cannot tell who slows it.
    pub fn has_finding(&self, slice: &SliceState, aggressor: &str, config: &Config) -> bool {
        slice.slowdowns.iter().any(|slowdown| {
            tenant(&slowdown.victim) == self.tenant()
                && slowdown.aggressor.as_deref().map(tenant) == Some(aggressor)
                && slowdown.factor > config.control.target_slowdown
        })
    }

    /// Returns whether the victim has run well for long enough for the cap to rise. Each relapse doubles the wait.
    pub fn may_relax(&self, now: Timestamp, config: &Config, timings: ControlTimings) -> bool {
        let wait_ms = timings.relax_after_ms << self.relapses.min(MAX_DOUBLINGS);
        now - self.well_since >= if self.exceeds_target(config) { OVER_TARGET_WAIT_FACTOR * wait_ms } else { wait_ms }
    }
}
