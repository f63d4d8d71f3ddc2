//! Kernels that run at once share the memory bandwidth of their GPU instance. No MPS limit divides it.

use gpuledger_model::finding::contention::Resource;

use super::{Case, Reach};

pub(super) fn detect(case: Case) -> Option<Resource> {
    let at_once = case.reach == Reach::GpuInstance || (case.reach == Reach::Slice && case.under_mps);
    (at_once && case.now.dram > Some(0.75)).then_some(Resource::MemoryBandwidth)
}
