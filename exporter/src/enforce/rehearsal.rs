//! The control loop for a node that has no daemons, journal or threads, such as a simulated one. Whoever drives it
//! stands in for the launcher and the scheduler.

use std::collections::HashMap;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{Pause, UNCAPPED, Way};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::record::Owner;
use gpuledger_node::control::{ControlUpdate, Controller, EffectiveMode, NodeSnapshot, Restarted, Seen};

use super::mps::Limits;
use super::{ClientStatus, Status};
use crate::daemon::pipeline::Pipeline;

/// It enforces, whatever `control.mode` says, unless it is paused.
#[derive(Default)]
pub struct Rehearsal {
    /// What the aggregator's last receipt said.
    pub pause: Option<Pause>,
    controller: Controller,
    /// Of the clients that started under a cap, by PID.
    launched: HashMap<u32, Limits>,
}

impl Rehearsal {
    /// The percentage of the threads that a client which starts now gets, if its tenant is capped there.
    pub fn launch(&mut self, gpu: &GpuUuid, tenant: &str, pid: u32) -> Option<f64> {
        let cap = self
            .controller
            .wanted()
            .find(|own| !own.dry_run && own.key.spot.gpu == *gpu && own.key.tenant == tenant)?;
        let threads_percent = Some(cap.share(cap.holders.len()).into());
        self.launched.insert(pid, Limits { threads_percent, memory_mib: cap.memory_mib, low_priority: Some(true) });
        threads_percent
    }

    fn limits(&self, pid: u32) -> Limits {
        let none = Limits { threads_percent: Some(UNCAPPED.into()), memory_mib: None, low_priority: Some(false) };
        self.launched.get(&pid).copied().unwrap_or(none)
    }

    /// After each review of the node. `restart` is called for each workload that must start again.
    pub fn turn(&mut self, pipeline: &mut Pipeline, config: &Config, uptime_ms: i64, mut restart: impl FnMut(&Owner)) {
        if !std::mem::take(&mut pipeline.oversight.window_closed) {
            return;
        }
        let now = pipeline.now(uptime_ms);
        let NodeSnapshot { mut scene, clients, .. } =
            NodeSnapshot::new(&pipeline.oversight.inventory, &pipeline.oversight.contention, &pipeline.views, now);
        self.launched.retain(|&pid, _| clients.iter().any(|own| own.process.pid == pid));
        for client in scene.sites.iter_mut().flat_map(|site| &mut site.members).flat_map(|own| &mut own.clients) {
            (client.threads_percent, client.reachable) = (self.limits(client.process.pid).threads_percent, true);
        }

        let decision = self.controller.step(Some(scene), now.wall, config, self.pause.is_some());
        for wanted in Vec::from_iter(self.controller.wanted()) {
            self.controller.placed(&wanted.key, Way::Launcher, None);
        }
        for order in &decision.restarts {
            order.workloads.iter().for_each(|owner| restart(owner));
            let workloads = order.workloads.len() as u32;
            pipeline.metrics.control.0.lock().count_restarts(&order.key, workloads);
            self.controller.restarted(order, Restarted { workloads, ..Restarted::default() }, now.wall);
        }

        let (status, ended) = (self.status(&clients), std::mem::take(&mut self.controller.ended));
        let (stance, open) = (Some(status.state), status.caps.iter().flat_map(|own| own.open.clone()).collect());
        pipeline.metrics.control.0.lock().set(status, &ended);
        pipeline
            .oversight
            .note_control(ControlUpdate { mode: stance, open, ended, notes: decision.notes }, &pipeline.origin);
    }

    fn status(&self, clients: &[Seen]) -> Status {
        let client = |seen: &Seen| ClientStatus {
            pid: seen.process.pid,
            tenant: seen.tenant().to_owned(),
            workload: seen.owner.workload.to_string(),
            spot: seen.spot.clone(),
            scope: None,
            limits: self.limits(seen.process.pid),
            reachable: true,
        };
        Status {
            state: if self.pause.is_some() { EffectiveMode::Paused } else { EffectiveMode::Enforce },
            pause: self.pause.clone(),
            caps: self.controller.outlines(),
            clients: clients.iter().map(client).collect(),
            ..Status::default()
        }
    }
}
