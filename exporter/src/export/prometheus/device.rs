//! One device's running totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::config;
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Record, Sharing};
use gpuledger_model::usage::span::{Device, Span};
use strum::VariantArray;

use super::Latest;
use super::bound::Bound;
use super::workload::{self, WorkloadTotals};

/// Held time (`None`), or another measure.
pub(super) type Quantity = Option<Measure>;

#[derive(Debug)]
pub(super) struct DeviceTotals {
    pub latest: Latest,
    pub bound: Bound,
    pub tenants: BTreeMap<String, TenantTotals>,
    pub workloads: BTreeMap<workload::Labels, WorkloadTotals>,
    pub unheld: BTreeMap<(Quantity, &'static str), u128>,
}

#[derive(Debug, Default)]
pub(super) struct TenantTotals {
    pub used_at_ms: i64,
    pub counters: BTreeMap<(Quantity, Sharing, Arc<str>, Basis), u128>,
    /// One that the latest reading lacks keeps its place.
    pub memory_bytes: BTreeMap<(Sharing, Arc<str>), Option<u64>>,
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
            bound: Bound::default(),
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
        self.tenants.values_mut().flat_map(|tenant| tenant.memory_bytes.values_mut()).for_each(|bytes| *bytes = None);
        self.workloads.values_mut().for_each(|workload| workload.memory_bytes = None);
        self.make_room(span.records.iter().filter_map(|own| Some(own.holder.owner()?.tenant.as_ref()?.name.as_str())));
        span.records.iter().for_each(|record| self.add(record, settings.workload_series));
        let since_ms = self.latest.read_at_ms - settings.series_expiry.as_millis() as i64;
        self.workloads.retain(|_, own| settings.workload_series && own.used_at_ms >= since_ms);
        // A tenant's series go together, so that no sum of them falls while it still uses the device.
        self.tenants.retain(|_, tenant| tenant.used_at_ms >= since_ms);
        self.trim_workloads();
    }

    pub fn count_xid(&mut self, tenant: &str, code: u32) {
        let code = code.to_string();
        *self.totals_for(tenant, |own| own.xids.contains_key(&code)).xids.entry(code).or_default() += 1;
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
            let profile = &record.slice.profile;
            for (quantity, Figure { amount, basis }) in figures.filter(|own| own.0 != Some(Measure::Memory)) {
                let key = (quantity, *sharing, profile.clone(), basis);
                let totals = self.totals_for(&tenant.name, |own| own.counters.contains_key(&key));
                *totals.counters.entry(key).or_default() += u128::from(amount);
            }
            if let Some(bytes) = record.memory_peak_bytes {
                let key = (*sharing, profile.clone());
                let totals = self.totals_for(&tenant.name, |own| own.memory_bytes.contains_key(&key));
                let total = totals.memory_bytes.entry(key).or_default();
                *total = Some(total.unwrap_or(0) + bytes);
            }
        } else {
            for (quantity, figure) in figures {
                *self.unheld.entry((quantity, record.holder.state())).or_default() += u128::from(figure.amount);
            }
        }
    }
}
