//! Names the resource that a slowdown, or the risk of one, comes through. Each resource has a file.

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
use super::window::{Counters, Proximity};

/// A link is full above this part of what it can carry.
const FULL_LINK: f64 = 0.8;
/// A workload uses a link if the traffic was above this before its neighbour's change.
const MIN_LINK_USE: f64 = 0.02;

/// The surroundings of a workload that has an active neighbour.
#[derive(Clone, Copy)]
pub(super) struct Conditions<'a> {
    /// The counters before the neighbour's change, if there was one.
    pub before: Option<&'a Counters>,
    pub now: &'a Counters,
    /// What the workload shares with the neighbour.
    pub proximity: Proximity,
    pub under_mps: bool,
    /// The logarithm of the slowdown, where that is measured.
    pub excess: Option<f64>,
}

impl Conditions<'_> {
    /// Returns whether a link is full, and the workload may use it. A full link slows no other workload.
    fn fills_link(&self, link: fn(&Counters) -> Option<f64>) -> bool {
        link(self.now) > Some(FULL_LINK) && self.before.and_then(link).is_none_or(|before| before > MIN_LINK_USE)
    }
}

/// Returns the resource that is loaded. The narrower explanations come first, since a full link or a low clock also
/// keeps the SMs busy.
pub(super) fn loaded(conditions: Conditions) -> Option<Resource> {
    [throttling::detect, pcie::detect, nvlink::detect, memory_bandwidth::detect, gpu_time::detect, sm::detect]
        .into_iter()
        .find_map(|detect| detect(conditions))
}

/// Returns whether all of a board's workloads share the resource, whatever their MIG instances.
pub(crate) fn is_shared_by_board(resource: Resource) -> bool {
    matches!(resource, Resource::Pcie | Resource::Nvlink | Resource::Power | Resource::Thermal)
}
