//! How a workload does over a stretch of windows, and how sure that is.

use std::ops::Range;

use super::window::Counters;

/// A median's variance over a mean's.
const MEDIAN_PENALTY: f64 = 1.57;
/// Noise that wanders does not average out, so this part of it is taken to remain.
const WANDER: f64 = 0.3;

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

pub(super) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}

#[derive(Clone, Debug)]
pub(super) struct Sample {
    pub during: Range<i64>,
    /// The logarithm of the seconds that its gauge gave.
    pub cost: f64,
    pub load: Option<f64>,
    pub demand: bool,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// The median.
    pub cost: f64,
    pub samples: usize,
    /// The standard deviation that their spread suggests.
    pub spread: f64,
    pub load: Option<f64>,
    pub demand: bool,
    pub counters: Counters,
}

impl Level {
    pub(super) fn of(samples: &[Sample]) -> Option<Level> {
        let cost = median(samples.iter().map(|own| own.cost))?;
        Some(Level {
            cost,
            samples: samples.len(),
            spread: 1.48 * median(samples.iter().map(|own| (own.cost - cost).abs()))?,
            load: mean(samples.iter().filter_map(|own| own.load)),
            demand: 2 * samples.iter().filter(|own| own.demand).count() > samples.len(),
            counters: Counters::mean(samples.iter().map(|own| &own.counters)),
        })
    }

    /// The standard error of the difference of the two, where one sample's is `noise`.
    pub(super) fn error(&self, other: &Level, noise: f64) -> f64 {
        let samples = 1.0 / self.samples as f64 + 1.0 / other.samples as f64;
        noise.max(self.spread) * (MEDIAN_PENALTY * samples + WANDER * WANDER).sqrt()
    }
}
