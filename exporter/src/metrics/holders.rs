//! Writes out the series on who holds what: workloads, the sources of owners, topology and findings.

use std::collections::BTreeMap;
use std::fmt;

use gpuledger_model::finding::Finding;
use gpuledger_model::node::DeviceReport;
use gpuledger_model::record::Measure;
use gpuledger_model::workload::Attribute;
use prometheus_client::encoding::DescriptorEncoder;

use super::Metric;
use super::catalogue::*;
use super::device::DeviceTotals;
use super::scrape::in_base_unit;
use crate::workload::health::Health;

/// `fresh` says whether a device's reading still says how things are.
pub(super) fn encode_workloads(
    encoder: &mut DescriptorEncoder,
    devices: &[&DeviceTotals],
    fresh: impl Fn(&DeviceTotals) -> bool,
) -> fmt::Result {
    let all = || {
        devices.iter().flat_map(|&device| {
            device.workloads.iter().map(move |([tenant, kind, namespace, name, container], totals)| {
                ([tenant, device.device.uuid.as_str(), kind, namespace, name, container], device, totals)
            })
        })
    };
    for (metric, quantity) in [(WORKLOAD_HELD, None), (WORKLOAD_ACTIVE, Some(Measure::Active))] {
        let series = all().flat_map(|(labels, _, totals)| {
            let own = totals.counters.iter().filter(move |(key, _)| key.0 == quantity);
            own.map(move |((_, basis), &amount)| {
                ([&labels[..], &[basis.into()]].concat(), in_base_unit(quantity, amount))
            })
        });
        metric.encode(encoder, series)?;
    }
    let current = all().filter(|(_, device, _)| fresh(device));
    WORKLOAD_MEMORY
        .encode(encoder, current.filter_map(|(labels, _, totals)| Some((labels, totals.memory_bytes? as f64))))?;
    let info = all().map(|(labels, _, totals)| {
        let more = [Attribute::Controller, Attribute::Queue, Attribute::VclusterNamespace, Attribute::VclusterPod];
        ([&labels[..], &more.map(|attribute| totals.owner.workload.get(attribute).unwrap_or_default())].concat(), 1.0)
    });
    WORKLOAD_INFO.encode(encoder, info)
}

pub(super) fn encode_sources(encoder: &mut DescriptorEncoder, health: &Health) -> fmt::Result {
    let statuses = health.statuses();
    SOURCE_UP.encode(encoder, statuses.iter().map(|(&source, own)| ([source], f64::from(own.failure.is_none()))))?;
    SOURCE_ERRORS.encode(encoder, statuses.iter().map(|(&source, own)| ([source], own.errors as f64)))
}

pub(super) fn encode_topology(encoder: &mut DescriptorEncoder, devices: &[DeviceReport]) -> fmt::Result {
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
    DEVICE_TOPOLOGY.encode(encoder, rows.iter().map(|row| (row.each_ref().map(String::as_str), 1.0)))
}

/// Counts `findings` by kind, severity, whatever `more` gives, and whether they are accepted and page.
pub fn encode_findings(
    metric: &Metric,
    encoder: &mut DescriptorEncoder,
    findings: &[Finding],
    more: fn(&Finding) -> Vec<String>,
) -> fmt::Result {
    let mut counts: BTreeMap<Vec<String>, f64> = BTreeMap::new();
    for finding in findings {
        let verdict = vec![finding.accepted.is_some().to_string(), finding.page.to_string()];
        let labels = [vec![finding.kind.clone(), finding.severity.to_string()], more(finding), verdict].concat();
        *counts.entry(labels).or_default() += 1.0;
    }
    metric.encode(
        encoder,
        counts.iter().map(|(labels, &count)| (labels.iter().map(String::as_str).collect::<Vec<_>>(), count)),
    )
}
