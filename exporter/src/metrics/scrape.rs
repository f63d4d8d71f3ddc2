//! Writes the running totals out as series.

use std::fmt;

use gpuledger_model::record::Measure;
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::catalogue::*;
use super::device::{DeviceTotals, Quantity};
use super::{Metrics, State, holders};
use crate::clock;
use crate::signal::lock;

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (state, now_ms) = (lock(&self.state), clock::uptime_ms());
        let all: Vec<&DeviceTotals> = state.devices.values().collect();
        let fresh: Vec<&DeviceTotals> = all.iter().copied().filter(|totals| self.is_fresh(totals, now_ms)).collect();
        encode_counters(&mut encoder, &all)?;
        encode_memory(&mut encoder, &fresh)?;
        holders::encode_workloads(&mut encoder, &all, |totals| self.is_fresh(totals, now_ms))?;
        holders::encode_topology(&mut encoder, &state.topology)?;
        holders::encode_sources(&mut encoder, &self.health)?;
        holders::encode_findings(&FINDINGS, &mut encoder, &state.findings, |finding| {
            vec![
                finding.gpu_uuid.clone().unwrap_or_default(),
                Vec::from_iter(finding.tenants.iter().cloned()).join(","),
            ]
        })?;
        HOST_PID_NAMESPACE
            .encode(&mut encoder, self.in_host_pid_namespace.map(|inside| ([""; 0], f64::from(inside))))?;

        DEVICE_INFO.encode(&mut encoder, all.iter().map(|totals| ([uuid(totals), &totals.device.model], 1.0)))?;
        let age = |totals: &DeviceTotals| (now_ms - totals.read_at_ms) as f64 / 1e3;
        SAMPLE_AGE.encode(&mut encoder, all.iter().map(|totals| ([uuid(totals)], age(totals))))?;
        let simulated = if self.simulated { "true" } else { "false" };
        EXPORTER_INFO.encode(&mut encoder, [([env!("CARGO_PKG_VERSION"), &self.driver_version, simulated], 1.0)])?;
        encode_pipeline(&mut encoder, &state)
    }
}

fn uuid(totals: &DeviceTotals) -> &str {
    totals.device.uuid.as_str()
}

/// Millijoules as joules, and anything else as GPU-seconds.
pub(super) fn in_base_unit(quantity: Quantity, amount: u128) -> f64 {
    amount as f64 / if quantity == Some(Measure::Energy) { 1e3 } else { PART_MS_PER_GPU_SECOND as f64 }
}

fn encode_counters(encoder: &mut DescriptorEncoder, devices: &[&DeviceTotals]) -> fmt::Result {
    for (metric, quantity) in [
        (TENANT_HELD, None),
        (TENANT_ACTIVE, Some(Measure::Active)),
        (TENANT_SM_ACTIVE, Some(Measure::SmActive)),
        (TENANT_TENSOR_ACTIVE, Some(Measure::TensorActive)),
        (TENANT_DRAM_ACTIVE, Some(Measure::DramActive)),
        (TENANT_ENERGY, Some(Measure::Energy)),
    ] {
        let mut series = Vec::new();
        for device in devices {
            for (tenant, totals) in &device.tenants {
                for ((_, sharing, profile, basis), &amount) in
                    totals.counters.iter().filter(|(key, _)| key.0 == quantity)
                {
                    let labels = [tenant.as_str(), uuid(device), sharing.into(), profile, basis.into()];
                    series.push((labels, in_base_unit(quantity, amount)));
                }
            }
        }
        metric.encode(encoder, series)?;
    }
    for (metric, quantity) in [(UNHELD, None), (UNHELD_ENERGY, Some(Measure::Energy))] {
        let series = devices.iter().flat_map(|device| {
            let own = device.unheld.iter().filter(|(key, _)| key.0 == quantity);
            own.map(|((_, state), &amount)| ([uuid(device), state], in_base_unit(quantity, amount)))
        });
        metric.encode(encoder, series)?;
    }
    Ok(())
}

fn encode_memory(encoder: &mut DescriptorEncoder, devices: &[&DeviceTotals]) -> fmt::Result {
    let (mut tenants, mut used, mut capacity) = (Vec::new(), Vec::new(), Vec::new());
    for device in devices {
        for (tenant, totals) in &device.tenants {
            for ((sharing, profile), &bytes) in &totals.memory_bytes {
                tenants.push(([tenant.as_str(), uuid(device), sharing.into(), profile], bytes as f64));
            }
        }
        for (instance, memory) in &device.memory {
            used.push(([uuid(device), instance], memory.used_bytes as f64));
            capacity.push(([uuid(device), instance], memory.total_bytes as f64));
        }
    }
    TENANT_MEMORY.encode(encoder, tenants)?;
    DEVICE_MEMORY_USED.encode(encoder, used)?;
    DEVICE_MEMORY_CAPACITY.encode(encoder, capacity)
}

fn encode_pipeline(encoder: &mut DescriptorEncoder, state: &State) -> fmt::Result {
    let faults = state.faults.iter().map(|(fault, &count)| ([fault.reading, fault.kind.into()], count as f64));
    DRIVER_FAULTS.encode(encoder, faults)?;
    DELIVERIES.encode(encoder, state.deliveries.iter().map(|(&outcome, &count)| ([outcome], count as f64)))?;
    let losses = state.spool.losses;
    [
        (UNPLACED_CLAIMS, state.unplaced_claims as f64),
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
    .try_for_each(|(metric, value)| metric.encode_one(encoder, value))
}
