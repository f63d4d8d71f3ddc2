//! What the aggregator concludes from the status reports of all its nodes.

mod across_nodes;
pub mod control;
mod episodes;
mod outbox;
mod service;

use gpuledger::fleet::Presence;
use gpuledger::ledger::{Ledger, PreparedBatch, RetireCommand};
use gpuledger_model::config::Config;
use gpuledger_model::finding::{Accepted, Finding, FindingLocation, Kind};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Owner, Sharing, Slice};
use gpuledger_model::wire::report::{DeviceFacts, DeviceReport, Holding, NodeReport};
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::support::*;

const NONE: [&str; 0] = [];

fn minute(number: i64) -> Timestamp {
    at("2026-11-10 12:00") + number * MINUTE
}

/// Returns the report of a node with two linked H100s on one NUMA node, named `H100#NODE-0` and `H100#NODE-1`.
pub fn report(node: &str, at_minute: i64) -> NodeReport {
    let device = |index| DeviceReport {
        uuid: GpuUuid::new(&format!("H100#{node}-{index}")),
        model: "H100".into(),
        mig: false,
        lost: false,
        fabric_domain: Some("local:0".into()),
        facts: DeviceFacts {
            pci_address: Some(format!("0000:0{index}:00.0")),
            numa_node: Some(0),
            driver_version: Some("590.48.01".into()),
            firmware_version: Some("96.00".into()),
            confidential_compute: Some("off".into()),
            ..DeviceFacts::default()
        },
    };
    NodeReport {
        at: minute(at_minute),
        exporter_version: "1".into(),
        node_kind: None,
        control: None,
        goodput: Vec::new(),
        rules_digest: "abc".into(),
        overdue_after_ms: 121_000,
        problems: Vec::new(),
        devices: vec![device(0), device(1)],
        holdings: Vec::new(),
        findings: Vec::new(),
    }
}

/// Delivers `report` at its own time, with a minute of usage that ends then.
fn deliver(ledger: &Ledger, node: &str, report: &NodeReport) {
    deliver_at(ledger, node, report, report.at);
}

fn deliver_at(ledger: &Ledger, node: &str, report: &NodeReport, now: Timestamp) {
    let span = |device: &DeviceReport| {
        span_on(device.uuid.as_str(), Slice::whole(), user("a", Sharing::Exclusive), report.at + -MINUTE, report.at)
    };
    let spans: Vec<_> = report.devices.iter().map(span).collect();
    let mut batch = encoded_batch(uuid::Uuid::new_v4().as_u128(), 1, []);
    batch.body = wire::encode(&Origin { node: node.into(), ..origin() }, &spans, Some(report)).unwrap();
    assert_eq!(ledger.ingest(&[PreparedBatch::decode(batch, LATER).unwrap()], now).unwrap()[0].detail, None);
}

/// Returns each open finding as "kind node".
fn open_findings(ledger: &Ledger, config: &str, at_minute: i64) -> Vec<String> {
    let findings = ledger.findings(None, &Config::parse(config).unwrap(), minute(at_minute)).unwrap();
    findings.iter().map(|finding| format!("{} {}", finding.kind, finding.node.as_deref().unwrap_or("-"))).collect()
}

/// Returns a report of `n1` with one finding, which starts at minute 0 and ends at the minute `end`.
fn with_finding(at_minute: i64, end: Option<i64>) -> NodeReport {
    let finding = Finding::new(Kind::IdleClaim, FindingLocation::default(), "", "idle".into(), minute(0));
    NodeReport { findings: vec![Finding { end: end.map(minute), ..finding }], ..report("n1", at_minute) }
}
