//! Decides which noisy neighbour is capped, by how much, and which workloads are restarted for that.
//!
//! The [`Controller`] is pure. Once a window, [`Controller::step`] takes a `ControlInput` and the time. It first
//! advances each existing cap through the life cycle that `cap` describes. It then goes through the measured
//! slowdowns. If the aggressor has the CUDA shim, `pacing` answers. Otherwise `gate` says whether one may be acted on, `history` whether it is too soon, and `law` how far to lower
//! the cap. The exporter's `enforce` module puts the limits in place, carries out the restarts, and reports back.
//! `docs/concepts/throttling.md` states the rules in words.

mod cap;
mod gate;
mod history;
mod input;
mod law;
mod limited;
mod note;
mod pacing;
mod record;
mod requests;
mod snapshot;
#[cfg(test)]
mod tests;
mod update;
mod victim;

use std::collections::BTreeMap;

use gpuledger_model::config::{Config, ControlTimings};
use gpuledger_model::finding::control::{CapMechanism, Outcome, Step, UNCAPPED};
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use self::cap::{Cap, Purpose};
pub use self::cap::{DesiredLimits, RestartRequest, RestartResult};
use self::gate::SkipReason;
pub use self::history::History;
pub use self::input::{Client, ControlInput, Member, SliceId, SliceState, Slowdown};
pub use self::limited::{LimitedClient, LimitedJobs};
pub use self::note::ControlNote;
use self::pacing::Pacer;
pub use self::pacing::{PaceKind, PaceLimit, PaceOrder, ShimClient, ShimClients};
pub use self::record::{ActionRecord, CapSummary};
pub use self::requests::ManualCap;
pub use self::snapshot::{DriverClient, NodeSnapshot, SliceAssignments};
pub use self::update::{ControlUpdate, EffectiveMode};
use self::victim::ProtectedVictim;

/// Identifies a cap. There is at most one for each tenant on each slice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CapKey {
    #[serde(rename = "spot")]
    pub slice_id: SliceId,
    pub tenant: String,
}

/// The caps of one node, and what decides on them.
#[derive(Default)]
pub struct Controller {
    caps: BTreeMap<CapKey, Cap>,
    pacer: Pacer,
    pub history: History,
    /// The actions that have ended. They stay here until the caller takes them.
    pub ended: Vec<ActionRecord>,
    /// The last input that was fresh.
    last_input: ControlInput,
}

/// What one step asks of the caller, besides the limits that it should put in place.
#[derive(Default)]
pub struct Decision {
    pub restarts: Vec<RestartRequest>,
    /// What is done about each measured slowdown, or why nothing is.
    pub notes: Vec<ControlNote>,
}

/// What a cap needs from the controller and its caller during one call.
struct StepContext<'a> {
    now: Timestamp,
    config: &'a Config,
    timings: ControlTimings,
    history: &'a mut History,
    ended: &'a mut Vec<ActionRecord>,
}

impl<'a> StepContext<'a> {
    fn new(now: Timestamp, config: &'a Config, history: &'a mut History, ended: &'a mut Vec<ActionRecord>) -> Self {
        StepContext { now, config, timings: config.timings(), history, ended }
    }
}

impl Controller {
    /// `seed` decides when tenants are held, so they must not know it.
    pub fn new(history: History, seed: u64) -> Self {
        let mut controller = Controller { history, ..Controller::default() };
        controller.pacer.seed = seed;
        controller
    }

    /// Runs the control loop once. `input` is `None` when time has passed without new data. With `dry_run`, no limit
    /// is to be set and nothing is restarted.
    pub fn step(&mut self, input: Option<ControlInput>, now: Timestamp, config: &Config, dry_run: bool) -> Decision {
        self.remove_invalid_caps(now, config, dry_run);

        let Controller { caps, pacer, history, ended, .. } = self;
        let mut context = StepContext::new(now, config, history, ended);
        context.history.forget_old(now, context.timings);
        pacer.remove_invalid(dry_run, &mut context);
        let Some(input) = input.filter(|input| now - input.at <= context.timings.stale_after_ms) else {
            return Decision::default();
        };
        context.history.forget_departed_tenants(&input, context.timings);

        let restarts = advance_caps(caps, &input, &mut context);
        pacer.advance(&input, &mut context);
        let mut notes = Vec::new();
        for slice in &input.slices {
            for slowdown in slowdowns_by_urgency(slice, config) {
                let result = match pacer.answer(slice, &slowdown, dry_run, &mut context) {
                    Some(answer) => Err(answer),
                    None => tighten(caps, slice, &slowdown, dry_run, &mut context),
                };
                notes.push(ControlNote::new(slice, &slowdown, result));
            }
        }
        pacer.plan_probes(&input, dry_run, &context);

        self.last_input = input;
        Decision { restarts, notes }
    }

    /// Removes the caps that have expired, or that the mode or the configuration rules out.
    fn remove_invalid_caps(&mut self, now: Timestamp, config: &Config, dry_run: bool) {
        let lease_ms = config.timings().lease_ms;
        self.caps.retain(|_, cap| {
            let (outcome, reason) = match &cap.purpose {
                _ if cap.dry_run != dry_run => (Outcome::Withdrawn, "the control mode changed"),
                _ if !cap.is_allowed(config) => (Outcome::Withdrawn, "the configuration no longer allows it"),
                Purpose::Manual { until, .. } if now >= *until => (Outcome::Expired, "its time was up"),
                _ if (now - cap.renewed).abs() > lease_ms => (Outcome::Expired, "no fresh data renewed it"),
                _ => return true,
            };
            self.ended.extend(cap.summary().close(now, outcome, reason));
            false
        });
    }

    /// Returns the limits for a client that starts now. Those of a dry run must not be set. They are included so that
    /// the caller can report how it would set them.
    pub fn desired_limits(&self) -> impl Iterator<Item = DesiredLimits> {
        self.caps.values().filter(|cap| cap.budget < UNCAPPED).map(Cap::desired_limits)
    }

    /// Returns what the shims are to do now. A dry run gives no orders.
    pub fn pace_orders(&self) -> Vec<PaceOrder> {
        self.pacer.orders()
    }

    /// Notes which processes have the shim, between two windows. A new one then gets its tenant's pace at once.
    pub fn set_shim_clients(&mut self, clients: Vec<ShimClient>) {
        self.pacer.clients = clients;
    }

    /// Notes how the cap reaches a client that starts now, or how it would in a dry run.
    pub fn note_placed(&mut self, key: &CapKey, mechanism: CapMechanism, problem: Option<String>) {
        if let Some(cap) = self.caps.get_mut(key) {
            cap.note_placed(mechanism, problem);
        }
    }

    /// Notes what came of a restart that a step asked for.
    pub fn note_restart(&mut self, request: &RestartRequest, result: RestartResult, now: Timestamp) {
        if result.workloads == 0 {
            self.history.refund_restart(request);
        }
        if let Some(cap) = self.caps.get_mut(&request.key) {
            cap.note_restart(result, now);
        }
    }

    /// Renews every cap's lease. The caller does so after it has itself caused a delay, which was no lack of data.
    pub fn renew_leases(&mut self, now: Timestamp) {
        for cap in self.caps.values_mut() {
            cap.renewed = now;
        }
        self.pacer.renew_leases(now);
    }

    /// Returns whether any tenant has an MPS cap.
    pub fn has_caps(&self) -> bool {
        !self.caps.is_empty()
    }

    /// Returns the keys of the caps and paces that are not those of a dry run.
    pub fn capped(&self) -> Vec<CapKey> {
        self.summaries().into_iter().filter(|cap| !cap.dry_run).map(|cap| cap.key).collect()
    }

    pub fn summaries(&self) -> Vec<CapSummary> {
        self.caps.values().map(Cap::summary).chain(self.pacer.summaries()).collect()
    }
}

/// Advances each cap whose slice was read and has a working MPS server, and returns the restarts that the caps need.
fn advance_caps(
    caps: &mut BTreeMap<CapKey, Cap>,
    input: &ControlInput,
    context: &mut StepContext,
) -> Vec<RestartRequest> {
    let mut restarts = Vec::new();
    for cap in caps.values_mut() {
        let empty = SliceState::empty(cap.key.slice_id.clone());
        let slice = match input.slice(&cap.key.slice_id) {
            Some(slice) => slice,
            None if input.devices.contains(&cap.key.slice_id.gpu) => &empty,
            None => continue,
        };
        if slice.mps_fault.is_none() {
            cap.advance(slice, context);
            restarts.extend(cap.ask_for_restart(slice, context));
        }
    }
    caps.retain(|_, cap| !cap.is_finished());
    restarts
}

/// Returns the slowdowns on a slice. The victim of the highest priority comes first, and among equals the one that is
/// slowed most.
fn slowdowns_by_urgency(slice: &SliceState, config: &Config) -> Vec<Slowdown> {
    let mut slowdowns = slice.slowdowns.clone();
    let priority = |slowdown: &Slowdown| config.tenants.priority(input::tenant(&slowdown.victim));
    slowdowns.sort_by(|a, b| priority(b).cmp(&priority(a)).then(b.factor.total_cmp(&a.factor)));
    slowdowns
}

/// Returns the sum of the other tenants' caps on the same slice.
fn other_caps_percent(caps: &BTreeMap<CapKey, Cap>, key: &CapKey) -> u32 {
    let others = caps.values().filter(|cap| cap.key.slice_id == key.slice_id && cap.key.tenant != key.tenant);
    others.map(|cap| cap.budget).filter(|&budget| budget < UNCAPPED).sum()
}

/// Tightens the cap on the tenant that causes a slowdown. Returns the new cap, or the reason why there is none.
fn tighten(
    caps: &mut BTreeMap<CapKey, Cap>,
    slice: &SliceState,
    slowdown: &Slowdown,
    dry_run: bool,
    context: &mut StepContext,
) -> Result<u32, SkipReason> {
    let key =
        CapKey { slice_id: slice.id.clone(), tenant: gate::tenant_to_cap(slice, slowdown, context.config)?.to_owned() };
    let existing = caps.get(&key);
    if let Some(cap) = existing {
        cap.check_may_tighten()?;
    }
    context.history.check_back_off(&key, context.now)?;

    let floor = context.config.cap_floor(&key.tenant);
    let budget = existing.map_or(UNCAPPED, |cap| cap.budget);
    let from = slice.total_percent(&key.tenant);
    let room = UNCAPPED.saturating_sub(context.config.control.reserve + other_caps_percent(caps, &key));
    let to = if from > budget {
        // A cap that its clients exceed has not been tried, so there is no cause for a tighter one.
        budget
    } else {
        law::tighter(from, slowdown.factor, room, floor, &context.config.control).ok_or(SkipReason::AtFloor)?
    };

    if context.now - slowdown.since < context.timings.harm_for_ms {
        return Err(SkipReason::TooRecent);
    }
    if caps.values().any(|cap| cap.key.slice_id.gpu == key.slice_id.gpu && cap.occupies_device()) {
        return Err(SkipReason::AnotherChange);
    }
    if context.history.is_cooling_down(&key.slice_id.gpu, context.now, context.timings) {
        return Err(SkipReason::CoolingDown);
    }

    let cap = caps.entry(key.clone()).or_insert_with(|| Cap::new(key, slice, Purpose::Admission, dry_run, context.now));
    cap.purpose = Purpose::Protect(ProtectedVictim::new(slowdown, cap.victim(), context.now).into());
    let reason = format!("it slowed a tenant of a higher priority (resource: {})", slowdown.resource);
    let action = cap.begin(Step::Tighten, [from, to], reason, slice, context);
    action.slowdown_before = Some(slowdown.factor);
    if room < floor {
        let remark = "the caps and the reserve add up to more than the slice, so one tenant should move";
        action.remark = Some(remark.to_owned());
    }
    Ok(to)
}
