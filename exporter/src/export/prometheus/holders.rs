//! Writes out the series on who holds what: workloads, the sources of owners, topology and findings.

use std::fmt;

use gpuledger_model::usage::record::Measure;
use gpuledger_model::wire::report::DeviceReport;
use gpuledger_model::workload::Attribute;
use gpuledger_service::metrics::Sink;

use super::catalogue::*;
use super::device::DeviceTotals;
use super::scrape::in_base_unit;
use crate::system::health::Health;

/// `fresh` says whether a device's reading still says how things are.
pub(super) fn encode_workloads(
    sink: &mut impl Sink,
    devices: &[&DeviceTotals],
    fresh: impl Fn(&DeviceTotals) -> bool,
) -> fmt::Result {
    let all = || {
        devices.iter().flat_map(|&device| {
            device.workloads.iter().map(move |([tenant, kind, namespace, name, container], totals)| {
                ([tenant, device.uuid(), kind, namespace, name, container], device, totals)
            })
        })
    };
    for (metric, quantity) in [
        (WORKLOAD_HELD, None),
        (WORKLOAD_ACTIVE, Some(Measure::Active)),
        (WORKLOAD_SM_ACTIVE, Some(Measure::SmActive)),
        (WORKLOAD_TENSOR_ACTIVE, Some(Measure::TensorActive)),
    ] {
        let series = all().flat_map(|(labels, _, totals)| {
            let own = totals.counters.iter().filter(move |(key, _)| key.0 == quantity);
            own.map(move |((_, basis), &amount)| {
                let [tenant, uuid, kind, namespace, name, container] = labels;
                ([tenant, uuid, kind, namespace, name, container, basis.into()], in_base_unit(quantity, amount))
            })
        });
        metric.encode(sink, series)?;
    }
    let current = all().filter(|(_, device, _)| fresh(device));
    WORKLOAD_MEMORY
        .encode(sink, current.filter_map(|(labels, _, totals)| Some((labels, totals.memory_bytes? as f64))))?;
    let info = all().map(|(labels, _, totals)| {
        let more = [Attribute::Controller, Attribute::Queue, Attribute::VclusterNamespace, Attribute::VclusterPod];
        ([&labels[..], &more.map(|attribute| totals.owner.workload.get(attribute).unwrap_or_default())].concat(), 1.0)
    });
    WORKLOAD_INFO.encode(sink, info)
}

pub(super) fn encode_sources(sink: &mut impl Sink, health: &Health) -> fmt::Result {
    let statuses = health.statuses();
    SOURCE_UP.encode(sink, statuses.iter().map(|(&source, own)| ([source], f64::from(own.failure.is_none()))))?;
    SOURCE_ERRORS.encode(sink, statuses.iter().map(|(&source, own)| ([source], own.errors as f64)))
}

pub(super) fn encode_topology(sink: &mut impl Sink, devices: &[DeviceReport]) -> fmt::Result {
    let labels = |DeviceReport { uuid, fabric_domain, facts, .. }: &DeviceReport| {
        let facts = facts.clone();
        [
            Some(uuid.to_string()),
            facts.pci_address,
            facts.numa_node.map(|node| node.to_string()),
            fabric_domain.clone(),
            facts.virtualization,
            facts.confidential_compute,
            facts.driver_version,
            facts.firmware_version,
            facts.gsp_firmware_version,
        ]
        .map(Option::unwrap_or_default)
    };
    let rows: Vec<_> = devices.iter().map(labels).collect();
    DEVICE_TOPOLOGY.encode(sink, rows.iter().map(|row| (row.each_ref().map(String::as_str), 1.0)))
}
