//! One workload's running totals on one device.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::usage::record::{Basis, Measure, Owner, Record};
use gpuledger_model::workload::Attribute;

use super::device::{Quantity, figures};
use super::launches::ReportedCounters;

/// The measures that have series by workload, besides held time.
const MEASURES: [Measure; 3] = [Measure::Active, Measure::SmActive, Measure::TensorActive];

/// The values of a workload's labels: its tenant, kind, namespace, name and container.
pub(super) type Labels = [String; 5];

pub(super) fn labels(tenant: &str, owner: &Owner) -> Labels {
    let workload = &owner.workload;
    let namespace = workload.get(Attribute::Namespace).unwrap_or_default();
    let container = workload.get(Attribute::Container).unwrap_or_default();
    [tenant, workload.kind.into(), namespace, workload.name(), container].map(str::to_owned)
}

/// One workload's series on one device.
#[derive(Debug)]
pub(super) struct WorkloadTotals {
    pub owner: Arc<Owner>,
    /// The uptime at which its series began.
    pub since_ms: i64,
    pub used_at_ms: i64,
    pub counters: BTreeMap<(Quantity, Basis), u128>,
    pub memory_bytes: Option<u64>,
    pub reported: ReportedCounters,
}

impl WorkloadTotals {
    pub fn new(owner: Arc<Owner>, since_ms: i64) -> Self {
        Self {
            owner,
            since_ms,
            used_at_ms: 0,
            counters: BTreeMap::new(),
            memory_bytes: None,
            reported: BTreeMap::new(),
        }
    }

    /// The count includes the workload's one `_info` series.
    pub fn series_count(&self) -> usize {
        self.counters.len() + self.reported.len() + usize::from(self.memory_bytes.is_some()) + 1
    }

    pub fn add(&mut self, owner: &Arc<Owner>, record: &Record, now_ms: i64) {
        self.owner = owner.clone();
        self.used_at_ms = now_ms;
        for (quantity, figure) in figures(record, &MEASURES) {
            *self.counters.entry((quantity, figure.basis)).or_default() += u128::from(figure.amount);
        }
        if let Some(bytes) = record.memory_peak_bytes {
            *self.memory_bytes.get_or_insert(0) += bytes;
        }
    }
}
