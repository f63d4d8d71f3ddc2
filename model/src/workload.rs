//! Who uses a GPU: a workload, and the facts about it that tenant rules match.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WorkloadKind {
    /// One container of a Kubernetes pod.
    Pod,
    SlurmJob,
    Container,
    /// A systemd service.
    Unit,
    User,
    /// Something uses the GPU, but its process cannot be seen.
    Unknown,
    /// The jobs that imported files list for one tenant.
    Imported,
}

/// A fact that a tenant rule can match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Attribute {
    Cluster,
    Vcluster,
    Namespace,
    PodUid,
    ContainerId,
    SlurmJob,
    SlurmAccount,
    Unit,
    Uid,
    User,
    ImportedTenant,
}

/// A workload's identity. Its id is unique within one kind and one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub id: String,
    /// Keyed by text, so that an aggregator keeps the attributes that only a newer exporter knows.
    pub attributes: BTreeMap<String, String>,
}

impl Workload {
    pub fn new(kind: WorkloadKind, id: impl Into<String>) -> Self {
        Self { kind, id: id.into(), attributes: BTreeMap::new() }
    }

    /// Whatever uses a GPU unseen. It is one workload however many processes it has.
    pub fn unknown() -> Self {
        Self::new(WorkloadKind::Unknown, "unknown")
    }

    #[must_use]
    pub fn with(mut self, attribute: Attribute, value: impl Into<String>) -> Self {
        self.attributes.insert(attribute.to_string(), value.into());
        self
    }

    pub fn get(&self, attribute: Attribute) -> Option<&str> {
        self.attributes.get(<&str>::from(attribute)).map(String::as_str)
    }
}
