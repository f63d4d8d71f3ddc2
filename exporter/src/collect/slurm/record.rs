//! The file that the prolog leaves for each job, and the epilog removes. slurmd runs both as root, with
//! an environment of its own making.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::num::NonZeroU32;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::folder::{self, Listing};
use super::gres::{self, GresConf};
use super::job::{Job, known};
use super::scontrol::{self, Allocation};
use crate::collect::process::Proc;
use crate::system::clock;

/// The longest that a job waits for an answer from slurmctld. The exporter asks again if there is none.
const PROLOG_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub job: Job,
    /// What the prolog's environment showed, as UUIDs or Slurm's indexes. That is only the last of the job's types.
    pub gpus: Vec<String>,
    /// Slurm's indexes of `gpus`, in the same order.
    pub indexes: Vec<u32>,
    /// Of each of `gpus`, if it is known to be a share; 0 if it is one of unknown size.
    pub share: Option<f64>,
    /// What the indexes stand for. A record without it is from an earlier release.
    pub gres: Option<GresConf>,
    /// All that the job has on this node, if slurmctld was asked and has answered.
    pub allocation: Option<Vec<Allocation>>,
    pub shards_per_gpu: Option<NonZeroU32>,
    /// Slurm's name for this node.
    pub node: Option<String>,
    pub boot_id: Option<String>,
    pub written_at_ms: i64,
}

impl Record {
    /// Whether slurmctld has yet to say what the environment cannot: the GPUs of other types, and shares.
    pub fn lacks_allocation(&self) -> bool {
        let environment_suffices = matches!(&self.gres, Some(GresConf::Read(gres)) if gres.is_uniform());
        self.allocation.is_none() && !self.gpus.is_empty() && !environment_suffices
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("SLURM_JOB_ID is not set to a number; this command is for slurmd to run as its Prolog or Epilog")]
    NoJob,
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

fn variable(name: &str) -> Option<String> {
    known(&std::env::var(name).ok()?)
}

fn job_id() -> Result<u32, HookError> {
    variable("SLURM_JOB_ID").and_then(|id| id.parse().ok()).ok_or(HookError::NoJob)
}

/// Records the job that the environment names. Whatever cannot be found out is logged, and the rest is recorded.
pub fn prolog(job_dir: &Path, shards_per_gpu: Option<NonZeroU32>, squeue: &Path) -> Result<(), HookError> {
    let id = job_id()?.to_string();
    let indexes = variable("SLURM_JOB_GPUS");
    let gpus = gpus(indexes.as_deref(), variable("CUDA_VISIBLE_DEVICES").as_deref());
    let percent = variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").and_then(|percent| percent.parse::<u8>().ok());
    let node = variable("SLURMD_NODENAME");
    let gres = match variable("SLURM_CONF").filter(|_| !gpus.is_empty()) {
        Some(slurm_conf) => gres::read(Path::new(&slurm_conf), node.as_deref()),
        None => GresConf::Absent,
    };
    if let GresConf::Unreadable(cause) = &gres {
        tracing::warn!("cannot tell which GPUs Slurm's indexes stand for: {cause}");
    }
    let job = Job {
        sluid: variable("SLURM_JOB_SLUID"),
        restarts: variable("SLURM_JOB_RESTART_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0),
        started: None,
        uid: variable("SLURM_JOB_UID").and_then(|uid| uid.parse().ok()),
        user: variable("SLURM_JOB_USER"),
        account: variable("SLURM_JOB_ACCOUNT"),
        partition: variable("SLURM_JOB_PARTITION"),
        qos: variable("SLURM_JOB_QOS"),
        id,
    };
    let mut record = Record {
        job,
        gpus,
        indexes: indexes.iter().flat_map(|list| list.split(',')).flat_map(str::parse).collect(),
        share: percent.map(|percent| (f64::from(percent) / 100.0).min(1.0)),
        gres: Some(gres),
        allocation: None,
        shards_per_gpu,
        node,
        boot_id: Proc::new("/proc".into()).boot_id(),
        written_at_ms: clock::uptime_ms(),
    };
    if record.lacks_allocation() {
        match scontrol::ask(squeue, &record, PROLOG_TIMEOUT) {
            Ok(allocation) => record.allocation = Some(allocation),
            Err(cause) => tracing::warn!("scontrol does not tell which GPUs job {} has: {cause}", record.job.id),
        }
    }
    let path = job_dir.join(format!("{}.json", record.job.id));
    write(job_dir, &path, &record).map_err(|cause| HookError::Io { path, cause })
}

pub fn epilog(job_dir: &Path) -> Result<(), HookError> {
    let path = job_dir.join(format!("{}.json", job_id()?));
    match fs::remove_file(&path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(HookError::Io { path, cause }),
        _ => Ok(()),
    }
}

/// In a prolog both lists are node-wide. Only `visible` has UUIDs, and `gres.conf` can switch it off.
fn gpus(indexes: Option<&str>, visible: Option<&str>) -> Vec<String> {
    let list = visible.filter(|visible| visible.contains("GPU-") || visible.contains("MIG-")).or(indexes).or(visible);
    list.iter().flat_map(|list| list.split(',')).filter(|id| *id != "NoDevFiles").filter_map(known).collect()
}

/// Whole or not at all, and readable by an exporter that is not root.
fn write(folder: &Path, path: &Path, record: &Record) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let temporary = path.with_extension("tmp");
    let _ = fs::remove_file(&temporary);
    let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
    file.write_all(serde_json::json!(record).to_string().as_bytes())?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    fs::rename(&temporary, path)
}

pub(super) fn read(job_dir: &Path) -> Result<Option<Listing<Record>>, String> {
    let id = |name: &str| name.strip_suffix(".json")?.parse::<u32>().ok();
    folder::read(job_dir, id, |id, text| {
        let record: Record = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let sound = record.job.id == id.to_string() && record.share.is_none_or(|share| (0.0..=1.0).contains(&share));
        sound.then_some(record).ok_or_else(|| "it is not a record that the prolog wrote".to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::gpus;

    #[test]
    fn uuids_are_preferred_to_indexes() {
        assert_eq!(gpus(Some("2,3"), Some("2,3")), ["2", "3"]);
        assert_eq!(gpus(Some("2,9"), Some("2,MIG-ab")), ["2", "MIG-ab"]);
        assert_eq!(gpus(Some("1"), None), ["1"]);
        assert_eq!(gpus(None, Some("NoDevFiles")), [""; 0]);
    }
}
