//! Measures what neighbours do to a workload that reports its progress.
//!
//! Each move of a neighbour is an experiment, which compares the workload's level after it with that before. Only
//! what such a comparison shows is ever blamed on a neighbour, so a change of the workload's own needs no explaining.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::finding::contention::Resource;
use gpuledger_model::usage::record::Owner;

use super::blame::{Blame, Part};
use super::causes::{attribute, by_share, is_explained, is_stirred, own_causes, withheld};
use super::level::{Level, Sample};
use super::neighbours::{Event, Id, Neighbour, nearest};
use super::pace::Gauge;
use super::resource::{self, Case, starved_input, throttling};
use super::window::{Reach, Resident};
use crate::statistics::median;

/// In samples, of which a window gives at most one: the fewest that make a level, and a first baseline.
const FEWEST: usize = 3;
const FEWEST_AT_FIRST: usize = 5;
/// The most that do.
const MOST: usize = 30;
/// An experiment ends once it has this many and this small an error, or else at [`MOST`].
const ENOUGH: (usize, f64) = (5, 0.02);
/// Noise is judged over this many, and is never taken for less than this.
const NOISE: (usize, f64) = (90, 0.005);
/// Steps that vary from window to window can also swing by this many times that, and for minutes.
const WANDER: f64 = 1.2;
/// A figure is sure to within this many standard errors.
pub(super) const SURE: f64 = 2.5;
/// Within this of its baseline it is well, whatever its neighbours seem to do.
const WELL: f64 = 1.1;
/// A neighbour whose harm was never measured may be doing more than one that brings less than this.
const BEYOND_INCUMBENTS: f64 = 1.4;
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
    first: Option<Level>,
    /// Those that have been at work since then, and whose harm has thus never been measured.
    incumbents: Vec<Id>,
    least_wait: Option<f64>,
    /// The uptimes of the last sample.
    sampled: Option<Range<i64>>,
}

impl Slowdown {
    fn noise(&self) -> f64 {
        // The median of few jumps is often far too low.
        let doubt = 1.0 + 4.0 / self.jumps.len().max(1) as f64;
        median(self.jumps.iter().copied()).map_or(1.0, |jump| 1.05 * jump * doubt).max(NOISE.1)
    }

    /// A tail's noise is chance. That of steps comes from their data, and lasts.
    fn error(&self, before: &Level, after: &Level) -> f64 {
        let wander = match self.gauge {
            Gauge::TimePerWork => WANDER,
            Gauge::TailLatency => 0.1,
        };
        before.error(after, self.noise(), wander)
    }

    /// With its standard error.
    fn change(&self, before: &Level, after: &Level) -> (f64, f64) {
        let own = (after.cost - before.cost, self.error(before, after));
        // A queue's tail grows at least as its median does, and the median is far the steadier.
        let typical = match before.typical().zip(after.typical()) {
            Some((before, after)) => (after.cost - before.cost, before.error(&after, before.spread.max(0.02), 0.1)),
            // So does the time of a step with what the device gives it.
            None if own.1 > 2.0 * ENOUGH.1 => (withheld(before, after).min(own.0), ENOUGH.1),
            None => return own,
        };
        let (least, error) = surer(own, typical, true);
        let change = least.max(own.0 - own.1 / 2.0);
        (change, error + (change - least) / SURE)
    }

    /// Its pace has been given lately, for a workload whose samples take as long as its own.
    pub fn is_current(&self, window: &Range<i64>) -> bool {
        let length = |during: &Range<i64>| during.end - during.start;
        self.sampled
            .as_ref()
            .is_some_and(|last| window.end - last.end <= FEWEST as i64 * length(last).max(length(window)))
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
        let blamed = (self.blame.excess(), self.blame.error());
        let Some((target, now)) = self.target(resident).zip(self.lately(MOST).or(self.expected)) else { return blamed };
        let over = (now.cost - target, self.error(&now.exactly(target), &now));
        (blamed.0.min(over.0), surer(blamed, over, false).1)
    }

    pub fn aggressor(&self, active: &[Neighbour]) -> Option<Arc<Owner>> {
        let main = self.blame.main()?;
        let others = || active.iter().filter(|own| own.owner.tenant != main.owner.tenant && !own.kin);
        let unmeasured =
            others().any(|own| self.incumbents.contains(&own.id)) && self.blame.excess() < BEYOND_INCUMBENTS.ln();
        // A noisy measure can miss the harm of one that takes more of the time.
        let share = active.iter().find(|own| own.id == main.id)?.activity.map(|own| 2.0 * own);
        let outdone =
            self.blame.error() > ENOUGH.1 && others().any(|own| own.reach == Reach::Slice && own.activity > share);
        (!unmeasured && !outdone).then(|| main.owner.clone())
    }

    /// `active` are its neighbours that may be working.
    pub fn note(&mut self, resident: &Resident, event: Option<Event>, active: &[Neighbour]) {
        let Some(pace) = &resident.pace else { return };
        if pace.gauge != self.gauge {
            *self = Slowdown { gauge: pace.gauge, ..Slowdown::default() };
        }
        // While it is starved or overheated, its pace says nothing of its neighbours.
        let waits = starved_input::wait(&resident.counters);
        self.least_wait = Some(self.least_wait.map_or(waits, |least| least.min(waits)));
        let ailing = Some(waits - 0.1) > self.least_wait || throttling::is_cooling_fault(&resident.counters);
        if let Some((seconds, during)) = pace.seconds.clone().filter(|_| !ailing) {
            self.sampled = Some(during.clone());
            let demand = pace.demand || resident.targets.work_per_second.is_some();
            let sample = Sample {
                during,
                cost: seconds.ln(),
                typical: pace.typical.map(f64::ln),
                load: pace.load,
                demand,
                counters: resident.counters,
            };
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
        let near = active.iter().filter(|own| own.reach != Reach::Board && !own.kin).map(|own| own.id);
        self.incumbents = near.filter(|id| self.expected.is_none() || self.incumbents.contains(id)).collect();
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
        let goes_on = |unfinished: &Event| {
            let is_known = |id| unfinished.rose.iter().any(|own| own.id == id);
            !event.own && !unfinished.own && !event.rose.is_empty() && event.rose.iter().all(|own| is_known(own.id))
        };
        before = before.filter(|_| !self.experiment.as_ref().is_some_and(|own| goes_on(&own.event)));
        match (self.experiment.take(), before) {
            // The last move has had no time to show, or this is more of it, so the two are one.
            (Some(unfinished), None) => {
                (before, blame) = (Some(unfinished.before), unfinished.blame);
                let again: Vec<_> = event.rose.iter().map(|own| own.id).collect();
                event.rose.extend(unfinished.event.rose.into_iter().filter(|own| !again.contains(&own.id)));
                event.fell.extend(unfinished.event.fell);
                event.own |= unfinished.event.own;
                if self.samples.first().is_some_and(|own| own.cost - unfinished.before.cost > OWN_STEP.ln()) {
                    event.during.start = unfinished.event.during.start;
                }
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
        // A report comes at the end of a step, and a first step can be long.
        let unexplained = self.doubt.take_if(|own| own.suspects.is_empty() && event.reported);
        before = unexplained.map(|own| own.before).or(before);
        self.since_ms = self.since_ms.max(event.during.end);
        self.samples.retain(|own| own.during.start.midpoint(own.during.end) >= self.since_ms);
        (self.opening, self.expected) = (None, before.or(self.expected));
        self.experiment = before.map(|before| Experiment { event, before, blame });
    }

    fn measure(&mut self, resident: &Resident, active: &[Neighbour]) {
        let (Some(Experiment { event, before, blame }), Some(after)) = (&self.experiment, self.lately(MOST)) else {
            return;
        };
        let (change, error) = self.change(before, &after);
        let (well, mut blame) = (before.cost - blame.excess(), blame.clone());
        let rose = Vec::from_iter(active.iter().filter(|own| event.rose.iter().any(|it| it.id == own.id)).cloned());
        if change < 0.0 {
            blame.relieve(-change, |id| event.fell.contains(&id) || rose.iter().any(|own| own.id == id));
        }
        // What those that have stopped were costing it is gone, so the rest must have added that too.
        let lifted = blame.excess();
        blame.keep_only(active);
        let effect = change + (lifted - blame.excess()).min(change.max(0.0));
        self.doubt = None;
        // What began only later is no effect of the move.
        let first = self.samples[0].cost.max(self.samples[1].cost);
        let early = Level::of(&self.samples[..after.samples.min(2 * FEWEST)]).map(|own| self.change(before, &own));
        let prompt = event.gradual
            || first - before.cost > change / 2.0 - 3.0 * self.noise()
                && early.is_some_and(|own| own.0 + own.1 > change / 2.0);
        if !rose.is_empty() && prompt && effect > (1.5 * error).clamp(0.03, 0.2) {
            let suspects = nearest(&rose);
            match attribute(resident, before, &after, effect, &suspects).filter(|_| !event.own) {
                Some((excess, resource)) => {
                    // A link, or the clock, is shared with those further off too.
                    let of_board =
                        matches!(resource, Resource::Pcie | Resource::Nvlink | Resource::Power | Resource::Thermal);
                    let suspects = if of_board { rose } else { suspects };
                    blame.0.push(Part { suspects, excess, error, resource, before: *before, well });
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
        if slower && !unseen.is_empty() && is_stirred(&before.counters, &after.counters) {
            let event = Event { during: since_ms..since_ms, rose: unseen, ..Event::default() };
            self.experiment = Some(Experiment { event, before, blame: self.blame.clone() });
        } else if slower && !is_explained(&before, &after, excess) {
            self.doubt = Some(Doubt { before, suspects: Vec::new(), excess });
        }
    }

    /// A workload that has had neighbours from its start has no level from before them. What it is over its target
    /// by is theirs, for as long as nothing else about it has changed.
    fn hold_against_target(&mut self, resident: &Resident, active: &[Neighbour]) {
        let Some((target, level)) = self.target(resident).zip(self.lately(MOST)) else { return };
        if self.expected.is_none() {
            self.first = Some(level);
        }
        let (Some(first), None) = (self.first, &self.experiment) else { return };
        let mut blame = Blame(self.blame.0.iter().filter(|own| own.is_measured()).cloned().collect());
        let since = first.typical().zip(level.typical()).unwrap_or((first, level));
        let is_same = since.1.cost - since.0.cost < blame.excess() + 0.08 && own_causes(&first, &level) < 0.25;
        let ailing = starved_input::detect(&level.counters).is_some() || throttling::is_cooling_fault(&level.counters);
        let suspects = nearest(&Vec::from_iter(active.iter().filter(|own| !own.kin).cloned()));
        let Some(reach) = suspects.first().map(|own| own.reach).filter(|_| is_same && !ailing) else { return };

        let before = level.exactly(target);
        let (excess, error) = (level.cost - target - blame.excess(), self.error(&before, &level));
        let case =
            Case { before: None, now: &level.counters, reach, under_mps: resident.under_mps(), excess: Some(excess) };
        let at_work =
            reach != Reach::Board && (level.counters.busy > Some(0.5) || suspects.iter().any(|own| own.at_work));
        if let Some(resource) =
            resource::loaded(case).or(at_work.then_some(Resource::Unknown)).filter(|_| excess > error)
        {
            blame.0.insert(0, Part { suspects: by_share(suspects), excess, error, resource, before, well: target });
            self.onset_ms = self.samples[0].during.start;
        }
        self.blame = blame;
    }

    /// A neighbour can also ease off unseen.
    fn notice_recovery(&mut self) {
        let (Some(last), None) = (self.blame.0.last(), &self.experiment) else { return };
        let Some(now) = self.lately(2 * FEWEST) else { return };
        let as_loaded = now.load.zip(last.before.load).is_none_or(|(now, before)| now > 0.9 * before);
        if as_loaded && now.cost - last.well < WELL.ln().min(self.blame.excess() / 2.0) {
            self.blame.0.clear();
        }
    }
}

/// Of two figures with their standard errors, the one that is surely the higher, or else the other.
fn surer(a: (f64, f64), b: (f64, f64), higher: bool) -> (f64, f64) {
    if (a.0 - SURE * a.1 > b.0 - SURE * b.1) == higher { a } else { b }
}
