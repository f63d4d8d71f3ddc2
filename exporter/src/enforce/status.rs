//! The control loop as an operator and a scrape see it.

use std::path::PathBuf;

use gpuledger_model::finding::control::Pause;
use serde::{Deserialize, Serialize};

use crate::control::{Outline, Record, Spot};
use crate::mps::{Limits, Scope};

/// What the loop does now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Stance {
    Enforce,
    DryRun,
    /// A dry run, on the aggregator's order.
    Paused,
    /// By `control restore`, or for want of a journal.
    SwitchedOff,
    #[default]
    Off,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: Stance,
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
