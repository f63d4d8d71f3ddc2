//! Measures how much its neighbours slow a workload that reports its progress.
//!
//! Nobody knows how fast the workload would run alone at this moment, and its pace changes for many reasons of its
//! own. So each change of a neighbour is treated as an *experiment*. The samples before the change are the baseline,
//! those after it are a new level, and the difference between the two is what the change cost. A neighbour is blamed
//! only for the slowdown that such a comparison shows, so a step in the pace at any other time needs no explaining: it
//! just begins a new level.
//!
//! `experiment` makes those comparisons, and `noise` says how sure they are. A workload that has never run alone has no
//! baseline from before its neighbours, so `target` compares it with its tenant's target instead.

mod experiment;
mod noise;
mod target;

use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::usage::record::Owner;

use self::experiment::Experiment;
use self::noise::Noise;
use super::blame::Blame;
use super::level::{Estimate, Level, Sample};
use super::neighbours::{Event, Neighbour, NeighbourId};
use super::pace::{Pace, PaceMetric};
use super::resource::{starved_input, throttling};
use super::window::{Counters, Proximity, Resident};

/// The fewest samples that make a level.
const MIN_SAMPLES: usize = 3;
/// The fewest samples that make a workload's first baseline.
const MIN_FIRST_SAMPLES: usize = 5;
/// The most samples that a level is taken over.
const MAX_SAMPLES: usize = 30;
/// A level with this many samples has settled.
const SETTLED_SAMPLES: usize = MAX_SAMPLES / 2;
/// A measurement is precise if its standard error is below this.
const PRECISE_ERROR: f64 = 0.02;
/// Within this factor of its baseline a workload has recovered, whatever its neighbours seem to do.
const RECOVERED_SLOWDOWN: f64 = 1.1;
/// A server has not recovered if it is faster only because its load has fallen to this part of what it was.
const MIN_RECOVERED_LOAD: f64 = 0.9;
/// Below this slowdown, a neighbour whose effect was never measured may be doing more harm than the one that is blamed.
const MIN_SLOWDOWN_BESIDE_INCUMBENTS: f64 = 1.4;
/// A workload is starved if it waits for this much more of its time than the least that it ever has.
const STARVED_WAIT_RISE: f64 = 0.1;

/// A slowdown that cannot be blamed on a neighbour for certain.
#[derive(Clone)]
pub(super) struct UncertainSlowdown {
    pub before: Level,
    /// The neighbours that changed at the time. There are none if no change was seen.
    pub suspects: Vec<Neighbour>,
    /// The logarithm of the slowdown.
    pub excess: f64,
}

/// Follows the pace of one workload on one slice.
#[derive(Default)]
pub(super) struct SlowdownEstimator {
    metric: PaceMetric,
    /// The latest samples of the present level.
    samples: Vec<Sample>,
    /// The uptime at which the present level began.
    level_since_ms: i64,
    /// The present level as it was when it had just settled. It is the baseline for a neighbour whose load creeps up.
    settled_level: Option<Level>,
    /// The level before the present one, which is used while the present one is too short. The first level has none.
    previous_level: Option<Level>,
    /// The workload's first level. It is kept only for a workload that is compared with its target.
    first_level: Option<Level>,
    noise: Noise,
    experiment: Option<Experiment>,
    pub blame: Blame,
    pub uncertain: Option<UncertainSlowdown>,
    /// The uptime at which the experiment that last added to the blame began.
    pub onset_ms: i64,
    /// Whether the workload has been measured with no neighbour active in its GPU instance.
    pub seen_alone: bool,
    /// The neighbours that have been working since the first level, and whose effect has thus never been measured.
    incumbents: Vec<NeighbourId>,
    /// The least share of its time that the workload has ever waited for CPU or I/O.
    least_wait: Option<f64>,
    /// The uptimes of the last sample.
    last_sampled: Option<Range<i64>>,
}

impl SlowdownEstimator {
    /// Returns whether the last sample is recent, allowing for a workload whose samples take longer than a window.
    pub fn is_current(&self, window: &Range<i64>) -> bool {
        let length = |during: &Range<i64>| during.end - during.start;
        self.last_sampled
            .as_ref()
            .is_some_and(|last| window.end - last.end <= MIN_SAMPLES as i64 * length(last).max(length(window)))
    }

    pub fn has_baseline(&self) -> bool {
        self.previous_level.is_some() || self.samples.len() >= MIN_FIRST_SAMPLES
    }

    /// Returns the present level over at most this many of its latest samples, if it has enough.
    pub fn recent_level(&self, max_samples: usize) -> Option<Level> {
        let recent = &self.samples[self.samples.len().saturating_sub(max_samples)..];
        if recent.len() >= MIN_SAMPLES { Level::from_samples(recent) } else { None }
    }

    /// Returns the logarithm of the slowdown that neighbours cause now. For a workload that is compared with its
    /// target, that is never more than it is over the target.
    pub fn excess(&self, resident: &Resident) -> Estimate {
        let blamed = Estimate { value: self.blame.excess(), error: self.blame.error() };
        let Some(target) = self.target(resident) else { return blamed };
        let Some(now) = self.recent_level(MAX_SAMPLES).or(self.previous_level) else { return blamed };

        let over_target =
            Estimate { value: now.log_pace - target, error: self.error(&now.with_exact_pace(target), &now) };
        let weaker = if blamed.lower_bound() > over_target.lower_bound() { over_target } else { blamed };
        Estimate { value: blamed.value.min(over_target.value), error: weaker.error }
    }

    /// Returns the workload to name as the aggressor, unless another tenant's may be doing as much harm unmeasured.
    pub fn aggressor(&self, active: &[Neighbour]) -> Option<Arc<Owner>> {
        let main = self.blame.main_cause()?;
        let others = || active.iter().filter(|other| other.owner.tenant != main.owner.tenant && !other.same_tenant);
        let has_incumbent = others().any(|other| self.incumbents.contains(&other.id));
        if has_incumbent && self.blame.excess() < MIN_SLOWDOWN_BESIDE_INCUMBENTS.ln() {
            return None;
        }

        // A noisy measurement can miss the effect of a neighbour that takes more than twice as much of the time.
        let twice_its_share =
            active.iter().find(|neighbour| neighbour.id == main.id)?.activity.map(|share| 2.0 * share);
        let has_busier = others().any(|other| other.proximity == Proximity::Slice && other.activity > twice_its_share);
        if has_busier && self.blame.error() > PRECISE_ERROR {
            return None;
        }
        Some(main.owner.clone())
    }

    /// Takes in one window. `active` are the workload's neighbours that may be working.
    pub fn observe(&mut self, resident: &Resident, event: Option<Event>, active: &[Neighbour]) {
        let Some(pace) = &resident.pace else { return };
        if pace.metric != self.metric {
            *self = SlowdownEstimator { metric: pace.metric, ..SlowdownEstimator::default() };
        }

        let wait = starved_input::wait(&resident.counters);
        self.least_wait = Some(self.least_wait.map_or(wait, |least| least.min(wait)));
        if !self.is_confounded(&resident.counters) {
            self.add_sample(resident, pace);
        }

        match event {
            Some(event) => self.begin_experiment(event),
            None if self.experiment.is_none() && pace.seconds.is_some() => self.look_for_step(active),
            None => {}
        }
        self.evaluate_experiment(resident, active);
        self.blame.retain_active(active);
        self.update_incumbents(active);

        if self.samples.len() >= MIN_FIRST_SAMPLES {
            let is_alone = active.iter().all(|neighbour| neighbour.proximity == Proximity::Board);
            self.seen_alone |= is_alone && self.blame.is_empty();
            self.compare_with_target(resident, active);
        }
        if self.samples.len() >= SETTLED_SAMPLES {
            self.settled_level = self.settled_level.or_else(|| self.recent_level(MAX_SAMPLES));
            self.uncertain = None;
        }
        self.clear_blame_if_recovered();
    }

    /// Returns whether the workload is starved or overheated, so that its pace says nothing about its neighbours.
    fn is_confounded(&self, counters: &Counters) -> bool {
        Some(starved_input::wait(counters) - STARVED_WAIT_RISE) > self.least_wait
            || throttling::is_cooling_fault(counters)
    }

    fn add_sample(&mut self, resident: &Resident, pace: &Pace) {
        let Some((seconds, during)) = pace.seconds.clone() else { return };
        self.last_sampled = Some(during.clone());
        let sample = Sample {
            during,
            log_pace: seconds.ln(),
            log_median_latency: pace.median_latency.map(f64::ln),
            load: pace.load,
            demand: pace.demand || resident.targets.work_per_second.is_some(),
            counters: resident.counters,
        };

        // What a neighbour causes is no noise, so such samples are used only until the noise is known.
        let is_undisturbed = self.experiment.is_none() && self.blame.is_empty();
        if (is_undisturbed || !self.noise.is_known())
            && let Some(last) = self.samples.last()
        {
            self.noise.add_jump((sample.log_pace - last.log_pace).abs());
        }

        if sample.midpoint_ms() >= self.level_since_ms {
            // A change is noticed some windows late, so more is kept than a full baseline.
            self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLES + MIN_SAMPLES));
            self.samples.push(sample);
        }
    }

    fn update_incumbents(&mut self, active: &[Neighbour]) {
        let is_first_level = self.previous_level.is_none();
        self.incumbents = active
            .iter()
            .filter(|neighbour| neighbour.proximity != Proximity::Board && !neighbour.same_tenant)
            .map(|neighbour| neighbour.id)
            .filter(|id| is_first_level || self.incumbents.contains(id))
            .collect();
    }

    /// Drops the blame once the workload is back at its baseline, since a neighbour can also ease off unseen.
    fn clear_blame_if_recovered(&mut self) {
        if self.experiment.is_some() {
            return;
        }
        let Some(last) = self.blame.contributions.last() else { return };
        let Some(now) = self.recent_level(2 * MIN_SAMPLES) else { return };
        let is_as_loaded = now.load.zip(last.before.load).is_none_or(|(now, before)| now > MIN_RECOVERED_LOAD * before);
        if is_as_loaded
            && now.log_pace - last.unslowed_log_pace < RECOVERED_SLOWDOWN.ln().min(self.blame.excess() / 2.0)
        {
            self.blame.contributions.clear();
        }
    }
}
