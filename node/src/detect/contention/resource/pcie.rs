//! All of a board's workloads share its PCIe link, whatever their MIG instances.

use gpuledger_model::finding::contention::Resource;

use super::Conditions;

/// The bytes a second that one lane carries in one direction, for each generation from the first.
const LANE_RATES: [f64; 6] = [0.25e9, 0.5e9, 0.985e9, 1.969e9, 3.938e9, 7.563e9];
/// The part of that which is left after the packet headers.
const PAYLOAD: f64 = 0.82;

/// Returns the bytes a second that the link can carry in one direction.
pub fn achievable(generation: f64, width: f64) -> Option<f64> {
    let lane_rate = LANE_RATES.get((generation as usize).checked_sub(1)?)?;
    Some(lane_rate * width * PAYLOAD).filter(|&bytes| bytes > 0.0)
}

pub(super) fn detect(conditions: Conditions) -> Option<Resource> {
    conditions.fills_link(|counters| counters.pcie).then_some(Resource::Pcie)
}
