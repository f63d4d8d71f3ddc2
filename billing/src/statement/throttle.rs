//! What a statement says of throttling: the changes of a tenant's caps, and the MPS limits that its jobs really had.

use gpuledger_model::finding::Finding;
use gpuledger_model::finding::control::{Action, CapMechanism};
use gpuledger_model::time::{Timestamp, rfc3339};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One change of a tenant's cap. It says nothing about other tenants, and does not affect any charge.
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
    /// How the cap reaches a job. With `pacing` the percentages are of the GPU's time, and otherwise of its threads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub way: Option<CapMechanism>,
    /// Whether the change reached the tenant's running jobs. A month that an earlier version closed does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<bool>,
}

/// A time in which a job ran under an MPS limit. It can begin after its cap was set, and outlast the cap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobLimit {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    /// This is null if the job still had the limit when its node last reported.
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub end: Option<Timestamp>,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub gpu_uuid: Option<String>,
    pub slice: String,
    pub workload: Option<String>,
    /// The percentage of the slice's threads that each of the job's limited clients could use.
    pub threads_percent: u32,
    /// The limit on each such client's GPU memory.
    pub memory_mib: Option<u64>,
}

fn describe_location(node: Option<&str>, gpu_uuid: Option<&str>, slice: &str) -> String {
    let short_uuid: String = gpu_uuid.unwrap_or_default().chars().take(12).collect();
    let mut parts = vec![node.unwrap_or_default(), &short_uuid, slice];
    parts.retain(|part| !part.is_empty());
    parts.join(" ")
}

impl JobLimit {
    /// Takes what a tenant may see from an action with the step `limited`.
    pub fn new(finding: &Finding, action: &Action) -> JobLimit {
        JobLimit {
            start: finding.start,
            end: finding.end,
            cluster: finding.cluster.clone(),
            node: finding.node.clone(),
            gpu_uuid: finding.gpu_uuid.clone(),
            slice: action.slice.clone(),
            workload: finding.workload.clone(),
            threads_percent: action.to_percent,
            memory_mib: action.memory_mib,
        }
    }

    /// Returns the cells of a table's row: the job, the place, the limit, the start and the end.
    pub fn table_cells(&self) -> [String; 5] {
        let memory = self.memory_mib.map(|mib| format!(", {mib} MiB")).unwrap_or_default();
        [
            self.workload.clone().unwrap_or_default(),
            describe_location(self.node.as_deref(), self.gpu_uuid.as_deref(), &self.slice),
            format!("{}% of the threads{memory}", self.threads_percent),
            self.start.floor(1_000).to_string(),
            self.end.map_or("not yet ended".to_owned(), |end| end.floor(1_000).to_string()),
        ]
    }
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
            way: action.mechanism,
            applied: Some(action.is_applied()),
        }
    }

    pub fn is_pace(&self) -> bool {
        self.way == Some(CapMechanism::Pacing)
    }

    /// Returns the cells of a table's row: the start, the place, the change, the restarts, the outcome and the reason.
    pub fn table_cells(&self) -> [String; 6] {
        let qualifier = match self.applied {
            _ if self.is_pace() => " of the time",
            Some(false) => ", for new jobs only",
            _ => "",
        };
        [
            self.start.floor(1_000).to_string(),
            describe_location(self.node.as_deref(), self.gpu_uuid.as_deref(), &self.slice),
            format!("{}% to {}%{qualifier}", self.from_percent, self.to_percent),
            self.restarts.to_string(),
            self.outcome.replace('_', " "),
            self.reason.clone(),
        ]
    }
}
