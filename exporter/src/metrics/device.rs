//! One device's running totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::config;
use gpuledger_model::record::{Basis, Figure, Holder, Measure, Record, Sharing};
use gpuledger_model::span::{Device, Span};
use strum::VariantArray;

use super::Latest;
use super::workload::{self, WorkloadTotals};

/// Held time (`None`), or another measure.
pub(super) type Quantity = Option<Measure>;

#[derive(Debug)]
pub(super) struct DeviceTotals {
    pub latest: Latest,
    pub tenants: BTreeMap<String, TenantTotals>,
    pub workloads: BTreeMap<workload::Labels, WorkloadTotals>,
    pub unheld: BTreeMap<(Quantity, &'static str), u128>,
}

#[derive(Debug, Default)]
pub(super) struct TenantTotals {
    pub since_ms: i64,
    pub used_at_ms: i64,
    pub counters: BTreeMap<(Quantity, Sharing, Arc<str>, Basis), u128>,
    pub memory_bytes: BTreeMap<(Sharing, Arc<str>), u64>,
    /// By code.
    pub xids: BTreeMap<String, u64>,
}

impl TenantTotals {
    pub fn series_count(&self) -> usize {
        self.counters.len() + self.memory_bytes.len() + self.xids.len()
    }
}

impl DeviceTotals {
    pub fn new(device: Device) -> Self {
        Self {
            latest: Latest::new(device),
            tenants: BTreeMap::new(),
            workloads: BTreeMap::new(),
            unheld: BTreeMap::new(),
        }
    }

    pub fn uuid(&self) -> &str {
        self.latest.device.uuid.as_str()
    }

    /// `span` is what the latest reading has booked.
    pub fn record(&mut self, span: &Span, settings: &config::Meter) {
        self.tenants.values_mut().for_each(|tenant| tenant.memory_bytes.clear());
        self.workloads.values_mut().for_each(|workload| workload.memory_bytes = None);
        span.records.iter().for_each(|record| self.add(record, settings.workload_series));
        let since_ms = self.latest.read_at_ms - settings.series_expiry.as_millis() as i64;
        self.workloads.retain(|_, own| settings.workload_series && own.used_at_ms >= since_ms);
        // A tenant's series go together, so that no sum of them falls while it still uses the device.
        self.tenants.retain(|_, tenant| tenant.used_at_ms >= since_ms);
    }

    pub fn tenant(&mut self, name: &str) -> &mut TenantTotals {
        let now_ms = self.latest.read_at_ms;
        let new = || TenantTotals { since_ms: now_ms, used_at_ms: now_ms, ..TenantTotals::default() };
        self.tenants.entry(name.to_owned()).or_insert_with(new)
    }

    fn add(&mut self, record: &Record, by_workload: bool) {
        let measures = Measure::VARIANTS.iter().filter_map(|&measure| Some((Some(measure), record.figures[measure]?)));
        let figures = [(None, record.held)].into_iter().chain(measures);
        if let Holder::Workload(owner, sharing) = &record.holder
            && let Some(tenant) = &owner.tenant
        {
            let now_ms = self.latest.read_at_ms;
            if by_workload {
                let totals = self.workloads.entry(workload::labels(&tenant.name, owner));
                totals.or_insert_with(|| WorkloadTotals::new(owner.clone(), now_ms)).add(owner, record, now_ms);
            }
            let totals = self.tenant(&tenant.name);
            let profile = &record.slice.profile;
            totals.used_at_ms = now_ms;
            for (quantity, Figure { amount, basis }) in
                figures.filter(|(quantity, _)| *quantity != Some(Measure::Memory))
            {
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
