//! Everything that a node can learn.

use gpuledger_model::config::Config;
use gpuledger_model::usage::span::Span;
use serde::{Deserialize, Serialize};

use crate::control::ControlUpdate;
use crate::input::driver::DriverState;
use crate::input::fault::Fault;
use crate::input::host::HostUse;
use crate::input::launches::LaunchReport;
use crate::input::progress::ProgressMessage;
use crate::input::reading::{ProcessId, Reading};
use crate::input::telemetry::Xid;
use crate::input::time::Now;
use crate::input::view::ViewSnapshot;

/// One thing that a node is told.
///
/// The variants up to [`Input::Tick`] come from the machine, and each is one line of a recording. The rest come from
/// the program that runs the node, and are never recorded.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// The driver has been opened or released, or it cannot be opened.
    Driver(DriverState),
    /// This is what the schedulers know, from now on.
    Views(Vec<ViewSnapshot>),
    /// A device has been read.
    Reading(Box<Reading>),
    /// These calls failed in one attempt to read the device with this index.
    Faults { index: u32, faults: Vec<Fault> },
    /// The driver has reported an error on a device.
    Xid(Xid),
    /// A workload has reported its progress, or has been scraped for it.
    Progress(ProgressMessage),
    /// The CUDA shim in a process has been read.
    Launches(Box<LaunchReport>),
    /// These are the CPU and I/O figures that [`Output::host_request`](super::Output::host_request) asked for.
    Host(Vec<(ProcessId, HostUse)>),
    /// The uptime has reached this many milliseconds. The node reviews its findings and flushes, if either is due.
    Tick(i64),

    /// Both clocks have been read, so that the node can notice a step of the wall clock.
    #[serde(skip)]
    Clock(Now),
    /// The configuration has been reloaded.
    #[serde(skip)]
    Config { config: Box<Config>, uptime_ms: i64 },
    /// The enforcement thread has carried out a decision.
    #[serde(skip)]
    Control(ControlUpdate),
    /// The node is to flush now, whether or not a flush is due.
    #[serde(skip)]
    Flush { uptime_ms: i64 },
    /// The node is to flush for the last time. Whatever the spool does not take is then lost.
    #[serde(skip)]
    Stop { uptime_ms: i64 },
    /// The spool has taken the last [`Flush`](super::Flush), except for these spans.
    #[serde(skip)]
    Spooled { unwritten: Vec<Span> },
}

impl Input {
    /// Returns the uptime at which the machine gave this input, if the input has one.
    pub fn uptime_ms(&self) -> Option<i64> {
        match self {
            Input::Reading(reading) => Some(reading.uptime_ms),
            Input::Xid(xid) => Some(xid.uptime_ms),
            Input::Progress(progress) => Some(progress.uptime_ms),
            Input::Launches(report) => Some(report.uptime_ms),
            Input::Tick(uptime_ms) => Some(*uptime_ms),
            _ => None,
        }
    }
}
