//! Decides whether a measured slowdown is one that a cap may be set for.

use gpuledger_model::config::Config;
use gpuledger_model::finding::contention::Resource;
use gpuledger_model::finding::control::{Outcome, Stage};

use super::input::{SliceState, Slowdown, tenant};
use crate::detect::contention::Counters;

/// A counter must rise by more than this for the rise not to be noise.
const MIN_COUNTER_RISE: f64 = 0.02;
/// Above this, a counter has no room to show a rise.
const SATURATED: f64 = 0.95;
/// A slice is loaded above this SM activity or, without that counter, above this busy time.
const LOADED_SM: f64 = 0.5;
const LOADED_BUSY: f64 = 0.75;
/// A board is also loaded if its power limit holds the clock down for more than this share of the time.
const LOADED_POWER_CAPPED: f64 = 0.5;

/// Why the controller does not tighten a cap for a slowdown. The finding shows the text in `details.control`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum SkipReason {
    #[error("no one tenant is clearly the cause")]
    NoAggressor,
    #[error("the aggressor cannot be paced, and the two are not MPS clients on one slice")]
    NotUnderMps,
    #[error("no MPS limit divides this resource ({0})")]
    Resource(Resource),
    #[error("the aggressor's priority is not lower than the victim's")]
    Priority,
    #[error("the aggressor has not opted in to being capped")]
    NoConsent,
    #[error("the aggressor is at its floor")]
    AtFloor,
    #[error("a cap was tried, and did not help enough")]
    DidNotHelp,
    #[error("a cap was offered, and no client of the aggressor started under it")]
    NeverApplied,
    #[error("the device's counters do not support what the victim reports")]
    NotSupportedByCounters,
    #[error("the slowdown is within the target")]
    WithinTarget,
    #[error("{0}")]
    MpsFault(String),
    #[error("an operator has capped the aggressor")]
    Manual,
    #[error("a cap of {0}% is {1}")]
    UnderWay(u32, Stage),
    #[error("a dry run would cap the aggressor at {0}%")]
    DryRun(u32),
    #[error("the aggressor is paced, and has at least {0}% of the time")]
    Paced(u32),
    #[error("a dry run would pace the aggressor to {0}% of the time")]
    WouldPace(u32),
    #[error("the slowdown has not lasted long enough yet")]
    TooRecent,
    #[error("another change is under way on this GPU")]
    AnotherChange,
    #[error("the last change on this GPU is too recent")]
    CoolingDown,
}

impl SkipReason {
    /// Returns the reason for backing off after a cap has ended in `failure`.
    pub fn from_failure(failure: Outcome) -> SkipReason {
        if failure == Outcome::DidNotHelp { SkipReason::DidNotHelp } else { SkipReason::NeverApplied }
    }

    /// Returns whether no cap can fix the slowdown, as opposed to a cap having to wait.
    pub fn rules_out_a_cap(&self) -> bool {
        matches!(
            self,
            SkipReason::NoAggressor
                | SkipReason::NotUnderMps
                | SkipReason::Resource(_)
                | SkipReason::Priority
                | SkipReason::NoConsent
                | SkipReason::AtFloor
                | SkipReason::DidNotHelp
                | SkipReason::NeverApplied
        )
    }
}

/// Returns whether the slice is loaded, and more so than before the neighbour's change. A victim can report what it
/// likes, but it cannot make the device look crowded by a neighbour.
fn counters_support_slowdown(before: Option<&Counters>, now: &Counters) -> bool {
    let compute = |counters: &Counters| counters.sm.or(counters.busy);
    let is_loaded = now.sm.map_or(now.busy > Some(LOADED_BUSY), |sm| sm > LOADED_SM)
        || now.power_capped > Some(LOADED_POWER_CAPPED);
    let has_risen = |before: &Counters| {
        let pairs = [(compute(before), compute(now)), (before.dram, now.dram), (before.power, now.power)];
        pairs.into_iter().any(|(then, now)| then.zip(now).is_some_and(|(then, now)| now > then + MIN_COUNTER_RISE))
    };
    is_loaded && before.is_none_or(|before| has_risen(before) || compute(before) > Some(SATURATED))
}

/// Returns whether the tenant has opted in to being capped.
pub(super) fn is_cappable(config: &Config, tenant: &str) -> bool {
    config.tenants.consent(tenant).is_some_and(|consent| consent.cappable)
}

/// Returns whether the tenant has opted in to being restarted.
pub(super) fn is_restartable(config: &Config, tenant: &str) -> bool {
    config.tenants.consent(tenant).is_some_and(|consent| consent.restartable)
}

/// Checks that the configuration allows `aggressor` to be capped for the sake of `victim`.
pub(super) fn permits(config: &Config, aggressor: &str, victim: &str) -> Result<(), SkipReason> {
    if config.tenants.priority(aggressor) >= config.tenants.priority(victim) {
        return Err(SkipReason::Priority);
    }
    if !is_cappable(config, aggressor) {
        return Err(SkipReason::NoConsent);
    }
    Ok(())
}

/// Checks that a slowdown is over the target, and that there is more to go by than the victim's word.
///
/// A slowdown that launches show needs no support from the counters. A pace holds the aggressor at random times, which
/// soon shows whether the victim really speeds up then, and ends if it does not.
pub(super) fn check_harm(
    slice: &SliceState,
    slowdown: &Slowdown,
    aggressor: &str,
    config: &Config,
) -> Result<(), SkipReason> {
    let is_supported = slowdown.is_confirmed
        || slowdown.is_from_launches
        || counters_support_slowdown(slowdown.before.as_ref(), &slowdown.now);
    if !is_supported || slice.members_of(aggressor).all(|member| member.is_inactive) {
        return Err(SkipReason::NotSupportedByCounters);
    }
    if slowdown.factor <= config.control.target_slowdown {
        return Err(SkipReason::WithinTarget);
    }
    Ok(())
}

/// Returns the tenant to cap for a slowdown, or the reason why there is none.
pub(super) fn tenant_to_cap<'a>(
    slice: &SliceState,
    slowdown: &'a Slowdown,
    config: &Config,
) -> Result<&'a str, SkipReason> {
    let aggressor = tenant(slowdown.aggressor.as_deref().ok_or(SkipReason::NoAggressor)?);
    let victim_is_client = slice.member(&slowdown.victim).is_some_and(|member| !member.clients.is_empty());
    if !victim_is_client || slice.clients_of(aggressor).next().is_none() {
        return Err(SkipReason::NotUnderMps);
    }
    // A cap helps with power too, since fewer threads draw less of it.
    if !matches!(slowdown.resource, Resource::Sm | Resource::Power) {
        return Err(SkipReason::Resource(slowdown.resource));
    }
    permits(config, aggressor, tenant(&slowdown.victim))?;

    // A cap costs its tenant a restart, so a victim's launches alone are not enough for one.
    if !slowdown.is_confirmed && !counters_support_slowdown(slowdown.before.as_ref(), &slowdown.now) {
        return Err(SkipReason::NotSupportedByCounters);
    }
    check_harm(slice, slowdown, aggressor, config)?;
    match &slice.mps_fault {
        Some(fault) => Err(SkipReason::MpsFault(fault.clone())),
        None => Ok(aggressor),
    }
}
