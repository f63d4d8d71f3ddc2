//! Chooses between a gate and a duty cycle.

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::UNCAPPED;

use super::PaceKind;
use crate::control::input::{SliceState, Slowdown, tenant};
use crate::detect::contention::LaunchSummary;

/// A server without a latency target gets a gate only if it would be busy for less than this part of its time alone.
/// Behind a busier one, a gate would leave the neighbour less than a duty cycle does.
const MAX_GATED_BUSY: f64 = 0.7;
/// A server that is busier than this has a backlog, so how busy it would be alone is unknown.
const SATURATED: f64 = 0.95;

/// Returns the parts of the harm that a gate, and a duty cycle at the floor, would leave.
fn parts_left(victim: &LaunchSummary, aggressor: &LaunchSummary, floor: f64) -> Option<[f64; 2]> {
    // A request finds the neighbour halfway through a launch, on average, and that launch cannot be stopped.
    let by_gate = aggressor.launch_seconds? / 2.0 / victim.burst_seconds?;
    // A neighbour that is seldom busy does its work in the open parts of a duty cycle.
    Some([by_gate.min(1.0), (floor / aggressor.busy?).min(1.0)])
}

/// Returns the kind of pace that suits a slowdown.
pub(super) fn choose(cause: &Slowdown, slice: &SliceState, config: &Config) -> PaceKind {
    let launches_of = |owner| slice.member(owner)?.launches.as_deref();
    let Some((victim, aggressor)) = launches_of(&cause.victim).zip(cause.aggressor.as_deref()) else {
        return PaceKind::DutyCycle;
    };
    let has_latency_target = config.tenants.targets(tenant(&cause.victim)).latency_seconds.is_some();
    let busy_alone = victim.busy.filter(|&busy| busy < SATURATED).map(|busy| busy / victim.inflation().unwrap_or(1.0));
    let is_light_server = victim.is_server && busy_alone.is_some_and(|busy| busy < MAX_GATED_BUSY);

    let floor = f64::from(config.cap_floor(tenant(aggressor))) / f64::from(UNCAPPED);
    let parts = launches_of(aggressor).and_then(|launches| parts_left(victim, launches, floor));
    let does_gate_work = parts.is_none_or(|[by_gate, by_duty_cycle]| by_gate <= by_duty_cycle);
    // A gate must see when the victim has work outstanding, which some drivers cannot tell.
    let can_gate = does_gate_work && victim.busy.is_some();
    if (has_latency_target || is_light_server) && can_gate { PaceKind::Gate } else { PaceKind::DutyCycle }
}
