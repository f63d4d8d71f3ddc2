//! MPS clients compete for the SMs of their slice.

use gpuledger_model::finding::contention::Resource;

use super::{Case, Reach};

pub(super) fn detect(case: Case) -> Option<Resource> {
    // Measured harm needs less to explain it. One small kernel makes a GPU "busy", so that counts only without SM counters.
    let (least_sm, least_busy) = if case.excess.is_some() { (0.5, 0.75) } else { (0.75, 0.9) };
    let is_loaded = case.now.sm.map_or(case.now.busy > Some(least_busy), |sm| sm > least_sm);
    (case.reach == Reach::Slice && case.under_mps && is_loaded).then_some(Resource::Sm)
}
