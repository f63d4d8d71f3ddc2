//! All of a board's workloads share its NVLinks.

use gpuledger_model::finding::contention::Resource;

use super::Conditions;

/// The part of a link's raw rate that is left after the flit headers.
const PAYLOAD: f64 = 0.85;

/// Returns the bytes a second that the links can carry in one direction. A link's raw rate is 25 GB/s from Volta to
/// Hopper, and twice that on Blackwell.
pub fn achievable(model: &str, links_up: usize) -> Option<f64> {
    let per_link = if ["B100", "B200", "B300"].iter().any(|name| model.contains(name)) { 50e9 } else { 25e9 };
    (links_up > 0).then_some(links_up as f64 * per_link * PAYLOAD)
}

pub(super) fn detect(conditions: Conditions) -> Option<Resource> {
    conditions.fills_link(|counters| counters.nvlink).then_some(Resource::Nvlink)
}
