//! Compares a workload's pace after a neighbour's change with its pace before.
//!
//! An experiment begins with an [`Event`], and fixes its baseline and the blame as they are at that moment. It is then
//! evaluated afresh in every window, so that an early result can be corrected, until it is precise or has all its
//! samples. A slowdown is blamed on the neighbours that rose only if it began promptly, is larger than the noise, and
//! has no cause in the workload itself. A speed-up reduces the blame of the neighbours that changed.

use super::{MAX_SAMPLES, MIN_FIRST_SAMPLES, MIN_SAMPLES, PRECISE_ERROR, SlowdownEstimator, UncertainSlowdown};
use crate::detect::contention::blame::{Blame, Contribution};
use crate::detect::contention::causes::{attribute, is_explained, load_may_have_risen};
use crate::detect::contention::level::{Estimate, Level};
use crate::detect::contention::neighbours::{Event, Neighbour, contains, nearest};
use crate::detect::contention::resource::is_shared_by_board;
use crate::detect::contention::window::Resident;

/// An experiment with a precise result ends once it has this many samples.
const ENOUGH_SAMPLES: usize = 5;
/// A change of pace by more than this factor is a step.
const MIN_STEP: f64 = 1.15;
/// A single sample is within its level up to this many times the noise.
const NOISE_DEVIATIONS: f64 = 3.0;
/// The workload was already slower before an event if its last samples were this many deviations above their level.
const ALREADY_SLOWER_DEVIATIONS: f64 = 4.0;
/// For that test, the noise is taken to be at least this.
const ALREADY_SLOWER_MIN_NOISE: f64 = 0.02;
/// An effect counts if it is above this many standard errors, with that threshold kept between the two bounds below.
const EFFECT_ERRORS: f64 = 1.5;
const MIN_EFFECT_THRESHOLD: f64 = 0.03;
const MAX_EFFECT_THRESHOLD: f64 = 0.2;

/// An event whose effect is being measured.
pub(super) struct Experiment {
    event: Event,
    /// The baseline.
    before: Level,
    /// The blame as it was at the event.
    blame: Blame,
}

impl Experiment {
    /// Returns whether `event` is only more of the rise that this experiment is measuring.
    fn is_continued_by(&self, event: &Event) -> bool {
        !event.victim_changed
            && !self.event.victim_changed
            && !event.rose.is_empty()
            && event.rose.iter().all(|neighbour| contains(&self.event.rose, neighbour.id))
    }
}

impl SlowdownEstimator {
    /// Begins a new level at `event`, and an experiment on it if there is a baseline.
    pub(super) fn begin_experiment(&mut self, mut event: Event) {
        let unfinished = self.experiment.take();
        let is_continuation = unfinished.as_ref().is_some_and(|experiment| experiment.is_continued_by(&event));
        let mut before = if is_continuation { None } else { self.baseline_for(&event) };
        let mut blame = self.blame.clone();

        // The last event has had no time to show its effect, or this is more of it, so the two are measured as one.
        if before.is_none()
            && let Some(unfinished) = unfinished
        {
            self.merge_events(&mut event, unfinished.event, &unfinished.before);
            before = Some(unfinished.before);
            blame = unfinished.blame;
        }

        // A neighbour reports at the end of a step, and its first step can be long. A slowdown that was unexplained
        // until this report may therefore be its doing.
        if let Some(unexplained) = self.uncertain.take_if(|uncertain| uncertain.suspects.is_empty() && event.by_report)
        {
            before = Some(unexplained.before);
        }

        self.level_since_ms = self.level_since_ms.max(event.during.end);
        self.samples.retain(|sample| sample.midpoint_ms() >= self.level_since_ms);
        self.settled_level = None;
        self.previous_level = before.or(self.previous_level);
        self.experiment = before.map(|before| Experiment { event, before, blame });
    }

    /// Returns the level before an event, if the present level had enough samples by then.
    fn baseline_for(&self, event: &Event) -> Option<Level> {
        let count = self.samples.partition_point(|sample| sample.during.end <= event.during.start);
        let min_samples = if self.previous_level.is_some() { MIN_SAMPLES } else { MIN_FIRST_SAMPLES };
        if count < min_samples {
            return None;
        }
        let level = Level::from_samples(&self.samples[count.saturating_sub(MAX_SAMPLES)..count])?;

        // If the workload was slower already, that part is no effect of this event.
        let last = self.samples[count - 1].log_pace.min(self.samples[count - 2].log_pace);
        if last - level.log_pace > ALREADY_SLOWER_DEVIATIONS * self.noise.deviation().max(ALREADY_SLOWER_MIN_NOISE) {
            return Some(Level { log_pace: last, ..level });
        }
        // The latest samples already have most of a gradual change in them.
        Some(if event.gradual { self.settled_level.unwrap_or(level) } else { level })
    }

    /// Adds to `event` the `earlier` one of an unfinished experiment, whose baseline is `before`.
    fn merge_events(&self, event: &mut Event, mut earlier: Event, before: &Level) {
        earlier.rose.retain(|neighbour| !contains(&event.rose, neighbour.id));
        event.rose.extend(earlier.rose);
        event.fell.extend(earlier.fell);
        event.victim_changed |= earlier.victim_changed;
        if self.samples.first().is_some_and(|first| first.log_pace - before.log_pace > MIN_STEP.ln()) {
            event.during.start = earlier.during.start;
        }
    }

    /// Sets the blame to what the open experiment shows so far, and ends the experiment if that is final.
    pub(super) fn evaluate_experiment(&mut self, resident: &Resident, active: &[Neighbour]) {
        let Some(Experiment { event, before, blame }) = &self.experiment else { return };
        let Some(after) = self.recent_level(MAX_SAMPLES) else { return };
        let Estimate { value: difference, error } = self.difference(before, &after);
        let unslowed_log_pace = before.log_pace - blame.excess();
        let rose: Vec<Neighbour> =
            active.iter().filter(|neighbour| contains(&event.rose, neighbour.id)).cloned().collect();

        let mut blame = blame.clone();
        if difference < 0.0 {
            blame.reduce(-difference, |id| event.fell.contains(&id) || contains(&rose, id));
        }
        // The slowdown by neighbours that have stopped is gone, so those that rose must have added that much too.
        let excess_with_stopped = blame.excess();
        blame.retain_active(active);
        let effect = difference + (excess_with_stopped - blame.excess()).min(difference.max(0.0));

        self.uncertain = None;
        let is_significant = effect > (EFFECT_ERRORS * error).clamp(MIN_EFFECT_THRESHOLD, MAX_EFFECT_THRESHOLD);
        if !rose.is_empty() && is_significant && (event.gradual || self.began_promptly(before, &after, difference)) {
            let suspects = nearest(rose.iter());
            match attribute(resident, before, &after, effect, &suspects) {
                Some((excess, resource)) if !event.victim_changed => {
                    // A link, or the clock, is shared with the neighbours that are further off too.
                    let suspects = if is_shared_by_board(resource) { rose } else { suspects };
                    let contribution =
                        Contribution { suspects, excess, error, resource, before: *before, unslowed_log_pace };
                    blame.contributions.push(contribution);
                    self.onset_ms = event.during.start;
                }
                _ if !is_explained(before, &after, effect) => {
                    self.uncertain =
                        Some(UncertainSlowdown { before: *before, suspects, excess: effect - 2.0 * error });
                }
                _ => {}
            }
        }
        self.blame = blame;

        if after.samples >= MAX_SAMPLES || (after.samples >= ENOUGH_SAMPLES && error < PRECISE_ERROR) {
            self.experiment = None;
        }
    }

    /// Returns whether the first samples after the event showed about half of the `difference` or more. A slowdown that
    /// began only later is no effect of the event.
    fn began_promptly(&self, before: &Level, after: &Level, difference: f64) -> bool {
        let half = difference / 2.0;
        let first = self.samples[0].log_pace.max(self.samples[1].log_pace);
        let early_level = Level::from_samples(&self.samples[..after.samples.min(2 * MIN_SAMPLES)]);
        let early = early_level.map(|level| self.difference(before, &level));
        first - before.log_pace > half - NOISE_DEVIATIONS * self.noise.deviation()
            && early.is_some_and(|early| early.value + early.error > half)
    }

    /// Begins a new level if the pace has stepped with no event to go with it. Such a step is the workload's own doing,
    /// unless a new neighbour may have begun to work unseen.
    pub(super) fn look_for_step(&mut self, active: &[Neighbour]) {
        if self.samples.len() < 2 * MIN_SAMPLES {
            return;
        }
        let split = self.samples.len() - MIN_SAMPLES;
        let (earlier, recent) = self.samples.split_at(split);
        // This cheap test ends the search in most windows.
        if recent.iter().any(|sample| (sample.log_pace - earlier[split - 2].log_pace).abs() < MIN_STEP.ln()) {
            return;
        }

        let Some(before) = Level::from_samples(earlier) else { return };
        let Some(after) = Level::from_samples(recent) else { return };
        let threshold = MIN_STEP.ln().max(NOISE_DEVIATIONS * self.noise.deviation());
        let is_slower = recent.iter().all(|sample| sample.log_pace - before.log_pace > threshold);
        let is_faster = recent.iter().all(|sample| before.log_pace - sample.log_pace > threshold);
        if !is_slower && !is_faster {
            return;
        }

        let since_ms = recent[0].during.start;
        self.samples.drain(..split);
        self.level_since_ms = since_ms;
        self.settled_level = None;
        self.previous_level = Some(before);
        if !is_slower {
            return;
        }

        let may_have_started =
            |neighbour: &&Neighbour| neighbour.is_opaque && neighbour.is_new && !neighbour.same_tenant;
        let unseen: Vec<Neighbour> = active.iter().filter(may_have_started).cloned().collect();
        let excess = after.log_pace - before.log_pace;
        if !unseen.is_empty() && load_may_have_risen(&before.counters, &after.counters) {
            let event = Event { during: since_ms..since_ms, rose: unseen, ..Event::default() };
            self.experiment = Some(Experiment { event, before, blame: self.blame.clone() });
        } else if !is_explained(&before, &after, excess) {
            self.uncertain = Some(UncertainSlowdown { before, suspects: Vec::new(), excess });
        }
    }
}
