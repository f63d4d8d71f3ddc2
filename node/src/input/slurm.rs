//! A GPU that Slurm has found by `AutoDetect`, and so names only by its place in a list.

use serde::{Deserialize, Serialize};

use super::view::Target;

/// One of Slurm's indexes, with all that is needed to follow it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DetectedGpu {
    pub index: u32,
    /// The type that slurmctld gave for it, in lower case.
    pub gres_type: Option<String>,
    pub plugin: AutoDetect,
    /// The GPUs in Slurm's configuration. If it lists none, Slurm has all of them.
    pub configured: Vec<ConfiguredGpu>,
    /// Other indexes of the node whose UUIDs are known.
    pub known: Vec<(u32, String)>,
}

/// One GPU as Slurm's configuration describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConfiguredGpu {
    /// Its type, in lower case.
    pub gres_type: Option<String>,
    /// The slice that its device files name. `None` leaves that to `AutoDetect`.
    pub device: Option<Target>,
}

/// The plugin with which Slurm finds GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AutoDetect {
    Nvml,
    Nvidia,
}
