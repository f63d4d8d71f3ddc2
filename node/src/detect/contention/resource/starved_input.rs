//! A workload that waits for its own CPU or storage is slow whatever its GPU's neighbours do.

use gpuledger_model::finding::contention::Resource;

use super::Counters;

/// Waiting for this share of the time is notable.
const LEAST_WAIT: f64 = 0.2;

pub fn wait(counters: &Counters) -> f64 {
    counters.cpu_wait.into_iter().chain(counters.io_wait).fold(0.0, f64::max).min(0.95)
}

/// The logarithm of the slowdown that more waiting could account for.
pub fn explains(before: &Counters, now: &Counters) -> f64 {
    ((1.0 - wait(before)) / (1.0 - wait(now))).ln().max(0.0)
}

pub fn detect(now: &Counters) -> Option<Resource> {
    (wait(now) >= LEAST_WAIT).then_some(if now.io_wait > now.cpu_wait { Resource::Io } else { Resource::Cpu })
}

/// Without progress, only a GPU that is left waiting bears it out.
pub fn leaves_gpu_waiting(activity: Option<f64>) -> bool {
    activity.is_some_and(|own| (0.02..0.6).contains(&own))
}
