//! A workload that waits for its own CPU or storage is slow whatever its GPU's neighbours do.

use gpuledger_model::finding::contention::Resource;

use super::Counters;

/// A workload is starved if it waits for this share of the time.
const MIN_STARVED_WAIT: f64 = 0.2;
/// A share of waiting counts as at most this, so that the slowdown which it explains stays finite.
const MAX_WAIT: f64 = 0.95;
/// With a share of the GPU's time in this range, a workload is working but leaves the GPU waiting.
const UNDERFED_ACTIVITY: std::ops::Range<f64> = 0.02..0.6;

/// Returns the share of the time that the workload waits for CPU or for I/O, whichever is larger.
pub fn wait(counters: &Counters) -> f64 {
    counters.cpu_wait.into_iter().chain(counters.io_wait).fold(0.0, f64::max).min(MAX_WAIT)
}

/// Returns the logarithm of the slowdown that more waiting could account for.
pub fn explains(before: &Counters, now: &Counters) -> f64 {
    ((1.0 - wait(before)) / (1.0 - wait(now))).ln().max(0.0)
}

/// Returns what the workload is starved of, if anything.
pub fn detect(now: &Counters) -> Option<Resource> {
    (wait(now) >= MIN_STARVED_WAIT).then_some(if now.io_wait > now.cpu_wait { Resource::Io } else { Resource::Cpu })
}

/// Returns whether the GPU has time to spare. Without progress reports, that is the only sign that waiting does harm.
pub fn leaves_gpu_waiting(activity: Option<f64>) -> bool {
    activity.is_some_and(|activity| UNDERFED_ACTIVITY.contains(&activity))
}
