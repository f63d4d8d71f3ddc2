//! How a workload does over a stretch of windows, and how sure that is.

use std::ops::Range;

use super::window::Counters;

use crate::statistics::median;

/// A median's variance over a mean's.
const MEDIAN_PENALTY: f64 = 1.57;
const HANDFUL: usize = 5;

pub(super) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}

/// The median, and a standard deviation that outliers do not inflate.
fn centre(values: impl Iterator<Item = f64> + Clone) -> Option<(f64, f64)> {
    let middle = median(values.clone())?;
    let spread = 1.48 * median(values.clone().map(|own| (own - middle).abs()))?;
    // Of a handful, most can be outliers.
    let lowest = values.clone().fold(middle, f64::min);
    Some((middle, if values.count() <= HANDFUL { spread.max((middle - lowest) / 1.5) } else { spread }))
}

#[derive(Clone, Debug)]
pub(super) struct Sample {
    pub during: Range<i64>,
    /// The logarithm of the seconds that its gauge gave.
    pub cost: f64,
    /// The same of a server's median latency.
    pub typical: Option<f64>,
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
    /// The median and the spread of those.
    pub typical: Option<(f64, f64)>,
    pub load: Option<f64>,
    pub demand: bool,
    pub counters: Counters,
}

impl Level {
    pub(super) fn of(samples: &[Sample]) -> Option<Level> {
        let (cost, spread) = centre(samples.iter().map(|own| own.cost))?;
        Some(Level {
            cost,
            samples: samples.len(),
            spread,
            typical: centre(samples.iter().filter_map(|own| own.typical)),
            load: mean(samples.iter().filter_map(|own| own.load)),
            demand: 2 * samples.iter().filter(|own| own.demand).count() > samples.len(),
            counters: Counters::mean(samples.iter().map(|own| &own.counters)),
        })
    }

    /// With a cost that is not measured, but given.
    pub(super) fn exactly(&self, cost: f64) -> Level {
        Level { cost, samples: usize::MAX, typical: None, ..*self }
    }

    /// With a server's median latency as its cost.
    pub(super) fn typical(&self) -> Option<Level> {
        self.typical.map(|(cost, spread)| Level { cost, spread, ..*self })
    }

    /// The standard error of the difference of the two, where one sample's is `noise`. Noise that wanders does not
    /// average out, and `wander` times that is taken to remain.
    pub(super) fn error(&self, other: &Level, noise: f64, wander: f64) -> f64 {
        let samples = 1.0 / self.samples as f64 + 1.0 / other.samples as f64;
        noise.max(self.spread) * (MEDIAN_PENALTY * samples + wander * wander).sqrt()
    }
}
