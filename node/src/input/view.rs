//! What a scheduler knows: which workloads there are, and what each was granted.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use gpuledger_model::workload::{Attribute, Workload};
use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use super::slurm::DetectedGpu;

/// An uptime that means "since before the exporter started".
pub const NEVER_MS: i64 = i64::MIN / 2;
/// The length of a UUID with its dashes.
const UUID_LENGTH: usize = 36;

/// All that one scheduler says about this node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerView {
    /// Whether this scheduler hands out the node's GPUs.
    pub active: bool,
    /// The uptime since which new grants cannot be seen.
    pub blind_since_ms: Option<i64>,
    pub grants: Vec<Grant>,
    /// The slices that are handed out in fractions, to holders that cannot be seen.
    pub withheld: Vec<Target>,
    /// The workloads, by each name that a process's cgroup may give them.
    pub workloads: HashMap<Alias, Workload>,
    /// The pods of which no more than the name is known.
    #[serde(rename = "sketches")]
    pub name_only_pods: HashMap<Alias, Workload>,
    /// The ids of the workloads whose grants cannot be known.
    pub excused: HashSet<String>,
    /// The UIDs of the pods that hold GPUs on behalf of others.
    pub reservations: HashSet<String>,
    /// Where each pod can be reached, by its UID.
    pub endpoints: HashMap<String, Endpoint>,
}

/// The last view that a scheduler's thread has published.
#[derive(Clone, Serialize, Deserialize)]
pub struct ViewSnapshot {
    pub view: Arc<SchedulerView>,
    /// The uptime since which the view has not been updated.
    pub stuck_since_ms: Option<i64>,
}

/// What a process's cgroup calls its workload.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Alias {
    Container(String),
    Pod(String),
    Job(String),
}

/// An alias is written as one string, so that it can be a key in JSON.
impl From<Alias> for String {
    fn from(alias: Alias) -> String {
        match alias {
            Alias::Container(id) => format!("container:{id}"),
            Alias::Pod(uid) => format!("pod:{uid}"),
            Alias::Job(id) => format!("job:{id}"),
        }
    }
}

impl TryFrom<String> for Alias {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once(':') {
            Some(("container", id)) => Ok(Alias::Container(id.into())),
            Some(("pod", uid)) => Ok(Alias::Pod(uid.into())),
            Some(("job", id)) => Ok(Alias::Job(id.into())),
            _ => Err(format!("{text:?} names no container, pod or job")),
        }
    }
}

impl Alias {
    /// Returns the aliases of a workload as /proc shows it, the most specific first.
    pub fn for_workload(workload: &Workload) -> impl Iterator<Item = Alias> {
        let alias = |attribute, make: fn(String) -> Alias| workload.get(attribute).map(str::to_owned).map(make);
        let pod = [alias(Attribute::ContainerId, Alias::Container), alias(Attribute::PodUid, Alias::Pod)];
        pod.into_iter().chain([alias(Attribute::SlurmJob, Alias::Job)]).flatten()
    }
}

/// A scheduler's assignment of a GPU, or of a part of one, to a workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub workload: Workload,
    pub target: Target,
    pub amount: Amount,
    /// The uptime of the last sign that the grant is valid, or `None` if there is such a sign now.
    #[serde(rename = "doubted_since_ms")]
    pub unconfirmed_since_ms: Option<i64>,
}

/// A scheduler's name for a physical GPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeviceName {
    Uuid(String),
    Minor(u32),
    /// NVML's index.
    Index(u32),
    /// The GPU's position in `gres.conf`, where MIG instances count as well.
    SlurmIndex(u32),
    Pci(String),
    IommuGroup(u32),
}

/// A scheduler's name for a slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Device(DeviceName),
    /// A compute instance, by its UUID.
    Mig(String),
    /// A compute instance by its ids or, without `compute_instance`, all that the GPU instance has.
    Instance {
        device: DeviceName,
        gpu_instance: u32,
        compute_instance: Option<u32>,
    },
    /// The compute instance that the driver lists at this index.
    MigIndex {
        device: DeviceName,
        index: u32,
    },
    /// Some instance of this profile, which its scheduler calls `name`.
    Profile {
        device: DeviceName,
        profile: String,
        name: String,
    },
    /// The grant's amount of the device, or all of this compute instance if the device is in MIG mode.
    DeviceOrMig {
        device: DeviceName,
        uuid: String,
    },
    /// A GPU or a compute instance that Slurm has found by `AutoDetect`.
    Detected(DetectedGpu),
    /// Whichever slice the grantee is seen on. The number tells one such grant from the grantee's others.
    WhereItRuns(u64),
    /// Some GPU that cannot be identified. The text says why.
    Unknown(String),
}

impl Target {
    /// Reads `GPU-<uuid>`, `MIG-<uuid>` or the older `MIG-GPU-<uuid>/<gi>/<ci>`. Device plugins add suffixes to these
    /// for parts of a GPU, so an id with anything after its UUID is `None`.
    pub fn from_uuid(id: &str) -> Option<Target> {
        let Some(rest) = id.strip_prefix("MIG-") else {
            return DeviceName::from_uuid(id).map(Target::Device);
        };
        match rest.split('/').collect::<Vec<_>>()[..] {
            [device, gpu_instance, compute_instance] => Some(Target::Instance {
                device: DeviceName::from_uuid(device)?,
                gpu_instance: gpu_instance.parse().ok()?,
                compute_instance: Some(compute_instance.parse().ok()?),
            }),
            _ => is_bare_uuid(rest).then(|| Target::Mig(id.to_owned())),
        }
    }
}

impl DeviceName {
    /// Reads `GPU-<uuid>`.
    pub fn from_uuid(id: &str) -> Option<DeviceName> {
        id.strip_prefix("GPU-").is_some_and(is_bare_uuid).then(|| DeviceName::Uuid(id.to_owned()))
    }
}

fn is_bare_uuid(text: &str) -> bool {
    (1..=UUID_LENGTH).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// How much of its target a grant is for. Zero means that nothing was declared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub compute: f64,
    pub memory: MemoryAmount,
}

/// How much memory a grant is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemoryAmount {
    Ratio(f64),
    Mib(u64),
    /// What a scheduler booked for a workload that asked for no memory: a default, or all that the device has.
    FilledInMib(u64),
}

impl Amount {
    pub const WHOLE: Amount = Amount::ratio(1.0);
    /// A share whose size cannot be told.
    pub const UNKNOWN: Amount = Amount::ratio(0.0);

    pub const fn ratio(ratio: f64) -> Amount {
        Amount { compute: ratio, memory: MemoryAmount::Ratio(ratio) }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DeviceName::Uuid(name) | DeviceName::Pci(name) => f.write_str(name),
            DeviceName::Minor(minor) => write!(f, "/dev/nvidia{minor}"),
            DeviceName::Index(index) => write!(f, "GPU {index}"),
            DeviceName::SlurmIndex(index) => write!(f, "Slurm's GPU {index}"),
            DeviceName::IommuGroup(group) => write!(f, "IOMMU group {group}"),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |ratio: f64| format!("{}%", (ratio * 1e4).round() / 1e2);
        match self.amount {
            Amount::WHOLE => f.write_str("all"),
            Amount::UNKNOWN => f.write_str("an unknown share"),
            Amount { compute, memory: MemoryAmount::Ratio(memory) } => f.write_str(&percent(compute.max(memory))),
            Amount { compute: 0.0, memory: MemoryAmount::Mib(mib) | MemoryAmount::FilledInMib(mib) } => {
                write!(f, "{mib} MiB")
            }
            Amount { compute, memory: MemoryAmount::Mib(mib) | MemoryAmount::FilledInMib(mib) } => {
                write!(f, "{mib} MiB and {}", percent(compute))
            }
        }?;
        match &self.target {
            Target::Device(device) => write!(f, " of {device}"),
            Target::Mig(uuid) => write!(f, " of {uuid}"),
            Target::Instance { device, gpu_instance, .. } => write!(f, " of GPU instance {gpu_instance} on {device}"),
            Target::MigIndex { device, index } => write!(f, " of MIG device {index} on {device}"),
            Target::Profile { device, profile, .. } => write!(f, " of a {profile} instance on {device}"),
            Target::DeviceOrMig { device, uuid } => write!(f, " of {device}, or {uuid} on it"),
            Target::Detected(gpu) => write!(f, " of {}", DeviceName::SlurmIndex(gpu.index)),
            Target::WhereItRuns(_) => write!(f, " of a GPU that the kubelet does not name"),
            Target::Unknown(why) => write!(f, " of an unknown GPU ({why})"),
        }
    }
}
