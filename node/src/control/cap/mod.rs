//! One tenant's cap on one slice, and the change of it that is under way.

mod advance;
mod restart;

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{Action, Outcome, Stage, Step, UNCAPPED, Way};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;

pub use self::restart::{Restart, Restarted};
use super::gate::{self, Hold};
use super::scene::Site;
use super::verify::Case;
use super::{Key, Outline, Record, Turn, law};
use crate::input::reading::ProcessId;

pub(super) enum Purpose {
    Relief(Box<Case>),
    Admission,
    Manual { until: Timestamp, restart: bool, memory_mib: Option<u64> },
}

pub(super) struct Cap {
    pub key: Key,
    pub purpose: Purpose,
    pub dry_run: bool,
    /// For all the tenant's clients together.
    pub budget: u32,
    pub renewed: Timestamp,
    /// What they had before it.
    ceiling: u32,
    /// How many clients the budget is divided among.
    sharers: u32,
    memory_mib: Option<u64>,
    /// The clients that are older than it.
    elders: Vec<ProcessId>,
    /// Those that have a part of the budget.
    holders: Vec<ProcessId>,
    way: Option<Way>,
    /// When the tenant, and whoever the cap is for, were last on the slice.
    seen: [Timestamp; 2],
    change: Option<Change>,
}

struct Change {
    record: Record,
    /// The budget to go back to.
    previous: u32,
    /// When its stage began, or its restart was done.
    since: Timestamp,
    /// Of a loosening: the clients that have the tighter limit.
    held_back: Vec<ProcessId>,
    /// `None` where no restart is to be asked for, or one has been done.
    restart_from: Option<Timestamp>,
    /// The workloads that a restart which has been paid for did not get to.
    owed: Vec<Arc<Owner>>,
}

/// The limits for a client that starts now.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub key: Key,
    pub dry_run: bool,
    pub budget: u32,
    pub memory_mib: Option<u64>,
    pub renewed: Timestamp,
    pub holders: Vec<ProcessId>,
    sharers: u32,
}

impl Wanted {
    /// Its percentage, where `others` run under the cap already.
    pub fn share(&self, others: usize) -> u32 {
        law::share(self.budget, self.sharers.max(others as u32 + 1))
    }
}

impl Change {
    fn tightens(&self) -> bool {
        self.record.action.to_percent <= self.previous
    }
}

impl Cap {
    pub fn new(key: Key, site: &Site, purpose: Purpose, dry_run: bool, now: Timestamp) -> Cap {
        let elders = Vec::from_iter(site.clients_of(&key.tenant).map(|own| own.process));
        Cap {
            ceiling: if elders.is_empty() { UNCAPPED } else { site.spent_by(&key.tenant) },
            key,
            purpose,
            dry_run,
            budget: UNCAPPED,
            renewed: now,
            sharers: 1,
            memory_mib: None,
            elders,
            holders: Vec::new(),
            way: None,
            seen: [now; 2],
            change: None,
        }
    }

    pub fn case(&self) -> Option<&Case> {
        if let Purpose::Relief(case) = &self.purpose { Some(case) } else { None }
    }

    fn case_mut(&mut self) -> Option<&mut Case> {
        if let Purpose::Relief(case) = &mut self.purpose { Some(case) } else { None }
    }

    pub fn is_over(&self) -> bool {
        self.budget == UNCAPPED && self.change.is_none()
    }

    pub fn is_allowed(&self, config: &Config) -> bool {
        let tenant = &self.key.tenant;
        let consents = || config.tenants.consent(tenant).is_some_and(|own| own.cappable);
        self.budget >= config.floor(tenant)
            && match &self.purpose {
                Purpose::Relief(case) => gate::permits(config, tenant, case.victim()).is_ok(),
                Purpose::Admission => config.control.admission && consents(),
                Purpose::Manual { .. } => true,
            }
    }

    /// Why it is not to be tightened now.
    pub fn hold(&self) -> Option<Hold> {
        match (&self.purpose, &self.change) {
            (Purpose::Manual { .. }, _) => Some(Hold::Manual),
            _ if self.dry_run => Some(Hold::DryRun(self.budget)),
            (_, change) => change.as_ref().map(|own| Hold::UnderWay(self.budget, own.record.action.stage)),
        }
    }

    /// A second change beside this one would leave neither's effect to be told.
    pub fn occupies_device(&self) -> bool {
        let is_measured = |own: &Change| own.tightens() || own.record.action.stage == Stage::Applied;
        self.case().is_some() && !self.dry_run && self.change.as_ref().is_some_and(is_measured)
    }

    pub fn wanted(&self) -> Wanted {
        let Cap { dry_run, budget, memory_mib, renewed, sharers, .. } = *self;
        Wanted { key: self.key.clone(), dry_run, budget, memory_mib, renewed, holders: self.holders.clone(), sharers }
    }

    pub fn outline(&self) -> Outline {
        let open = self.change.as_ref().map(|own| own.record.clone());
        Outline { key: self.key.clone(), percent: self.budget, dry_run: self.dry_run, open }
    }

    pub fn placed(&mut self, way: Way, trouble: Option<String>) {
        self.way = Some(way);
        if let Some(Change { record: Record { action, .. }, .. }) = &mut self.change {
            action.way = Some(way);
            action.remark = trouble.or(action.remark.take());
            if !self.dry_run {
                action.stage = action.stage.max(Stage::Pending);
            }
        }
    }

    /// Ends any change that is under way as withdrawn.
    pub fn begin(
        &mut self,
        step: Step,
        [from, to]: [u32; 2],
        reason: String,
        site: &Site,
        turn: &mut Turn,
    ) -> &mut Action {
        self.finish(Outcome::Withdrawn, turn);
        let held_back = if to > self.budget { self.held_back(site) } else { Vec::new() };
        let previous = std::mem::replace(&mut self.budget, to);
        let clients = site.clients_of(&self.key.tenant).count() as u32;
        // A newcomer's cap is for the newcomer.
        self.sharers = if step == Step::Admit { 1 } else { clients.max(1) };
        self.memory_mib = self.memory_for_each(site);
        self.holders.clear();
        if step == Step::Tighten {
            turn.history.note_tightening(&self.key.spot.gpu, turn.now);
        }

        let mut record = Record::new(&self.key, step, [from, to], reason, turn.now);
        let action = &mut record.action;
        (action.memory_mib, action.way, action.dry_run) = (self.memory_mib, self.way, self.dry_run);
        action.victim = self.case().map(|case| case.victim().to_owned());
        // Nothing has to be put in place for no cap.
        action.stage = if to == UNCAPPED { Stage::Pending } else { Stage::Desired };
        let restarts = match self.purpose {
            Purpose::Manual { restart, .. } => restart,
            _ => !matches!(step, Step::Relax | Step::Admit),
        };
        let restart_from = restarts.then_some(turn.now);
        &mut self
            .change
            .insert(Change { record, previous, since: turn.now, held_back, restart_from, owed: Vec::new() })
            .record
            .action
    }

    fn memory_for_each(&self, site: &Site) -> Option<u64> {
        match self.purpose {
            Purpose::Manual { memory_mib, .. } => memory_mib.map(|mib| (mib / u64::from(self.sharers)).max(1)),
            Purpose::Relief(_) if self.budget < UNCAPPED => law::memory_mib(site, &self.key.tenant),
            _ => None,
        }
    }

    fn finish(&mut self, outcome: Outcome, turn: &mut Turn) {
        turn.ended.extend(self.change.take().map(|own| own.record.ended(turn.now, outcome)));
    }

    /// The clients that run under it.
    fn held_back(&self, site: &Site) -> Vec<ProcessId> {
        let most = f64::from(self.budget.min(self.ceiling.saturating_sub(1)));
        let own = site.clients_of(&self.key.tenant).filter(|own| own.percent() <= most);
        own.map(|own| own.process).filter(|own| !self.elders.contains(own)).collect()
    }

    fn share(&self) -> f64 {
        law::share(self.budget, self.sharers).into()
    }
}
