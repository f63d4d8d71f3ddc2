//! The ways to restart a workload: evict a pod, requeue a Slurm job, or run the operator's hook. Each can be checked
//! before anything is touched.

mod hook;
mod job;

use std::collections::BTreeSet;
use std::path::PathBuf;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::workload::{Workload, WorkloadKind};
use gpuledger_node::control::CapKey;
use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

use self::hook::Hook;
use self::job::Requeue;
use crate::collect::kubernetes::Eviction;

/// The restart of one workload, and how far it has got.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RestartIntent {
    pub key: CapKey,
    pub workload: Workload,
    pub plan: RestartPlan,
    /// The workload's clients when it was checked.
    pub processes: Vec<ProcessId>,
    /// The pipe directories of those clients' daemons.
    pub pipes: BTreeSet<PathBuf>,
    /// Whether an operator ordered it, to free the workload of a limit. It then needs no enforcement to be on.
    #[serde(default)]
    pub is_ordered: bool,
    /// Whether a client may have been terminated.
    pub has_begun: bool,
    /// The PIDs of the clients whose termination is confirmed.
    pub terminated: Vec<u32>,
    pub tries: u32,
    /// The time of the last try.
    pub at: Timestamp,
}

/// How a workload will be restarted.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RestartPlan {
    Evict(Eviction),
    Requeue(Requeue),
    Hook(Hook),
}

impl RestartPlan {
    /// Chooses the way that suits the workload, and checks that it would work.
    pub fn prepare(
        workload: &Workload,
        key: &CapKey,
        clients: &[ProcessId],
        config: &Config,
    ) -> Result<RestartPlan, String> {
        let across_nodes = config.tenants.consent(&key.tenant).is_some_and(|consent| consent.restart_across_nodes);
        match workload.kind {
            WorkloadKind::Pod => Eviction::check(workload, across_nodes, config).map(RestartPlan::Evict),
            WorkloadKind::SlurmJob => Requeue::prepare(workload, across_nodes, config).map(RestartPlan::Requeue),
            _ => Hook::prepare(workload, key, clients, config).map(RestartPlan::Hook),
        }
    }

    /// Restarts the workload. This signals its processes, so none of its MPS clients may be live.
    pub fn carry_out(&self, config: &Config) -> Result<(), String> {
        match self {
            RestartPlan::Evict(eviction) => eviction.carry_out(config),
            RestartPlan::Requeue(requeue) => requeue.carry_out(config),
            RestartPlan::Hook(hook) => hook.carry_out(config),
        }
    }

    /// Whether the plan can be carried out without hitting a later run. An eviction always can, since it names the
    /// pod's UID.
    pub fn is_outstanding(&self, config: &Config) -> bool {
        if let RestartPlan::Requeue(requeue) = self { requeue.is_outstanding(config) } else { true }
    }
}
