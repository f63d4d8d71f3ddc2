//! Paces noisy neighbours through the CUDA shim, which is the controller's first choice.
//!
//! The [`Pacer`] knows the processes that have the shim as `clients`. For a slowdown that one of them causes, it begins
//! a `pace` of some `kind`, whose `protection` follows the victims and whose share the `law` adjusts. It also plans the `probes` by
//! which the detectors show cause. `issue` turns all of that into an `order` for each process.
//! `docs/concepts/pacing.md` states the rules in words.

mod clients;
mod issue;
mod kind;
mod law;
mod order;
mod pace;
mod probes;
mod protection;

use std::collections::BTreeMap;

use gpuledger_model::finding::control::{Outcome, Step, UNCAPPED};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;

pub use self::clients::{ShimClient, ShimClients};
use self::issue::Cadence;
pub use self::order::{PaceKind, PaceLimit, PaceOrder};
use self::pace::{Ending, Pace, Purpose};
use self::probes::Probes;
use self::protection::Protection;
use super::gate::{self, SkipReason};
use super::history::MAX_DOUBLINGS;
use super::input::{ControlInput, SliceState, Slowdown, tenant};
use super::{ActionRecord, CapKey, CapSummary, ManualCap, StepContext};

/// Behind a gate, nothing shows whether the tenant would still do harm. So the gate is lifted after this many times
/// `relax_after`, and the wait doubles each time that the harm comes back.
const GATE_TRIAL_WAITS: i64 = 4;

/// How the last pace of a tenant on a slice ended.
struct Past {
    at: Timestamp,
    did_not_help: bool,
    /// How many paces in a row have ended in the same way.
    repeats: u32,
}

/// The paces and probes of one node.
#[derive(Default)]
pub(super) struct Pacer {
    pub clients: Vec<ShimClient>,
    pub seed: u64,
    paces: BTreeMap<CapKey, Pace>,
    past: BTreeMap<CapKey, Past>,
    probes: Probes,
    cadence: Cadence,
    /// When the last fresh input was taken.
    input_at: Option<Timestamp>,
    /// Whether that is so long ago that no order may be given.
    is_stale: bool,
}

impl Pacer {
    pub fn summaries(&self) -> impl Iterator<Item = CapSummary> {
        self.paces.values().map(Pace::summary)
    }

    /// Ends the paces that match, and returns how many there were. `matches` is also told whether a pace is that of
    /// a dry run.
    pub fn withdraw(
        &mut self,
        matches: impl Fn(&CapKey, bool) -> bool,
        reason: &str,
        now: Timestamp,
        ended: &mut Vec<ActionRecord>,
    ) -> usize {
        self.probes.cancel(|key| matches(key, false));
        let withdrawn: Vec<_> = self.paces.extract_if(.., |key, pace| matches(key, pace.dry_run)).collect();
        ended.extend(withdrawn.iter().flat_map(|(_, pace)| pace.summary().close(now, Outcome::Withdrawn, reason)));
        withdrawn.len()
    }

    /// Ends the paces that have expired, or that the mode or the configuration rules out.
    pub fn remove_invalid(&mut self, dry_run: bool, context: &mut StepContext) {
        let StepContext { now, config, timings, .. } = *context;
        self.cadence = Cadence::new(config);
        self.is_stale = self.input_at.is_some_and(|at| (now - at).abs() > timings.stale_after_ms);
        self.probes.cancel(|key| dry_run || !config.control.probes || !gate::is_cappable(config, &key.tenant));
        self.past.retain(|_, past| (now - past.at).abs() < timings.cool_down_ms << (MAX_DOUBLINGS + 1));

        self.paces.retain(|key, pace| {
            let is_permitted = match &mut pace.purpose {
                Purpose::Protect(protection) => {
                    protection.retain(|victim| gate::permits(config, &key.tenant, tenant(victim)).is_ok())
                }
                Purpose::Manual { .. } => true,
            };
            let is_allowed = is_permitted && pace.percent >= config.cap_floor(&key.tenant);
            let (outcome, reason) = match pace.purpose {
                _ if pace.dry_run != dry_run => (Outcome::Withdrawn, "the control mode changed"),
                _ if !is_allowed => (Outcome::Withdrawn, "the configuration no longer allows it"),
                Purpose::Manual { until } if now >= until => (Outcome::Expired, "its time was up"),
                _ if (now - pace.renewed).abs() > timings.lease_ms => (Outcome::Expired, "no fresh data renewed it"),
                _ => return true,
            };
            context.ended.extend(pace.summary().close(now, outcome, reason));
            false
        });
    }

    pub fn renew_leases(&mut self, now: Timestamp) {
        for pace in self.paces.values_mut() {
            pace.renewed = now;
        }
    }

    /// Advances each pace whose device was read.
    pub fn advance(&mut self, input: &ControlInput, context: &mut StepContext) {
        let now = context.now;
        self.clients.clone_from(&input.shim_clients);
        self.input_at = Some(input.at);
        self.is_stale = false;

        for (key, mut pace) in std::mem::take(&mut self.paces) {
            if self.can_pace(&key) {
                pace.tenant_seen_at = now;
            }
            let empty = SliceState::empty(key.slice_id.clone());
            let slice = input.slice(&key.slice_id).or(input.devices.contains(&key.slice_id.gpu).then_some(&empty));
            let ending =
                slice.and_then(|slice| pace.advance(slice, context)).or_else(|| self.gate_trial(&pace, context));
            let Some(Ending { outcome, reason }) = ending else {
                self.paces.insert(key, pace);
                continue;
            };

            context.ended.extend(pace.summary().close(now, outcome, reason));
            let did_not_help = outcome == Outcome::DidNotHelp;
            let earlier = self.past.remove(&key).filter(|past| past.did_not_help == did_not_help);
            if did_not_help || outcome == Outcome::InForce {
                self.past
                    .insert(key, Past { at: now, did_not_help, repeats: 1 + earlier.map_or(0, |past| past.repeats) });
            }
        }
    }

    fn gate_trial(&self, pace: &Pace, context: &StepContext) -> Option<Ending> {
        let relapses = self.past.get(&pace.key).map_or(0, |past| past.repeats).min(MAX_DOUBLINGS);
        let wait_ms = (GATE_TRIAL_WAITS * context.timings.relax_after_ms) << relapses;
        let is_due = pace.kind() == PaceKind::Gate && !pace.dry_run && context.now - pace.changed_at >= wait_ms;
        is_due.then_some(Ending { outcome: Outcome::InForce, reason: "it may no longer be needed" })
    }

    /// Plans the probes of the next window. A duty cycle's holds make them needless.
    pub fn plan_probes(&mut self, input: &ControlInput, dry_run: bool, context: &StepContext) {
        let mut budgets = BTreeMap::new();
        for client in self.clients.iter().filter(|client| client.is_paceable && !dry_run) {
            let key = CapKey { slice_id: client.slice_id.clone(), tenant: tenant(&client.owner).to_owned() };
            if self.paces.get(&key).is_none_or(|pace| pace.kind() == PaceKind::Gate)
                && let Some(slice) = input.slice(&key.slice_id)
                && let Some(budget) = probes::budget(slice, &key.tenant, context.config)
            {
                budgets.insert(key, budget);
            }
        }
        self.probes.plan(budgets, input.uptime_ms, self.seed, context.config);
    }

    /// Returns whether the tenant has a process on the slice that would obey a pace.
    pub fn can_pace(&self, key: &CapKey) -> bool {
        self.clients.iter().any(|client| client.is_under(key))
    }

    /// Returns the key of the pace that would reach the aggressor, if one would.
    fn key_for(&self, slice: &SliceState, aggressor: &Owner) -> Option<CapKey> {
        let key = CapKey { slice_id: slice.id.clone(), tenant: tenant(aggressor).to_owned() };
        let has_shim =
            |client: &ShimClient| client.is_under(&key) && client.owner.workload.is_same(&aggressor.workload);
        self.clients.iter().any(has_shim).then_some(key)
    }

    /// Answers a slowdown, and says what is done about it. Returns `None` if pacing cannot reach its aggressor.
    pub fn answer(
        &mut self,
        slice: &SliceState,
        slowdown: &Slowdown,
        dry_run: bool,
        context: &mut StepContext,
    ) -> Option<SkipReason> {
        let key = self.key_for(slice, slowdown.aggressor.as_deref()?)?;
        Some(self.tighten(key, slice, slowdown, dry_run, context).unwrap_or_else(|reason| reason))
    }

    fn tighten(
        &mut self,
        key: CapKey,
        slice: &SliceState,
        slowdown: &Slowdown,
        dry_run: bool,
        context: &mut StepContext,
    ) -> Result<SkipReason, SkipReason> {
        gate::permits(context.config, &key.tenant, tenant(&slowdown.victim))?;
        gate::check_harm(slice, slowdown, &key.tenant, context.config)?;
        let has_failed = |past: &Past| {
            past.did_not_help && context.now - past.at < context.timings.cool_down_ms << past.repeats.min(MAX_DOUBLINGS)
        };
        if self.past.get(&key).is_some_and(has_failed) {
            return Err(SkipReason::DidNotHelp);
        }
        // Harm that comes back just after a pace was lifted has proved itself already.
        let is_relapse = self.past.get(&key).is_some_and(|past| context.now - past.at < context.timings.relax_after_ms);
        if !self.paces.contains_key(&key) && !is_relapse && context.now - slowdown.since < context.timings.harm_for_ms {
            return Err(SkipReason::TooRecent);
        }

        let purpose = Purpose::Protect(Protection::new(slowdown, context.now));
        let mut pace = self.paces.remove(&key).unwrap_or_else(|| Pace::new(key.clone(), purpose, dry_run, context.now));
        let result = pace.tighten(slowdown, slice, context);
        let percent = pace.percent;
        if percent < UNCAPPED {
            self.paces.insert(key, pace);
        }
        result.map(|()| if dry_run { SkipReason::WouldPace(percent) } else { SkipReason::Paced(percent) })
    }

    /// Sets an operator's pace, in place of any pace that the tenant has on the slice.
    pub fn set_manual(&mut self, key: CapKey, request: &ManualCap, context: &mut StepContext) {
        let purpose = || Purpose::Manual { until: context.now + request.lasts_ms };
        self.probes.cancel(|probed| *probed == key);
        let pace = self.paces.entry(key.clone()).or_insert_with(|| Pace::new(key, purpose(), false, context.now));
        pace.purpose = purpose();
        pace.change(
            Step::Manual,
            request.percent,
            None,
            format!("an operator ordered it: {}", request.reason),
            context,
        );
    }
}
