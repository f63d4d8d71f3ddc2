//! Finds out which limits each MPS client has, and whether a cap would apply to it after a restart.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_model::workload::Workload;
use gpuledger_node::attribute::claims;
use gpuledger_node::control::{CapKey, ControlInput, NodeSnapshot};
use gpuledger_node::input::reading::ProcessId;
use gpuledger_service::threads::lock;

use super::EnforcementLoop;
use crate::enforce::launch::{CAP_VARIABLE, Launch, MARK_VARIABLE};
use crate::enforce::limit_writer::Target;
use crate::enforce::mechanisms;
use crate::enforce::mps::{Attachment, Limits, MpsClient, MpsError, MpsInventory};
use crate::system::clock;

/// Each query adds lines to a daemon's log, so while nothing happens the daemons are asked once in this many windows.
const IDLE_REFRESH_WINDOWS: i64 = 30;
/// The driver can list a client before its daemon does. The daemons are asked this many more times for such a client.
const UNLISTED_CLIENT_RETRIES: u32 = 3;

/// What a client's environment says about its limits.
#[derive(Clone, Copy, Default)]
struct ClientEnvironment {
    limits: Limits,
    /// Whether the launcher started the client.
    is_launched: bool,
    /// The percentage of the threads that the launcher gave it, if its tenant was capped.
    cap_percent: Option<u32>,
}

/// What is known of the MPS daemons, their clients and the limits that those have.
#[derive(Default)]
pub(super) struct ObservedLimits {
    pub inventory: MpsInventory,
    pub is_scheduled: bool,
    /// The clients' limits as the journal had them. The first snapshot moves them into the inventory.
    pub from_journal: Vec<(ProcessId, Limits)>,
    environments: BTreeMap<ProcessId, ClientEnvironment>,
    server_pids: Vec<u32>,
    refreshed_ms: Option<i64>,
    retries_left: u32,
}

impl ObservedLimits {
    fn is_launched(&self, client: &MpsClient) -> bool {
        self.environments.get(&client.seen.process).is_some_and(|environment| environment.is_launched)
    }

    /// Returns the limit on threads that the client has from the launcher. It has none if it has raised it since.
    pub fn launcher_percent(&self, client: &MpsClient) -> Option<u32> {
        let environment = self.environments.get(&client.seen.process)?;
        let own_percent = environment.limits.threads_percent?;
        environment.cap_percent.filter(|&percent| own_percent <= percent.into())
    }

    /// Whether the clients are known, which they are from the first snapshot on.
    pub fn has_clients_listed(&self) -> bool {
        self.refreshed_ms.is_some()
    }

    fn apply_journal(&mut self) {
        for (process, limits) in std::mem::take(&mut self.from_journal) {
            for client in self.inventory.clients.iter_mut().filter(|client| client.seen.process == process) {
                client.daemon_limits = Some(limits);
            }
        }
    }

    /// Whether the daemons should be asked again. `is_busy` says that a slowdown or an action is under way.
    fn needs_refresh(&self, is_busy: bool, config: &Config) -> bool {
        let interval_ms = IDLE_REFRESH_WINDOWS * config.timings().stale_after_ms / 3;
        let is_due = self.refreshed_ms.is_none_or(|at_ms| clock::uptime_ms() - at_ms >= interval_ms);
        let clients = &self.inventory.clients;
        let has_unlisted = self.retries_left > 0 && clients.iter().any(|client| client.attachment.is_none());
        let is_starting =
            self.inventory.daemons.iter().any(|daemon| matches!(daemon.problem(), Some(MpsError::NotReady(_))));
        is_due || has_unlisted || ((is_starting || is_busy) && !clients.is_empty())
    }
}

impl EnforcementLoop {
    /// Takes in a snapshot, and returns the controller's input, completed with what the daemons say.
    pub(super) fn observe(&mut self, snapshot: NodeSnapshot, config: &Config) -> ControlInput {
        let NodeSnapshot { mut input, clients, server_pids, is_scheduled } = snapshot;
        let observed = &mut self.observed;
        let has_new_client = observed.inventory.set_clients(clients);
        if has_new_client {
            observed.retries_left = 1 + UNLISTED_CLIENT_RETRIES;
        }
        observed.apply_journal();

        let is_busy = self.controller.has_caps() || input.slices.iter().any(|site| !site.slowdowns.is_empty());
        let needs_refresh = observed.server_pids != server_pids || observed.needs_refresh(is_busy, config);
        observed.server_pids = server_pids;
        observed.is_scheduled = is_scheduled;
        observed.retries_left = observed.retries_left.saturating_sub(1);
        if needs_refresh {
            self.ask_daemons(config);
        }
        self.update_environments();
        self.find_limited_clients(&input.devices, config);

        let inventory = &self.observed.inventory;
        for site in &mut input.slices {
            site.mps_fault = inventory.problem_on(&site.id);
            for client in site.members.iter_mut().flat_map(|member| &mut member.clients) {
                let known = inventory
                    .clients
                    .iter()
                    .find(|known| known.seen.process == client.process && known.seen.slice_id == site.id);
                client.threads_percent = known.and_then(|known| self.effective_limits(known).threads_percent);
                client.reachable = known.is_some_and(|known| self.is_reachable(known, config));
            }
        }
        input
    }

    pub(super) fn ask_daemons(&mut self, config: &Config) {
        self.observed.inventory.refresh(&config.mps, &self.proc, &self.observed.server_pids, clock::uptime_ms);
        self.observed.refreshed_ms = Some(clock::uptime_ms());
    }

    /// Reads the environment of each new client, and forgets those of the clients that have gone.
    fn update_environments(&mut self) {
        let mut environments = BTreeMap::new();
        for client in &self.observed.inventory.clients {
            let cached = self.observed.environments.get(&client.seen.process).copied();
            environments.insert(client.seen.process, cached.unwrap_or_else(|| self.read_environment(client)));
        }
        self.observed.environments = environments;
    }

    /// Only root can read another user's environment, and a process can overwrite its own. The launcher's record of
    /// the process, or of its workload, is then used instead.
    fn read_environment(&self, MpsClient { seen, .. }: &MpsClient) -> ClientEnvironment {
        if let Some(variables) = self.proc.environment(seen.process.pid) {
            return ClientEnvironment {
                limits: Limits::from_environment(&seen.device, |name| variables.get(name)),
                is_launched: variables.get(MARK_VARIABLE).is_some(),
                cap_percent: variables.get(CAP_VARIABLE).and_then(|percent| percent.parse().ok()),
            };
        }
        let launches = &lock(&self.link.shared).launches;
        let earlier = || launches.iter().rev().filter(|launch| launch.process.start_ticks <= seen.process.start_ticks);
        let launch = earlier()
            .find(|launch| launch.process == seen.process)
            .or_else(|| earlier().find(|launch| claims::covers(&launch.owner.workload, &seen.owner.workload)));
        let Some(&Launch { limits, .. }) = launch else { return ClientEnvironment::default() };
        let cap_percent = limits.threads_percent.map(|percent| percent as u32);
        ClientEnvironment { limits, is_launched: true, cap_percent }
    }

    /// Returns the tighter of what the client's daemon gave it and what its environment asks for.
    pub(super) fn effective_limits(&self, client: &MpsClient) -> Limits {
        let environment = self.observed.environments.get(&client.seen.process).copied().unwrap_or_default();
        client.daemon_limits.unwrap_or_default().tighter(environment.limits)
    }

    /// Whether one of the workload's clients can get a cap only from a namespace that has not yet accepted it.
    pub(super) fn waits_for_namespace(&self, workload: &Workload) -> bool {
        let clients = self.clients_of(workload).into_iter();
        let mut attachments =
            clients.filter(|client| !self.observed.is_launched(client)).filter_map(|client| client.attachment);
        attachments.any(|Attachment { pipe, scope, .. }| {
            self.attempts.get(&Target { pipe, scope }).is_some_and(|attempt| attempt.result.is_err())
        })
    }

    /// Whether a cap would apply to the client after a restart, through the launcher or through its daemon.
    pub(super) fn is_reachable(&self, client: &MpsClient, config: &Config) -> bool {
        if self.observed.is_launched(client) {
            return true;
        }
        let Some(attachment) = &client.attachment else { return false };
        let key = CapKey { slice_id: client.seen.slice_id.clone(), tenant: client.seen.tenant().to_owned() };
        let targets = mechanisms::targets(&key, &self.observed.inventory, config, self.observed.is_scheduled);
        targets.iter().any(|(target, _)| {
            target.contains(attachment) && self.attempts.get(target).is_none_or(|attempt| attempt.can_succeed(target))
        })
    }
}
