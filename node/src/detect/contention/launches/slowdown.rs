//! Joins what a process's history and its neighbours' holds show into one slowdown, and finds whom to blame for it.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;

use super::peers::{Neighbour, PeerKey};
use super::phase::{Phase, Situation};
use crate::detect::contention::level::Estimate;
use crate::detect::contention::window::Counters;

/// The edges of a hold are blurred, so what holds show is taken to be off by this part of itself, beyond its noise.
const HOLD_BIAS: f64 = 0.03;
/// Holds overrule the history if the two differ by this many standard errors, and by this much more.
const CONTRADICTION_ERRORS: f64 = 4.0;
const MIN_CONTRADICTION: f64 = 0.03;
/// Holds confirm a cause if they show it by this many standard errors.
const CONFIRMING_ERRORS: f64 = 5.0;
/// Probes bear a slowdown out if they surely show this part of it.
const BORNE_OUT_PART: f64 = 0.3;
/// They are waited for until there have been this many, or for this many windows if none comes.
const MAX_AWAITED_PROBES: u32 = 6;
const MAX_UNPROBED_WINDOWS: u32 = 12;
/// One of several neighbours is named if it surely causes this part of the slowdown, and no other causes more.
const MIN_BLAMED_PART: f64 = 0.25;

/// How much a workload's launches show it to be slowed by its neighbours.
#[derive(Clone, Debug)]
pub struct LaunchSlowdown {
    /// The logarithm of the slowdown over the last few windows.
    pub(in crate::detect::contention) excess: Estimate,
    /// The slowdown in the latest window alone.
    pub latest: f64,
    pub aggressor: Option<Arc<Owner>>,
    pub suspects: Vec<Arc<Owner>>,
    /// Whether holding the aggressor has shown that it is the cause.
    pub is_confirmed: bool,
    /// Whether a suspect's probes have yet to bear the slowdown out. A workload that changes by itself just as a
    /// neighbour starts looks slowed, and only they can tell.
    pub awaits_probes: bool,
    /// If a neighbour is under a limit, the slowdown that limits aim to stay within.
    pub target: Option<f64>,
    /// Where the baseline comes from, as the finding's details name it.
    pub baseline: &'static str,
    /// The counters at the baseline.
    pub before: Option<Counters>,
}

/// The slowdown by one neighbour or by several.
#[derive(Clone, Copy)]
struct Effect {
    excess: Estimate,
    latest: f64,
}

impl Effect {
    /// Returns the mean of two independent measurements, each weighted by its precision.
    fn combine(self, other: Effect) -> Effect {
        let weights = [self, other].map(|effect| effect.excess.error.powi(-2));
        let total = weights[0] + weights[1];
        let mean = |ours: f64, theirs: f64| (weights[0] * ours + weights[1] * theirs) / total;
        Effect {
            excess: Estimate { value: mean(self.excess.value, other.excess.value), error: total.powf(-0.5) },
            latest: mean(self.latest, other.latest),
        }
    }

    fn plus(self, other: Effect) -> Effect {
        let excess = Estimate {
            value: self.excess.value + other.excess.value,
            error: self.excess.error.hypot(other.excess.error),
        };
        Effect { excess, latest: self.latest + other.latest }
    }

    fn contradicts(self, other: Effect) -> bool {
        let allowed = MIN_CONTRADICTION + CONTRADICTION_ERRORS * self.excess.error.hypot(other.excess.error);
        (self.excess.value - other.excess.value).abs() > allowed
    }
}

fn effect_of_holds(phase: &Phase, neighbour: &Neighbour) -> Option<Effect> {
    let (excess, latest) = phase.excess_by_holds(neighbour)?;
    let error = excess.error.hypot(HOLD_BIAS * excess.value).max(f64::EPSILON);
    Some(Effect { excess: Estimate { error, ..excess }, latest })
}

/// Returns whether a baseline's peers are the present ones without some of those that `may_lack` allows.
fn is_subset(baseline: &[PeerKey], present: &[PeerKey], may_lack: impl Fn(&PeerKey) -> bool) -> bool {
    baseline.len() < present.len()
        && baseline.iter().all(|key| present.contains(key))
        && present.iter().all(|key| baseline.contains(key) || may_lack(key))
}

/// Returns what one neighbour adds to the slowdown. If its holds contradict the history, the history is forgotten.
fn effect_of(phase: &mut Phase, neighbour: &Neighbour, situation: &Situation) -> Option<Effect> {
    let by_holds = effect_of_holds(phase, neighbour);
    let is_without = |peers: &[PeerKey]| is_subset(peers, situation.keys, |key| neighbour.keys.contains(key));
    let Some(comparison) = phase.history.compare(phase.metric(), is_without) else { return by_holds };
    let by_history = Effect { excess: comparison.excess, latest: comparison.latest };
    let is_whole = neighbour.keys.iter().all(|key| !comparison.peers.contains(key));
    match by_holds {
        None => Some(by_history),
        Some(by_holds) if !is_whole => Some(by_holds),
        Some(by_holds) if by_holds.contradicts(by_history) => {
            let peers = comparison.peers.to_vec();
            phase.history.forget(&peers);
            Some(by_holds)
        }
        Some(by_holds) => Some(by_history.combine(by_holds)),
    }
}

/// Returns the slowdown of a process in its present phase, if anything shows it.
pub(super) fn estimate(phase: &mut Phase, situation: &Situation, target_slowdown: f64) -> Option<LaunchSlowdown> {
    let neighbours = situation.neighbours;
    let effects: Vec<Option<Effect>> =
        neighbours.iter().map(|neighbour| effect_of(phase, neighbour, situation)).collect();
    let sum = effects.iter().flatten().copied().reduce(Effect::plus);

    let is_of_neighbour = |key: &PeerKey| neighbours.iter().any(|neighbour| neighbour.keys.contains(key));
    let widest = phase.history.compare(phase.metric(), |peers| is_subset(peers, situation.keys, is_of_neighbour));
    let is_added = |neighbour: &&Neighbour| {
        widest.as_ref().is_none_or(|widest| neighbour.keys.iter().any(|key| !widest.peers.contains(key)))
    };
    // Slowdowns do not simply add up, so a baseline from before several neighbours says more than their sum.
    let total = match &widest {
        Some(widest) if neighbours.iter().filter(is_added).count() > 1 => {
            Effect { excess: widest.excess, latest: widest.latest }
        }
        _ => sum?,
    };

    let known = neighbours.iter().zip(&effects).filter_map(|(neighbour, effect)| Some((neighbour, (*effect)?.excess)));
    let largest = known.max_by(|(_, first), (_, second)| first.value.total_cmp(&second.value));
    let blamed = largest.filter(|(_, excess)| excess.lower_bound() > MIN_BLAMED_PART * total.excess.value.max(0.0));
    let confirmation = blamed.and_then(|(neighbour, _)| phase.excess_by_holds(neighbour));
    let is_awaited = |neighbour: &Neighbour| {
        let probes = phase.held_windows(neighbour);
        neighbour.busiest.may_be_probed
            && !neighbour.busiest.holds.is_limited()
            && probes < MAX_AWAITED_PROBES
            && (probes > 0 || situation.shared_windows < MAX_UNPROBED_WINDOWS)
    };
    let by_holds = neighbours.iter().filter_map(|neighbour| effect_of_holds(phase, neighbour)).reduce(Effect::plus);
    let is_borne_out = by_holds.is_some_and(|effect| effect.excess.lower_bound() > BORNE_OUT_PART * total.excess.value);
    Some(LaunchSlowdown {
        awaits_probes: !is_borne_out && neighbours.iter().filter(is_added).any(is_awaited),
        excess: total.excess,
        latest: total.latest.exp(),
        aggressor: blamed.map(|(neighbour, _)| neighbour.busiest.owner.clone()).filter(|owner| owner.tenant.is_some()),
        suspects: neighbours.iter().filter(is_added).map(|neighbour| neighbour.busiest.owner.clone()).collect(),
        is_confirmed: confirmation.is_some_and(|(excess, _)| excess.value > CONFIRMING_ERRORS * excess.error),
        target: neighbours.iter().any(|neighbour| neighbour.busiest.holds.is_limited()).then_some(target_slowdown),
        baseline: match &widest {
            Some(widest) if !widest.is_from_holds && widest.peers.is_empty() => "alone",
            Some(widest) if !widest.is_from_holds => "shared",
            _ => "held",
        },
        before: widest.and_then(|widest| widest.counters),
    })
}
