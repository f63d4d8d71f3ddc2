//! A Slurm job, as slurmd or slurmctld describes it. The environment of its processes is never read, since the job's
//! owner sets that.

use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use serde::{Deserialize, Serialize};

/// The identity of a job, and the attributes that tenant rules can match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Job {
    pub id: String,
    /// The opaque id, which names the job's cgroup from Slurm 26.05.
    pub sluid: Option<String>,
    /// How often the job has been requeued. Each run is a separate workload.
    pub restarts: u32,
    /// The start time as `squeue` writes it, which differs for each run.
    pub started: Option<String>,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
}

impl Job {
    /// Fills in from `other` what this description lacks.
    pub fn filled_from(self, other: &Job) -> Job {
        Job {
            sluid: self.sluid.or_else(|| other.sluid.clone()),
            uid: self.uid.or(other.uid),
            user: self.user.or_else(|| other.user.clone()),
            account: self.account.or_else(|| other.account.clone()),
            partition: self.partition.or_else(|| other.partition.clone()),
            qos: self.qos.or_else(|| other.qos.clone()),
            ..self
        }
    }

    /// Returns the names that the job's cgroup may have: its number and its opaque id.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.id).chain(&self.sluid)
    }

    /// Returns the job as a workload. A requeued job has the number of its run in the workload's id.
    pub fn workload(&self) -> Workload {
        let id = if self.restarts == 0 { self.id.clone() } else { format!("{}#{}", self.id, self.restarts) };
        let uid = self.uid.map(|uid| uid.to_string());
        Workload::new(WorkloadKind::SlurmJob, id)
            .with(Attribute::SlurmJob, &self.id)
            .with_known(Attribute::User, self.user.as_ref().or(uid.as_ref()))
            .with_known(Attribute::Uid, uid)
            .with_known(Attribute::SlurmAccount, self.account.as_ref())
            .with_known(Attribute::SlurmPartition, self.partition.as_ref())
            .with_known(Attribute::SlurmQos, self.qos.as_ref())
    }
}

/// Trims a value from Slurm. Returns `None` if it is empty, or one of Slurm's words for a missing value.
pub(super) fn parse_optional(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| !["", "(null)", "N/A"].contains(text)).map(str::to_owned)
}
