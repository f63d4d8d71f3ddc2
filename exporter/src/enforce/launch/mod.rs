//! What `gpuledger-exporter run` asks and is told. A launcher in an old image talks to a new exporter, so these
//! messages only ever gain fields.

mod answer;
mod variables;

use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_node::control::Wanted;
use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

pub(super) use self::answer::Clerk;
pub use self::variables::variables;
use super::mps::Limits;
use super::settings::Place;

/// Marks a process that the launcher started, and so one whose restart would put it under a cap.
pub const MARK_VARIABLE: &str = "GPULEDGER_LAUNCHED";

/// It does not say who asks. The kernel does.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    /// The entries of `CUDA_VISIBLE_DEVICES`, or else of `NVIDIA_VISIBLE_DEVICES`.
    pub visible: Vec<String>,
    /// The asker is a task prolog, which ends before the task begins.
    pub for_another: bool,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub threads_percent: Option<u32>,
    /// By a device's UUID.
    pub memory_mib: Vec<(String, u64)>,
    pub namespace: Option<Namespace>,
}

/// A v3 namespace that has these limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub server: String,
    pub name: String,
    /// Its folder's device and inode, by which it is known under the asker's own mounts.
    pub inode: (u64, u64),
}

/// A cap that is in the journal.
#[derive(Clone)]
pub(super) struct Offer {
    pub wanted: Wanted,
    /// Where a daemon has been seen to hold it, and with which limits.
    pub places: Vec<(Place, Limits)>,
}

/// A process that has asked.
#[derive(Clone)]
pub(super) struct Launch {
    pub process: ProcessId,
    pub owner: Arc<Owner>,
    pub limits: Limits,
    pub sent_to: Option<Place>,
}

impl Place {
    fn folder(&self) -> Option<PathBuf> {
        Some(self.pipe.join(&self.scope.server).join(self.scope.namespace.as_ref()?))
    }
}
