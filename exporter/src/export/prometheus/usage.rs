//! Writes the series on who has held and used each device: its tenants, their workloads, and nobody.

use std::fmt;

use gpuledger_model::usage::record::Measure;
use gpuledger_model::workload::Attribute;
use gpuledger_service::metrics::Sink;

use super::catalogue::*;
use super::device::Quantity::{Held, Measured};
use super::device::{DeviceTotals, TenantTotals};
use super::workload::WorkloadTotals;

/// The attributes that only a workload's `_info` series has as labels.
const INFO_ATTRIBUTES: [Attribute; 4] =
    [Attribute::Controller, Attribute::Queue, Attribute::VclusterNamespace, Attribute::VclusterPod];

/// Counters stay when a device falls silent. Gauges are written only for those that were read since `fresh_since_ms`.
pub(super) fn encode(sink: &mut impl Sink, devices: &[&DeviceTotals], fresh_since_ms: i64) -> fmt::Result {
    let fresh: Vec<&DeviceTotals> =
        devices.iter().copied().filter(|device| device.latest.read_at_ms >= fresh_since_ms).collect();
    encode_tenant_counters(sink, devices)?;
    encode_unheld(sink, devices)?;
    encode_tenant_memory(sink, &fresh)?;
    encode_workload_counters(sink, devices)?;

    let memory = workloads(&fresh).filter_map(|(labels, totals)| Some((labels, totals.memory_bytes? as f64)));
    WORKLOAD_MEMORY.encode(sink, memory)?;
    let info = workloads(devices).map(|(labels, totals)| {
        let attributes = INFO_ATTRIBUTES.map(|attribute| totals.owner.workload.get(attribute).unwrap_or_default());
        ([&labels[..], &attributes].concat(), 1.0)
    });
    WORKLOAD_INFO.encode(sink, info)
}

/// Returns each tenant's totals on each device, after the values of the labels `tenant` and `gpu_uuid`.
pub(super) fn tenants<'a>(devices: &'a [&DeviceTotals]) -> impl Iterator<Item = ([&'a str; 2], &'a TenantTotals)> {
    devices
        .iter()
        .flat_map(|device| device.tenants.iter().map(|(tenant, totals)| ([tenant.as_str(), device.uuid()], totals)))
}

/// Returns each workload's totals on each device, after the values of the labels that all its series have.
pub(super) fn workloads<'a>(devices: &'a [&DeviceTotals]) -> impl Iterator<Item = ([&'a str; 6], &'a WorkloadTotals)> {
    devices.iter().flat_map(|device| {
        device.workloads.iter().map(|([tenant, kind, namespace, name, container], totals)| {
            ([tenant.as_str(), device.uuid(), kind, namespace, name, container], totals)
        })
    })
}

fn encode_tenant_counters(sink: &mut impl Sink, devices: &[&DeviceTotals]) -> fmt::Result {
    for (metric, wanted) in [
        (TENANT_HELD, Held),
        (TENANT_ACTIVE, Measured(Measure::Active)),
        (TENANT_SM_ACTIVE, Measured(Measure::SmActive)),
        (TENANT_TENSOR_ACTIVE, Measured(Measure::TensorActive)),
        (TENANT_DRAM_ACTIVE, Measured(Measure::DramActive)),
        (TENANT_ENERGY, Measured(Measure::Energy)),
    ] {
        let series = tenants(devices).flat_map(|([tenant, uuid], totals)| {
            let counters = totals.counters.iter().filter(move |((quantity, ..), _)| *quantity == wanted);
            counters.map(move |((_, sharing, profile, basis), &amount)| {
                ([tenant, uuid, sharing.into(), profile, basis.into()], wanted.in_base_unit(amount))
            })
        });
        metric.encode(sink, series)?;
    }

    let xids = tenants(devices).flat_map(|([tenant, uuid], totals)| {
        totals.xids.iter().map(move |(code, &count)| ([tenant, uuid, code], count as f64))
    });
    TENANT_XIDS.encode(sink, xids)
}

fn encode_unheld(sink: &mut impl Sink, devices: &[&DeviceTotals]) -> fmt::Result {
    for (metric, wanted) in [(UNHELD, Held), (UNHELD_ENERGY, Measured(Measure::Energy))] {
        let series = devices.iter().flat_map(|device| {
            let counters = device.unheld.iter().filter(|((quantity, _), _)| *quantity == wanted);
            counters.map(|((_, state), &amount)| ([device.uuid(), state], wanted.in_base_unit(amount)))
        });
        metric.encode(sink, series)?;
    }
    Ok(())
}

fn encode_tenant_memory(sink: &mut impl Sink, devices: &[&DeviceTotals]) -> fmt::Result {
    let series = tenants(devices).flat_map(|([tenant, uuid], totals)| {
        totals.memory_bytes.iter().filter_map(move |((sharing, profile), &bytes)| {
            Some(([tenant, uuid, sharing.into(), profile], bytes? as f64))
        })
    });
    TENANT_MEMORY.encode(sink, series)
}

fn encode_workload_counters(sink: &mut impl Sink, devices: &[&DeviceTotals]) -> fmt::Result {
    for (metric, wanted) in [
        (WORKLOAD_HELD, Held),
        (WORKLOAD_ACTIVE, Measured(Measure::Active)),
        (WORKLOAD_SM_ACTIVE, Measured(Measure::SmActive)),
        (WORKLOAD_TENSOR_ACTIVE, Measured(Measure::TensorActive)),
    ] {
        let series = workloads(devices).flat_map(|([tenant, uuid, kind, namespace, name, container], totals)| {
            let counters = totals.counters.iter().filter(move |((quantity, _), _)| *quantity == wanted);
            counters.map(move |((_, basis), &amount)| {
                ([tenant, uuid, kind, namespace, name, container, basis.into()], wanted.in_base_unit(amount))
            })
        });
        metric.encode(sink, series)?;
    }
    Ok(())
}
