//! What is known of the shim in the node's processes, as the metrics and `doctor` show it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The launcher keeps each user's copies of the shim in a folder whose name is this and the user's id.
pub const FOLDER_PREFIX: &str = "gpuledger-shim-";
/// Marks a process that the launcher was asked to give the shim, and could not. Its value is the [`LaunchOutcome`].
pub const PROBLEM_VARIABLE: &str = "GPULEDGER_LAUNCH_PROBLEM";

/// What came of the launcher's attempt to load the shim into a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LaunchOutcome {
    Loaded,
    /// The command would find no driver, or only the toolkit's stub of one.
    NoDriver,
    /// No folder could be written, or the shim would load from none.
    CannotLoad,
    /// The command would find the driver ahead of the shim.
    Bypassed,
    /// This also stands for an outcome that only a newer launcher knows.
    #[serde(other)]
    Other,
}

/// How much of its work the shim does in one process, and why not all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProcessState {
    Connected,
    NoShim,
    /// The shim is loaded, and has no connection to this exporter.
    NotConnected,
    /// The process was started with the shim, and has loaded the driver without it.
    Bypassed,
    LauncherFailed,
    BadPage,
    OtherVersion,
    UnknownDevice,
    /// The process is only observed, because it uses several GPUs.
    SeveralGpus,
    /// The process is only observed, because it uses NCCL.
    Nccl,
    /// The shim could not start its thread.
    NoThread,
    /// The driver cannot say whether work is outstanding.
    NoQueries,
    /// The driver cannot time a kernel.
    NoTiming,
    /// The process's files in /proc cannot be read, or have not been read yet.
    #[serde(other)]
    Unknown,
}

impl ProcessState {
    /// Whether somebody has meant the process to have the shim.
    pub fn shows_shim(self) -> bool {
        !matches!(self, ProcessState::NoShim | ProcessState::Unknown)
    }
}

/// One process that the driver lists, or whose shim is connected.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShimProcess {
    pub pid: u32,
    pub state: ProcessState,
}

/// The state of the shim on this node.
#[derive(Clone, Debug, Default)]
pub struct ShimStatus {
    /// This is empty while no process shows any sign of the shim.
    pub processes: Vec<ShimProcess>,
    /// The number of connections, by outcome.
    pub connections: BTreeMap<&'static str, u64>,
    /// The number of commands that the launcher was asked to give the shim.
    pub launches: BTreeMap<LaunchOutcome, u64>,
}
