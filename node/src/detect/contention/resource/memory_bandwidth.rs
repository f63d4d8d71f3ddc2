//! Kernels that run at once share the memory bandwidth of their GPU instance. No MPS limit divides it.

use gpuledger_model::finding::contention::Resource;

use super::{Conditions, Proximity};

/// The memory is loaded above this DRAM activity.
const LOADED_DRAM: f64 = 0.75;

pub(super) fn detect(conditions: Conditions) -> Option<Resource> {
    let run_at_once = conditions.proximity == Proximity::GpuInstance
        || (conditions.proximity == Proximity::Slice && conditions.under_mps);
    (run_at_once && conditions.now.dram > Some(LOADED_DRAM)).then_some(Resource::MemoryBandwidth)
}
