//! Which resource a slowdown, or the risk of one, comes through. Each detector has a file.

mod gpu_time;
mod memory_bandwidth;
pub(super) mod memory_capacity;
mod nvlink;
mod pcie;
mod sm;
pub(super) mod starved_input;
pub(super) mod throttling;

use gpuledger_model::finding::contention::Resource;

pub(super) use self::nvlink::achievable as nvlink_achievable;
pub(super) use self::pcie::achievable as pcie_achievable;
use super::window::{Counters, Reach};

/// The surroundings of a workload that has an active neighbour.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    /// From before the neighbour's move, if there was one.
    pub before: Option<&'a Counters>,
    pub now: &'a Counters,
    pub reach: Reach,
    pub under_mps: bool,
    /// The logarithm of the slowdown, where that is measured.
    pub excess: Option<f64>,
}

impl Case<'_> {
    /// A link hurts only a workload that uses it.
    fn fills_link(&self, link: fn(&Counters) -> Option<f64>) -> bool {
        link(self.now) > Some(0.8) && self.before.and_then(link).is_none_or(|before| before > 0.02)
    }
}

/// The narrower explanations come first, since a full link or a low clock also keeps the SMs busy.
pub(super) fn loaded(case: Case) -> Option<Resource> {
    [throttling::detect, pcie::detect, nvlink::detect, memory_bandwidth::detect, gpu_time::detect, sm::detect]
        .into_iter()
        .find_map(|detect| detect(case))
}
