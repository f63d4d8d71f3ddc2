//! Who uses a GPU: a workload, and the facts about it that tenant rules match.

pub mod attributes;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

use self::attributes::Attributes;

/// What kind of thing a workload is.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WorkloadKind {
    /// One container of a Kubernetes pod.
    Pod,
    SlurmJob,
    PbsJob,
    NomadTask,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Attribute {
    Cluster,
    /// A virtual cluster as `HOST_NAMESPACE/NAME`, since any pod could claim the name alone.
    Vcluster,
    VclusterNamespace,
    VclusterPod,
    Namespace,
    Pod,
    PodUid,
    /// The pod's controller as `KIND/NAME`, such as `Deployment/web`.
    Controller,
    Queue,
    Container,
    ContainerId,
    Image,
    SlurmJob,
    SlurmAccount,
    SlurmPartition,
    SlurmQos,
    PbsJob,
    NomadAllocation,
    NomadTask,
    Unit,
    /// The path of the cgroup of a process that is in no pod and no Slurm job.
    Cgroup,
    Uid,
    User,
    ImportedTenant,
}

impl Attribute {
    pub fn key(self) -> &'static str {
        self.into()
    }
}

/// The kinds of attribute whose names users choose themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Tag {
    Label,
    Annotation,
    NamespaceLabel,
}

impl Tag {
    /// Returns the key that the tag `name` has among a workload's attributes.
    pub fn key(self, name: &str) -> String {
        format!("{}:{name}", <&str>::from(self))
    }

    /// Returns the name of the table that holds such tags in a tenant's `match`.
    pub fn table(self) -> &'static str {
        match self {
            Tag::Label => "labels",
            Tag::Annotation => "annotations",
            Tag::NamespaceLabel => "namespace_labels",
        }
    }
}

/// No scheduler gives a longer name. A longer value must come from a user, and is left out.
const MAX_VALUE_BYTES: usize = 512;

/// A workload's identity. Its id is unique within one kind and one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub id: String,
    /// The keys are text, so that an aggregator keeps the attributes that only a newer exporter knows.
    pub attributes: Attributes,
}

impl Workload {
    pub fn new(kind: WorkloadKind, id: impl Into<String>) -> Self {
        Self { kind, id: id.into(), attributes: Attributes::default() }
    }

    /// Returns the workload that stands for all GPU use whose processes cannot be seen.
    pub fn unknown() -> Self {
        Self::new(WorkloadKind::Unknown, "unknown")
    }

    /// Adds an attribute, unless its value is empty or too long.
    #[must_use]
    pub fn with(mut self, attribute: Attribute, value: impl Into<String>) -> Self {
        let value = value.into();
        // The value is measured as JSON, so that it cannot make its batch too long to be accepted. No byte takes more
        // than six bytes in JSON, so a short value need not be encoded.
        let fits =
            6 * value.len() + 2 <= MAX_VALUE_BYTES || serde_json::json!(value).to_string().len() <= MAX_VALUE_BYTES;
        if !value.is_empty() && fits {
            self.attributes.extend([(attribute.key(), value)]);
        }
        self
    }

    /// Like [`Workload::with`], for a value that may be unknown.
    #[must_use]
    pub fn with_known(self, attribute: Attribute, value: Option<impl Into<String>>) -> Self {
        match value {
            Some(value) => self.with(attribute, value),
            None => self,
        }
    }

    pub fn get(&self, attribute: Attribute) -> Option<&str> {
        self.attributes.get(attribute.key())
    }

    /// Whether the two are the same workload, even if different attributes are known for each.
    pub fn is_same(&self, other: &Workload) -> bool {
        self.kind == other.kind && self.id == other.id
    }

    /// Returns the name that the workload's owner knows it by.
    pub fn name(&self) -> &str {
        let attribute = match self.kind {
            WorkloadKind::Pod => Attribute::Pod,
            WorkloadKind::SlurmJob => Attribute::SlurmJob,
            WorkloadKind::PbsJob => Attribute::PbsJob,
            WorkloadKind::NomadTask => Attribute::NomadTask,
            WorkloadKind::Container => Attribute::Container,
            WorkloadKind::Unit => Attribute::Unit,
            _ => Attribute::User,
        };
        self.get(attribute).unwrap_or(&self.id)
    }
}

/// Names the workload as a sentence would: `pod vision/train-0`, `Slurm job 77`.
impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = self.name();
        match (self.kind, self.get(Attribute::Namespace)) {
            (WorkloadKind::Pod, Some(namespace)) => write!(f, "pod {namespace}/{name}"),
            (WorkloadKind::SlurmJob, _) => write!(f, "Slurm job {name}"),
            (WorkloadKind::PbsJob, _) => write!(f, "PBS job {name}"),
            (WorkloadKind::NomadTask, _) => write!(f, "Nomad task {name}"),
            (WorkloadKind::Unknown, _) => f.write_str("a process that cannot be seen"),
            (kind, _) => write!(f, "{} {name}", <&str>::from(kind)),
        }
    }
}
