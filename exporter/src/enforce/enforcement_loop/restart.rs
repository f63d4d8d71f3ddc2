//! Restarts workloads so that they start again under a cap, or without one.
//!
//! A signal to a live MPS client can harm the other clients of its server. So there is one safe order: check that the
//! restart can work, have the daemon terminate every client of the workload, and only then restart it. The journal has
//! the restart from the first termination until it is done, so that one which is cut off is finished later.

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::usage::record::Owner;
use gpuledger_node::control::{EffectiveMode, RestartRequest, RestartResult};
use gpuledger_service::threads::lock;

use super::EnforcementLoop;
use super::terminate::restart_together;
use crate::enforce::restart::{RestartIntent, RestartPlan};

/// A restart whose clients have been terminated is tried this many times before it is left to an operator.
const MAX_TRIES: u32 = 4;

/// Why workloads are restarted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RestartCause {
    /// A cap has changed.
    Cap,
    /// An operator wants them freed of a limit that they have kept. That is done in every mode.
    Order,
}

impl EnforcementLoop {
    pub(super) fn may_restart(&self, tenant: &str, cause: RestartCause, config: &Config) -> bool {
        (cause == RestartCause::Order || self.mode(config) == EffectiveMode::Enforce)
            && config.tenants.consent(tenant).is_some_and(|consent| consent.restartable)
    }

    /// Runs `work` while no lease expires. No snapshot is read during a restart, but that is no lack of data, and the
    /// restarted workload must find its cap.
    fn with_leases_held<T>(&mut self, work: impl FnOnce(&mut EnforcementLoop) -> T) -> T {
        lock(&self.link.shared).restarting = true;
        let result = work(self);
        self.controller.renew_leases(self.link.now());
        self.update_offers();
        lock(&self.link.shared).restarting = false;
        result
    }

    pub(super) fn restart(&mut self, restart: &RestartRequest, cause: RestartCause, config: &Config) -> RestartResult {
        let mut remaining: Vec<Arc<Owner>> = Vec::new();
        for owner in &restart.workloads {
            if !remaining.iter().any(|other| restart_together(&other.workload, &owner.workload)) {
                remaining.push(owner.clone());
            }
        }
        let count = remaining.len();
        let failure =
            self.with_leases_held(|enforcement| enforcement.restart_each(restart, cause, &mut remaining, config)).err();
        RestartResult { workloads: (count - remaining.len()) as u32, remaining, failure }
    }

    /// Restarts the workloads in `remaining`, and removes from it each one whose restart has begun.
    fn restart_each(
        &mut self,
        restart: &RestartRequest,
        cause: RestartCause,
        remaining: &mut Vec<Arc<Owner>>,
        config: &Config,
    ) -> Result<(), String> {
        // All are checked before any is touched, since a cap that only some of them have is not in force.
        let mut intents =
            remaining.iter().map(|owner| self.prepare(owner, restart, cause, config)).collect::<Result<Vec<_>, _>>()?;
        let needs_empty_namespace = intents.iter().any(|intent| self.waits_for_namespace(&intent.workload));
        let evictions = intents.iter().filter(|intent| matches!(intent.plan, RestartPlan::Evict(_))).count();
        if needs_empty_namespace && evictions > 1 {
            return Err("its pods were not restarted: all would be down at once for their namespace to change".into());
        }
        if !needs_empty_namespace {
            intents.truncate(1);
        }

        loop {
            let result = self.carry_out(&mut intents, config);
            remaining.retain(|owner| {
                !intents.iter().any(|intent| intent.has_begun && intent.workload.is_same(&owner.workload))
            });
            result?;
            // The next is checked again, since a disruption budget that allowed each may not allow one after another.
            let Some(next) = remaining.first() else { return Ok(()) };
            intents = vec![self.prepare(next, restart, cause, config)?];
        }
    }

    /// Checks that the workload can be restarted, without touching it.
    fn prepare(
        &self,
        owner: &Owner,
        restart: &RestartRequest,
        cause: RestartCause,
        config: &Config,
    ) -> Result<RestartIntent, String> {
        let clients = self.clients_of(&owner.workload);
        let key = restart.key.clone();
        let processes: Vec<_> = clients.iter().map(|client| client.seen.process).collect();
        let unfinished = &self.journal.entries.restarts;
        let plan = if lock(&self.link.shared).stopping || !self.may_restart(&key.tenant, cause, config) {
            Err("control has stopped".to_owned())
        } else if unfinished.iter().any(|intent| restart_together(&intent.workload, &owner.workload)) {
            Err("its last restart is unfinished".to_owned())
        } else if let Some(client) = clients.iter().find(|client| client.attachment.is_none()) {
            Err(format!("no MPS daemon lists its client {}, so that cannot be terminated", client.pid()))
        } else if let Some(client) = clients.iter().find(|client| client.seen.tenant() != key.tenant) {
            Err(format!("its client {} is another tenant's", client.pid()))
        } else if clients.is_empty() {
            Err("it has no client any more".to_owned())
        } else {
            RestartPlan::prepare(&owner.workload, &key, &processes, config)
        };
        Ok(RestartIntent {
            plan: plan.map_err(|obstacle| format!("{} was not restarted: {obstacle}", owner.workload))?,
            key,
            workload: owner.workload.clone(),
            pipes: clients.into_iter().filter_map(|client| Some(client.attachment?.pipe)).collect(),
            processes,
            is_ordered: cause == RestartCause::Order,
            has_begun: false,
            terminated: Vec::new(),
            tries: 0,
            at: self.link.now(),
        })
    }

    /// Saves the state of a restart. The journal has it only from when it has begun until it is closed.
    pub(super) fn save_intent(&mut self, intent: &RestartIntent, is_open: bool) -> Result<(), String> {
        self.journal.entries.restarts.retain(|saved| !saved.workload.is_same(&intent.workload));
        if is_open && intent.has_begun {
            self.journal.entries.restarts.push(intent.clone());
        }
        self.journal_error = self.journal.save().err();
        self.check_journal()
    }

    /// Terminates the clients of each workload up to the first failure, and then restarts those that are off the GPU.
    fn carry_out(&mut self, intents: &mut [RestartIntent], config: &Config) -> Result<(), String> {
        let not_restarted = |intent: &RestartIntent, cause| format!("{} was not restarted: {cause}", intent.workload);
        let mut ready_count = 0;
        let mut result = Ok(());
        for intent in intents.iter_mut() {
            intent.tries += 1;
            intent.at = self.link.now();
            if let Err(cause) = self.save_intent(intent, true).and_then(|()| self.terminate(intent, config)) {
                result = Err(not_restarted(intent, cause));
                break;
            }
            intent.has_begun = true;
            ready_count += 1;
        }

        // A namespace that has just become empty can be changed, before the workloads start again.
        self.attempts.retain(|_, attempt| attempt.result.is_ok());
        self.reconcile(config);

        for intent in &intents[..ready_count] {
            let restarted = intent.plan.carry_out(config).and_then(|()| self.save_intent(intent, false));
            result = result.and(restarted.map_err(|cause| not_restarted(intent, cause)));
        }
        result
    }

    /// Retries the restarts that failed halfway or were cut off by a crash. Their workloads have dead CUDA contexts.
    pub(super) fn finish_restarts(&mut self, config: &Config) {
        let timings = config.timings();
        for mut intent in self.journal.entries.restarts.clone() {
            let age_ms = (self.link.now() - intent.at).abs();
            let name = intent.workload.to_string();
            let clients = self.clients_of(&intent.workload);
            let has_new_client = clients.iter().any(|client| !intent.processes.contains(&client.seen.process));
            let cause = if intent.is_ordered { RestartCause::Order } else { RestartCause::Cap };
            if !self.may_restart(&intent.key.tenant, cause, config)
                || intent.tries >= MAX_TRIES
                || age_ms > timings.restart_period_ms
            {
                tracing::error!("{name} has had MPS clients terminated, and is not restarted; restart it by hand");
            } else if age_ms < timings.verify_for_ms << intent.tries.saturating_sub(1) {
                continue;
            } else if !has_new_client && intent.plan.is_outstanding(config) {
                match self
                    .with_leases_held(|enforcement| enforcement.carry_out(std::slice::from_mut(&mut intent), config))
                {
                    Ok(()) => tracing::info!("finished the restart of {name}"),
                    Err(cause) => tracing::warn!("{cause}"),
                }
                continue;
            }
            let _ = self.save_intent(&intent, false);
        }
    }
}
