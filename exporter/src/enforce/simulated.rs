//! Enforcement for a simulated node, which has no MPS daemons, journal or threads. The simulation plays the part of the
//! launcher and of the scheduler.

use std::collections::HashMap;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{CapMechanism, Pause, UNCAPPED};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use gpuledger_node::control::{
    CapKey, ControlUpdate, Controller, DriverClient, EffectiveMode, LimitedClient, LimitedJobs, NodeSnapshot,
    PaceOrder, RestartResult,
};

use super::mps::Limits;
use super::{ClientStatus, ControlStatus, Status};
use crate::system::published::Published;

/// Steps the controller and remembers which clients started under a cap. It ignores `control.mode`, and enforces
/// unless it is paused.
#[derive(Default)]
pub struct SimulatedEnforcer {
    /// What the aggregator's last receipt said.
    pub pause: Option<Pause>,
    pub status: Published<ControlStatus>,
    controller: Controller,
    /// The limits of the clients that started under a cap, by PID.
    launched: HashMap<u32, Limits>,
    limited_jobs: LimitedJobs,
}

impl SimulatedEnforcer {
    /// Returns the percentage of the threads that a client which starts now gets, if its tenant is capped there.
    pub fn launch(&mut self, gpu: &GpuUuid, tenant: &str, pid: u32) -> Option<f64> {
        let cap = self
            .controller
            .desired_limits()
            .find(|cap| !cap.dry_run && cap.key.slice_id.gpu == *gpu && cap.key.tenant == tenant)?;
        let threads_percent = Some(cap.share(cap.holders.len()).into());
        self.launched.insert(pid, Limits { threads_percent, memory_mib: cap.memory_mib, low_priority: Some(true) });
        threads_percent
    }

    /// Returns what the shims of the simulated processes are to do until the next step.
    pub fn pace_orders(&self) -> Vec<PaceOrder> {
        self.controller.pace_orders()
    }

    fn limits(&self, pid: u32) -> Limits {
        let uncapped = Limits { threads_percent: Some(UNCAPPED.into()), memory_mib: None, low_priority: Some(false) };
        self.launched.get(&pid).copied().unwrap_or(uncapped)
    }

    /// Steps the controller at the end of a window, and returns the update for the node. `restart` is called for each
    /// workload that must start again.
    pub fn step(
        &mut self,
        snapshot: NodeSnapshot,
        now: Timestamp,
        config: &Config,
        mut restart: impl FnMut(&Owner),
    ) -> ControlUpdate {
        let NodeSnapshot { mut input, clients, .. } = snapshot;
        self.launched.retain(|&pid, _| clients.iter().any(|client| client.process.pid == pid));
        let members = input.slices.iter_mut().flat_map(|site| &mut site.members);
        for client in members.flat_map(|member| &mut member.clients) {
            client.threads_percent = self.limits(client.process.pid).threads_percent;
            client.reachable = true;
        }

        let decision = self.controller.step(Some(input), now, config, self.pause.is_some());
        let wanted_caps: Vec<_> = self.controller.desired_limits().collect();
        for cap in wanted_caps {
            self.controller.note_placed(&cap.key, CapMechanism::Launcher, None);
        }
        for request in &decision.restarts {
            for owner in &request.workloads {
                restart(owner);
            }
            let workloads = request.workloads.len() as u32;
            self.status.lock().count_restarts(&request.key, workloads);
            self.controller.note_restart(request, RestartResult { workloads, ..RestartResult::default() }, now);
        }

        let status = self.describe(&clients);
        let mut update = ControlUpdate {
            mode: Some(status.state),
            open: status.caps.iter().filter_map(|cap| cap.open.clone()).collect(),
            ended: std::mem::take(&mut self.controller.ended),
            capped: self.controller.capped(),
            notes: decision.notes,
        };
        self.status.lock().set(status, &update.ended);

        self.limited_jobs.clients = clients.iter().filter_map(|client| self.as_limited(client, config)).collect();
        update.ended.extend(self.limited_jobs.update(now));
        update.open.extend_from_slice(self.limited_jobs.open());
        update
    }

    fn as_limited(&self, client: &DriverClient, config: &Config) -> Option<LimitedClient> {
        let limits = self.launched.get(&client.process.pid)?;
        Some(LimitedClient {
            process: client.process,
            key: CapKey { slice_id: client.slice_id.clone(), tenant: client.tenant().to_owned() },
            owner: client.owner.clone(),
            threads_percent: limits.threads_percent? as u32,
            memory_mib: limits.memory_mib,
            mechanism: CapMechanism::Launcher,
            restartable: config.tenants.consent(client.tenant()).is_some_and(|consent| consent.restartable),
            restart_failure: None,
        })
    }

    fn describe(&self, clients: &[DriverClient]) -> Status {
        let describe_client = |client: &DriverClient| ClientStatus {
            pid: client.process.pid,
            tenant: client.tenant().to_owned(),
            workload: client.owner.workload.to_string(),
            slice: client.slice_id.clone(),
            scope: None,
            limits: self.limits(client.process.pid),
            reachable: true,
        };
        Status {
            state: if self.pause.is_some() { EffectiveMode::Paused } else { EffectiveMode::Enforce },
            pause: self.pause.clone(),
            caps: self.controller.summaries(),
            clients: clients.iter().map(describe_client).collect(),
            ..Status::default()
        }
    }
}
