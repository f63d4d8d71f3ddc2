//! Uses the counters to say how much of a change in a workload's pace can be its own doing, and how much a
//! neighbour's. All slowdowns here are logarithms.

use gpuledger_model::finding::contention::Resource;

use super::level::Level;
use super::neighbours::Neighbour;
use super::resource::{self, Conditions, starved_input, throttling};
use super::window::{Counters, Proximity, Resident};

/// A queue's tail latency grows by about this power of its load.
const LOAD_EXPONENT: f64 = 2.5;
/// If a server's load rises by more than this factor, nothing can be said of what a neighbour added.
const MAX_LOAD_RISE: f64 = 1.25;
/// The same holds if a server slows itself by more than this, since its queue amplifies any delay.
const MAX_SERVER_SELF_SLOWDOWN: f64 = 0.08;
/// A neighbour stands out if it has more than this part of the time that all the suspects take.
const LEADING_SHARE: f64 = 0.75;
/// If the device's busy time falls by more than this, the workload is giving it less to do.
const MIN_BUSY_FALL: f64 = 0.05;
/// Neighbours add at most this many times the ratio of their share of the time to the rest.
const MAX_SLOWDOWN_PER_SHARE: f64 = 3.0;
/// A share of the time counts as at most this, so that the rest is never zero.
const MAX_SHARE: f64 = 0.99;
/// Above this busy time, a workload whose share of the time falls is being crowded out.
const CROWDED_BUSY: f64 = 0.9;
/// Above this busy time, the counters have no room to show a rise.
const SATURATED_BUSY: f64 = 0.95;
/// A counter must rise by more than this for the rise not to be noise.
const MIN_COUNTER_RISE: f64 = 0.02;

/// Narrows the suspects down to one, if their shares of the time are known and that one has most of it.
pub(super) fn narrow_by_share(suspects: Vec<Neighbour>) -> Vec<Neighbour> {
    let Some(total) = total_activity(&suspects) else { return suspects };
    match suspects.iter().find(|suspect| suspect.activity > Some(LEADING_SHARE * total)) {
        Some(leading) => vec![leading.clone()],
        None => suspects,
    }
}

fn total_activity(neighbours: &[Neighbour]) -> Option<f64> {
    neighbours.iter().map(|neighbour| neighbour.activity).sum()
}

/// Returns the slowdown that the workload's own load, its input or its GPU's cooling could account for.
pub(super) fn self_inflicted(before: &Level, after: &Level) -> f64 {
    let load_ratio = before.load.zip(after.load).map_or(1.0, |(before, after)| after / before);
    let cooling = if throttling::is_cooling_fault(&after.counters) {
        throttling::clock_loss(&before.counters, &after.counters)
    } else {
        0.0
    };
    let input_and_cooling = starved_input::explains(&before.counters, &after.counters) + cooling;

    if load_ratio > MAX_LOAD_RISE || (after.load.is_some() && input_and_cooling > MAX_SERVER_SELF_SLOWDOWN) {
        return f64::INFINITY;
    }
    input_and_cooling + LOAD_EXPONENT * load_ratio.ln().max(0.0)
}

/// Returns whether most of `effect` can be the workload's own doing, or the device has become less busy.
pub(super) fn is_explained(before: &Level, after: &Level, effect: f64) -> bool {
    self_inflicted(before, after) > effect / 2.0
        || after.counters.busy.zip(before.counters.busy).is_some_and(|(now, then)| now < then - MIN_BUSY_FALL)
}

/// Returns the part of `effect` that the suspects caused and the resource that it came through, unless the counters
/// speak against their having caused it.
pub(super) fn attribute(
    resident: &Resident,
    before: &Level,
    after: &Level,
    effect: f64,
    suspects: &[Neighbour],
) -> Option<(f64, Resource)> {
    let proximity = suspects.first()?.proximity;
    let excess = effect - self_inflicted(before, after);
    let loaded = resource::loaded(Conditions {
        before: Some(&before.counters),
        now: &after.counters,
        proximity,
        under_mps: resident.under_mps(),
        excess: Some(excess),
    });

    // A workload that waits for a link leaves the device less busy, which is then no sign of its own doing.
    let waits_for_link = matches!(loaded, Some(Resource::Pcie | Resource::Nvlink));
    if !after.demand || excess < effect / 2.0 || (is_explained(before, after, effect) && !waits_for_link) {
        return None;
    }

    let resource = match loaded {
        Some(resource) => resource,
        None if proximity == Proximity::Board => return None,
        // Caches and the block scheduler have no counter.
        None => Resource::Unknown,
    };
    let limit = if proximity == Proximity::Slice { max_plausible_excess(suspects, after) } else { None };
    Some((excess.min(limit.unwrap_or(f64::MAX)), resource))
}

/// Returns the most slowdown that neighbours can cause with the share of the time that they take, if that is known.
fn max_plausible_excess(suspects: &[Neighbour], after: &Level) -> Option<f64> {
    let share = total_activity(suspects)?.min(MAX_SHARE);
    let queueing = if after.load.is_some() { 2.0 * LOAD_EXPONENT } else { 1.0 };
    Some((MAX_SLOWDOWN_PER_SHARE * share / (1.0 - share)).ln_1p() * queueing)
}

/// Returns the slowdown that the device itself shows, as a smaller share of its time or as a slower clock.
pub(super) fn shown_by_device(before: &Level, after: &Level) -> f64 {
    let share_loss = match (before.counters.time_share, after.counters.time_share) {
        (Some(then), Some(now)) if after.counters.busy > Some(CROWDED_BUSY) => (then / now).ln(),
        _ => 0.0,
    };
    share_loss.max(throttling::clock_loss(&before.counters, &after.counters))
}

/// Returns whether the device does more than it did, or was too full to show that.
pub(super) fn load_may_have_risen(before: &Counters, now: &Counters) -> bool {
    let pairs = [(before.busy, now.busy), (before.sm, now.sm), (before.dram, now.dram), (before.power, now.power)];
    before.busy.is_none_or(|busy| busy > SATURATED_BUSY)
        || pairs.into_iter().any(|(then, now)| then.zip(now).is_some_and(|(then, now)| now > then + MIN_COUNTER_RISE))
}
