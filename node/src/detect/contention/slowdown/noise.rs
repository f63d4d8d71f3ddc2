//! Estimates how noisy a workload's pace is, and from that how sure a difference between two of its levels is.

use std::collections::VecDeque;

use super::{PRECISE_ERROR, SETTLED_SAMPLES, SlowdownEstimator};
use crate::detect::contention::causes::shown_by_device;
use crate::detect::contention::level::{Estimate, Level, SURE_ERRORS};
use crate::detect::contention::pace::PaceMetric;
use crate::statistics::median;

/// The noise is estimated from at most this many jumps.
const MAX_JUMPS: usize = 90;
/// The noise is never taken to be less than this.
const MIN_NOISE: f64 = 0.005;
/// This turns the median jump between two samples into the standard deviation of one.
const JUMP_TO_DEVIATION: f64 = 1.05;
/// The median of few jumps is often far too low, so it is raised by this divided by their number.
const FEW_JUMPS_MARGIN: f64 = 4.0;
/// Steps that vary from window to window can also drift for minutes with their data, by this many times their noise.
const STEP_DRIFT: f64 = 1.2;
/// The noise of a latency is mostly chance, so it drifts far less.
const LATENCY_DRIFT: f64 = 0.1;
/// The noise of a median latency is never taken to be less than this.
const MIN_MEDIAN_LATENCY_NOISE: f64 = 0.02;

/// The latest jumps between successive samples. Unlike the samples' spread, no change of level inflates them for long.
#[derive(Default)]
pub(super) struct Noise {
    jumps: VecDeque<f64>,
}

impl Noise {
    pub fn add_jump(&mut self, jump: f64) {
        self.jumps.push_back(jump);
        self.jumps.drain(..self.jumps.len().saturating_sub(MAX_JUMPS));
    }

    pub fn is_known(&self) -> bool {
        self.jumps.len() >= SETTLED_SAMPLES
    }

    /// Returns the standard deviation of one sample. It is very large until there has been a jump.
    pub fn deviation(&self) -> f64 {
        let margin = 1.0 + FEW_JUMPS_MARGIN / self.jumps.len().max(1) as f64;
        median(self.jumps.iter().copied()).map_or(1.0, |jump| JUMP_TO_DEVIATION * jump * margin).max(MIN_NOISE)
    }
}

impl SlowdownEstimator {
    /// Returns the standard error of the difference between two levels.
    pub(super) fn error(&self, before: &Level, after: &Level) -> f64 {
        let drift = match self.metric {
            PaceMetric::TimePerWork => STEP_DRIFT,
            PaceMetric::TailLatency => LATENCY_DRIFT,
        };
        before.error(after, self.noise.deviation(), drift)
    }

    /// Returns how much slower `after` is than `before`. A steadier figure, if any, backs up a noisy pace.
    pub(super) fn difference(&self, before: &Level, after: &Level) -> Estimate {
        let direct = Estimate { value: after.log_pace - before.log_pace, error: self.error(before, after) };
        let steadier = match before.by_median_latency().zip(after.by_median_latency()) {
            // A queue's tail grows at least as much as its median does, and the median is far steadier.
            Some((before, after)) => Estimate {
                value: after.log_pace - before.log_pace,
                error: before.error(&after, before.spread.max(MIN_MEDIAN_LATENCY_NOISE), LATENCY_DRIFT),
            },
            // The time of a step grows at least as much as the device's time or clock for it shrinks.
            None if direct.error > 2.0 * PRECISE_ERROR => {
                Estimate { value: shown_by_device(before, after).min(direct.value), error: PRECISE_ERROR }
            }
            None => return direct,
        };

        // The result has the better of the two lower bounds, and a value that is not far below the direct one.
        let surer = if direct.lower_bound() > steadier.lower_bound() { direct } else { steadier };
        let value = surer.value.max(direct.value - direct.error / 2.0);
        Estimate { value, error: surer.error + (value - surer.value) / SURE_ERRORS }
    }
}
