//! The launcher's protocol: `gpuledger-exporter run` sends a request, and starts its command with the limits in the
//! response. A launcher in an old image may talk to a new exporter, so these messages only ever gain fields.

mod handler;
pub mod shim;
mod variables;

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_node::control::DesiredLimits;
use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

pub(super) use self::handler::LaunchHandler;
pub use self::variables::variables;
use super::limit_writer::Target;
use super::mps::Limits;
use crate::collect::shim::LaunchOutcome;

/// Marks a process that the launcher started, and so one whose restart would put it under a cap.
pub const MARK_VARIABLE: &str = "GPULEDGER_LAUNCHED";

/// The percentage of the threads that the launcher gave a process. It tells a cap from a limit that the job chose.
pub const CAP_VARIABLE: &str = "GPULEDGER_CAP_PERCENT";

/// The launcher's request for limits. It does not name its sender, since the kernel's credentials do that.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchRequest {
    /// The entries of `CUDA_VISIBLE_DEVICES`, or else of `NVIDIA_VISIBLE_DEVICES`.
    pub visible: Vec<String>,
    /// Whether the sender is a task prolog, which ends before the task begins.
    #[serde(rename = "for_another")]
    pub is_task_prolog: bool,
    /// What came of loading the CUDA shim, if the launcher was asked to.
    pub shim: Option<LaunchOutcome>,
}

/// The limits that the launcher is to start its command with. The default has none.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchResponse {
    pub threads_percent: Option<u32>,
    /// The memory limit on each device, by UUID.
    pub memory_mib: Vec<(String, u64)>,
    pub namespace: Option<Namespace>,
}

/// A v3 namespace that has the limits of the response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub server: String,
    pub name: String,
    /// The device and inode of its folder, by which the launcher recognises it under its own mounts.
    pub inode: (u64, u64),
}

/// A cap that is in the journal, and that the launcher may therefore hand out.
#[derive(Clone)]
pub(super) struct Offer {
    pub cap: DesiredLimits,
    /// Whether the tenant has a pace on the same slice. A process with the shim gets only that.
    pub is_also_paced: bool,
    /// The targets on which a daemon has confirmed the cap, each with its limits.
    pub targets: Vec<(Target, Limits)>,
}

/// The record of a process that has asked for its limits.
#[derive(Clone)]
pub(super) struct Launch {
    pub process: ProcessId,
    pub owner: Arc<Owner>,
    pub limits: Limits,
    /// The namespace that the process was told to join, if any.
    pub sent_to: Option<Target>,
}
