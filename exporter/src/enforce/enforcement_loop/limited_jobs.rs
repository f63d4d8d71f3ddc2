//! Follows the running jobs that have an MPS limit from a cap, and restarts those that an operator wants freed of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{CapMechanism, UNCAPPED};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::text::printable;
use gpuledger_model::usage::record::Owner;
use gpuledger_node::control::{ActionRecord, CapKey, LimitedClient, RestartRequest, SliceId};
use gpuledger_service::threads::lock;

use super::EnforcementLoop;
use super::restart::RestartCause;
use super::terminate::restart_together;
use crate::enforce::mps::MpsClient;
use crate::enforce::status::{LimitedJobStatus, RestartStatus};

impl EnforcementLoop {
    /// Returns the limit on threads that the client has from a setting of ours in its daemon.
    fn daemon_percent(&self, client: &MpsClient) -> Option<(u32, CapMechanism)> {
        let attachment = client.attachment.as_ref()?;
        let percent = client.daemon_limits?.threads_percent?;
        let mut targets = self.journal.entries.changed_targets.iter();
        let is_ours = targets.any(|changed| changed.target.contains(attachment) && changed.has_set_threads(percent));
        let mechanism =
            if attachment.scope.namespace.is_some() { CapMechanism::Namespace } else { CapMechanism::Server };
        is_ours.then_some((percent.round() as u32, mechanism))
    }

    fn as_limited(&self, client: &MpsClient) -> Option<LimitedClient> {
        let from_launcher = self.observed.launcher_percent(client).map(|percent| (percent, CapMechanism::Launcher));
        let (threads_percent, mechanism) = self.daemon_percent(client).into_iter().chain(from_launcher).min()?;
        (threads_percent < UNCAPPED).then(|| LimitedClient {
            process: client.seen.process,
            key: CapKey { slice_id: client.seen.slice_id.clone(), tenant: client.seen.tenant().to_owned() },
            owner: client.seen.owner.clone(),
            threads_percent,
            memory_mib: self.effective_limits(client).memory_mib,
            mechanism,
            restartable: false,
            restart_failure: None,
        })
    }

    /// Brings the limited clients up to date with a snapshot in which `devices` were read. A client's limit is worked
    /// out only once, because its daemon's setting may be restored while it runs.
    pub(super) fn find_limited_clients(&mut self, devices: &BTreeSet<GpuUuid>, config: &Config) {
        let mut earlier = std::mem::take(&mut self.journal.entries.limited_jobs.clients);
        let mut limited = Vec::new();
        for client in &self.observed.inventory.clients {
            let seen = &client.seen;
            let is_same =
                |known: &mut LimitedClient| known.process == seen.process && known.key.slice_id == seen.slice_id;
            let known = earlier.extract_if(.., is_same).next();
            limited.extend(known.or_else(|| self.as_limited(client)));
        }
        limited.extend(earlier.into_iter().filter(|client| !devices.contains(&client.key.slice_id.gpu)));
        for client in &mut limited {
            client.restartable = self.may_restart(&client.key.tenant, RestartCause::Order, config);
        }
        self.journal.entries.limited_jobs.clients = limited;
    }

    /// Forgets the limited clients that have ended, and returns the records that end with them.
    pub(super) fn update_limited_jobs(&mut self) -> Vec<ActionRecord> {
        let jobs = &mut self.journal.entries.limited_jobs;
        jobs.clients.retain(|client| self.proc.is_alive(client.process));
        jobs.update(self.link.now())
    }

    /// Forgets the limited jobs that have ended while no exporter ran. Nobody saw when they did, so each one's finding
    /// is left to end as of when it last held.
    pub(super) fn forget_ended_jobs(&mut self) {
        self.journal.entries.limited_jobs.forget_clients(|process| !self.proc.is_alive(process));
    }

    /// Whether the tenant has an MPS cap on the slice, which a restarted job would get again.
    fn is_capped(&self, key: &CapKey) -> bool {
        self.controller.desired_limits().any(|cap| !cap.dry_run && cap.key == *key)
    }

    pub(super) fn describe_limited_jobs(&self) -> Vec<LimitedJobStatus> {
        let describe = |ActionRecord { gpu_uuid, start, action, .. }: &ActionRecord| {
            let job = action.job.as_ref()?;
            let slice_id = SliceId { gpu: gpu_uuid.clone(), slice: action.slice.as_str().into() };
            let key = CapKey { slice_id, tenant: action.tenant.clone() };
            Some(LimitedJobStatus {
                is_capped: self.is_capped(&key),
                tenant: key.tenant,
                workload: job.workload.clone(),
                slice: key.slice_id,
                threads_percent: action.to_percent,
                memory_mib: action.memory_mib,
                since: *start,
                restartable: job.restartable,
            })
        };
        self.journal.entries.limited_jobs.open().iter().filter_map(describe).collect()
    }

    /// Returns the selected workloads that may be restarted and keep a limit whose cap is gone, by that cap.
    fn jobs_to_free(&self, selects: impl Fn(&CapKey) -> bool, config: &Config) -> BTreeMap<CapKey, Vec<Arc<Owner>>> {
        let mut jobs: BTreeMap<CapKey, Vec<Arc<Owner>>> = BTreeMap::new();
        for LimitedClient { key, owner, .. } in &self.journal.entries.limited_jobs.clients {
            let is_listed = jobs.values().flatten().any(|other| restart_together(&other.workload, &owner.workload));
            let may_restart = self.may_restart(&key.tenant, RestartCause::Order, config);
            if selects(key) && may_restart && !self.is_capped(key) && !is_listed {
                jobs.entry(key.clone()).or_default().push(owner.clone());
            }
        }
        jobs
    }

    /// Restarts the selected jobs that keep a limit whose cap is gone, and returns what came of each.
    pub(super) fn free_jobs(&mut self, selects: impl Fn(&CapKey) -> bool, config: &Config) -> Vec<RestartStatus> {
        let mut outcomes = Vec::new();
        for (key, owners) in self.jobs_to_free(selects, config) {
            // A job that refuses holds up no other, unless their namespace can be restored only when all have left it.
            let (together, apart): (Vec<_>, Vec<_>) =
                owners.into_iter().partition(|owner| self.waits_for_namespace(&owner.workload));
            let groups = apart.into_iter().map(|owner| vec![owner]).chain([together]);
            for workloads in groups.filter(|group| !group.is_empty()) {
                let request = RestartRequest { key: key.clone(), at: self.link.now(), workloads };
                let result = self.restart(&request, RestartCause::Order, config);
                self.published.lock().count_restarts(&key, result.workloads);
                for owner in &request.workloads {
                    outcomes.push(self.note_ordered_restart(owner, result.failure.clone()));
                }
            }
        }
        self.reconcile(config);
        outcomes
    }

    fn note_ordered_restart(&mut self, owner: &Owner, failure: Option<String>) -> RestartStatus {
        let workload = owner.workload.to_string();
        match &failure {
            Some(cause) => tracing::warn!("{}", printable(cause)),
            None => tracing::info!("restarted {}, to free it of its MPS limit", printable(&workload)),
        }
        for client in &mut self.journal.entries.limited_jobs.clients {
            if restart_together(&client.owner.workload, &owner.workload) {
                client.restart_failure.clone_from(&failure);
            }
        }
        RestartStatus { workload, failure }
    }

    /// Carries out the order to restart that the fleet's pause has, unless that has been done before.
    pub(super) fn obey_fleet_restart(&mut self, config: &Config) {
        let ordered = lock(&self.link.shared).pause.as_ref().and_then(|pause| pause.restart_ordered);
        // A pause that arrived during this step has not withdrawn the caps yet. It has woken the loop for another.
        let has_caps = self.controller.desired_limits().any(|cap| !cap.dry_run);
        let is_ready = self.observed.has_clients_listed() && !has_caps;
        if ordered.is_some() && ordered != self.journal.entries.obeyed_restart && is_ready {
            self.journal.entries.obeyed_restart = ordered;
            self.free_jobs(|_| true, config);
        }
    }
}
