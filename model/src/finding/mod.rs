//! A finding: one episode of something that an operator should know about, with advice on what to do.
//!
//! A finding is *open* from its start until it gets an end. Its id is a hash of what it is about, so when the same
//! condition comes back it has the same id and a new start. Nodes raise findings about their own GPUs, and the
//! aggregator raises those that need the whole fleet.

pub mod contention;
pub mod control;
mod kind;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::contention::{Evidence, Impact};
use self::control::Action;
pub use self::kind::{Kind, Severity};
use crate::ids::Digest;
use crate::time::{Timestamp, rfc3339};

/// A node has at most this many open findings. Any more wait until others have ended.
pub const MAX_OPEN_FINDINGS: usize = 2_000;

/// One episode of contention, or one breach of policy, with its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The id is the same for each episode of one condition. Together with `start` it names the episode.
    pub id: String,
    /// The kind is text, so that an aggregator keeps the kinds that only a newer exporter knows.
    pub kind: String,
    pub severity: Severity,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub gpu_uuid: Option<String>,
    pub tenants: BTreeSet<String>,
    pub workload: Option<String>,
    pub summary: String,
    pub advice: String,
    /// The impact, for the kinds that are about a slowed workload.
    #[serde(flatten)]
    pub impact: Option<Impact>,
    /// What the control loop did, for a `throttle` finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Box<Action>>,
    /// The evidence.
    pub details: BTreeMap<String, Value>,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    /// The end is absent while the finding is open.
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub end: Option<Timestamp>,
    pub accepted: Option<Accepted>,
    /// Whether someone should be woken for it.
    pub page: bool,
    pub simulated: bool,
}

/// An operator's statement that a finding is known and tolerated until some time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub reason: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub until: Timestamp,
}

/// What a finding is about. A finding about the whole fleet has none of these.
#[derive(Clone, Copy, Default)]
pub struct FindingLocation<'a> {
    pub cluster: Option<&'a str>,
    pub node: Option<&'a str>,
    pub gpu_uuid: Option<&'a str>,
}

impl Finding {
    /// Starts a finding. `subject` distinguishes it from others of the same kind and location, and is part of its id.
    pub fn new(kind: Kind, location: FindingLocation, subject: &str, summary: String, start: Timestamp) -> Self {
        let identity = serde_json::json!([kind.name(), location.cluster, location.node, location.gpu_uuid, subject]);
        Self {
            id: hex::encode(&Digest::sha256(identity.to_string().as_bytes()).0[..8]),
            kind: kind.name().to_owned(),
            severity: kind.max_severity(),
            cluster: location.cluster.map(str::to_owned),
            node: location.node.map(str::to_owned),
            gpu_uuid: location.gpu_uuid.map(str::to_owned),
            tenants: BTreeSet::new(),
            workload: None,
            summary,
            advice: kind.advice().to_owned(),
            impact: None,
            action: None,
            details: BTreeMap::new(),
            start,
            end: None,
            accepted: None,
            page: false,
            simulated: false,
        }
    }

    /// Returns whether the finding has at least this evidence. One that is not about a slowed workload needs none.
    pub fn has_evidence(&self, least: Evidence) -> bool {
        self.impact.as_ref().is_none_or(|impact| impact.evidence >= least)
    }

    /// Returns whether the finding is a workload's time under an MPS limit.
    pub fn is_limited_job(&self) -> bool {
        self.action.as_ref().is_some_and(|action| action.job.is_some())
    }

    /// Adds a piece of evidence to the details.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.details.insert(name.to_owned(), serde_json::json!(value));
        self
    }
}

/// Sorts open findings before ended ones, and within each the most severe and then the oldest first.
pub fn sort(findings: &mut [Finding]) {
    findings.sort_by_cached_key(|finding| {
        (finding.end.is_some(), Reverse(finding.severity), finding.start, finding.id.clone())
    });
}
