//! One device's running totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::config;
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Record, Sharing};
use gpuledger_model::usage::span::{Device, Span};
use strum::VariantArray;

use super::Latest;
use super::launches::ReportedCounters;
use super::series_limit::SeriesLimit;
use super::workload::{self, WorkloadTotals};

/// What a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Quantity {
    Held,
    Measured(Measure),
}

impl Quantity {
    /// Converts an amount from the records' units: energy to joules, and anything else to GPU-seconds.
    pub fn in_base_unit(self, amount: u128) -> f64 {
        let per_unit = if self == Quantity::Measured(Measure::Energy) { 1e3 } else { PART_MS_PER_GPU_SECOND as f64 };
        amount as f64 / per_unit
    }
}

/// Returns the record's held time, and then each of these measures that it has.
pub(super) fn figures(record: &Record, measures: &[Measure]) -> impl Iterator<Item = (Quantity, Figure)> {
    let measured = measures.iter().filter_map(|&measure| Some((Quantity::Measured(measure), record.figures[measure]?)));
    std::iter::once((Quantity::Held, record.held)).chain(measured)
}

/// A device's last reading, and all the time that it has booked since the start.
#[derive(Debug)]
pub(super) struct DeviceTotals {
    pub latest: Latest,
    pub limit: SeriesLimit,
    pub tenants: BTreeMap<String, TenantTotals>,
    pub workloads: BTreeMap<workload::Labels, WorkloadTotals>,
    /// What no tenant held, by its state, such as `idle`.
    pub unheld: BTreeMap<(Quantity, &'static str), u128>,
}

/// One tenant's series on one device.
#[derive(Debug, Default)]
pub(super) struct TenantTotals {
    pub used_at_ms: i64,
    /// The key has the slice's profile in its third place.
    pub counters: BTreeMap<(Quantity, Sharing, Arc<str>, Basis), u128>,
    /// By sharing mode and profile. A series that the latest reading lacks is `None`, and keeps its room.
    pub memory_bytes: BTreeMap<(Sharing, Arc<str>), Option<u64>>,
    /// The number of XIDs, by code.
    pub xids: BTreeMap<String, u64>,
    pub reported: ReportedCounters,
}

impl TenantTotals {
    pub fn series_count(&self) -> usize {
        self.counters.len() + self.memory_bytes.len() + self.xids.len() + self.reported.len()
    }
}

impl DeviceTotals {
    pub fn new(device: Device) -> Self {
        Self {
            latest: Latest::new(device),
            limit: SeriesLimit::default(),
            tenants: BTreeMap::new(),
            workloads: BTreeMap::new(),
            unheld: BTreeMap::new(),
        }
    }

    pub fn uuid(&self) -> &str {
        self.latest.device.uuid.as_str()
    }

    /// Adds what the latest reading has booked, and expires the series that have gone out of use.
    pub fn add_span(&mut self, span: &Span, settings: &config::Meter) {
        self.clear_memory();
        let tenants = span.records.iter().filter_map(|record| record.holder.owner()?.tenant.as_ref());
        let previous_ms = self.latest.read_at_ms - (span.end - span.start);
        self.make_room(tenants.map(|tenant| tenant.name.as_str()), previous_ms);
        for record in &span.records {
            self.add_record(record, settings.workload_series);
        }

        let since_ms = self.latest.read_at_ms - settings.series_expiry.as_millis() as i64;
        self.workloads.retain(|_, workload| settings.workload_series && workload.used_at_ms >= since_ms);
        // A tenant's series go together, so that no sum of them falls while it still uses the device.
        self.tenants.retain(|_, tenant| tenant.used_at_ms >= since_ms);
        self.trim_workloads();
    }

    pub fn count_xid(&mut self, tenant: &str, code: u32) {
        let code = code.to_string();
        let totals = self.totals_for(tenant, |totals| totals.xids.contains_key(&code));
        *totals.xids.entry(code).or_default() += 1;
    }

    /// Memory is a gauge, which each reading sums afresh.
    fn clear_memory(&mut self) {
        for bytes in self.tenants.values_mut().flat_map(|tenant| tenant.memory_bytes.values_mut()) {
            *bytes = None;
        }
        for workload in self.workloads.values_mut() {
            workload.memory_bytes = None;
        }
    }

    fn add_record(&mut self, record: &Record, has_workload_series: bool) {
        if let Holder::Workload(owner, sharing) = &record.holder
            && let Some(tenant) = &owner.tenant
        {
            if has_workload_series {
                let now_ms = self.latest.read_at_ms;
                let entry = self.workloads.entry(workload::labels(&tenant.name, owner));
                entry.or_insert_with(|| WorkloadTotals::new(owner.clone(), now_ms)).add(owner, record, now_ms);
            }
            self.add_to_tenant(&tenant.name, *sharing, record);
        } else {
            for (quantity, figure) in figures(record, Measure::VARIANTS) {
                *self.unheld.entry((quantity, record.holder.state())).or_default() += u128::from(figure.amount);
            }
        }
    }

    fn add_to_tenant(&mut self, tenant: &str, sharing: Sharing, record: &Record) {
        let profile = &record.slice.profile;
        for (quantity, Figure { amount, basis }) in figures(record, Measure::VARIANTS) {
            // Memory is shown as a gauge of bytes, and not summed over time.
            if quantity == Quantity::Measured(Measure::Memory) {
                continue;
            }
            let key = (quantity, sharing, profile.clone(), basis);
            let totals = self.totals_for(tenant, |totals| totals.counters.contains_key(&key));
            *totals.counters.entry(key).or_default() += u128::from(amount);
        }
        if let Some(bytes) = record.memory_peak_bytes {
            let key = (sharing, profile.clone());
            let totals = self.totals_for(tenant, |totals| totals.memory_bytes.contains_key(&key));
            *totals.memory_bytes.entry(key).or_default().get_or_insert(0) += bytes;
        }
    }
}
