//! The running totals of what the CUDA shims report on a device, and their series.

use std::collections::BTreeMap;
use std::fmt;

use gpuledger_model::config;
use gpuledger_node::step::LaunchGain;
use gpuledger_service::metrics::Sink;

use super::catalogue::*;
use super::device::{DeviceTotals, Quantity};
use super::usage::{tenants, workloads};
use super::workload::{self, WorkloadTotals};

/// What a counter of the shim's reports counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reported {
    Launches,
    BusyPartMs,
    PacedMicroseconds,
}

/// The counters of one tenant or one workload. One that no shim has reported on is absent.
pub(super) type ReportedCounters = BTreeMap<Reported, u128>;

fn in_base_unit(counters: &ReportedCounters, wanted: Reported) -> Option<f64> {
    let amount = *counters.get(&wanted)?;
    Some(match wanted {
        Reported::Launches => amount as f64,
        Reported::BusyPartMs => Quantity::Held.in_base_unit(amount),
        Reported::PacedMicroseconds => amount as f64 / 1e6,
    })
}

impl DeviceTotals {
    /// The tenant need not hold any of the device, since a short program can end between two readings.
    pub fn add_launches(&mut self, gain: &LaunchGain, settings: &config::Meter) {
        let Some(tenant) = &gain.owner.tenant else { return };
        let amounts = [
            (Reported::Launches, gain.launches),
            (Reported::BusyPartMs, gain.busy),
            (Reported::PacedMicroseconds, gain.paced_us),
        ];
        let mut has_new_series = false;
        for (counted, amount) in amounts {
            let Some(amount) = amount.map(u128::from) else { continue };
            let totals = self.totals_for(&tenant.name, |totals| totals.reported.contains_key(&counted));
            has_new_series |= !totals.reported.contains_key(&counted);
            *totals.reported.entry(counted).or_default() += amount;

            if settings.workload_series {
                let now_ms = self.latest.read_at_ms;
                let entry = self.workloads.entry(workload::labels(&tenant.name, &gain.owner));
                let totals = entry.or_insert_with(|| WorkloadTotals::new(gain.owner.clone(), now_ms));
                totals.used_at_ms = now_ms;
                has_new_series |= !totals.reported.contains_key(&counted);
                *totals.reported.entry(counted).or_default() += amount;
            }
        }
        if has_new_series {
            self.trim_workloads();
        }
    }
}

pub(super) fn encode(sink: &mut impl Sink, devices: &[&DeviceTotals]) -> fmt::Result {
    for (wanted, by_tenant, by_workload) in [
        (Reported::Launches, TENANT_LAUNCHES, WORKLOAD_LAUNCHES),
        (Reported::BusyPartMs, TENANT_REPORTED_BUSY, WORKLOAD_REPORTED_BUSY),
        (Reported::PacedMicroseconds, TENANT_PACED, WORKLOAD_PACED),
    ] {
        let series =
            tenants(devices).filter_map(|(labels, totals)| Some((labels, in_base_unit(&totals.reported, wanted)?)));
        by_tenant.encode(sink, series)?;
        let series =
            workloads(devices).filter_map(|(labels, totals)| Some((labels, in_base_unit(&totals.reported, wanted)?)));
        by_workload.encode(sink, series)?;
    }
    Ok(())
}
