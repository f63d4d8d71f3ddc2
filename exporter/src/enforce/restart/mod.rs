//! The ways to have a workload restarted. Each is checked while nothing has been touched.

mod hook;
mod job;

use std::collections::BTreeSet;
use std::path::PathBuf;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::workload::{Workload, WorkloadKind};
use gpuledger_node::control::Key;
use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

use self::hook::Hook;
use self::job::Requeue;
use crate::collect::kubernetes::Eviction;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Intent {
    pub key: Key,
    pub workload: Workload,
    pub plan: Plan,
    /// Its clients when it was checked, and their daemons.
    pub processes: Vec<ProcessId>,
    pub pipes: BTreeSet<PathBuf>,
    /// A client may have been terminated.
    pub has_begun: bool,
    /// The PIDs of those whose termination has been answered.
    pub terminated: Vec<u32>,
    pub tries: u32,
    /// Of the last try.
    pub at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Plan {
    Evict(Eviction),
    Requeue(Requeue),
    Hook(Hook),
}

impl Plan {
    pub fn check(workload: &Workload, key: &Key, clients: &[ProcessId], config: &Config) -> Result<Plan, String> {
        let across_nodes = config.tenants.consent(&key.tenant).is_some_and(|own| own.restart_across_nodes);
        match workload.kind {
            WorkloadKind::Pod => Eviction::check(workload, across_nodes, config).map(Plan::Evict),
            WorkloadKind::SlurmJob => Requeue::check(workload, across_nodes, config).map(Plan::Requeue),
            _ => Hook::check(workload, key, clients, config).map(Plan::Hook),
        }
    }

    /// It signals the workload, so none of its MPS clients may be live.
    pub fn carry_out(&self, config: &Config) -> Result<(), String> {
        match self {
            Plan::Evict(eviction) => eviction.carry_out(config),
            Plan::Requeue(requeue) => requeue.carry_out(config),
            Plan::Hook(hook) => hook.carry_out(config),
        }
    }

    /// False where carrying it out could hit a successor. An eviction names its pod's UID, and never does.
    pub fn is_outstanding(&self, config: &Config) -> bool {
        if let Plan::Requeue(requeue) = self { requeue.is_outstanding(config) } else { true }
    }
}
