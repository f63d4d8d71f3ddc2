//! Compares a process's speed beside its present peers with its speed, earlier, beside fewer of them.
//!
//! Only a change that comes soon after a change among the peers is blamed on them. Once all has been steady for a few
//! windows, the comparison is frozen: if the process then slows down, it has done so by itself.

use std::collections::VecDeque;

use super::peers::PeerKey;
use super::trace::{Metric, Sample};
use crate::detect::contention::level::{Estimate, mean};
use crate::detect::contention::window::Counters;
use crate::statistics::median;

/// A baseline is the mean of at least and at most this many windows.
const MIN_SAMPLES: usize = 2;
const MAX_SAMPLES: usize = 30;
const MAX_BASELINES: usize = 8;
/// For this many windows after a change among the peers, the present speed is still being measured.
const SETTLING_WINDOWS: usize = 6;
/// A later change of speed is measured over this many windows. It must be this large, and this many standard errors.
const STEP_WINDOWS: usize = 3;
const MIN_STEP: f64 = 0.03;
const STEP_ERRORS: f64 = 3.5;
/// A change of a peer that lacks the shim is noticed up to this many windows late.
const LATE_WINDOWS: usize = 2;
/// The standard deviation of a window's logarithmic speed is at least this.
const MIN_NOISE: f64 = 0.003;
/// A sample is left out if it is this many median absolute deviations from the median.
const OUTLIER_DEVIATIONS: f64 = 6.0;

/// The speed of a process over several windows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    /// The mean logarithm of the time that a launch took.
    pub log_time: f64,
    samples: f64,
    /// The samples' variance, and the part of it that is a slow drift, which averaging does not remove.
    variance: f64,
    drift_variance: f64,
    busy: Option<f64>,
}

/// What a process did beside one set of peers.
struct Baseline {
    peers: Vec<PeerKey>,
    samples: VecDeque<Sample>,
    /// What holding the other peers has shown, where the process has never run without them.
    from_holds: Option<(Metric, Estimate)>,
    counters: Option<Counters>,
}

/// The result of comparing the present with a baseline.
pub(super) struct Comparison<'a> {
    /// The logarithm of the slowdown.
    pub excess: Estimate,
    /// The same for the latest window alone.
    pub latest: f64,
    /// The peers that the baseline had.
    pub peers: &'a [PeerKey],
    pub is_from_holds: bool,
    pub counters: Option<Counters>,
}

/// The baselines of one phase of a process, and its speed since its peers last changed.
#[derive(Default)]
pub(super) struct History {
    /// The one that was used last comes last.
    baselines: Vec<Baseline>,
    recent: VecDeque<Sample>,
    /// The samples that the present speed is taken from. They stop following `recent` once all is steady.
    settled: Vec<Sample>,
    steady_windows: usize,
    /// By how much the process has slowed itself since its baselines were taken.
    self_inflicted: f64,
}

impl Level {
    fn of<'a>(samples: impl Iterator<Item = &'a Sample> + Clone, metric: Metric) -> Option<Level> {
        let mut values: Vec<f64> = samples.clone().filter_map(|sample| sample.log_time(metric)).collect();
        if values.len() > STEP_WINDOWS {
            let middle = median(values.iter().copied())?;
            let deviation = median(values.iter().map(|value| (value - middle).abs()))?.max(MIN_NOISE);
            values.retain(|value| (value - middle).abs() <= OUTLIER_DEVIATIONS * deviation);
        }
        let log_time = mean(values.iter().copied()).filter(|_| values.len() >= MIN_SAMPLES)?;
        let degrees_of_freedom = values.len() as f64 - 1.0;
        let variance = values.iter().map(|value| (value - log_time).powi(2)).sum::<f64>() / degrees_of_freedom;
        let jitter = values.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f64>() / degrees_of_freedom / 2.0;
        Some(Level {
            log_time,
            samples: values.len() as f64,
            variance,
            drift_variance: (variance - jitter).max(0.0),
            busy: mean(samples.filter_map(|sample| sample.busy)),
        })
    }

    /// Returns the standard error of the mean.
    pub fn error(&self) -> f64 {
        (self.variance.max(MIN_NOISE.powi(2)) / self.samples + self.drift_variance).sqrt()
    }

    /// Returns by how much this level is slower than an earlier one.
    fn minus(&self, earlier: &Level) -> Estimate {
        let degrees_of_freedom = self.samples + earlier.samples - 2.0;
        let pooled =
            (self.variance * (self.samples - 1.0) + earlier.variance * (earlier.samples - 1.0)) / degrees_of_freedom;
        let noise = pooled.max(MIN_NOISE.powi(2));
        let variance = noise.max(self.variance) / self.samples + noise / earlier.samples + 2.0 * earlier.drift_variance;
        Estimate {
            value: self.log_time - earlier.log_time,
            error: variance.sqrt() * super::small_sample_factor(degrees_of_freedom),
        }
    }

    /// Returns the step from an earlier level, if it is too large to be noise.
    fn step_from(&self, earlier: &Level) -> Option<f64> {
        let step = self.minus(earlier);
        (step.value.abs() > MIN_STEP.max(STEP_ERRORS * step.error)).then_some(step.value)
    }

    /// Returns the part of the slowdown since `earlier` that is more time with nothing on the device. A process that
    /// waits for its input is not slowed by a neighbour on the GPU.
    fn added_idleness(&self, earlier: &Level) -> f64 {
        let Some((busy, busy_before)) = self.busy.zip(earlier.busy) else { return 0.0 };
        let added = (1.0 - busy) * (self.log_time - earlier.log_time).exp() - (1.0 - busy_before);
        if added > 2.0 * MIN_STEP { added.ln_1p() } else { 0.0 }
    }
}

impl History {
    /// Returns the level of the latest few windows, but for the very last `skipped`.
    fn latest_level(&self, metric: Metric, skipped: usize) -> Option<Level> {
        Level::of(self.recent.iter().rev().skip(skipped).take(STEP_WINDOWS), metric)
    }

    /// Returns the latest few samples, and as many before them as agree with those. A peer that works in fits and
    /// starts makes the speed swing, and only many windows show its mean.
    fn since_last_step(&self, metric: Metric) -> Vec<Sample> {
        let mut first = self.recent.len().saturating_sub(SETTLING_WINDOWS);
        while first >= STEP_WINDOWS {
            let earlier = Level::of(self.recent.range(first - STEP_WINDOWS..first), metric);
            let later = Level::of(self.recent.range(first..), metric);
            if earlier.zip(later).is_none_or(|(earlier, later)| earlier.minus(&later).is_surely_not_zero()) {
                break;
            }
            first -= STEP_WINDOWS;
        }
        self.recent.range(first..).copied().collect()
    }

    /// Notes that a peer has changed what it does, so that a change of speed may again be blamed on the peers.
    pub fn note_change(&mut self, metric: Metric) {
        if self.steady_windows > SETTLING_WINDOWS
            && let Some((latest, settled)) = self.latest_level(metric, LATE_WINDOWS).zip(self.level(metric))
            && let Some(step) = latest.step_from(&settled)
        {
            self.self_inflicted = (self.self_inflicted + step).max(0.0);
            self.recent.drain(..self.recent.len().saturating_sub(LATE_WINDOWS));
        }
        self.steady_windows = 0;
    }

    /// Notes that the peers, or the limits on them, are others than before.
    pub fn begin_anew(&mut self, metric: Metric) {
        self.note_change(metric);
        self.recent.clear();
        self.settled.clear();
    }

    /// Takes in one window beside these peers. It can serve as a baseline unless one of them is under a limit.
    pub fn observe(&mut self, sample: Sample, metric: Metric, peers: &[PeerKey], baseline_counters: Option<Counters>) {
        self.recent.push_back(sample);
        self.recent.drain(..self.recent.len().saturating_sub(MAX_SAMPLES));
        self.steady_windows += 1;

        let step =
            self.latest_level(metric, 0).zip(self.level(metric)).and_then(|(latest, then)| latest.step_from(&then));
        if self.steady_windows <= SETTLING_WINDOWS {
            self.settled = self.since_last_step(metric);
        } else if let Some(step) = step.filter(|&step| step < 0.0) {
            // A process that speeds up may have got over its own trouble, or a peer may have eased off unseen.
            self.self_inflicted = (self.self_inflicted + step).max(0.0);
            self.settled = self.recent.iter().rev().take(STEP_WINDOWS).copied().collect();
        } else if step.is_none() && self.settled.len() < MAX_SAMPLES {
            // The newest samples may be the beginning of a step that is not clear yet.
            self.settled.extend(
                self.recent
                    .iter()
                    .rev()
                    .nth(STEP_WINDOWS)
                    .filter(|_| self.steady_windows > SETTLING_WINDOWS + STEP_WINDOWS),
            );
        }

        // A process that would be faster than at a baseline without its own trouble has got over that trouble.
        if let Some(now) = self.level(metric).filter(|_| self.self_inflicted > 0.0) {
            let earlier = self.baselines.iter().filter(|baseline| baseline.peers.iter().all(|key| peers.contains(key)));
            let mut levels = earlier
                .filter(|baseline| baseline.peers.len() < peers.len())
                .filter_map(|baseline| Level::of(baseline.samples.iter(), metric));
            if levels.any(|level| now.minus(&level).upper_bound() < self.self_inflicted - MIN_STEP) {
                self.self_inflicted = 0.0;
            }
        }

        if let Some(counters) = baseline_counters {
            self.add_to_baseline(sample, metric, peers, counters);
        }
    }

    fn baseline_mut(&mut self, peers: &[PeerKey]) -> &mut Baseline {
        let known = self.baselines.extract_if(.., |baseline| baseline.peers == peers).next();
        if self.baselines.len() >= MAX_BASELINES {
            // The baseline without any peer is the most useful one, so it stays.
            let oldest = self.baselines.iter().position(|baseline| !baseline.peers.is_empty());
            self.baselines.remove(oldest.unwrap_or(0));
        }
        let new = || Baseline { peers: peers.to_vec(), samples: VecDeque::new(), from_holds: None, counters: None };
        self.baselines.push_mut(known.unwrap_or_else(new))
    }

    fn add_to_baseline(&mut self, sample: Sample, metric: Metric, peers: &[PeerKey], counters: Counters) {
        let latest = self.latest_level(metric, 0);
        let baseline = self.baseline_mut(peers);
        baseline.samples.push_back(sample);
        baseline.counters = Some(counters);

        let older = Level::of(baseline.samples.iter().rev().skip(STEP_WINDOWS), metric);
        let has_stepped = latest.zip(older).is_some_and(|(latest, older)| latest.step_from(&older).is_some());
        let kept = if has_stepped { MIN_SAMPLES } else { MAX_SAMPLES };
        baseline.samples.drain(..baseline.samples.len().saturating_sub(kept));
        if peers.is_empty() {
            self.self_inflicted = 0.0;
        }
    }

    /// Notes how fast holding a neighbour has shown the process to be beside the remaining peers.
    pub fn note_holds(&mut self, peers: &[PeerKey], metric: Metric, log_time: Estimate) {
        let log_time = Estimate { value: log_time.value - self.self_inflicted, ..log_time };
        let from_holds = &mut self.baseline_mut(peers).from_holds;
        if from_holds.is_none_or(|(known_metric, known)| known_metric != metric || log_time.error < 2.0 * known.error) {
            *from_holds = Some((metric, log_time));
        }
    }

    /// Forgets a baseline that holding a neighbour has shown to be wrong.
    pub fn forget(&mut self, peers: &[PeerKey]) {
        self.baselines.retain(|baseline| baseline.peers != peers);
    }

    /// Returns the present speed.
    pub fn level(&self, metric: Metric) -> Option<Level> {
        Level::of(self.settled.iter(), metric)
    }

    fn compare_with<'a>(&self, baseline: &'a Baseline, now: &Level, metric: Metric) -> Option<Comparison<'a>> {
        let sampled = Level::of(baseline.samples.iter(), metric).map(|level| {
            let idleness = if metric == Metric::Rate { now.added_idleness(&level) } else { 0.0 };
            let excess = now.minus(&level);
            Estimate { value: excess.value - idleness.max(self.self_inflicted), ..excess }
        });
        let from_holds = baseline.from_holds.filter(|&(known_metric, _)| known_metric == metric).map(|(_, held)| {
            Estimate { value: now.log_time - held.value - self.self_inflicted, error: held.error.hypot(now.error()) }
        });
        // No neighbour speeds a process up, so a baseline that is slower than the present is out of date.
        let excess = sampled.or(from_holds).filter(|excess| excess.upper_bound() > -MIN_STEP)?;
        let latest = self.recent.back().and_then(|sample| sample.log_time(metric));
        Some(Comparison {
            excess,
            latest: excess.value + latest.map_or(0.0, |latest| latest - now.log_time),
            peers: &baseline.peers,
            is_from_holds: sampled.is_none(),
            counters: baseline.counters,
        })
    }

    /// Compares the present with the baseline that has the fewest peers, among those whose peers are suitable.
    pub fn compare(&self, metric: Metric, is_suitable: impl Fn(&[PeerKey]) -> bool) -> Option<Comparison<'_>> {
        let now = self.level(metric)?;
        let suitable = self.baselines.iter().filter(|baseline| is_suitable(&baseline.peers));
        let comparisons = suitable.filter_map(|baseline| self.compare_with(baseline, &now, metric));
        comparisons.min_by_key(|comparison| comparison.peers.len())
    }
}
