//! A board has one clock, so a neighbour that takes it to its power or heat limit slows every MIG instance.

use gpuledger_model::finding::contention::Resource;

use super::{Case, Counters, Reach};

/// A clock that is lower by less than this has not been throttled to any effect.
const LEAST_LOSS: f64 = 0.05;
/// A board should be able to shed the heat of this much of its power limit.
const COOLED_POWER: f64 = 0.9;

/// The logarithm of how far the clock has fallen.
pub fn clock_loss(before: &Counters, now: &Counters) -> f64 {
    before
        .clock_mhz
        .zip(now.clock_mhz)
        .filter(|own| own.1 > 0.0)
        .map_or(0.0, |(before, now)| (before / now).ln().max(0.0))
}

/// It overheats at a power that it should bear, which is no neighbour's doing.
pub fn is_cooling_fault(now: &Counters) -> bool {
    now.overheated > Some(0.5) && now.power < Some(COOLED_POWER)
}

/// The limit that its load has taken it to.
pub fn limit(now: &Counters) -> Option<Resource> {
    let by_heat = now.overheated > Some(0.5) && !is_cooling_fault(now);
    by_heat.then_some(Resource::Thermal).or((now.power_capped > Some(0.5)).then_some(Resource::Power))
}

pub(super) fn detect(case: Case) -> Option<Resource> {
    let loss = clock_loss(case.before?, case.now);
    // Beside a neighbour on the same SMs, the clock is the cause only if it explains most of the harm.
    let explains = case.reach == Reach::Board || case.excess.is_some_and(|excess| loss >= excess / 2.0);
    limit(case.now).filter(|_| loss >= LEAST_LOSS && explains)
}
