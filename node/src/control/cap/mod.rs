//! One tenant's cap on one slice, and the change of it that is under way.
//!
//! An MPS limit reaches only the clients that start after it is set, so a cap cannot simply be turned up or down.
//! Each change of a cap is therefore an action that goes through stages. It is *desired* when [`Cap::begin`] decides on
//! it, and *pending* once the exporter reports that a new client would get the limit. The cap then waits for the
//! tenant's clients to start anew, and asks for a restart if the tenant allows that. Once they run under the limit,
//! the action is *applied*. After a warm-up the victim is measured again, which makes the action *verified*.
//!
//! A step that helped stays, and a tighter one may follow. A step that did not help is undone, and one that reached no
//! client times out. Between changes, the cap rises step by step while the victim runs well, and it is released when
//! either tenant has left. The controller drops a cap that limits nothing and has no change under way.

mod advance;
mod restart;

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{Action, CapMechanism, Outcome, Stage, Step, UNCAPPED};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;

pub use self::restart::{RestartRequest, RestartResult};
use super::gate::{self, SkipReason};
use super::input::SliceState;
use super::victim::ProtectedVictim;
use super::{ActionRecord, CapKey, CapSummary, StepContext, law};
use crate::input::reading::ProcessId;

/// Why a cap exists.
pub(super) enum Purpose {
    /// It protects a workload that the tenant was measured to slow.
    Protect(Box<ProtectedVictim>),
    /// The tenant started beside one of a higher priority, and was capped before it did any harm.
    Admission,
    /// An operator ordered it.
    Manual { until: Timestamp, restart: bool, memory_mib: Option<u64> },
}

/// A limit on the threads that one tenant's MPS clients may use on one slice.
pub(super) struct Cap {
    pub key: CapKey,
    pub purpose: Purpose,
    pub dry_run: bool,
    /// The percentage of the slice's threads that all the tenant's clients may use together.
    pub budget: u32,
    /// When fresh data last renewed the cap's lease.
    pub renewed: Timestamp,
    /// The percentage that the clients had before the cap. A cap that would rise to this is released.
    ceiling: u32,
    /// How many clients the budget is divided among.
    sharers: u32,
    /// The memory limit of each client.
    memory_mib: Option<u64>,
    /// The clients that started before the cap existed.
    older_clients: Vec<ProcessId>,
    /// The clients that have a part of the budget.
    holders: Vec<ProcessId>,
    mechanism: Option<CapMechanism>,
    /// When the capped tenant last had a client on the slice.
    tenant_seen_at: Timestamp,
    /// When a tenant that the cap protects was last on the slice.
    victim_seen_at: Timestamp,
    change: Option<Change>,
}

/// A change of a cap that is under way.
struct Change {
    record: ActionRecord,
    /// The budget to go back to if the change fails.
    previous_budget: u32,
    /// When its stage began, or its restart was done.
    since: Timestamp,
    /// For a change that loosens the cap, the clients that still have the tighter limit.
    capped_clients: Vec<ProcessId>,
    /// The earliest time to ask for a restart. It is `None` if none is wanted, or one has been done.
    restart_due_at: Option<Timestamp>,
    /// The workloads that an incomplete restart left out. The restart budgets have already been charged for them.
    unrestarted: Vec<Arc<Owner>>,
}

/// The limits for a client that starts now.
#[derive(Clone, Debug, PartialEq)]
pub struct DesiredLimits {
    pub key: CapKey,
    pub dry_run: bool,
    /// The percentage of the slice's threads that all the tenant's clients may use together.
    pub budget: u32,
    /// The memory limit of each client.
    pub memory_mib: Option<u64>,
    /// When fresh data last renewed the cap's lease.
    pub renewed: Timestamp,
    /// The running clients that have a part of the budget.
    pub holders: Vec<ProcessId>,
    sharers: u32,
}

impl DesiredLimits {
    /// Returns the percentage for a new client, when `others` clients already run under the cap.
    pub fn share(&self, others: usize) -> u32 {
        law::share(self.budget, self.sharers.max(others as u32 + 1))
    }
}

impl Change {
    fn tightens(&self) -> bool {
        self.record.action.to_percent <= self.previous_budget
    }
}

impl Cap {
    /// Creates a cap that limits nothing until [`Cap::begin`] is called.
    pub fn new(key: CapKey, slice: &SliceState, purpose: Purpose, dry_run: bool, now: Timestamp) -> Cap {
        let older_clients: Vec<_> = slice.clients_of(&key.tenant).map(|client| client.process).collect();
        Cap {
            ceiling: if older_clients.is_empty() { UNCAPPED } else { slice.total_percent(&key.tenant) },
            key,
            purpose,
            dry_run,
            budget: UNCAPPED,
            renewed: now,
            sharers: 1,
            memory_mib: None,
            older_clients,
            holders: Vec::new(),
            mechanism: None,
            tenant_seen_at: now,
            victim_seen_at: now,
            change: None,
        }
    }

    /// Returns the victim that the cap protects, if a measured slowdown is its cause.
    pub fn victim(&self) -> Option<&ProtectedVictim> {
        if let Purpose::Protect(victim) = &self.purpose { Some(victim) } else { None }
    }

    fn victim_mut(&mut self) -> Option<&mut ProtectedVictim> {
        if let Purpose::Protect(victim) = &mut self.purpose { Some(victim) } else { None }
    }

    /// Returns whether the cap limits nothing and has no change under way.
    pub fn is_finished(&self) -> bool {
        self.budget == UNCAPPED && self.change.is_none()
    }

    /// Returns whether the configuration, which may have been reloaded, still allows the cap.
    pub fn is_allowed(&self, config: &Config) -> bool {
        let tenant = &self.key.tenant;
        self.budget >= config.cap_floor(tenant)
            && match &self.purpose {
                Purpose::Protect(victim) => gate::permits(config, tenant, victim.tenant()).is_ok(),
                Purpose::Admission => config.control.admission && gate::is_cappable(config, tenant),
                Purpose::Manual { .. } => true,
            }
    }

    /// Fails with the reason if the cap must not be tightened now.
    pub fn check_may_tighten(&self) -> Result<(), SkipReason> {
        match (&self.purpose, &self.change) {
            (Purpose::Manual { .. }, _) => Err(SkipReason::Manual),
            _ if self.dry_run => Err(SkipReason::DryRun(self.budget)),
            (_, Some(change)) => Err(SkipReason::UnderWay(self.budget, change.record.action.stage)),
            (_, None) => Ok(()),
        }
    }

    /// Returns whether the effect of a change has yet to be measured. A second change on the same GPU must then wait,
    /// since the two effects could not be told apart.
    pub fn occupies_device(&self) -> bool {
        let is_measured = |change: &Change| change.tightens() || change.record.action.stage == Stage::Applied;
        self.victim().is_some() && !self.dry_run && self.change.as_ref().is_some_and(is_measured)
    }

    pub fn desired_limits(&self) -> DesiredLimits {
        let Cap { dry_run, budget, memory_mib, renewed, sharers, .. } = *self;
        DesiredLimits {
            key: self.key.clone(),
            dry_run,
            budget,
            memory_mib,
            renewed,
            holders: self.holders.clone(),
            sharers,
        }
    }

    pub fn summary(&self) -> CapSummary {
        let open = self.change.as_ref().map(|change| change.record.clone());
        CapSummary { key: self.key.clone(), percent: self.budget, dry_run: self.dry_run, is_paced: false, open }
    }

    /// Notes how the cap reaches a client that starts now, which makes its change pending.
    pub fn note_placed(&mut self, mechanism: CapMechanism, problem: Option<String>) {
        self.mechanism = Some(mechanism);
        if let Some(Change { record: ActionRecord { action, .. }, .. }) = &mut self.change {
            action.mechanism = Some(mechanism);
            action.remark = problem.or(action.remark.take());
            if !self.dry_run {
                action.stage = action.stage.max(Stage::Pending);
            }
        }
    }

    /// Begins a change of the budget, and returns its action. A change that is under way ends as withdrawn.
    pub fn begin(
        &mut self,
        step: Step,
        [from, to]: [u32; 2],
        reason: String,
        slice: &SliceState,
        context: &mut StepContext,
    ) -> &mut Action {
        self.finish(Outcome::Withdrawn, context);

        let capped_clients = if to > self.budget { self.capped_clients(slice) } else { Vec::new() };
        let previous_budget = std::mem::replace(&mut self.budget, to);
        let clients = slice.clients_of(&self.key.tenant).count() as u32;
        // An admission cap is for the one client that is about to start.
        self.sharers = if step == Step::Admit { 1 } else { clients.max(1) };
        self.memory_mib = self.memory_per_client(slice);
        self.holders.clear();
        if step == Step::Tighten {
            context.history.note_tightening(&self.key.slice_id.gpu, context.now);
        }

        let mut record = ActionRecord::new(&self.key, step, [from, to], reason, context.now);
        let action = &mut record.action;
        action.memory_mib = self.memory_mib;
        action.mechanism = self.mechanism;
        action.dry_run = self.dry_run;
        action.victim = self.victim().map(|victim| victim.tenant().to_owned());
        // Removing a cap needs nothing to be put in place, so that change is pending at once.
        action.stage = if to == UNCAPPED { Stage::Pending } else { Stage::Desired };

        let wants_restart = match self.purpose {
            Purpose::Manual { restart, .. } => restart,
            _ => !matches!(step, Step::Relax | Step::Admit),
        };
        let change = self.change.insert(Change {
            record,
            previous_budget,
            since: context.now,
            capped_clients,
            restart_due_at: wants_restart.then_some(context.now),
            unrestarted: Vec::new(),
        });
        &mut change.record.action
    }

    fn memory_per_client(&self, slice: &SliceState) -> Option<u64> {
        match self.purpose {
            Purpose::Manual { memory_mib, .. } => memory_mib.map(|mib| (mib / u64::from(self.sharers)).max(1)),
            Purpose::Protect(_) if self.budget < UNCAPPED => law::memory_mib(slice, &self.key.tenant),
            _ => None,
        }
    }

    /// Ends the change that is under way, if there is one.
    fn finish(&mut self, outcome: Outcome, context: &mut StepContext) {
        if let Some(change) = self.change.take() {
            context.ended.push(change.record.ended(context.now, outcome));
        }
    }

    /// Returns the clients that started under the cap.
    fn capped_clients(&self, slice: &SliceState) -> Vec<ProcessId> {
        let max_percent = f64::from(self.budget.min(self.ceiling.saturating_sub(1)));
        slice
            .clients_of(&self.key.tenant)
            .filter(|client| client.percent() <= max_percent && !self.older_clients.contains(&client.process))
            .map(|client| client.process)
            .collect()
    }

    /// Returns one client's part of the budget.
    fn share(&self) -> f64 {
        law::share(self.budget, self.sharers).into()
    }
}
