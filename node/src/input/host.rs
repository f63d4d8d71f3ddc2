//! What the kernel says of a workload's CPU and I/O, which shows whether it is working and whether it is starved.

use serde::{Deserialize, Serialize};

/// One look at a process and its cgroup. The times are cumulative seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostUse {
    /// The uptime at which these figures were read.
    pub read_at_ms: i64,
    /// The CPU time of the process itself.
    pub cpu: Option<f64>,
    /// A number that tells the process's cgroup from others.
    pub cgroup: Option<u64>,
    /// Time in which some task of the cgroup waited for a CPU, or was held back by its quota.
    pub cpu_wait: Option<f64>,
    pub io_wait: Option<f64>,
}
