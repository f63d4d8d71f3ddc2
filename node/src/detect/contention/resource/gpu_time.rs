//! Time-sliced workloads take turns, so each waits for the others' kernels.

use gpuledger_model::finding::contention::Resource;

use super::{Case, Reach};

pub(super) fn detect(case: Case) -> Option<Resource> {
    // A request can wait for its turn on a GPU that is far from full.
    let least = if case.excess.is_some() { 0.5 } else { 0.9 };
    (case.reach == Reach::Slice && !case.under_mps && case.now.busy > Some(least)).then_some(Resource::GpuTime)
}
