//! Writes the running totals out as series.

use std::fmt;

use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::record::Measure;
use gpuledger_service::metrics::{Sink, encode_findings};
use gpuledger_service::threads::lock;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use strum::VariantArray;

use super::catalogue::*;
use super::device::{DeviceTotals, Quantity, TenantTotals};
use super::status::Condition;
use super::{Latest, Metrics, State, hardware, holders};
use crate::system::clock;

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.write(&mut encoder, clock::uptime_ms())
    }
}

impl Metrics {
    pub fn write(&self, sink: &mut impl Sink, now_ms: i64) -> fmt::Result {
        self.write_changing(sink, now_ms)?;
        self.with_fresh(now_ms, |devices| hardware::encode_steady(sink, devices))
    }

    pub(super) fn with_fresh<T>(&self, now_ms: i64, look: impl FnOnce(&[&Latest]) -> T) -> T {
        let (state, since_ms) = (lock(&self.state), self.fresh_since_ms(now_ms));
        look(&Vec::from_iter(state.devices.values().map(|own| &own.latest).filter(|own| own.read_at_ms >= since_ms)))
    }

    pub(super) fn write_changing(&self, sink: &mut impl Sink, now_ms: i64) -> fmt::Result {
        let (state, since_ms) = (lock(&self.state), self.fresh_since_ms(now_ms));
        let is_fresh = |totals: &DeviceTotals| totals.latest.read_at_ms >= since_ms;
        let all: Vec<&DeviceTotals> = state.devices.values().collect();
        let fresh: Vec<&DeviceTotals> = all.iter().copied().filter(|totals| is_fresh(totals)).collect();
        encode_counters(sink, &all)?;
        encode_memory(sink, &fresh)?;
        holders::encode_workloads(sink, &all, is_fresh)?;
        hardware::encode_changing(sink, &Vec::from_iter(fresh.iter().map(|totals| &totals.latest)))?;
        hardware::encode_xids(sink, &state.xids)?;
        self.progress.write(sink)?;
        self.control.write(sink)?;
        holders::encode_topology(sink, &state.topology)?;
        holders::encode_sources(sink, &self.health)?;
        encode_findings(&FINDINGS, sink, &state.findings, |finding| {
            vec![
                finding.gpu_uuid.clone().unwrap_or_default(),
                Vec::from_iter(finding.tenants.iter().cloned()).join(","),
            ]
        })?;
        HOST_PID_NAMESPACE.encode(sink, self.in_host_pid_namespace.map(|inside| ([""; 0], f64::from(inside))))?;
        encode_conditions(sink, &Vec::from_iter(state.conditions(since_ms)), now_ms)?;
        encode_pipeline(sink, &state)
    }
}

fn encode_conditions(sink: &mut impl Sink, all: &[(Option<&Latest>, Condition)], now_ms: i64) -> fmt::Result {
    let known =
        || all.iter().filter_map(|&(latest, condition)| Some((latest?.device.uuid.as_str(), latest?, condition)));
    DEVICE_INFO.encode(sink, known().map(|(uuid, own, _)| ([uuid, &own.device.model], 1.0)))?;
    DEVICE_UP.encode(sink, known().map(|(uuid, _, condition)| ([uuid], f64::from(condition == Condition::Read))))?;
    SAMPLE_AGE
        .encode(sink, known().map(|(uuid, own, _)| ([uuid], (now_ms - own.sampled_at_ms).max(0) as f64 / 1e3)))?;
    let count = |wanted: Condition| all.iter().filter(|(_, condition)| *condition == wanted).count() as f64;
    DEVICES.encode(sink, Condition::VARIANTS.iter().map(|&condition| ([condition.into()], count(condition))))
}

/// Millijoules as joules, and anything else as GPU-seconds.
pub(super) fn in_base_unit(quantity: Quantity, amount: u128) -> f64 {
    amount as f64 / if quantity == Some(Measure::Energy) { 1e3 } else { PART_MS_PER_GPU_SECOND as f64 }
}

/// Each tenant's name, its device's UUID, and its totals there.
fn tenants<'a>(devices: &'a [&DeviceTotals]) -> impl Iterator<Item = (&'a str, &'a str, &'a TenantTotals)> {
    devices.iter().flat_map(|device| device.tenants.iter().map(|(name, totals)| (name.as_str(), device.uuid(), totals)))
}

fn encode_counters(sink: &mut impl Sink, devices: &[&DeviceTotals]) -> fmt::Result {
    for (metric, quantity) in [
        (TENANT_HELD, None),
        (TENANT_ACTIVE, Some(Measure::Active)),
        (TENANT_SM_ACTIVE, Some(Measure::SmActive)),
        (TENANT_TENSOR_ACTIVE, Some(Measure::TensorActive)),
        (TENANT_DRAM_ACTIVE, Some(Measure::DramActive)),
        (TENANT_ENERGY, Some(Measure::Energy)),
    ] {
        let series = tenants(devices).flat_map(|(tenant, uuid, totals)| {
            totals.counters.iter().filter(move |(key, _)| key.0 == quantity).map(
                move |((_, sharing, profile, basis), &amount)| {
                    ([tenant, uuid, sharing.into(), profile, basis.into()], in_base_unit(quantity, amount))
                },
            )
        });
        metric.encode(sink, series)?;
    }
    let xids = tenants(devices).flat_map(|(tenant, uuid, totals)| {
        totals.xids.iter().map(move |(code, &count)| ([tenant, uuid, code], count as f64))
    });
    TENANT_XIDS.encode(sink, xids)?;
    for (metric, quantity) in [(UNHELD, None), (UNHELD_ENERGY, Some(Measure::Energy))] {
        let series = devices.iter().flat_map(|device| {
            let own = device.unheld.iter().filter(|(key, _)| key.0 == quantity);
            own.map(|((_, state), &amount)| ([device.uuid(), state], in_base_unit(quantity, amount)))
        });
        metric.encode(sink, series)?;
    }
    Ok(())
}

fn encode_memory(sink: &mut impl Sink, devices: &[&DeviceTotals]) -> fmt::Result {
    let series = tenants(devices).flat_map(|(tenant, uuid, totals)| {
        totals.memory_bytes.iter().filter_map(move |((sharing, profile), &bytes)| {
            Some(([tenant, uuid, sharing.into(), profile], bytes? as f64))
        })
    });
    TENANT_MEMORY.encode(sink, series)
}

fn encode_pipeline(sink: &mut impl Sink, state: &State) -> fmt::Result {
    let (version, simulated) =
        (state.driver.version.as_deref().unwrap_or_default(), state.driver.simulated.to_string());
    EXPORTER_INFO.encode(sink, [([env!("CARGO_PKG_VERSION"), version, &simulated], 1.0)])?;
    let faults = state.faults.iter().map(|((reading, kind), &count)| ([reading.as_ref(), kind.into()], count as f64));
    DRIVER_FAULTS.encode(sink, faults)?;
    for (metric, outcomes) in [(DELIVERIES, &state.deliveries), (OTLP_EXPORTS, &state.otlp_exports)] {
        metric.encode(sink, outcomes.iter().map(|(&outcome, &count)| ([outcome], count as f64)))?;
    }
    let losses = state.spool.losses;
    [
        (UNPLACED_CLAIMS, state.unplaced_claims as f64),
        (DRIVER_REOPENINGS, state.driver.reopenings as f64),
        (SERIES_DROPPED, state.dropped_series as f64),
        (CLOCK_SKEW, state.clock_skew_ms as f64 / 1e3),
        (SPOOL_BYTES, state.spool.bytes as f64),
        (SPOOL_PENDING, state.spool.pending_batches as f64),
        (SPOOL_COARSENED, losses.coarsened_records as f64),
        (SPOOL_LOST_RECORDS, losses.lost_records as f64),
        (SPOOL_LOST, in_base_unit(None, losses.lost_part_ms)),
        (SPOOL_DAMAGED, losses.damaged_files as f64),
        (SPOOL_ERRORS, state.spool_errors as f64),
    ]
    .into_iter()
    .try_for_each(|(metric, value)| metric.encode_one(sink, value))
}
