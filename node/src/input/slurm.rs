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
    /// Empty if the configuration does not say, which stands for all GPUs.
    pub configured: Vec<ConfiguredGpu>,
    /// Other indexes of the node whose UUIDs are known.
    pub known: Vec<(u32, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConfiguredGpu {
    /// In lower case.
    pub gres_type: Option<String>,
    /// What its files stand for. `None` leaves it to `AutoDetect`.
    pub device: Option<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AutoDetect {
    Nvml,
    Nvidia,
}
