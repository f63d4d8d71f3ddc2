//! All of a board's workloads share its PCIe link, whatever their MIG instances.

use gpuledger_model::finding::contention::Resource;

use super::Case;

/// Bytes a second of one lane in one direction, from the first generation on.
const LANES: [f64; 6] = [0.25e9, 0.5e9, 0.985e9, 1.969e9, 3.938e9, 7.563e9];
/// What packet headers leave.
const PAYLOAD: f64 = 0.82;

/// Bytes a second in one direction.
pub fn achievable(generation: f64, width: f64) -> Option<f64> {
    Some(LANES.get((generation as usize).checked_sub(1)?)? * width * PAYLOAD).filter(|&bytes| bytes > 0.0)
}

pub(super) fn detect(case: Case) -> Option<Resource> {
    case.fills_link(|own| own.pcie).then_some(Resource::Pcie)
}
