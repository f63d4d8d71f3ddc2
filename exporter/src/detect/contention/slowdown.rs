//! Measures what neighbours do to a workload that reports its progress.
//!
//! Each move of a neighbour is an experiment, which compares the workload's level after it with that before. Only
//! what such a comparison shows is ever blamed on a neighbour, so a change of the workload's own needs no explaining.

use std::collections::VecDeque;

use gpuledger_model::contention::Resource;

use super::blame::{Blame, Part};
use super::level::{Level, Sample, median};
use super::neighbours::{Event, Neighbour, nearest};
use super::resource::{self, Case, starved_input, throttling};
use super::window::{Reach, Resident};
use crate::progress::Gauge;

/// In samples, of which a window gives at most one: the fewest that make a level, and a first baseline.
const FEWEST: usize = 3;
const FEWEST_AT_FIRST: usize = 5;
/// The most that do.
const MOST: usize = 30;
/// An experiment ends once it has this many and this small an error, or else at [`MOST`].
const ENOUGH: (usize, f64) = (5, 0.02);
/// Noise is judged over this many, and is never taken for less than this.
const NOISE: (usize, f64) = (90, 0.005);
/// A queue's tail grows by about this power of its load.
const LOAD_POWER: f64 = 2.5;
/// Beyond this rise of its own load, nothing can be said of what a neighbour added.
const MOST_LOAD_RISE: f64 = 1.25;
/// Within this of its baseline it is well, whatever its neighbours seem to do.
const WELL: f64 = 1.1;
/// A step of this size, with no neighbour's move to go with it, begins a new level.
const OWN_STEP: f64 = 1.15;

/// A neighbour's move, whose effect is being measured.
struct Experiment {
    event: Event,
    before: Level,
    /// As it stood at the move.
    blame: Blame,
}

/// A slowdown that cannot be laid at a neighbour's door for certain.
#[derive(Clone)]
pub(super) struct Doubt {
    pub before: Level,
    pub suspects: Vec<Neighbour>,
    pub excess: f64,
}

#[derive(Default)]
pub(super) struct Slowdown {
    gauge: Gauge,
    /// Those of the present level, which began at `since_ms`.
    samples: Vec<Sample>,
    since_ms: i64,
    /// The first of them, for a neighbour whose load creeps up.
    opening: Option<Level>,
    /// What the level was when it began, for one that is too short to show it.
    expected: Option<Level>,
    /// Differences of successive samples, which no change of level inflates for long.
    jumps: VecDeque<f64>,
    experiment: Option<Experiment>,
    pub blame: Blame,
    pub doubt: Option<Doubt>,
    /// When the experiment that last added to the blame began.
    pub onset_ms: i64,
    /// It has been measured with no neighbour active.
    pub seen_alone: bool,
    /// Its first level has been held against its target.
    checked: bool,
}

impl Slowdown {
    fn noise(&self) -> f64 {
        // The median of few jumps is often far too low.
        let doubt = 1.0 + 4.0 / self.jumps.len().max(1) as f64;
        median(self.jumps.iter().copied()).map_or(1.0, |jump| 1.05 * jump * doubt).max(NOISE.1)
    }

    pub fn has_baseline(&self) -> bool {
        self.expected.is_some() || self.samples.len() >= FEWEST_AT_FIRST
    }

    pub fn lately(&self, samples: usize) -> Option<Level> {
        let recent = &self.samples[self.samples.len().saturating_sub(samples)..];
        (recent.len() >= FEWEST).then(|| Level::of(recent)).flatten()
    }

    /// Without a run alone, a declared target is the baseline.
    pub fn target(&self, resident: &Resident) -> Option<f64> {
        let seconds = match self.gauge {
            Gauge::TailLatency => resident.targets.latency_seconds,
            Gauge::TimePerWork => resident.targets.work_per_second.map(f64::recip),
        };
        seconds.filter(|_| !self.seen_alone).map(f64::ln)
    }

    /// The logarithm of what neighbours cost it now, and the standard error of that.
    pub fn excess(&self, resident: &Resident) -> (f64, f64) {
        let over_target =
            self.target(resident).and_then(|target| Some(self.lately(MOST).or(self.expected)?.cost - target));
        (self.blame.excess().min(over_target.unwrap_or(f64::MAX)), self.blame.error())
    }

    /// `active` are its neighbours that may be working.
    pub fn note(&mut self, resident: &Resident, event: Option<Event>, active: &[Neighbour]) {
        let Some(pace) = &resident.pace else { return };
        if pace.gauge != self.gauge {
            *self = Slowdown { gauge: pace.gauge, ..Slowdown::default() };
        }
        if let Some((seconds, during)) = pace.seconds.clone() {
            let demand = pace.demand || resident.targets.work_per_second.is_some();
            let sample = Sample { during, cost: seconds.ln(), load: pace.load, demand, counters: resident.counters };
            // What a change brings is no noise.
            let noisy = self.experiment.is_none() && self.blame.0.is_empty() || self.jumps.len() < MOST / 2;
            self.jumps.extend(self.samples.last().filter(|_| noisy).map(|last| (sample.cost - last.cost).abs()));
            self.jumps.drain(..self.jumps.len().saturating_sub(NOISE.0));
            if sample.during.start.midpoint(sample.during.end) >= self.since_ms {
                self.samples.drain(..self.samples.len().saturating_sub(MOST + FEWEST));
                self.samples.push(sample);
            }
        }
        match event {
            Some(event) => self.begin_level(event),
            None if self.experiment.is_none() && pace.seconds.is_some() => self.look_for_step(active),
            None => {}
        }
        self.measure(resident, active);
        self.blame.keep_only(active);
        if self.samples.len() >= FEWEST_AT_FIRST {
            self.seen_alone |= active.iter().all(|own| own.reach == Reach::Board) && self.blame.0.is_empty();
            self.hold_against_target(resident, active);
        }
        if self.samples.len() >= MOST / 2 {
            self.opening = self.opening.or_else(|| self.lately(MOST));
            self.doubt = None;
        }
        self.notice_recovery();
    }

    fn begin_level(&mut self, mut event: Event) {
        let earlier = self.samples.partition_point(|own| own.during.end <= event.during.start);
        let fewest = if self.expected.is_some() { FEWEST } else { FEWEST_AT_FIRST };
        let mut before =
            Level::of(&self.samples[earlier.saturating_sub(MOST)..earlier]).filter(|own| own.samples >= fewest);
        let mut blame = self.blame.clone();
        match (self.experiment.take(), before) {
            // The last move has had no time to show, so the two are one.
            (Some(unfinished), None) => {
                (before, blame) = (Some(unfinished.before), unfinished.blame);
                let again: Vec<_> = event.rose.iter().map(|own| own.id).collect();
                event.rose.extend(unfinished.event.rose.into_iter().filter(|own| !again.contains(&own.id)));
                event.fell.extend(unfinished.event.fell);
                event.own |= unfinished.event.own;
            }
            (_, Some(level)) => {
                // It was slower already, so that is no effect of this move.
                let last = self.samples[earlier - 1].cost.min(self.samples[earlier - 2].cost);
                let stepped = last - level.cost > 4.0 * self.noise().max(0.02);
                before = if stepped {
                    Some(Level { cost: last, ..level })
                } else {
                    self.opening.filter(|_| event.gradual).or(before)
                };
            }
            (None, None) => {}
        }
        self.since_ms = self.since_ms.max(event.during.end);
        self.samples.retain(|own| own.during.start.midpoint(own.during.end) >= self.since_ms);
        (self.opening, self.expected) = (None, before.or(self.expected));
        self.experiment = before.map(|before| Experiment { event, before, blame });
    }

    fn measure(&mut self, resident: &Resident, active: &[Neighbour]) {
        let (Some(Experiment { event, before, blame }), Some(after)) = (&self.experiment, self.lately(MOST)) else {
            return;
        };
        let (change, error) = (after.cost - before.cost, before.error(&after, self.noise()));
        let mut blame = blame.clone();
        let rose: Vec<Neighbour> =
            event.rose.iter().filter(|own| active.iter().any(|it| it.id == own.id)).cloned().collect();
        if change < 0.0 {
            blame.relieve(-change, |id| event.fell.contains(&id) || rose.iter().any(|own| own.id == id));
        }
        // What those that have stopped were costing it is gone, so the rest must have added that too.
        let lifted = blame.excess();
        blame.keep_only(active);
        let effect = change + (lifted - blame.excess()).min(change.max(0.0));
        self.doubt = None;
        if !rose.is_empty() && effect > (2.0 * error).max(0.03) {
            let suspects = nearest(&rose);
            match attribute(resident, before, &after, effect, &suspects).filter(|_| !event.own) {
                Some((excess, resource)) => {
                    // A link, or the clock, is shared with those further off too.
                    let of_board =
                        matches!(resource, Resource::Pcie | Resource::Nvlink | Resource::Power | Resource::Thermal);
                    let suspects = if of_board { rose } else { suspects };
                    blame.0.push(Part { suspects, excess, error, resource, before: *before });
                    self.onset_ms = event.during.start;
                }
                None if !is_explained(before, &after, effect) => {
                    self.doubt = Some(Doubt { before: *before, suspects, excess: effect - 2.0 * error });
                }
                None => {}
            }
        }
        self.blame = blame;
        if after.samples >= MOST || (after.samples >= ENOUGH.0 && error < ENOUGH.1) {
            self.experiment = None;
        }
    }

    /// A step that no visible move goes with is the workload's own, unless a newcomer may have got going unseen.
    fn look_for_step(&mut self, active: &[Neighbour]) {
        let Some(split) = self.samples.len().checked_sub(FEWEST).filter(|&earlier| earlier >= FEWEST) else { return };
        let (earlier, recent) = self.samples.split_at(split);
        // Most windows end here, at little cost.
        let least = OWN_STEP.ln();
        if recent.iter().any(|own| (own.cost - earlier[split - 2].cost).abs() < least) {
            return;
        }
        let (Some(before), noise) = (Level::of(earlier), self.noise()) else { return };
        let beyond = |sign: f64| recent.iter().all(|own| sign * (own.cost - before.cost) > least.max(3.0 * noise));
        let (slower, faster) = (beyond(1.0), beyond(-1.0));
        let (Some(after), true) = (Level::of(recent), slower || faster) else { return };
        let since_ms = recent[0].during.start;
        let unseen: Vec<Neighbour> = active.iter().filter(|own| own.hidden && own.new && !own.kin).cloned().collect();
        self.samples.drain(..split);
        (self.since_ms, self.opening, self.expected) = (since_ms, None, Some(before));
        let excess = after.cost - before.cost;
        if slower && !unseen.is_empty() {
            let event = Event { during: since_ms..since_ms, rose: unseen, ..Event::default() };
            self.experiment = Some(Experiment { event, before, blame: self.blame.clone() });
        } else if slower && !is_explained(&before, &after, excess) {
            self.doubt = Some(Doubt { before, suspects: Vec::new(), excess });
        }
    }

    /// A workload that has had neighbours from its start has no level from before them.
    fn hold_against_target(&mut self, resident: &Resident, active: &[Neighbour]) {
        let (Some(target), false) = (self.target(resident), self.checked) else { return };
        let Some(level) = self.lately(MOST) else { return };
        let before = Level { cost: target, samples: MOST, ..level };
        let (excess, error) = (level.cost - target, before.error(&level, self.noise()));
        let suspects = nearest(&Vec::from_iter(active.iter().filter(|own| !own.kin).cloned()));
        let Some(reach) = suspects.first().map(|own| own.reach) else { return };
        let case = Case { before: None, now: &level.counters, reach, under_mps: resident.under_mps, excess: None };
        let innocent =
            starved_input::detect(&level.counters).is_some() || throttling::is_cooling_fault(&level.counters);
        self.checked = self.expected.is_some() || level.samples >= MOST;
        if self.expected.is_none() {
            self.blame.0.clear();
            if let Some(resource) = resource::loaded(case).filter(|_| excess > 2.0 * error && !innocent) {
                self.blame.0.push(Part { suspects: by_share(suspects), excess, error, resource, before });
                self.onset_ms = self.samples[0].during.start;
            }
        }
    }

    /// A neighbour can also ease off unseen.
    fn notice_recovery(&mut self) {
        let (Some(first), None) = (self.blame.0.first(), &self.experiment) else { return };
        let Some(now) = self.lately(2 * FEWEST) else { return };
        let as_loaded = now.load.zip(first.before.load).is_none_or(|(now, before)| now > 0.9 * before);
        if as_loaded && now.cost - first.before.cost < WELL.ln().min(self.blame.excess() / 2.0) {
            self.blame.0.clear();
        }
    }
}

/// Where the time is sampled and one neighbour has most of what the others take, that one.
fn by_share(suspects: Vec<Neighbour>) -> Vec<Neighbour> {
    let all: Option<f64> = suspects.iter().map(|own| own.activity).sum();
    let leading = suspects.iter().find(|own| all.is_some_and(|all| own.activity > Some(0.75 * all)));
    leading.cloned().map_or(suspects, |own| vec![own])
}

/// The logarithm of the slowdown that the workload's own load, its input or its cooling could account for.
fn own_causes(before: &Level, after: &Level) -> f64 {
    let load = before.load.zip(after.load).map_or(1.0, |(before, after)| after / before);
    let cooling = throttling::is_cooling_fault(&after.counters)
        .then(|| throttling::clock_loss(&before.counters, &after.counters));
    let slower = starved_input::explains(&before.counters, &after.counters) + cooling.unwrap_or(0.0);
    // A queue makes much of a little.
    if load > MOST_LOAD_RISE || (after.load.is_some() && slower > 0.08) {
        return f64::INFINITY;
    }
    slower + LOAD_POWER * load.ln().max(0.0)
}

fn is_explained(before: &Level, after: &Level, effect: f64) -> bool {
    own_causes(before, after) > effect / 2.0
        || after.counters.busy.zip(before.counters.busy).is_some_and(|(now, then)| now < then - 0.05)
}

/// The part of `effect` that is the suspects', if the device's counters leave that possible, and through what.
fn attribute(
    resident: &Resident,
    before: &Level,
    after: &Level,
    effect: f64,
    suspects: &[Neighbour],
) -> Option<(f64, Resource)> {
    let (reach, now) = (suspects.first()?.reach, &after.counters);
    let excess = effect - own_causes(before, after);
    let case = Case { before: Some(&before.counters), now, reach, under_mps: resident.under_mps, excess: Some(excess) };
    let resource = resource::loaded(case);
    let waits_for_link = matches!(resource, Some(Resource::Pcie | Resource::Nvlink));
    if !after.demand || excess < effect / 2.0 || (is_explained(before, after, effect) && !waits_for_link) {
        return None;
    }
    // Caches and the block scheduler have no counter, but they are shared only by those that make the slice busier.
    let busier = now.busy > Some(0.9) || now.busy.zip(before.counters.busy).is_none_or(|(now, then)| now > then + 0.05);
    Some((excess, resource.or((reach != Reach::Board && busier).then_some(Resource::Unknown))?))
}
