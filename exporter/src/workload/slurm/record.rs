//! The file that the prolog leaves for each job, and the epilog removes. slurmd runs both as root, with
//! an environment of its own making.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::num::NonZeroU32;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::{self, Listing};
use super::job::{Job, known};
use super::squeue;
use crate::clock;
use crate::workload::Proc;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub job: Job,
    /// What was allocated on this node, however it was asked for: UUIDs, or indexes into `gres.conf`.
    pub gpus: Vec<String>,
    /// Of each GPU, for shards and MPS; 0 if it is a share of unknown size.
    pub share: Option<f64>,
    /// Slurm's name for this node.
    pub node: Option<String>,
    pub boot_id: Option<String>,
    pub written_at_ms: i64,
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

/// The prolog's environment does not tell a shard from a whole GPU. With `shards_per_gpu`, `squeue` is asked.
pub fn prolog(job_dir: &Path, shards_per_gpu: Option<NonZeroU32>, squeue: &Path) -> Result<(), HookError> {
    let id = job_id()?.to_string();
    let gpus = gpus(variable("SLURM_JOB_GPUS").as_deref(), variable("CUDA_VISIBLE_DEVICES").as_deref());
    let percent = variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").and_then(|percent| percent.parse::<u8>().ok());
    let shards = shards_per_gpu.filter(|_| !gpus.is_empty()).and_then(|per_gpu| match squeue::shards(squeue, &id) {
        Ok(shards) => shards.map(|shards| shards / f64::from(per_gpu.get()) / gpus.len() as f64),
        Err(cause) => {
            tracing::warn!("cannot tell whether job {id} has shards, so it is billed by what it uses: {cause}");
            Some(0.0)
        }
    });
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
    let share = percent.map(|percent| f64::from(percent) / 100.0).or(shards).map(|share| share.min(1.0));
    let boot_id = Proc::new("/proc".into()).boot_id();
    let record =
        Record { job, gpus, share, node: variable("SLURMD_NODENAME"), boot_id, written_at_ms: clock::uptime_ms() };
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
