//! A node as `gpuledger nodes` lists it, which is also its JSON form.

use gpuledger_billing::gpu_hours;
use gpuledger_model::time::{Timestamp, rfc3339};
use gpuledger_model::wire::report::DeviceReport;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeState, Presence, drift};

/// A row of `queries/steps/node_coverage.sql`, in part-milliseconds.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub capacity: i128,
    pub unobserved: i128,
    pub unattributed: i128,
}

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
    /// Those in service.
    pub gpus: Option<u64>,
    pub capacity_gpu_hours: Decimal,
    pub unobserved_gpu_hours: Decimal,
    pub unattributed_gpu_hours: Decimal,
    /// The share of its time in the month that was watched, rounded down.
    pub coverage: Option<Decimal>,
    pub node_kind: Option<String>,
    pub exporter_version: Option<String>,
    pub rules_digest: Option<String>,
    /// What its control loop does.
    pub control: Option<String>,
    pub problems: Vec<String>,
    pub devices: Vec<DeviceReport>,
}

impl NodeLine {
    pub fn new(state: NodeState, Coverage { capacity, unobserved, unattributed }: Coverage) -> NodeLine {
        let (heard, report) = (state.heard.as_ref(), state.heard.as_ref().and_then(|heard| heard.report.as_ref()));
        let millionths = ((capacity - unobserved) * 1_000_000).checked_div(capacity);
        NodeLine {
            last_heard: heard.map(|heard| heard.at),
            retired_because: heard.and_then(|heard| heard.retired_because.clone()),
            simulated: heard.is_some_and(|heard| heard.simulated),
            gpus: heard.map(|heard| heard.gpus.len() as u64),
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
