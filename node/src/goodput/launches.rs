//! Classifies a workload's held time by what the CUDA shim shows of it.
//!
//! Launches show whether a workload had work on the device, and sometimes why it had none. They never show whether the
//! work was of any use, so none of these states is an outcome.

use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::goodput::LaunchState;

use super::classifier::{Circumstances, SILENCE_TIMEOUT_WINDOWS};
use super::pending::PendingTime;
use crate::attribute::reported::HeldUse;
use crate::input::reading::ProcessId;

/// Returns the fraction of the interval that was in each state.
pub(super) fn classify(used: &HeldUse, circumstances: Circumstances) -> [(LaunchState, f64); 4] {
    let is_idle = used.quiet_ms > circumstances.window_ms;
    let is_stalled = used.quiet_ms > SILENCE_TIMEOUT_WINDOWS * circumstances.window_ms;
    let slowdown = circumstances.slowdown.filter(|_| !is_stalled).map_or(1.0, |slowdown| slowdown.max(1.0));
    let working = used.outstanding / slowdown;
    [
        (if is_stalled { LaunchState::Stall } else { LaunchState::Launching }, working),
        (LaunchState::Contention, used.outstanding - working),
        (LaunchState::Paced, used.paced),
        (if is_idle { LaunchState::Idle } else { LaunchState::Waiting }, 1.0 - used.outstanding - used.paced),
    ]
}

/// The time before the first launch of a workload that has been watched since it took its GPUs.
///
/// That time is startup only if the workload's first process turns out to have the shim. Otherwise it may have been
/// launching all along, unseen.
#[derive(Default)]
pub(super) struct Startup {
    first_process: Option<ProcessId>,
    /// The time that was held before any process launched, by quarter-hour.
    held: Option<Vec<(Timestamp, u64)>>,
}

impl Startup {
    pub fn note_processes(&mut self, processes: &[ProcessId]) {
        self.first_process = self.first_process.or(processes.first().copied());
    }

    /// Takes in an interval in which the workload has launched, and returns the time of startup once that is certain.
    pub fn finish(&mut self, used: &HeldUse, pending: &PendingTime) -> Option<Vec<(Timestamp, u64)>> {
        // A shim may have counted launches for a while before it could tell whether work was outstanding.
        let until_ms = used.first_launch_ms?.min(used.from_ms);
        let held = self.held.get_or_insert_with(|| pending.clone().take(until_ms));
        self.first_process.is_some_and(|first| used.processes.contains(&first)).then(|| std::mem::take(held))
    }
}
