//! Time-sliced workloads take turns, so each waits for the others' kernels.

use gpuledger_model::finding::contention::Resource;

use super::{Conditions, Proximity};

/// The slice is loaded above this busy time.
const LOADED_BUSY: f64 = 0.9;
/// Less is enough to explain a measured slowdown, since a request can wait for its turn on a GPU that is far from full.
const LOADED_BUSY_IF_MEASURED: f64 = 0.5;

pub(super) fn detect(conditions: Conditions) -> Option<Resource> {
    let threshold = if conditions.excess.is_some() { LOADED_BUSY_IF_MEASURED } else { LOADED_BUSY };
    let takes_turns = conditions.proximity == Proximity::Slice && !conditions.under_mps;
    (takes_turns && conditions.now.busy > Some(threshold)).then_some(Resource::GpuTime)
}
