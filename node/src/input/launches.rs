//! What the CUDA shim in a process says of that process's kernel launches. A tenant can forge all of it but `holds`.

use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use serde::{Deserialize, Serialize};

use super::reading::ProcessId;

/// What one process has done on one device since its last report. A process that does nothing is reported too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchReport {
    /// The process, as the kernel's credentials name it.
    pub process: ProcessId,
    /// The process's workload, as /proc shows it.
    pub sender: Arc<Owner>,
    /// The UUID of a GPU or of a MIG instance, without the `GPU-` or `MIG-` before it.
    pub device: Arc<str>,
    pub uptime_ms: i64,
    /// The number of kernels and graphs that it has launched.
    pub launches: u64,
    /// Those launches by a hash of their kernel and grid. Buckets without any are left out.
    pub mix: Vec<(u8, u64)>,
    /// The process's state at random instants, the oldest first.
    pub ticks: Vec<Tick>,
    /// The spans of uptime in which the exporter had ordered the process held, by a probe or by a duty cycle. They are
    /// in microseconds and in order. They do not overlap, and they cover the time up to `uptime_ms`.
    pub holds: Vec<Range<i64>>,
    /// Whether the process would obey an order. One that uses several GPUs or NCCL does so only if that is configured.
    pub is_paceable: bool,
    /// Whether this is the last report, because the process has ended or has hung up.
    pub is_last: bool,
}

/// A process at one instant. Each count is for the time since the tick before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    /// The uptime, in microseconds.
    pub at_us: i64,
    pub launches: u32,
    /// The length of the bursts that have ended in a wait. A burst lasts from a launch that finds no work outstanding
    /// until the process has waited for all its work. For a server, that is one request or one batch.
    pub burst_us: u32,
    /// The number of launches in those bursts.
    pub burst_launches: u32,
    /// The time for which the shim held launches back.
    pub held_us: u32,
    /// Whether the process had work outstanding on the device, if its driver can tell.
    pub is_outstanding: Option<bool>,
    pub timing: Option<Timing>,
}

/// How long one sampled kernel or graph took on the device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// A hash of the kernel and its grid, or of the graph. It means something only within one process.
    pub key: u32,
    pub duration_ns: u64,
}
