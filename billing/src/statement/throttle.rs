//! The changes of a tenant's MPS cap that its statement lists.

use gpuledger_model::finding::Finding;
use gpuledger_model::finding::control::Action;
use gpuledger_model::time::{Timestamp, rfc3339};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One change of a tenant's MPS cap. It says nothing about other tenants, and does not affect any charge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Throttle {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub end: Option<Timestamp>,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub gpu_uuid: Option<String>,
    pub slice: String,
    pub step: String,
    pub from_percent: u32,
    pub to_percent: u32,
    pub memory_mib: Option<u64>,
    pub restarts: u32,
    pub reason: String,
    /// The outcome of the change, or its present stage if it has no outcome yet.
    pub outcome: String,
}

impl Throttle {
    /// Takes from a control action only what its tenant may see.
    pub fn new(finding: &Finding, action: &Action) -> Throttle {
        Throttle {
            start: finding.start,
            end: finding.end,
            cluster: finding.cluster.clone(),
            node: finding.node.clone(),
            gpu_uuid: finding.gpu_uuid.clone(),
            slice: action.slice.clone(),
            step: action.step.to_string(),
            from_percent: action.from_percent,
            to_percent: action.to_percent,
            memory_mib: action.memory_mib,
            restarts: action.restarts,
            reason: action.reason.clone(),
            outcome: action.state().to_owned(),
        }
    }

    /// Returns the cells of a table's row: the start, the place, the change, the restarts, the outcome and the reason.
    pub fn table_cells(&self) -> [String; 6] {
        let short_uuid: String = self.gpu_uuid.as_deref().unwrap_or_default().chars().take(12).collect();
        let mut location = vec![self.node.as_deref().unwrap_or_default(), &short_uuid, &self.slice];
        location.retain(|part| !part.is_empty());
        [
            self.start.floor(1_000).to_string(),
            location.join(" "),
            format!("{}% to {}%", self.from_percent, self.to_percent),
            self.restarts.to_string(),
            self.outcome.replace('_', " "),
            self.reason.clone(),
        ]
    }
}
