//! One node as `gpuledger nodes` and the API list it.

use gpuledger_billing::gpu_hours;
use gpuledger_model::time::{Timestamp, rfc3339};
use gpuledger_model::wire::report::DeviceReport;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeState, Presence, drift};

/// How much of a node's time was observed: a row of `queries/steps/node_coverage.sql`, in part-milliseconds.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub capacity: i128,
    pub unobserved: i128,
    pub unattributed: i128,
}

/// One node, with its latest status report and its coverage in a month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeLine {
    pub cluster: Option<String>,
    pub node: String,
    pub state: Presence,
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub last_heard: Option<Timestamp>,
    pub retired_because: Option<String>,
    pub simulated: bool,
    /// The number of its GPUs that are in service.
    pub gpus: Option<u64>,
    pub capacity_gpu_hours: Decimal,
    pub unobserved_gpu_hours: Decimal,
    pub unattributed_gpu_hours: Decimal,
    /// The share of its GPU time in the month that was observed, rounded down.
    pub coverage: Option<Decimal>,
    pub node_kind: Option<String>,
    pub exporter_version: Option<String>,
    pub rules_digest: Option<String>,
    /// The mode of its control loop.
    pub control: Option<String>,
    pub problems: Vec<String>,
    pub devices: Vec<DeviceReport>,
}

impl NodeLine {
    /// Combines a node's state with its coverage in a month.
    pub fn new(state: NodeState, Coverage { capacity, unobserved, unattributed }: Coverage) -> NodeLine {
        let known = state.known.as_ref();
        let report = known.and_then(|node| node.report.as_ref());
        let millionths = ((capacity - unobserved) * 1_000_000).checked_div(capacity);
        NodeLine {
            last_heard: known.map(|node| node.last_heard),
            retired_because: known.and_then(|node| node.retired_because.clone()),
            simulated: known.is_some_and(|node| node.simulated),
            gpus: known.map(|node| node.gpus.len() as u64),
            capacity_gpu_hours: gpu_hours(capacity),
            unobserved_gpu_hours: gpu_hours(unobserved),
            unattributed_gpu_hours: gpu_hours(unattributed),
            coverage: millionths.map(|millionths| Decimal::from_i128_with_scale(millionths, 6)),
            node_kind: report.map(drift::node_kind),
            exporter_version: report.map(|report| report.exporter_version.clone()),
            rules_digest: report.map(|report| report.rules_digest.clone()),
            control: report.and_then(|report| report.control.clone()),
            problems: report.map(|report| report.problems.clone()).unwrap_or_default(),
            devices: report.map(|report| report.devices.clone()).unwrap_or_default(),
            cluster: state.cluster,
            node: state.node,
            state: state.presence,
        }
    }
}
