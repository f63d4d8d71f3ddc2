//! Decides which nodes are reporting, which have gone silent, and which were expected and have never reported.

use std::collections::HashSet;

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::NodeReport;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the ledger knows of a node that has sent at least one batch.
#[derive(Clone, Debug)]
pub struct KnownNode {
    pub cluster: String,
    pub node: String,
    pub simulated: bool,
    /// The time when its last batch arrived, by the aggregator's clock.
    pub last_heard: Timestamp,
    pub report: Option<NodeReport>,
    /// The end of its last record, by the node's clock.
    pub last_record: Timestamp,
    /// The UUID of each GPU in service, with the end of that GPU's last record.
    pub gpus: Vec<(String, Timestamp)>,
    /// A finding about its silence is open.
    pub was_silent: bool,
    pub retired: bool,
    pub retired_because: Option<String>,
}

impl KnownNode {
    /// Returns how long the node may send nothing before it counts as silent.
    fn overdue_after_ms(&self, config: &Config) -> i64 {
        self.report.as_ref().map_or(config.meter.overdue_after_ms(), |report| report.overdue_after_ms.into())
    }
}

/// Whether a node is sending its usage.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Presence {
    Reporting,
    Silent,
    /// The node is expected, and has never reported.
    Missing,
    Retired,
}

/// A node that is known or expected, with its presence at one time.
#[derive(Clone, Debug)]
pub struct NodeState {
    /// This is `None` for a missing node that may be in any cluster.
    pub cluster: Option<String>,
    pub node: String,
    pub presence: Presence,
    /// This is `None` for a missing node.
    pub known: Option<KnownNode>,
}

/// Returns the state of each known node, and then of each expected node that is missing.
///
/// Silence counts from `listening_since`, so that a node that was reporting is not blamed for the time during which the
/// aggregator was down.
pub fn node_states(
    known: Vec<KnownNode>,
    config: &Config,
    now: Timestamp,
    listening_since: Option<Timestamp>,
) -> Vec<NodeState> {
    let missing = missing_nodes(&known, config);
    known.into_iter().map(|node| known_state(node, config, now, listening_since)).chain(missing).collect()
}

fn missing_nodes(known: &[KnownNode], config: &Config) -> Vec<NodeState> {
    // An expected node is named with its cluster or without.
    let names: HashSet<(Option<&String>, &String)> =
        known.iter().flat_map(|node| [(Some(&node.cluster), &node.node), (None, &node.node)]).collect();
    let expected = config.fleet.expected_nodes.iter();
    expected
        .filter(|(cluster, node)| !names.contains(&(cluster.as_ref(), node)))
        .cloned()
        .map(|(cluster, node)| NodeState { cluster, node, presence: Presence::Missing, known: None })
        .collect()
}

fn known_state(mut node: KnownNode, config: &Config, now: Timestamp, listening_since: Option<Timestamp>) -> NodeState {
    let overdue_after_ms = node.overdue_after_ms(config);
    // A time in the future was recorded while the aggregator's clock was ahead, so the node's own time is used instead.
    if node.last_heard - now > overdue_after_ms {
        node.last_heard = node.last_heard.min(node.last_record);
    }

    let silent_since = match listening_since {
        Some(start) if start > node.last_heard && start - now <= overdue_after_ms => start,
        _ => node.last_heard,
    };
    let is_overdue = now - silent_since > overdue_after_ms;
    // A restart of the aggregator does not end a silence that it had found before.
    let is_still_silent = node.was_silent && now - node.last_heard > overdue_after_ms;
    let presence = if node.retired {
        Presence::Retired
    } else if is_overdue || is_still_silent {
        Presence::Silent
    } else {
        Presence::Reporting
    };
    NodeState { cluster: Some(node.cluster.clone()), node: node.node.clone(), presence, known: Some(node) }
}

/// Returns the findings about silent and missing nodes, and then those about silent GPUs on nodes that report.
pub(super) fn findings(nodes: &[NodeState], config: &Config, now: Timestamp) -> Vec<Finding> {
    let mut findings: Vec<Finding> = nodes.iter().filter_map(|state| absent_node(state, now)).collect();
    for state in nodes {
        if state.presence == Presence::Reporting
            && let Some(node) = &state.known
        {
            findings.extend(silent_gpus(node, config));
        }
    }
    findings
}

fn absent_node(state: &NodeState, now: Timestamp) -> Option<Finding> {
    let name = &state.node;
    let location = FindingLocation { cluster: state.cluster.as_deref(), node: Some(name), gpu_uuid: None };
    match (state.presence, &state.known) {
        (Presence::Silent, Some(node)) => {
            let summary = format!(
                "The node {name} has sent nothing since {}, so the time of its {} GPUs is unobserved.",
                node.last_heard,
                node.gpus.len()
            );
            Some(Finding {
                simulated: node.simulated,
                ..Finding::new(Kind::NodeSilent, location, "", summary, node.last_heard)
            })
        }
        (Presence::Missing, _) => {
            let summary =
                format!("The node {name} is expected and has never reported, so its GPUs are in no statement.");
            Some(Finding::new(Kind::NodeMissing, location, "", summary, now))
        }
        _ => None,
    }
}

fn silent_gpus(node: &KnownNode, config: &Config) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (uuid, last_record) in &node.gpus {
        if node.last_record - *last_record > node.overdue_after_ms(config) {
            let location =
                FindingLocation { cluster: Some(&node.cluster), node: Some(&node.node), gpu_uuid: Some(uuid) };
            let summary =
                format!("The node {} reports, but has had no reading of this GPU since {last_record}.", node.node);
            let finding = Finding::new(Kind::GpuSilent, location, "", summary, *last_record);
            findings.push(Finding { simulated: node.simulated, ..finding });
        }
    }
    findings
}
