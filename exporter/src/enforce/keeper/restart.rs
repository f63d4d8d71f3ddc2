//! Restarts workloads in the one order that is safe: check, terminate every client, and only then restart.

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::usage::record::Owner;
use gpuledger_node::control::{EffectiveMode, Restart, Restarted};
use gpuledger_service::threads::lock;

use super::Keeper;
use super::terminate::goes_with;
use crate::enforce::restart::{Intent, Plan};

/// Of a restart whose clients have been terminated, before it is left to an operator.
const MOST_TRIES: u32 = 4;

impl Keeper {
    fn may_restart(&self, tenant: &str, config: &Config) -> bool {
        self.stance(config) == EffectiveMode::Enforce
            && config.tenants.consent(tenant).is_some_and(|own| own.restartable)
    }

    /// A wait for a restart is no want of data, and its successor must find the cap.
    fn holding_leases<T>(&mut self, work: impl FnOnce(&mut Keeper) -> T) -> T {
        lock(&self.link.shared).restarting = true;
        let result = work(self);
        self.controller.renew(self.link.now());
        self.offer();
        lock(&self.link.shared).restarting = false;
        result
    }

    pub(super) fn restart(&mut self, restart: &Restart, config: &Config) -> Restarted {
        let mut left: Vec<Arc<Owner>> = Vec::new();
        for owner in &restart.workloads {
            left.extend(left.iter().all(|own| !goes_with(&own.workload, &owner.workload)).then(|| owner.clone()));
        }
        let count = left.len();
        let failure = self.holding_leases(|keeper| keeper.restart_each(restart, &mut left, config)).err();
        Restarted { workloads: (count - left.len()) as u32, left, failure }
    }

    /// Takes those that it has touched out of `left`.
    fn restart_each(&mut self, restart: &Restart, left: &mut Vec<Arc<Owner>>, config: &Config) -> Result<(), String> {
        // All are checked before any is touched, since a cap that only some have is not in force.
        let mut intents = left.iter().map(|own| self.check(own, restart, config)).collect::<Result<Vec<_>, _>>()?;
        let needs_empty_namespace = intents.iter().any(|own| self.waits_for_namespace(own));
        if needs_empty_namespace && intents.iter().filter(|own| matches!(own.plan, Plan::Evict(_))).count() > 1 {
            return Err("its pods were not restarted: all would be down at once for their namespace to change".into());
        }
        intents.truncate(if needs_empty_namespace { usize::MAX } else { 1 });
        loop {
            let done = self.carry_out(&mut intents, config);
            left.retain(|owner| !intents.iter().any(|own| own.has_begun && own.workload.is(&owner.workload)));
            done?;
            // A disruption budget that allowed each may not allow one after another.
            let Some(next) = left.first() else { return Ok(()) };
            intents = vec![self.check(next, restart, config)?];
        }
    }

    fn check(&self, owner: &Owner, restart: &Restart, config: &Config) -> Result<Intent, String> {
        let (clients, key) = (self.clients_of(&owner.workload), restart.key.clone());
        let processes = Vec::from_iter(clients.iter().map(|own| own.seen.process));
        let pid_of = |own: &crate::enforce::mps::Known| own.seen.process.pid;
        let plan = if lock(&self.link.shared).stopping || !self.may_restart(&key.tenant, config) {
            Err("control has stopped".to_owned())
        } else if self.journal.entries.restarts.iter().any(|own| goes_with(&own.workload, &owner.workload)) {
            Err("its last restart is unfinished".to_owned())
        } else if let Some(pid) = clients.iter().find(|own| own.attachment.is_none()).map(pid_of) {
            Err(format!("no MPS daemon lists its client {pid}, so that cannot be terminated"))
        } else if let Some(pid) = clients.iter().find(|own| own.seen.tenant() != key.tenant).map(pid_of) {
            Err(format!("its client {pid} is another tenant's"))
        } else if clients.is_empty() {
            Err("it has no client any more".to_owned())
        } else {
            Plan::check(&owner.workload, &key, &processes, config)
        };
        Ok(Intent {
            plan: plan.map_err(|cause| format!("{} was not restarted: {cause}", owner.workload))?,
            key,
            workload: owner.workload.clone(),
            pipes: clients.into_iter().filter_map(|own| Some(own.attachment?.pipe)).collect(),
            processes,
            has_begun: false,
            terminated: Vec::new(),
            tries: 0,
            at: self.link.now(),
        })
    }

    /// The journal keeps one that has begun until it is done.
    pub(super) fn note_intent(&mut self, intent: &Intent, is_open: bool) -> Result<(), String> {
        self.journal.entries.restarts.retain(|own| !own.workload.is(&intent.workload));
        self.journal.entries.restarts.extend((is_open && intent.has_begun).then(|| intent.clone()));
        self.unwritable = self.journal.save().err();
        self.unwritable.clone().map_or(Ok(()), Err)
    }

    /// All are terminated, and then those are restarted for which that has worked.
    fn carry_out(&mut self, intents: &mut [Intent], config: &Config) -> Result<(), String> {
        let failed = |intent: &Intent, cause| format!("{} was not restarted: {cause}", intent.workload);
        let (mut ready, mut result) = (0, Ok(()));
        for intent in intents.iter_mut() {
            (intent.tries, intent.at) = (intent.tries + 1, self.link.now());
            result = self
                .note_intent(intent, true)
                .and_then(|()| self.terminate(intent, config))
                .map_err(|own| failed(intent, own));
            if result.is_err() {
                break;
            }
            (ready, intent.has_begun) = (ready + 1, true);
        }
        // A namespace that has just become empty can be changed, before the successors start.
        self.attempts.retain(|_, own| own.result.is_ok());
        self.settle(config);
        for intent in &intents[..ready] {
            let done = intent.plan.carry_out(config).and_then(|()| self.note_intent(intent, false));
            result = result.and(done.map_err(|own| failed(intent, own)));
        }
        result
    }

    /// A workload whose restart has failed halfway, or was cut off by a crash, has a dead CUDA context.
    pub(super) fn finish_restarts(&mut self, config: &Config) {
        for mut intent in self.journal.entries.restarts.clone() {
            let (age_ms, waits, name) =
                ((self.link.now() - intent.at).abs(), config.waits(), intent.workload.to_string());
            let has_successor =
                self.clients_of(&intent.workload).iter().any(|own| !intent.processes.contains(&own.seen.process));
            if !self.may_restart(&intent.key.tenant, config)
                || intent.tries >= MOST_TRIES
                || age_ms > waits.restart_period
            {
                tracing::error!("{name} has had MPS clients terminated, and is not restarted; restart it by hand");
            } else if age_ms < waits.verify_for << intent.tries.saturating_sub(1) {
                continue;
            } else if !has_successor && intent.plan.is_outstanding(config) {
                match self.holding_leases(|keeper| keeper.carry_out(std::slice::from_mut(&mut intent), config)) {
                    Ok(()) => tracing::info!("finished the restart of {name}"),
                    Err(cause) => tracing::warn!("{cause}"),
                }
                continue;
            }
            let _ = self.note_intent(&intent, false);
        }
    }
}
