//! MPS clients compete for the SMs of their slice.

use gpuledger_model::contention::Resource;

use super::{Case, Reach};

pub(super) fn detect(case: Case) -> Option<Resource> {
    // One small kernel makes a GPU "busy", so that counts only without SM counters, or with harm to show for it.
    let busy = case.now.busy > Some(0.9) && case.now.sm.is_none_or(|sm| case.excess.is_some() && sm > 0.5);
    (case.reach == Reach::Slice && case.under_mps && (case.now.sm > Some(0.75) || busy)).then_some(Resource::Sm)
}
