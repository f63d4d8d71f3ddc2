//! Finds the nodes that differ from the others of their kind, in their driver, firmware, topology or tenant rules.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::{DeviceReport, NodeReport};

use super::ReportingNode;

/// One property in which nodes of a kind should agree.
struct Aspect {
    kind: Kind,
    /// The name is part of a finding's id.
    name: &'static str,
    /// A node for which this returns `None` is left out of the comparison.
    value: fn(&NodeReport) -> Option<String>,
}

const ASPECTS: [Aspect; 8] = [
    Aspect {
        kind: Kind::DriverDrift,
        name: "driver",
        value: |node| distinct_values(node, |device| &device.facts.driver_version),
    },
    Aspect {
        kind: Kind::FirmwareDrift,
        name: "VBIOS",
        value: |node| distinct_values(node, |device| &device.facts.firmware_version),
    },
    Aspect {
        kind: Kind::TopologyDrift,
        name: "number of working GPUs",
        value: |node| Some(node.devices.iter().filter(|device| !device.lost).count().to_string()),
    },
    Aspect {
        kind: Kind::TopologyDrift,
        name: "GPUs by NUMA node",
        value: |node| group_sizes(node, |device| device.facts.numa_node.map(Some)),
    },
    Aspect {
        kind: Kind::TopologyDrift,
        name: "GPUs by NVLink domain",
        value: |node| {
            // MIG and vfio switch a GPU's links off, which is not a fault.
            group_sizes(node, |device| {
                (!device.mig && !device.facts.is_passed_through()).then(|| device.fabric_domain.clone())
            })
        },
    },
    Aspect {
        kind: Kind::TopologyDrift,
        name: "virtualization",
        value: |node| distinct_values(node, |device| &device.facts.virtualization),
    },
    Aspect {
        kind: Kind::TopologyDrift,
        name: "confidential compute",
        value: |node| distinct_values(node, |device| &device.facts.confidential_compute),
    },
    Aspect { kind: Kind::RulesDrift, name: "digest of tenant rules", value: |node| Some(node.rules_digest.clone()) },
];

/// Lists the different values of a fact among the GPUs that are not passed through to a virtual machine.
fn distinct_values(node: &NodeReport, fact: fn(&DeviceReport) -> &Option<String>) -> Option<String> {
    let devices = node.devices.iter().filter(|device| !device.facts.is_passed_through());
    let values: BTreeSet<&String> = devices.filter_map(|device| fact(device).as_ref()).collect();
    let text = join_with_and(values);
    (!text.is_empty()).then_some(text)
}

/// Returns the sizes of the groups that a node's devices form, the largest first, as in `4+4`.
///
/// `group_of` returns `Some(None)` for a device that is in no group, which counts as a group of one. It returns `None`
/// if the device's group is unknown, and then so does this function.
fn group_sizes<G: Ord>(node: &NodeReport, group_of: fn(&DeviceReport) -> Option<Option<G>>) -> Option<String> {
    let mut sizes = Vec::new();
    let mut groups: BTreeMap<G, usize> = BTreeMap::new();
    for device in &node.devices {
        match group_of(device)? {
            Some(group) => *groups.entry(group).or_default() += 1,
            None => sizes.push(1),
        }
    }
    sizes.extend(groups.into_values());
    sizes.sort_by(|left, right| right.cmp(left));
    Some(sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("+"))
}

/// Returns the kind of a node: the one that the operator gave it, or else its GPU models.
pub(super) fn node_kind(report: &NodeReport) -> String {
    let models = || join_with_and(report.devices.iter().map(|device| &device.model).collect::<BTreeSet<_>>());
    report.node_kind.clone().unwrap_or_else(models)
}

/// Returns the value that counts as right, and the number of nodes that have it.
///
/// The aggregator's own rules are right however few nodes have them. Otherwise the most common value is, and a tie goes
/// to the higher numbers, which mean the newer version or the fuller node.
fn usual_value<'a>(values: &'a [(ReportingNode, String)], current_rules: &str) -> Option<(&'a String, usize)> {
    let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
    for (_, value) in values {
        *counts.entry(value).or_default() += 1;
    }
    let numbers =
        |text: &str| text.split(['.', '+']).map(|part| u64::from_str_radix(part, 16).ok()).collect::<Vec<_>>();
    counts.into_iter().max_by_key(|&(value, count)| (value == current_rules, count, numbers(value)))
}

/// Compares each node with the others of its kind in its cluster.
pub(super) fn findings(nodes: &[ReportingNode], config: &Config, now: Timestamp) -> Vec<Finding> {
    let mut groups: BTreeMap<(&str, String), Vec<ReportingNode>> = BTreeMap::new();
    for &node in nodes {
        groups.entry((&node.known.cluster, node_kind(node.report))).or_default().push(node);
    }

    let current_rules = config.tenants.digest();
    let mut findings = Vec::new();
    for ((cluster, node_kind), nodes) in &groups {
        let mut reported = BTreeSet::new();
        for Aspect { kind, name: aspect, value: value_of } in ASPECTS {
            let values: Vec<(ReportingNode, String)> =
                nodes.iter().filter_map(|&node| Some((node, value_of(node.report)?))).collect();
            let Some((usual, count)) = usual_value(&values, &current_rules) else { continue };

            for (node, value) in values.iter().filter(|(_, value)| value != usual) {
                // A node gets one finding of each kind, since a missing GPU changes every aspect of the topology.
                let name = &node.known.node;
                if !reported.insert((kind.name(), name)) {
                    continue;
                }
                let summary = format!(
                    "On {name} the {aspect} is {value}, and on {count} of the {} nodes of its kind ({node_kind}) it is \
                     {usual}.",
                    values.len()
                );
                let location = FindingLocation { cluster: Some(cluster), node: Some(name), gpu_uuid: None };
                let finding = Finding::new(kind, location, aspect, summary, now)
                    .with("aspect", aspect)
                    .with("value", value)
                    .with("usual", usual)
                    .with("node_kind", node_kind);
                findings.push(Finding { simulated: node.known.simulated, ..finding });
            }
        }
    }
    findings
}
