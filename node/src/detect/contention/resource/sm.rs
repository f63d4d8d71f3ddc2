//! MPS clients compete for the SMs of their slice.

use gpuledger_model::finding::contention::Resource;

use super::{Conditions, Proximity};

/// The values above which the SMs count as loaded.
struct Thresholds {
    sm: f64,
    /// One small kernel makes a GPU busy, so this is used only where there is no SM counter.
    busy: f64,
}

const LOADED: Thresholds = Thresholds { sm: 0.75, busy: 0.9 };
/// Less is enough to explain a slowdown that is measured.
const LOADED_IF_MEASURED: Thresholds = Thresholds { sm: 0.5, busy: 0.75 };

pub(super) fn detect(conditions: Conditions) -> Option<Resource> {
    let thresholds = if conditions.excess.is_some() { LOADED_IF_MEASURED } else { LOADED };
    let is_loaded = conditions.now.sm.map_or(conditions.now.busy > Some(thresholds.busy), |sm| sm > thresholds.sm);
    (conditions.proximity == Proximity::Slice && conditions.under_mps && is_loaded).then_some(Resource::Sm)
}
