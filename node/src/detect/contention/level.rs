//! Summarises a workload's pace over a stretch of windows as a *level*, and says how sure a difference of levels is.
//!
//! Paces are kept as logarithms, so the difference of two levels is the logarithm of a slowdown, which the detectors
//! call its *excess*. Medians are used throughout, so that a checkpoint or one slow step does not move a level.

use std::ops::Range;

use super::window::Counters;
use crate::statistics::median;

/// The variance of a median is this many times that of a mean.
const MEDIAN_VARIANCE_FACTOR: f64 = 1.57;
/// This turns a median absolute deviation into a standard deviation.
const MAD_TO_DEVIATION: f64 = 1.48;
/// Among this many samples or fewer, most can be outliers.
const FEW_SAMPLES: usize = 5;
/// The lowest of so few is taken to lie at most this many standard deviations below the median.
const LOWEST_DEVIATIONS: f64 = 1.5;
/// A figure is sure to within this many standard errors.
pub(super) const SURE_ERRORS: f64 = 2.5;

pub(super) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}

/// The logarithm of a slowdown, with its standard error.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub value: f64,
    pub error: f64,
}

impl Estimate {
    /// Returns the least that the value surely is.
    pub fn lower_bound(self) -> f64 {
        self.value - SURE_ERRORS * self.error
    }

    /// Returns the most that the value can be.
    pub fn upper_bound(self) -> f64 {
        self.value + SURE_ERRORS * self.error
    }

    pub fn is_surely_not_zero(self) -> bool {
        self.value.abs() > SURE_ERRORS * self.error
    }

    /// Orders estimates from the most precise to the least.
    pub fn by_error(&self, other: &Estimate) -> std::cmp::Ordering {
        self.error.total_cmp(&other.error)
    }
}

/// A median, and a standard deviation that outliers do not inflate.
#[derive(Clone, Copy, Debug)]
pub(super) struct Distribution {
    median: f64,
    spread: f64,
}

impl Distribution {
    fn from_values(values: impl Iterator<Item = f64> + Clone) -> Option<Distribution> {
        let middle = median(values.clone())?;
        let mut spread = MAD_TO_DEVIATION * median(values.clone().map(|value| (value - middle).abs()))?;
        if values.clone().count() <= FEW_SAMPLES {
            let lowest = values.fold(middle, f64::min);
            spread = spread.max((middle - lowest) / LOWEST_DEVIATIONS);
        }
        Some(Distribution { median: middle, spread })
    }
}

/// One measurement of a workload's pace. A window gives at most one.
#[derive(Clone, Debug)]
pub(super) struct Sample {
    /// The uptimes that the measurement covers.
    pub during: Range<i64>,
    /// The logarithm of the pace in seconds. Higher is slower.
    pub log_pace: f64,
    /// For a server, the logarithm of its median latency.
    pub log_median_latency: Option<f64>,
    /// For a server, its requests a second.
    pub load: Option<f64>,
    /// Whether the workload had work waiting.
    pub demand: bool,
    pub counters: Counters,
}

impl Sample {
    pub fn midpoint_ms(&self) -> i64 {
        self.during.start.midpoint(self.during.end)
    }
}

/// A summary of consecutive samples.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    /// The median of the samples.
    pub log_pace: f64,
    /// How many samples there are. An exact level counts as having infinitely many.
    pub samples: usize,
    /// The standard deviation of the samples.
    pub spread: f64,
    /// For a server, the distribution of the samples' median latencies.
    pub log_median_latency: Option<Distribution>,
    /// The mean load.
    pub load: Option<f64>,
    /// Whether the workload had work waiting in most of the samples.
    pub demand: bool,
    /// The means of the counters.
    pub counters: Counters,
}

impl Level {
    pub fn from_samples(samples: &[Sample]) -> Option<Level> {
        let pace = Distribution::from_values(samples.iter().map(|sample| sample.log_pace))?;
        Some(Level {
            log_pace: pace.median,
            samples: samples.len(),
            spread: pace.spread,
            log_median_latency: Distribution::from_values(
                samples.iter().filter_map(|sample| sample.log_median_latency),
            ),
            load: mean(samples.iter().filter_map(|sample| sample.load)),
            demand: 2 * samples.iter().filter(|sample| sample.demand).count() > samples.len(),
            counters: Counters::mean(samples.iter().map(|sample| &sample.counters)),
        })
    }

    /// Returns this level with a pace that is given rather than measured, and so has no error.
    pub fn with_exact_pace(&self, log_pace: f64) -> Level {
        Level { log_pace, samples: usize::MAX, log_median_latency: None, ..*self }
    }

    pub fn is_exact(&self) -> bool {
        self.samples == usize::MAX
    }

    /// Returns this level with a server's median latency as its pace, in place of the tail latency.
    pub fn by_median_latency(&self) -> Option<Level> {
        self.log_median_latency.map(|latency| Level { log_pace: latency.median, spread: latency.spread, ..*self })
    }

    /// Returns the standard error of the difference of two levels, where that of one sample is `noise`. Noise that
    /// drifts does not average out, so `drift` times the noise is taken to remain however many samples there are.
    pub fn error(&self, other: &Level, noise: f64, drift: f64) -> f64 {
        let inverse_samples = 1.0 / self.samples as f64 + 1.0 / other.samples as f64;
        noise.max(self.spread) * (MEDIAN_VARIANCE_FACTOR * inverse_samples + drift * drift).sqrt()
    }
}
