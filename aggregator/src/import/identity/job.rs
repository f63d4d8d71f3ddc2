//! The values by which jobs are compared, and the tests of whether two jobs can be one.

use gpuledger_model::config::host_list;
use gpuledger_model::time::Timestamp;
use gpuledger_model::workload::WorkloadKind;

use crate::import::MAX_JOB_NODES;

/// Identifies a job. No two jobs in a ledger ever have the same number.
pub type JobNumber = i64;

/// Where a job comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The job is on this line of the file that is being imported.
    Line(i64),
    /// The job is stored. `id` is the first import that gave it, and `jobs` is how many jobs that import has.
    Import { id: i64, jobs: usize },
}

/// One line of a file, with all the nodes and kinds of GPU that it has.
#[derive(Clone, Debug)]
pub struct Job {
    pub number: JobNumber,
    pub origin: Origin,
    /// Whether this is a job of the file that equals a stored job.
    pub known: bool,
    pub kind: WorkloadKind,
    /// A file's `id`, or Slurm's `JobID`. Like `name` and `cluster`, it is empty if the source has none.
    pub id: String,
    /// A file's `workload`, Slurm's `JobIDRaw`, or a pod.
    pub name: String,
    pub cluster: String,
    pub tenant: String,
    /// The job's nodes, in the form that [`node_names`] returns.
    pub nodes: Vec<String>,
    /// A hash of the attributes that tenant rules match.
    pub attributes_hash: u64,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The job's GPUs on all its nodes, in parts of a device.
    pub parts: u64,
    /// Whether the job was still running, so that `end` is only the time of the export.
    pub running: bool,
    /// The GPU and the MIG instance of a backfilled job. Like `gpu_uuid`, it is empty for other jobs.
    pub track: String,
    pub gpu_uuid: String,
}

/// Returns the names in a list of nodes, sorted, in lower case and without their domains.
pub fn node_names(list: &str) -> Vec<String> {
    let names = host_list::expand_all(list, MAX_JOB_NODES).unwrap_or_else(|| vec![list.to_owned()]);
    let without_domain = |name: &String| match name.split_once('.') {
        Some((host, _)) if name.parse::<std::net::Ipv4Addr>().is_err() => host.to_lowercase(),
        _ => name.to_lowercase(),
    };
    let mut names: Vec<String> = names.iter().map(without_domain).filter(|name| !name.is_empty()).collect();
    names.sort_unstable();
    names.dedup();
    names
}

impl Job {
    pub fn is_in_file(&self) -> bool {
        matches!(self.origin, Origin::Line(_))
    }

    pub(super) fn is_backfilled(&self) -> bool {
        self.kind == WorkloadKind::Pod
    }

    pub(super) fn is_slurm(&self) -> bool {
        self.kind == WorkloadKind::SlurmJob
    }

    pub(super) fn length_ms(&self) -> i64 {
        self.end - self.start
    }

    pub(super) fn overlaps(&self, other: &Job) -> bool {
        self.start == other.start || (self.start < other.end && other.start < self.end)
    }

    /// Returns whether the jobs may be in one cluster. A job that names no cluster may be in any.
    pub(super) fn may_share_cluster(&self, other: &Job) -> bool {
        self.cluster.is_empty() || other.cluster.is_empty() || self.cluster.eq_ignore_ascii_case(&other.cluster)
    }

    /// Returns whether the jobs may have a node in common. A job that names no node may be on any.
    pub(super) fn may_share_node(&self, other: &Job) -> bool {
        self.nodes.is_empty() || other.nodes.is_empty() || self.shares_node(other)
    }

    pub(super) fn shares_node(&self, other: &Job) -> bool {
        self.nodes.iter().any(|node| other.nodes.binary_search(node).is_ok())
    }

    /// Returns whether two sources of the same kind give the jobs different ids or names.
    pub(super) fn has_other_name_than(&self, other: &Job) -> bool {
        let differ = |left: &str, right: &str| !left.is_empty() && !right.is_empty() && left != right;
        self.kind == other.kind && (differ(&self.id, &other.id) || differ(&self.name, &other.name))
    }

    /// Returns whether nothing proves them to be two jobs. Different Slurm ids are such proof, unless one file has only
    /// `JobID`, such as `5_1`, and the other has only `JobIDRaw`.
    pub(super) fn may_be_same(&self, other: &Job) -> bool {
        let lacks_raw_id = |job: &Job| job.name.contains(['_', '+']);
        let has_plain_id = |job: &Job| !job.id.contains(['_', '+']);
        let incomparable = (lacks_raw_id(self) && has_plain_id(other)) || (lacks_raw_id(other) && has_plain_id(self));
        let slurm_ids_differ =
            self.is_slurm() && other.is_slurm() && self.id != other.id && self.name != other.name && !incomparable;
        self.may_share_cluster(other) && self.may_share_node(other) && !slurm_ids_differ
    }
}
