//! What the counters say of a change in a workload's pace: how much of it can be its own, and how much a neighbour's.

use gpuledger_model::finding::contention::Resource;

use super::level::Level;
use super::neighbours::Neighbour;
use super::resource::{self, Case, starved_input, throttling};
use super::window::{Counters, Reach, Resident};

/// A queue's tail grows by about this power of its load.
const LOAD_POWER: f64 = 2.5;
/// Beyond this rise of its own load, nothing can be said of what a neighbour added.
const MOST_LOAD_RISE: f64 = 1.25;

/// Where the time is sampled and one neighbour has most of what the others take, that one.
pub(super) fn by_share(suspects: Vec<Neighbour>) -> Vec<Neighbour> {
    let all: Option<f64> = suspects.iter().map(|own| own.activity).sum();
    let leading = suspects.iter().find(|own| all.is_some_and(|all| own.activity > Some(0.75 * all)));
    leading.cloned().map_or(suspects, |own| vec![own])
}

/// The logarithm of the slowdown that the workload's own load, its input or its cooling could account for.
pub(super) fn own_causes(before: &Level, after: &Level) -> f64 {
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

pub(super) fn is_explained(before: &Level, after: &Level, effect: f64) -> bool {
    own_causes(before, after) > effect / 2.0
        || after.counters.busy.zip(before.counters.busy).is_some_and(|(now, then)| now < then - 0.05)
}

/// The part of `effect` that is the suspects', if the device's counters leave that possible, and through what.
pub(super) fn attribute(
    resident: &Resident,
    before: &Level,
    after: &Level,
    effect: f64,
    suspects: &[Neighbour],
) -> Option<(f64, Resource)> {
    let (reach, now) = (suspects.first()?.reach, &after.counters);
    let excess = effect - own_causes(before, after);
    let case =
        Case { before: Some(&before.counters), now, reach, under_mps: resident.under_mps(), excess: Some(excess) };
    let resource = resource::loaded(case);
    let waits_for_link = matches!(resource, Some(Resource::Pcie | Resource::Nvlink));
    if !after.demand || excess < effect / 2.0 || (is_explained(before, after, effect) && !waits_for_link) {
        return None;
    }
    // Caches and the block scheduler have no counter.
    let resource = resource.or((reach != Reach::Board).then_some(Resource::Unknown))?;
    Some((excess.min(most_harm(suspects, after).filter(|_| reach == Reach::Slice).unwrap_or(f64::MAX)), resource))
}

/// Neighbours that take little of the time can do only so much.
fn most_harm(suspects: &[Neighbour], after: &Level) -> Option<f64> {
    let share = suspects.iter().map(|own| own.activity).sum::<Option<f64>>()?.min(0.99);
    Some((3.0 * share / (1.0 - share)).ln_1p() * if after.load.is_some() { 2.0 * LOAD_POWER } else { 1.0 })
}

/// The logarithm of the slowdown that the device itself shows, as less time or a slower clock.
pub(super) fn withheld(before: &Level, after: &Level) -> f64 {
    let shares = before.counters.time_share.zip(after.counters.time_share);
    let squeezed = shares.filter(|_| after.counters.busy > Some(0.9)).map_or(0.0, |(then, now)| (then / now).ln());
    squeezed.max(throttling::clock_loss(&before.counters, &after.counters))
}

/// The device does more than it did, or was too full to show that.
pub(super) fn is_stirred(before: &Counters, now: &Counters) -> bool {
    let loads = |own: &Counters| [own.busy, own.sm, own.dram, own.power];
    let rose = |(then, now): (Option<f64>, Option<f64>)| then.zip(now).is_some_and(|(then, now)| now > then + 0.02);
    before.busy.is_none_or(|busy| busy > 0.95) || loads(before).into_iter().zip(loads(now)).any(rose)
}
