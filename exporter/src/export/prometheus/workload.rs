//! One workload's running totals on one device.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::usage::record::{Basis, Measure, Owner, Record};
use gpuledger_model::workload::Attribute;

use super::device::Quantity;

/// The tenant, and the workload's kind, namespace, name and container.
pub(super) type Labels = [String; 5];

#[derive(Debug)]
pub(super) struct WorkloadTotals {
    pub owner: Arc<Owner>,
    pub since_ms: i64,
    pub used_at_ms: i64,
    pub counters: BTreeMap<(Quantity, Basis), u128>,
    pub memory_bytes: Option<u64>,
}

pub(super) fn labels(tenant: &str, owner: &Owner) -> Labels {
    let (workload, get) = (&owner.workload, |attribute| owner.workload.get(attribute).unwrap_or_default());
    [tenant, workload.kind.into(), get(Attribute::Namespace), workload.name(), get(Attribute::Container)]
        .map(str::to_owned)
}

impl WorkloadTotals {
    pub fn new(owner: Arc<Owner>, since_ms: i64) -> Self {
        Self { owner, since_ms, used_at_ms: 0, counters: BTreeMap::new(), memory_bytes: None }
    }

    /// With its `_info`.
    pub fn series_count(&self) -> usize {
        self.counters.len() + usize::from(self.memory_bytes.is_some()) + 1
    }

    pub fn add(&mut self, owner: &Arc<Owner>, record: &Record, now_ms: i64) {
        (self.owner, self.used_at_ms) = (owner.clone(), now_ms);
        let rungs =
            [Measure::Active, Measure::SmActive, Measure::TensorActive].map(|own| (Some(own), record.figures[own]));
        for (quantity, figure) in [(None, Some(record.held))].into_iter().chain(rungs) {
            if let Some(figure) = figure {
                *self.counters.entry((quantity, figure.basis)).or_default() += u128::from(figure.amount);
            }
        }
        self.memory_bytes = self.memory_bytes.into_iter().chain(record.memory_peak_bytes).reduce(|a, b| a + b);
    }
}
