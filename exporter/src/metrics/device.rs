//! One device's running totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::config;
use gpuledger_model::record::{Basis, Figure, Holder, Measure, Record, Sharing};
use gpuledger_model::span::{Device, Span};
use strum::VariantArray;

use super::workload::{self, WorkloadTotals};
use crate::reading::{Layout, Memory, Reading};

/// Held time (`None`), or another measure.
pub(super) type Quantity = Option<Measure>;

#[derive(Debug)]
pub(super) struct DeviceTotals {
    pub device: Device,
    pub read_at_ms: i64,
    /// By GPU instance id, which is empty for a whole device.
    pub memory: Vec<(String, Memory)>,
    pub tenants: BTreeMap<String, TenantTotals>,
    pub workloads: BTreeMap<workload::Labels, WorkloadTotals>,
    pub unheld: BTreeMap<(Quantity, &'static str), u128>,
}

#[derive(Debug, Default)]
pub(super) struct TenantTotals {
    pub used_at_ms: i64,
    pub counters: BTreeMap<(Quantity, Sharing, Arc<str>, Basis), u128>,
    pub memory_bytes: BTreeMap<(Sharing, Arc<str>), u64>,
}

impl DeviceTotals {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            read_at_ms: 0,
            memory: Vec::new(),
            tenants: BTreeMap::new(),
            workloads: BTreeMap::new(),
            unheld: BTreeMap::new(),
        }
    }

    pub fn record(&mut self, reading: &Reading, span: Option<&Span>, settings: &config::Meter) {
        self.read_at_ms = reading.uptime_ms;
        self.memory = match reading.board.as_ref().map(|board| &board.layout) {
            Some(Layout::Whole { memory, .. }) => memory.map(|memory| (String::new(), memory)).into_iter().collect(),
            Some(Layout::Mig { instances, .. }) => {
                instances.iter().filter_map(|instance| Some((instance.id.to_string(), instance.memory?))).collect()
            }
            None => Vec::new(),
        };
        let Some(span) = span else { return };
        self.tenants.values_mut().for_each(|tenant| tenant.memory_bytes.clear());
        self.workloads.values_mut().for_each(|workload| workload.memory_bytes = None);
        span.records.iter().for_each(|record| self.add(record, settings.workload_series));
        let expiry_ms = settings.series_expiry.as_millis() as i64;
        self.workloads.retain(|_, own| settings.workload_series && reading.uptime_ms - own.used_at_ms <= expiry_ms);
        // A tenant's series go together, so that no sum of them falls while it still uses the device.
        self.tenants.retain(|_, tenant| reading.uptime_ms - tenant.used_at_ms <= expiry_ms);
    }

    fn add(&mut self, record: &Record, by_workload: bool) {
        let measures = Measure::VARIANTS.iter().filter_map(|&measure| Some((Some(measure), record.figures[measure]?)));
        let figures = [(None, record.held)].into_iter().chain(measures);
        if let Holder::Workload(owner, sharing) = &record.holder
            && let Some(tenant) = &owner.tenant
        {
            if by_workload {
                let totals = self.workloads.entry(workload::labels(&tenant.name, owner));
                totals.or_insert_with(|| WorkloadTotals::new(owner.clone())).add(owner, record, self.read_at_ms);
            }
            let totals = self.tenants.entry(tenant.name.clone()).or_default();
            let profile = &record.slice.profile;
            totals.used_at_ms = self.read_at_ms;
            for (quantity, Figure { amount, basis }) in figures {
                *totals.counters.entry((quantity, *sharing, profile.clone(), basis)).or_default() += u128::from(amount);
            }
            if let Some(bytes) = record.memory_peak_bytes {
                *totals.memory_bytes.entry((*sharing, profile.clone())).or_default() += bytes;
            }
        } else {
            for (quantity, figure) in figures {
                *self.unheld.entry((quantity, record.holder.state())).or_default() += u128::from(figure.amount);
            }
        }
    }
}
