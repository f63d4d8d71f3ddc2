//! Asks for the restart without which a change reaches no client.

use std::sync::Arc;

use gpuledger_model::finding::control::{Stage, Step};
use gpuledger_model::text::in_words;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;

use super::Cap;
use crate::control::scene::{Client, Site};
use crate::control::{Key, Turn};

/// All of a tenant's workloads that one change needs restarted. It counts once against the budgets.
#[derive(Clone, Debug)]
pub struct Restart {
    pub key: Key,
    pub at: Timestamp,
    pub workloads: Vec<Arc<Owner>>,
}

#[derive(Default)]
pub struct Restarted {
    /// How many had their clients terminated, and the others.
    pub workloads: u32,
    pub left: Vec<Arc<Owner>>,
    pub failure: Option<String>,
}

impl Cap {
    pub fn ask_for_restart(&mut self, site: &Site, turn: &mut Turn) -> Option<Restart> {
        let (share, name) = (self.share(), &self.key.tenant);
        let case = self.case().map(|case| (case.victim().to_owned(), case.is_over(turn.config)));
        let change = self.change.as_mut().filter(|own| own.restart_from.is_some_and(|from| turn.now >= from))?;
        let (tightens, held_back, action) = (change.tightens(), &change.held_back, &mut change.record.action);
        let must_go = |own: &&Client| if tightens { own.percent() > share } else { held_back.contains(&own.process) };
        let mut members =
            Vec::from_iter(site.members_of(name).filter(|own| own.clients.iter().any(|own| must_go(&own))));
        let owed = &change.owed;
        members.retain(|own| owed.is_empty() || owed.iter().any(|it| it.workload.is(&own.owner.workload)));
        let is_harmed = site.complains_of(name) || case.as_ref().is_some_and(|case| case.1);
        let is_due = action.stage == Stage::Pending || self.dry_run;
        if members.is_empty() || !is_due || (action.step == Step::Tighten && !is_harmed) {
            return None;
        }
        let victim = case.filter(|_| tightens).map(|case| case.0);
        let obstacle = if !turn.config.tenants.consent(name).is_some_and(|own| own.restartable) {
            Err("the tenant is not restartable, so this waits for its next start")
        } else if tightens && !site.clients_of(name).filter(must_go).all(|own| own.reachable) {
            Err("a restart would not help, as its clients do not start through `gpuledger-exporter run`")
        } else if self.dry_run {
            let names = in_words(members.iter().map(|own| own.owner.workload.to_string()));
            action.remark = Some(format!("it would restart {names}"));
            return None;
        } else if !owed.is_empty() {
            Ok(())
        } else {
            turn.history.has_restart(&self.key, victim.as_deref(), &turn.config.control)
        };
        if let Err(obstacle) = obstacle {
            action.remark.get_or_insert_with(|| obstacle.to_owned());
            return None;
        }
        if owed.is_empty() {
            turn.history.spend(&self.key, victim, turn.now);
        }
        change.restart_from = Some(turn.now + turn.waits.verify_for);
        let workloads = members.into_iter().map(|own| own.owner.clone()).collect();
        Some(Restart { key: self.key.clone(), at: turn.now, workloads })
    }

    pub fn restarted(&mut self, Restarted { workloads, left, failure }: Restarted, now: Timestamp) {
        let Some(change) = &mut self.change else { return };
        change.record.action.remark = failure;
        if workloads > 0 {
            change.record.action.restarts += workloads;
            change.restart_from.take_if(|_| left.is_empty());
            (change.since, change.owed) = (now, left);
        }
    }
}
