//! All of a board's workloads share its NVLinks.

use gpuledger_model::finding::contention::Resource;

use super::Case;

/// What flit headers leave.
const PAYLOAD: f64 = 0.85;

/// Bytes a second in one direction. A link carries 25 GB/s from Volta to Hopper, and twice that on Blackwell.
pub fn achievable(model: &str, links_up: usize) -> Option<f64> {
    let each = if ["B100", "B200", "B300"].iter().any(|name| model.contains(name)) { 50e9 } else { 25e9 };
    (links_up > 0).then_some(links_up as f64 * each * PAYLOAD)
}

pub(super) fn detect(case: Case) -> Option<Resource> {
    case.fills_link(|own| own.nvlink).then_some(Resource::Nvlink)
}
