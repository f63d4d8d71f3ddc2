//! Estimates how many times longer than alone a process's work stays on the device, from its sampled timings and its
//! bursts. Unlike the detectors' figure, this is there within seconds of a neighbour's start.

use std::collections::HashMap;

use crate::input::launches::Tick;

/// A process may have any number of kernels and grids. Those beyond this many get no baseline.
const MAX_KEYS: usize = 1_024;
/// A baseline counts once it has this many samples.
const MIN_SAMPLES: u32 = 3;
/// A baseline follows about this many of its latest samples.
const MAX_SAMPLES: u32 = 32;

/// How long something takes while no neighbour runs.
#[derive(Default)]
struct Baseline {
    mean: f64,
    samples: u32,
}

impl Baseline {
    fn add(&mut self, value: f64) {
        self.samples = (self.samples + 1).min(MAX_SAMPLES);
        self.mean += (value - self.mean) / f64::from(self.samples);
    }

    fn get(&self) -> Option<f64> {
        (self.samples >= MIN_SAMPLES).then_some(self.mean)
    }
}

/// How long some work took, and how long it would have taken alone.
#[derive(Clone, Copy, Default)]
struct Durations {
    taken: f64,
    alone: f64,
}

impl Durations {
    fn add(&mut self, other: Durations) {
        self.taken += other.taken;
        self.alone += other.alone;
    }

    fn ratio(self) -> Option<f64> {
        (self.alone > 0.0).then(|| self.taken / self.alone)
    }
}

/// The work that has been compared with its baselines.
#[derive(Clone, Copy, Default)]
pub(super) struct Comparison {
    timings: Durations,
    bursts: Durations,
}

impl Comparison {
    pub fn add(&mut self, other: Comparison) {
        self.timings.add(other.timings);
        self.bursts.add(other.bursts);
    }

    /// Timings come first, because a burst's length also changes with its mix of kernels.
    pub fn inflation(self) -> Option<f64> {
        self.timings.ratio().or(self.bursts.ratio())
    }
}

/// The baselines of one process.
#[derive(Default)]
pub(super) struct Baselines {
    timings_ns: HashMap<u32, Baseline>,
    burst_us_per_launch: Baseline,
}

impl Baselines {
    /// Compares a tick's work with its baselines, and learns from it if no neighbour can have slowed it.
    pub fn compare(&mut self, tick: &Tick, was_alone: bool) -> Comparison {
        let mut comparison = Comparison::default();
        if let Some(timing) = tick.timing {
            let taken = timing.duration_ns as f64;
            if was_alone && (self.timings_ns.len() < MAX_KEYS || self.timings_ns.contains_key(&timing.key)) {
                self.timings_ns.entry(timing.key).or_default().add(taken);
            }
            if let Some(alone) = self.timings_ns.get(&timing.key).and_then(Baseline::get) {
                comparison.timings = Durations { taken, alone };
            }
        }
        if tick.burst_launches > 0 {
            let taken = f64::from(tick.burst_us);
            let launches = f64::from(tick.burst_launches);
            if was_alone {
                self.burst_us_per_launch.add(taken / launches);
            }
            if let Some(per_launch) = self.burst_us_per_launch.get() {
                comparison.bursts = Durations { taken, alone: per_launch * launches };
            }
        }
        comparison
    }
}

/// Returns how long before its tick the work that the tick has timed may have begun, in microseconds.
pub(super) fn lead_us(tick: &Tick) -> i64 {
    let timing_us = tick.timing.map_or(0, |timing| timing.duration_ns / 1_000);
    timing_us.max(tick.burst_us.into()) as i64
}
