//! Compares a process's speed while a neighbour is held with its speed while that neighbour runs.
//!
//! The exporter chooses the holds at random, so a difference shows cause, and needs no history. Each window gives
//! observations of the process's speed, each with the part of its time in which the neighbour was held. A line through
//! them gives the speed at which the neighbour is always held. Speeds are relative to their own window's mean, so it
//! does not matter that the process is faster in one window than in another.
//!
//! Bursts and timings are observations as they are. The launch rate is smoothed first, since it swings within each
//! step. How much smoothing is best depends on the length of a step, so several widths are tried side by side, and the
//! one with the smallest standard error is believed.

use super::holds::Holds;
use super::trace::{Metric, Piece, Trace};
use crate::detect::contention::level::Estimate;

/// The launch rate is smoothed over these parts of a window.
const WIDTHS: [f64; 4] = [1.0 / 100.0, 1.0 / 40.0, 1.0 / 16.0, 1.0 / 7.0];
/// A width, and a hold, must be this many ticks long for the ticks to resolve it.
const MIN_TICKS_PER_WIDTH: f64 = 3.0;
const MIN_TICKS_PER_HOLD: f64 = 5.0;
/// One window could be a coincidence, so an estimate needs the holds of this many.
const MIN_WINDOWS: f64 = 1.8;
/// It needs this many unless some observation was mostly inside a hold, since the line is then extended a long way.
const MIN_EXTRAPOLATING_WINDOWS: f64 = 4.5;
const MOSTLY_HELD: f64 = 0.5;
const MIN_DEGREES_OF_FREEDOM: f64 = 10.0;
/// Each window keeps this part of the weight of those before it. Where a duty cycle has shown the slope to within
/// [`PRECISE_SLOPE`], they are forgotten sooner, so that a change shows sooner.
const MEMORY: f64 = 0.99;
const SHORT_MEMORY: f64 = 0.75;
const PRECISE_SLOPE: f64 = 0.02;
const MAX_AUTOCORRELATION: f64 = 0.9;

/// The speed of a process over some time, and the part of that time in which its neighbour was held.
struct Observation {
    speed: f64,
    held: f64,
    weight: f64,
}

/// Sums of products of the held part `x` and the speed `y`, each less its window's mean.
#[derive(Clone, Copy, Default)]
struct Products {
    xx: f64,
    xy: f64,
    yy: f64,
}

/// A weighted regression of speed on the held part, over several windows.
#[derive(Clone, Copy, Default)]
struct Regression {
    products: Products,
    /// The products of each observation with the one before it.
    lagged: Products,
    degrees_of_freedom: f64,
    windows: f64,
    /// The mean held part of the observations, over the latest few windows.
    held: f64,
    /// The largest held part that an observation has had.
    most_held: f64,
}

/// What the holds of one neighbour have shown of one phase of a process.
#[derive(Default)]
pub(super) struct Contrast {
    by_rate: [Regression; WIDTHS.len()],
    by_bursts: Regression,
    by_timings: Regression,
}

impl Products {
    fn add(&mut self, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) {
        self.xx += x1 * x2;
        self.xy += (x1 * y2 + x2 * y1) / 2.0;
        self.yy += y1 * y2;
    }

    fn scaled(self, factor: f64) -> Products {
        Products { xx: factor * self.xx, xy: factor * self.xy, yy: factor * self.yy }
    }

    /// Returns the same sum for the residuals about a line of this slope.
    fn residual(self, slope: f64) -> f64 {
        self.yy - 2.0 * slope * self.xy + slope * slope * self.xx
    }
}

impl Regression {
    fn add_window(&mut self, observations: &[Observation]) {
        let total: f64 = observations.iter().map(|seen| seen.weight).sum();
        let mean_speed = observations.iter().map(|seen| seen.weight * seen.speed).sum::<f64>() / total;
        let mean_held = observations.iter().map(|seen| seen.weight * seen.held).sum::<f64>() / total;
        if observations.len() < 3 || mean_speed <= 0.0 || mean_held <= 0.0 {
            return;
        }

        let mut previous = [0.0; 2];
        for seen in observations {
            let point = [seen.held - mean_held, seen.speed / mean_speed - 1.0].map(|value| value * seen.weight.sqrt());
            self.products.add(point, point);
            self.lagged.add(point, previous);
            previous = point;
            self.most_held = self.most_held.max(seen.held);
        }
        self.degrees_of_freedom += observations.len() as f64 - 1.0;
        self.held = if self.windows == 0.0 { mean_held } else { self.held.midpoint(mean_held) };
        self.windows += 1.0;
    }

    fn forget(&mut self, is_precise: bool) {
        let memory = if is_precise && self.windows > 2.0 * MIN_WINDOWS { SHORT_MEMORY } else { MEMORY };
        self.products = self.products.scaled(memory);
        self.lagged = self.lagged.scaled(memory);
        self.degrees_of_freedom *= memory;
        self.windows *= memory;
    }

    /// Returns by which part of its mean the speed rises from a neighbour that runs to one that is held.
    fn slope(&self) -> Option<Estimate> {
        let degrees_of_freedom = self.degrees_of_freedom - 1.0;
        let min_windows = if self.most_held >= MOSTLY_HELD { MIN_WINDOWS } else { MIN_EXTRAPOLATING_WINDOWS };
        if self.windows < min_windows || degrees_of_freedom < MIN_DEGREES_OF_FREEDOM || self.products.xx <= 0.0 {
            return None;
        }
        let slope = self.products.xy / self.products.xx;
        let residual = self.products.residual(slope).max(f64::MIN_POSITIVE);
        // Observations that are like their neighbours in time are worth fewer.
        let correlation = (self.lagged.residual(slope) / residual).clamp(0.0, MAX_AUTOCORRELATION);
        let variance = residual / degrees_of_freedom / self.products.xx * (1.0 + correlation) / (1.0 - correlation);
        Some(Estimate { value: slope, error: variance.sqrt() * super::small_sample_factor(degrees_of_freedom) })
    }

    /// Returns the logarithm of the speed while the neighbour is held, over the mean speed of the latest windows.
    fn excess(&self) -> Option<Estimate> {
        let slope = self.slope()?;
        let factor = (1.0 + slope.value * (1.0 - self.held)).max(0.5);
        Some(Estimate { value: factor.ln(), error: slope.error * (1.0 - self.held) / factor })
    }
}

/// Smooths the launch rate and the held part alike, with overlapping triangles whose peaks are `width_us` apart.
fn smoothed_rates(trace: &Trace, held: &[f64], width_us: f64) -> Vec<Observation> {
    let peaks = (trace.active_us() / width_us).round().max(2.0) as usize;
    let width_us = trace.active_us() / peaks as f64;
    let mut sums = vec![[0.0; 3]; peaks + 2];
    let mut passed_us = 0.0;
    for (interval, held) in trace.intervals.iter().zip(held) {
        let length_us = interval.length_us();
        let position = (passed_us + length_us / 2.0) / width_us;
        passed_us += length_us;
        let amounts = [length_us, interval.tick.launches.into(), held * length_us];
        let peak = position as usize;
        for (index, weight) in [(peak, 1.0 - position.fract()), (peak + 1, position.fract())] {
            for (sum, amount) in sums[index].iter_mut().zip(amounts) {
                *sum += weight * amount;
            }
        }
    }
    // The triangles at the two ends are cut in half, and would not smooth.
    let whole = sums[1..peaks].iter().filter(|[length_us, ..]| *length_us > 0.0);
    whole
        .map(|&[length_us, launches, held_us]| Observation {
            speed: launches / length_us,
            held: held_us / length_us,
            weight: length_us / 1e6,
        })
        .collect()
}

/// Returns a burst or a timing as an observation, unless it is unclear on which side of a hold's edge it lies.
fn observe_piece(piece: &Piece, holds: &Holds) -> Option<Observation> {
    let Piece { ref ended_us, duration_us, work } = *piece;
    let held = if duration_us > 2.0 * (ended_us.end - ended_us.start) as f64 {
        let end_us = ended_us.start.midpoint(ended_us.end);
        holds.share_of(&(end_us - duration_us as i64..end_us))
    } else {
        let held = holds.share_of(&(ended_us.start - duration_us as i64..ended_us.end));
        (held == 0.0 || held == 1.0).then_some(held)?
    };
    Some(Observation { speed: work / duration_us, held, weight: duration_us / 1e6 })
}

impl Contrast {
    /// Takes in one window of the process, with the neighbour's holds in it.
    pub fn observe(&mut self, trace: &Trace, holds: &Holds) {
        let regressions = self.by_rate.iter().chain([&self.by_bursts]);
        let is_precise = regressions.filter_map(Regression::slope).any(|slope| slope.error < PRECISE_SLOPE);
        let tick_us = trace.active_us() / trace.intervals.len().max(1) as f64;
        let has_holds = holds.longest_us() > MIN_TICKS_PER_HOLD * tick_us;
        for regression in self.by_rate.iter_mut().chain([&mut self.by_bursts, &mut self.by_timings]) {
            regression.forget(is_precise && holds.has_duty_cycle);
        }
        if !has_holds {
            return;
        }

        for (regression, pieces) in [(&mut self.by_bursts, &trace.bursts), (&mut self.by_timings, &trace.timings)] {
            let observations: Vec<_> = pieces.iter().filter_map(|piece| observe_piece(piece, holds)).collect();
            regression.add_window(&observations);
        }
        if trace.has_rate() {
            let held: Vec<f64> = trace.intervals.iter().map(|interval| holds.share_of(&interval.span_us)).collect();
            for (regression, part) in self.by_rate.iter_mut().zip(WIDTHS) {
                if part * trace.window_us >= MIN_TICKS_PER_WIDTH * tick_us {
                    regression.add_window(&smoothed_rates(trace, &held, part * trace.window_us));
                }
            }
        }
    }

    /// Returns the logarithm of the slowdown that the neighbour causes.
    pub fn excess(&self, metric: Metric) -> Option<Estimate> {
        match metric {
            Metric::Rate => self.by_rate.iter().filter_map(Regression::excess).min_by(Estimate::by_error),
            Metric::Bursts => self.by_bursts.excess(),
            Metric::Timings => self.by_timings.excess(),
        }
    }
}
