//! Finds workloads whose GPUs are further apart than they should be.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::finding::{Finding, Kind};
use gpuledger_model::text::join_with_and;

use super::NodeContext;

/// Returns the findings for workloads that span NVLink domains, or span NUMA nodes although they would fit on one.
pub(super) fn spread_workloads(context: &NodeContext) -> Vec<Finding> {
    let mut gpus_by_numa_node: BTreeMap<u32, usize> = BTreeMap::new();
    for node in context.devices().filter(|state| !state.lost).filter_map(|state| state.facts.numa_node) {
        *gpus_by_numa_node.entry(node).or_default() += 1;
    }
    let mut findings = Vec::new();
    for holding in context.inventory.holdings(context.since_ms()).iter().filter(|holding| holding.gpus.len() > 1) {
        let devices = || holding.gpus.iter().map(|(uuid, _)| &context.inventory.devices[uuid]);
        let finding = |kind, predicate: String| {
            let gpus: Vec<_> = devices().map(|state| &state.device.uuid).collect();
            context.workload_finding(kind, None, &holding.owner, &predicate).with("gpus", gpus)
        };
        let fabrics: BTreeSet<String> = devices().filter_map(|state| state.fabric_domain.clone()).collect();
        if fabrics.len() > 1 {
            let predicate = format!("has GPUs in the NVLink domains {}", join_with_and(&fabrics));
            findings.push(finding(Kind::SplitFabric, predicate).with("fabric_domains", &fabrics));
        }
        let nodes: BTreeSet<u32> = devices().filter_map(|state| state.facts.numa_node).collect();
        let count = holding.gpus.len();
        if nodes.len() > 1 && gpus_by_numa_node.values().any(|&room| room >= count) {
            let names = join_with_and(nodes.iter().map(u32::to_string));
            let predicate = format!("has {count} GPUs on the NUMA nodes {names}, though they would fit on one");
            findings.push(finding(Kind::SplitNuma, predicate).with("numa_nodes", &nodes));
        }
    }
    findings
}
