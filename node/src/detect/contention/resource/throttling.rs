//! A board has one clock, so a neighbour that takes it to its power or heat limit slows every MIG instance.

use gpuledger_model::finding::contention::Resource;

use super::{Conditions, Counters, Proximity};

/// A clock that is lower by less than this has not been throttled to any effect.
const MIN_CLOCK_LOSS: f64 = 0.05;
/// Overheating below this share of the power limit means faulty cooling.
const COOLING_FAULT_POWER_SHARE: f64 = 0.9;
/// A limit counts if it holds the clock down for more than this share of the time.
const MIN_THROTTLED_SHARE: f64 = 0.5;

/// Returns the logarithm of the factor by which the clock has fallen.
pub fn clock_loss(before: &Counters, now: &Counters) -> f64 {
    match (before.clock_mhz, now.clock_mhz) {
        (Some(before), Some(now)) if now > 0.0 => (before / now).ln().max(0.0),
        _ => 0.0,
    }
}

/// Returns whether the board overheats at a power that it should bear, which is no neighbour's doing.
/// A board whose power is unknown counts too, since no neighbour can then be shown to be the cause.
pub fn is_cooling_fault(now: &Counters) -> bool {
    now.overheated > Some(MIN_THROTTLED_SHARE) && now.power < Some(COOLING_FAULT_POWER_SHARE)
}

/// Returns the limit that the board's load has taken it to, if any.
pub fn limit(now: &Counters) -> Option<Resource> {
    if now.overheated > Some(MIN_THROTTLED_SHARE) && !is_cooling_fault(now) {
        Some(Resource::Thermal)
    } else if now.power_capped > Some(MIN_THROTTLED_SHARE) {
        Some(Resource::Power)
    } else {
        None
    }
}

pub(super) fn detect(conditions: Conditions) -> Option<Resource> {
    let loss = clock_loss(conditions.before?, conditions.now);
    // Beside a neighbour in the same GPU instance, the clock is the cause only if it explains most of the slowdown.
    let explains =
        conditions.proximity == Proximity::Board || conditions.excess.is_some_and(|excess| loss >= excess / 2.0);
    if loss >= MIN_CLOCK_LOSS && explains { limit(conditions.now) } else { None }
}
