//! The state of enforcement, as `control status` and a scrape see it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuledger_model::finding::control::Pause;
use gpuledger_model::time::{Timestamp, rfc3339};
use gpuledger_node::control::{ActionRecord, CapKey, CapSummary, EffectiveMode, SliceId};
use serde::{Deserialize, Serialize};

use super::mps::{Limits, Scope};

/// All that the enforcement thread publishes: its present state, and what it has done since the exporter started.
#[derive(Debug, Default)]
pub struct ControlStatus {
    /// This is `None` until control has taken its first step.
    pub current: Option<Status>,
    /// The actions that have ended, by tenant, GPU, step and outcome. Only a configured tenant, or one that an
    /// operator names, has any.
    pub actions: BTreeMap<[String; 4], u64>,
    /// The workloads that were restarted, by tenant and GPU.
    pub restarts: BTreeMap<[String; 2], u32>,
}

impl ControlStatus {
    pub(super) fn set(&mut self, status: Status, ended: &[ActionRecord]) {
        for ActionRecord { gpu_uuid, action, .. } in ended {
            let labels =
                [action.tenant.clone(), gpu_uuid.to_string(), action.step.to_string(), action.state().to_owned()];
            *self.actions.entry(labels).or_default() += 1;
        }
        self.current = Some(status);
    }

    pub(super) fn count_restarts(&mut self, key: &CapKey, workloads: u32) {
        *self.restarts.entry([key.tenant.clone(), key.slice_id.gpu.to_string()]).or_default() += workloads;
    }
}

/// The present state of enforcement. It is also the reply on the control socket, and what `control --json` prints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: EffectiveMode,
    pub pause: Option<Pause>,
    pub caps: Vec<CapSummary>,
    pub recent: Vec<ActionRecord>,
    /// Describes each daemon's setting that should have been restored and is not yet.
    pub unrestored: Vec<String>,
    pub problems: Vec<String>,
    pub daemons: Vec<DaemonStatus>,
    pub clients: Vec<ClientStatus>,
    pub limited_jobs: Vec<LimitedJobStatus>,
    /// The restarts that the command has ordered, in a reply to one.
    pub restarts: Vec<RestartStatus>,
}

/// A running workload that has an MPS limit from a cap.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LimitedJobStatus {
    pub tenant: String,
    pub workload: String,
    pub slice: SliceId,
    /// The limits of each of its limited clients.
    pub threads_percent: u32,
    pub memory_mib: Option<u64>,
    #[serde(with = "rfc3339")]
    pub since: Timestamp,
    /// Whether its tenant still has an MPS cap on the slice.
    pub is_capped: bool,
    /// Whether its tenant allows restarts.
    pub restartable: bool,
}

/// What came of an order to restart one workload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestartStatus {
    pub workload: String,
    pub failure: Option<String>,
}

/// One MPS control daemon, and whether it answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pipe_directory: PathBuf,
    pub protocol: Option<String>,
    pub failure: Option<String>,
}

/// One MPS client and its limits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientStatus {
    /// The client's PID on the host.
    pub pid: u32,
    pub tenant: String,
    pub workload: String,
    #[serde(rename = "spot")]
    pub slice: SliceId,
    pub scope: Option<Scope>,
    /// The limits that the client started under.
    pub limits: Limits,
    /// Whether a cap would apply to the client after a restart.
    pub reachable: bool,
}
