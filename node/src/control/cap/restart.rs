//! Asks for the restart that makes a change of a cap reach the tenant's running workloads.
//!
//! The restart budgets hold back only a change that tightens a cap and is no undo. The other restarts cannot loop: each
//! change has one, and each undo or release follows a tightening that a finding caused. They still count against the
//! budgets, and so delay the next tightening.

use std::sync::Arc;

use gpuledger_model::finding::control::{Stage, Step};
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;

use super::Cap;
use crate::control::input::{Client, Member, SliceState};
use crate::control::{CapKey, StepContext, gate};

/// All of a tenant's workloads that one change needs restarted. It counts once against the restart budgets.
#[derive(Clone, Debug)]
pub struct RestartRequest {
    pub key: CapKey,
    pub at: Timestamp,
    pub workloads: Vec<Arc<Owner>>,
}

/// What came of a `RestartRequest`.
#[derive(Default)]
pub struct RestartResult {
    /// How many workloads had their clients terminated.
    pub workloads: u32,
    /// The workloads that did not.
    pub remaining: Vec<Arc<Owner>>,
    pub failure: Option<String>,
}

impl Cap {
    /// Returns the restart that the change needs, if one is due and allowed. If it is not allowed, the action's note
    /// says why.
    pub fn ask_for_restart(&mut self, slice: &SliceState, context: &mut StepContext) -> Option<RestartRequest> {
        let share = self.share();
        let name = &self.key.tenant;
        let victim = self.victim().map(|victim| victim.tenant().to_owned());
        let lacks_finding = self.victim().is_some_and(|victim| !victim.has_finding(slice, name, context.config));
        let change = self.change.as_mut()?;
        if context.now < change.restart_due_at? {
            return None;
        }

        let tightens = change.tightens();
        let has_old_limit = |client: &Client| {
            if tightens { client.percent() > share } else { change.capped_clients.contains(&client.process) }
        };
        let mut members: Vec<&Member> =
            slice.members_of(name).filter(|member| member.clients.iter().any(has_old_limit)).collect();
        let is_continuation = !change.unrestarted.is_empty();
        if is_continuation {
            members
                .retain(|member| change.unrestarted.iter().any(|owner| owner.workload.is_same(&member.owner.workload)));
        }

        let action = &mut change.record.action;
        let is_limit_ready = action.stage == Stage::Pending || self.dry_run;
        if members.is_empty() || !is_limit_ready || (tightens && lacks_finding) {
            return None;
        }

        // Only a tightening counts against the victim's restart budget.
        let victim = if tightens { victim } else { None };
        let allowed = if !gate::is_restartable(context.config, name) {
            Err("the tenant is not restartable, so this waits for its next start")
        } else if tightens && slice.clients_of(name).any(|client| has_old_limit(client) && !client.reachable) {
            Err("a restart would not help, as its clients do not start through `gpuledger-exporter run`")
        } else if self.dry_run {
            let names = join_with_and(members.iter().map(|member| member.owner.workload.to_string()));
            action.remark = Some(format!("it would restart {names}"));
            return None;
        } else if is_continuation || !tightens || action.step == Step::Undo {
            Ok(())
        } else {
            context.history.check_restart_budgets(&self.key, victim.as_deref(), &context.config.control)
        };
        if let Err(obstacle) = allowed {
            action.remark.get_or_insert_with(|| obstacle.to_owned());
            return None;
        }

        if !is_continuation {
            context.history.charge_restart(&self.key, victim, context.now);
        }
        // If this restart fails, the next attempt waits.
        change.restart_due_at = Some(context.now + context.timings.verify_for_ms);
        let workloads = members.into_iter().map(|member| member.owner.clone()).collect();
        Some(RestartRequest { key: self.key.clone(), at: context.now, workloads })
    }

    /// Notes what came of the restart that [`Cap::ask_for_restart`] asked for.
    pub fn note_restart(&mut self, result: RestartResult, now: Timestamp) {
        let Some(change) = &mut self.change else { return };
        change.record.action.remark = result.failure;
        if result.workloads > 0 {
            change.record.action.restarts += result.workloads;
            if result.remaining.is_empty() {
                change.restart_due_at = None;
            }
            change.since = now;
            change.unrestarted = result.remaining;
        }
    }
}
