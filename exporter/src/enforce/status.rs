//! The control loop as an operator and a scrape see it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuledger_model::finding::control::Pause;
use gpuledger_node::control::{EffectiveMode, Key, Outline, Record, Spot};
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
    pub(super) fn set(&mut self, status: Status, ended: &[Record]) {
        for Record { gpu_uuid, action, .. } in ended {
            let labels =
                [action.tenant.clone(), gpu_uuid.to_string(), action.step.to_string(), action.state().to_owned()];
            *self.actions.entry(labels).or_default() += 1;
        }
        self.current = Some(status);
    }

    pub(super) fn count_restarts(&mut self, key: &Key, workloads: u32) {
        *self.restarts.entry([key.tenant.clone(), key.spot.gpu.to_string()]).or_default() += workloads;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: EffectiveMode,
    pub pause: Option<Pause>,
    pub caps: Vec<Outline>,
    pub recent: Vec<Record>,
    /// The daemons' settings that should have been put back and are not yet, in words.
    pub unrestored: Vec<String>,
    pub problems: Vec<String>,
    pub daemons: Vec<DaemonStatus>,
    pub clients: Vec<ClientStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pipe_directory: PathBuf,
    pub protocol: Option<String>,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientStatus {
    /// The host's.
    pub pid: u32,
    pub tenant: String,
    pub workload: String,
    pub spot: Spot,
    pub scope: Option<Scope>,
    /// Those that it started under.
    pub limits: Limits,
    /// A cap would reach its successor.
    pub reachable: bool,
}
