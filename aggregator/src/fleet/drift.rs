//! Nodes that differ from the others of their kind.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::text::in_words;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::{DeviceReport, NodeReport};

use super::Reporting;

/// What is compared. A node of which it is unknown takes no part.
type Aspect = (Kind, &'static str, fn(&NodeReport) -> Option<String>);

const ASPECTS: [Aspect; 8] = [
    (Kind::DriverDrift, "driver", |node| values(node, |own| &own.facts.driver_version)),
    (Kind::FirmwareDrift, "VBIOS", |node| values(node, |own| &own.facts.firmware_version)),
    (Kind::TopologyDrift, "number of working GPUs", |node| {
        Some(node.devices.iter().filter(|own| !own.lost).count().to_string())
    }),
    (Kind::TopologyDrift, "GPUs by NUMA node", |node| sizes(node, |own| own.facts.numa_node.map(Some))),
    // MIG and vfio switch a GPU's links off, and are no fault.
    (Kind::TopologyDrift, "GPUs by NVLink domain", |node| {
        sizes(node, |own| (!own.mig && !own.facts.is_passed_through()).then(|| own.fabric_domain.clone()))
    }),
    (Kind::TopologyDrift, "virtualization", |node| values(node, |own| &own.facts.virtualization)),
    (Kind::TopologyDrift, "confidential compute", |node| values(node, |own| &own.facts.confidential_compute)),
    (Kind::RulesDrift, "digest of tenant rules", |node| Some(node.rules_digest.clone())),
];

/// The different values among the node's own GPUs.
fn values(node: &NodeReport, of: fn(&DeviceReport) -> &Option<String>) -> Option<String> {
    let own = node.devices.iter().filter(|device| !device.facts.is_passed_through());
    Some(in_words(own.filter_map(|device| of(device).as_ref()).collect::<BTreeSet<_>>()))
        .filter(|text| !text.is_empty())
}

/// The sizes of the groups, as `4+4`. A device in no group is one by itself. `None` if `group` is for any device.
fn sizes<G: Ord>(node: &NodeReport, group: fn(&DeviceReport) -> Option<Option<G>>) -> Option<String> {
    let mut counts: BTreeMap<Result<G, usize>, usize> = BTreeMap::new();
    for (place, device) in node.devices.iter().enumerate() {
        *counts.entry(group(device)?.ok_or(place)).or_default() += 1;
    }
    let mut sizes: Vec<usize> = counts.into_values().collect();
    sizes.sort_by(|a, b| b.cmp(a));
    Some(sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("+"))
}

/// The operator's name for it, or else its GPU models.
pub(super) fn node_kind(report: &NodeReport) -> String {
    let models = || in_words(report.devices.iter().map(|device| &device.model).collect::<BTreeSet<_>>());
    report.node_kind.clone().unwrap_or_else(models)
}

pub(super) fn findings(nodes: &[Reporting], config: &Config, now: Timestamp) -> Vec<Finding> {
    let mut kinds: BTreeMap<(&str, String), Vec<Reporting>> = BTreeMap::new();
    for &node in nodes {
        kinds.entry((&node.heard.cluster, node_kind(node.report))).or_default().push(node);
    }
    let (mut findings, current_rules) = (Vec::new(), config.tenants.digest());
    for ((cluster, node_kind), nodes) in &kinds {
        let mut reported = BTreeSet::new();
        for (kind, aspect, value_of) in ASPECTS {
            let values: Vec<(Reporting, String)> =
                nodes.iter().filter_map(|&own| Some((own, value_of(own.report)?))).collect();
            let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
            values.iter().for_each(|(_, value)| *counts.entry(value).or_default() += 1);
            // The aggregator's own rules are right however few have them. Otherwise a tie goes to the higher
            // numbers: the newer version, or the fuller node.
            let numbers =
                |text: &str| text.split(['.', '+']).map(|part| u64::from_str_radix(part, 16).ok()).collect::<Vec<_>>();
            let Some((usual, count)) =
                counts.into_iter().max_by_key(|(value, count)| (**value == current_rules, *count, numbers(value)))
            else {
                continue;
            };
            // A missing GPU changes every other aspect of the topology too, and is one finding.
            for (node, value) in
                values.iter().filter(|(node, value)| value != usual && reported.insert((kind.name(), &node.heard.node)))
            {
                let name = &node.heard.node;
                let summary = format!(
                    "On {name} the {aspect} is {value}, and on {count} of the {} nodes of its kind ({node_kind}) it is {usual}.",
                    values.len()
                );
                let place = Place { cluster: Some(cluster), node: Some(name), gpu_uuid: None };
                let finding =
                    Finding { simulated: node.heard.simulated, ..Finding::new(kind, place, aspect, summary, now) };
                findings.push(
                    finding
                        .with("aspect", aspect)
                        .with("value", value)
                        .with("usual", usual)
                        .with("node_kind", node_kind),
                );
            }
        }
    }
    findings
}
