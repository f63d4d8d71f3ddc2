//! Which nodes report, which have fallen silent, and which were expected and never came.

use std::collections::HashSet;

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::NodeReport;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the ledger has of a node.
#[derive(Clone, Debug)]
pub struct Heard {
    pub cluster: String,
    pub node: String,
    pub simulated: bool,
    /// When its last batch arrived.
    pub at: Timestamp,
    pub report: Option<NodeReport>,
    pub last_record: Timestamp,
    /// Those in service, each with the end of its last record.
    pub gpus: Vec<(String, Timestamp)>,
    /// A finding on its silence stands.
    pub was_silent: bool,
    pub retired: bool,
    pub retired_because: Option<String>,
}

impl Heard {
    fn patience_ms(&self, config: &Config) -> i64 {
        self.report.as_ref().map_or(config.meter.overdue_after_ms(), |report| report.overdue_after_ms.into())
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Presence {
    Reporting,
    Silent,
    /// Expected, and never heard from.
    Missing,
    Retired,
}

#[derive(Clone, Debug)]
pub struct NodeState {
    /// A missing node may be expected in any cluster.
    pub cluster: Option<String>,
    pub node: String,
    pub presence: Presence,
    pub heard: Option<Heard>,
}

/// Silence counts from `listening_since`, so that an aggregator's own absence is not held against a node
/// that was reporting.
pub fn states(
    heard: Vec<Heard>,
    config: &Config,
    now: Timestamp,
    listening_since: Option<Timestamp>,
) -> Vec<NodeState> {
    let known: HashSet<(Option<&String>, &String)> =
        heard.iter().flat_map(|own| [(Some(&own.cluster), &own.node), (None, &own.node)]).collect();
    let unseen =
        config.fleet.expected_nodes.iter().filter(|(cluster, node)| !known.contains(&(cluster.as_ref(), node)));
    let missing: Vec<NodeState> = unseen
        .cloned()
        .map(|(cluster, node)| NodeState { cluster, node, presence: Presence::Missing, heard: None })
        .collect();
    let state = |mut own: Heard| {
        let patience_ms = own.patience_ms(config);
        // A time that is still to come was noted while the aggregator's clock was ahead. The node's own date stands in.
        if own.at - now > patience_ms {
            own.at = own.at.min(own.last_record);
        }
        let since = listening_since.filter(|&since| since > own.at && since - now <= patience_ms).unwrap_or(own.at);
        let presence = match own.retired {
            true => Presence::Retired,
            false if now - since > patience_ms || (own.was_silent && now - own.at > patience_ms) => Presence::Silent,
            false => Presence::Reporting,
        };
        NodeState { cluster: Some(own.cluster.clone()), node: own.node.clone(), presence, heard: Some(own) }
    };
    heard.into_iter().map(state).chain(missing).collect()
}

pub(super) fn findings(nodes: &[NodeState], config: &Config, now: Timestamp) -> Vec<Finding> {
    let finding = |state: &NodeState| {
        let (node, place) =
            (&state.node, Place { cluster: state.cluster.as_deref(), node: Some(&state.node), gpu_uuid: None });
        match (state.presence, &state.heard) {
            (Presence::Silent, Some(Heard { at, gpus, simulated, .. })) => {
                let summary = format!(
                    "The node {node} has sent nothing since {at}, so the time of its {} GPUs is unobserved.",
                    gpus.len()
                );
                Some(Finding { simulated: *simulated, ..Finding::new(Kind::NodeSilent, place, "", summary, *at) })
            }
            (Presence::Missing, _) => {
                let summary =
                    format!("The node {node} is expected and has never reported, so its GPUs are in no statement.");
                Some(Finding::new(Kind::NodeMissing, place, "", summary, now))
            }
            _ => None,
        }
    };
    let reporting = nodes.iter().filter(|node| node.presence == Presence::Reporting).flat_map(|node| &node.heard);
    nodes.iter().filter_map(finding).chain(reporting.flat_map(|node| silent_gpus(node, config))).collect()
}

fn silent_gpus(node: &Heard, config: &Config) -> Vec<Finding> {
    let finding = |(uuid, last): &(String, Timestamp)| {
        let place = Place { cluster: Some(&node.cluster), node: Some(&node.node), gpu_uuid: Some(uuid) };
        let summary = format!("The node {} reports, but has had no reading of this GPU since {last}.", node.node);
        Finding { simulated: node.simulated, ..Finding::new(Kind::GpuSilent, place, "", summary, *last) }
    };
    node.gpus.iter().filter(|(_, last)| node.last_record - *last > node.patience_ms(config)).map(finding).collect()
}
