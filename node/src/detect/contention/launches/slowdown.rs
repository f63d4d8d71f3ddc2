//! Joins what a process's history and its neighbours' holds show into one slowdown, and finds whom to blame for it.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;

use super::peers::{Neighbour, PeerKey};
use super::phase::{Phase, Situation};
use crate::detect::contention::level::Estimate;
use crate::detect::contention::window::Counters;

/// The edges of a hold are blurred, so what holds show is taken to be off by this part of itself, beyond its noise.
const HOLD_BIAS: f64 = 0.03;
/// A baseline may have aged, so beside holds it is taken to be off by this much more than its noise.
const BASELINE_DRIFT: f64 = 0.015;
/// Several neighbours together are taken to leave a workload at least this part of its time.
const MIN_TIME_LEFT: f64 = 0.1;
/// One window may show this many times less time with work outstanding than is usual.
const BUSY_MARGIN: f64 = 1.3;
/// Holds overrule the history if the two differ by this many standard errors, and by this much more.
const CONTRADICTION_ERRORS: f64 = 3.5;
const MIN_CONTRADICTION: f64 = 0.01;
/// Holds confirm a cause if they show it by this many standard errors.
const CONFIRMING_ERRORS: f64 = 5.0;
/// Probes bear a slowdown out if they surely show this part of it.
const BORNE_OUT_PART: f64 = 0.3;
/// They are waited for until there have been this many, or for this many windows if none comes.
const MAX_AWAITED_PROBES: u32 = 6;
const MAX_UNPROBED_WINDOWS: u32 = 12;
/// One of several neighbours can be named if it surely causes this part of the slowdown.
const MIN_BLAMED_PART: f64 = 0.3;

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
    /// Whether the holds of any neighbour have given a figure, which the history is then checked against.
    pub is_checked_by_holds: bool,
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

    /// Returns the slowdown by both. Each neighbour takes a part of the workload's time, and those parts add up.
    fn plus(self, other: Effect) -> Effect {
        let sum = |ours: f64, theirs: f64| -((-ours).exp() + (-theirs).exp() - 1.0).max(MIN_TIME_LEFT).ln();
        let value = sum(self.excess.value, other.excess.value);
        let errors = [self, other].map(|effect| effect.excess.error * (value - effect.excess.value).exp());
        Effect { excess: Estimate { value, error: errors[0].hypot(errors[1]) }, latest: sum(self.latest, other.latest) }
    }

    fn at_most(self, bound: f64) -> Effect {
        Effect {
            excess: Estimate { value: self.excess.value.min(bound), ..self.excess },
            latest: self.latest.min(bound),
        }
    }

    fn contradicts(self, other: Effect) -> bool {
        let allowed = MIN_CONTRADICTION + CONTRADICTION_ERRORS * self.excess.error.hypot(other.excess.error);
        (self.excess.value - other.excess.value).abs() > allowed
    }
}

fn effect_of_holds(phase: &Phase, neighbour: &Neighbour) -> Option<Effect> {
    let excess = phase.excess_by_holds(neighbour)?;
    let error = excess.error.hypot(HOLD_BIAS * excess.value).max(f64::EPSILON);
    Some(Effect { excess: Estimate { error, ..excess }, latest: excess.value })
}

/// Returns whether a baseline's peers are the present ones without some of those that `may_lack` allows.
fn is_subset(baseline: &[PeerKey], present: &[PeerKey], may_lack: impl Fn(&PeerKey) -> bool) -> bool {
    baseline.len() < present.len()
        && baseline.iter().all(|key| present.contains(key))
        && present.iter().all(|key| baseline.contains(key) || may_lack(key))
}

/// Returns the slowdown that these neighbours cause together. A baseline that the holds contradict is forgotten.
fn effect_of(phase: &mut Phase, neighbours: &[&Neighbour], situation: &Situation) -> Option<Effect> {
    let effects: Option<Vec<Effect>> = neighbours.iter().map(|neighbour| effect_of_holds(phase, neighbour)).collect();
    let by_holds = effects.and_then(|effects| effects.into_iter().reduce(Effect::plus));

    let is_theirs = |key: &PeerKey| neighbours.iter().any(|neighbour| neighbour.keys.contains(key));
    let Some(comparison) = phase.history.compare(phase.metric(), |peers| is_subset(peers, situation.keys, is_theirs))
    else {
        return by_holds;
    };
    let by_history = Effect { excess: comparison.excess, latest: comparison.latest };
    let Some(by_holds) = by_holds else { return Some(by_history) };
    if comparison.peers.iter().any(is_theirs) {
        // The baseline shows only what some of them have added.
        return Some(by_holds);
    }

    let error = by_history.excess.error.hypot(BASELINE_DRIFT);
    let aged = Effect { excess: Estimate { error, ..by_history.excess }, ..by_history };
    if by_holds.contradicts(aged) {
        let peers = comparison.peers.to_vec();
        phase.history.forget(&peers);
        return Some(by_holds);
    }
    // A pace lasts long and must be exact, so it leans on its own holds.
    let is_limited = neighbours.iter().any(|neighbour| neighbour.busiest.holds.is_limited());
    Some(by_holds.combine(if is_limited { aged } else { by_history }))
}

/// Returns the largest excess that neighbours can be causing. A training run loses time only while it has work on the
/// device, and the few launches of one that seldom has can fall into a hold by chance.
fn largest_possible(phase: &Phase, situation: &Situation) -> f64 {
    let busy = situation.trace.busy().filter(|_| !phase.is_server());
    busy.map_or(f64::INFINITY, |busy| -(1.0 - BUSY_MARGIN * busy).max(0.0).ln())
}

/// Returns the neighbour to name. One that is not under a limit comes first, since more can be done about it.
fn aggressor<'a>(effects: &[(&'a Neighbour<'a>, Effect)], total: Effect) -> Option<&'a Neighbour<'a>> {
    let min_excess = MIN_BLAMED_PART * total.excess.value.max(0.0);
    let sure = effects.iter().filter(|(_, effect)| effect.excess.lower_bound() > min_excess);
    let is_free = |neighbour: &Neighbour| !neighbour.busiest.holds.is_limited();
    let (neighbour, _) = sure.max_by(|(first, first_effect), (second, second_effect)| {
        is_free(first).cmp(&is_free(second)).then(first_effect.excess.value.total_cmp(&second_effect.excess.value))
    })?;
    Some(neighbour)
}

/// Returns whether the probes of a suspect have yet to bear the slowdown out.
fn awaits_probes(phase: &Phase, suspects: &[&Neighbour], total: Effect, situation: &Situation) -> bool {
    let is_awaited = |neighbour: &&Neighbour| {
        let probes = phase.held_windows(neighbour);
        neighbour.busiest.may_be_probed
            && !neighbour.busiest.holds.is_limited()
            && probes < MAX_AWAITED_PROBES
            && (probes > 0 || situation.shared_windows < MAX_UNPROBED_WINDOWS)
    };
    let effects = || suspects.iter().filter_map(|neighbour| effect_of_holds(phase, neighbour));
    let mut singly_and_together = effects().chain(effects().reduce(Effect::plus));
    let is_borne_out =
        singly_and_together.any(|effect| effect.excess.lower_bound() > BORNE_OUT_PART * total.excess.value);
    !is_borne_out && suspects.iter().any(is_awaited)
}

/// Returns the slowdown of a process in its present phase, if anything shows it.
pub(super) fn estimate(phase: &mut Phase, situation: &Situation, target_slowdown: f64) -> Option<LaunchSlowdown> {
    let neighbours: Vec<&Neighbour> = situation.neighbours.iter().collect();
    let effects: Vec<(&Neighbour, Effect)> = neighbours
        .iter()
        .filter_map(|&neighbour| Some((neighbour, effect_of(phase, &[neighbour], situation)?)))
        .collect();
    let together = if neighbours.len() > 1 { effect_of(phase, &neighbours, situation) } else { None };
    let total = together.or_else(|| effects.iter().map(|&(_, effect)| effect).reduce(Effect::plus))?;
    let total = total.at_most(largest_possible(phase, situation));

    let is_of_neighbour = |key: &PeerKey| neighbours.iter().any(|neighbour| neighbour.keys.contains(key));
    let widest = phase.history.compare(phase.metric(), |peers| is_subset(peers, situation.keys, is_of_neighbour));
    let is_suspect = |neighbour: &&Neighbour| {
        let is_added = |peers: &[PeerKey]| neighbour.keys.iter().any(|key| !peers.contains(key));
        phase.excess_by_holds(neighbour).is_some() || widest.as_ref().is_none_or(|widest| is_added(widest.peers))
    };
    let suspects: Vec<&Neighbour> = neighbours.iter().copied().filter(is_suspect).collect();

    let blamed = aggressor(&effects, total);
    let confirmation = blamed.and_then(|neighbour| phase.excess_by_holds(neighbour));
    Some(LaunchSlowdown {
        excess: total.excess,
        latest: total.latest.exp(),
        aggressor: blamed.map(|neighbour| neighbour.busiest.owner.clone()).filter(|owner| owner.tenant.is_some()),
        suspects: suspects.iter().map(|neighbour| neighbour.busiest.owner.clone()).collect(),
        is_confirmed: confirmation.is_some_and(|excess| excess.value > CONFIRMING_ERRORS * excess.error),
        is_checked_by_holds: neighbours.iter().any(|neighbour| phase.excess_by_holds(neighbour).is_some()),
        awaits_probes: awaits_probes(phase, &suspects, total, situation),
        target: neighbours.iter().any(|neighbour| neighbour.busiest.holds.is_limited()).then_some(target_slowdown),
        baseline: match &widest {
            Some(widest) if !widest.is_from_holds && widest.peers.is_empty() => "alone",
            Some(widest) if !widest.is_from_holds => "shared",
            _ => "held",
        },
        before: widest.and_then(|widest| widest.counters),
    })
}
