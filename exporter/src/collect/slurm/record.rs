//! Writes and reads the record of a job: the file that the prolog leaves for it, and that the epilog removes. slurmd
//! runs both as root, with an environment that slurmd sets and the job's owner cannot.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::num::NonZeroU32;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::folder::{self, Listing};
use super::gres::{self, GresConf};
use super::job::{Job, parse_optional};
use super::scontrol::{self, Allocation};
use crate::collect::process::Proc;
use crate::system::clock;

/// The longest that a job waits for an answer from slurmctld. The exporter asks again if there is none.
const PROLOG_TIMEOUT: Duration = Duration::from_secs(2);

/// What the prolog found out about a job. It is stored as `JOB_ID.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub job: Job,
    /// The GPUs in the prolog's environment, as UUIDs or Slurm's indexes. It shows only the last of the job's types.
    pub gpus: Vec<String>,
    /// Slurm's indexes of `gpus`, in the same order.
    pub indexes: Vec<u32>,
    /// The share that the job has of each of `gpus`, if it is known to have only a share. 0 is one of unknown size.
    pub share: Option<f64>,
    /// What the indexes stand for. A record without it is from an earlier release.
    pub gres: Option<GresConf>,
    /// All that the job has on this node, if slurmctld was asked and has answered.
    pub allocation: Option<Vec<Allocation>>,
    pub shards_per_gpu: Option<NonZeroU32>,
    /// Slurm's name for this node.
    pub node: Option<String>,
    pub boot_id: Option<String>,
    /// The uptime at which the prolog ran.
    pub written_at_ms: i64,
}

impl Record {
    /// Whether slurmctld has yet to say what the environment cannot: the GPUs of other types, and shares.
    pub fn lacks_allocation(&self) -> bool {
        let environment_suffices = matches!(&self.gres, Some(GresConf::Read(gres)) if gres.is_uniform());
        self.allocation.is_none() && !self.gpus.is_empty() && !environment_suffices
    }
}

/// The reasons why the prolog or the epilog fails.
#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("SLURM_JOB_ID is not set to a number; this command is for slurmd to run as its Prolog or Epilog")]
    NoJob,
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

fn variable(name: &str) -> Option<String> {
    parse_optional(&std::env::var(name).ok()?)
}

fn job_id() -> Result<u32, HookError> {
    variable("SLURM_JOB_ID").and_then(|id| id.parse().ok()).ok_or(HookError::NoJob)
}

/// Records the job that the environment names. Whatever cannot be found out is logged, and the rest is recorded.
pub fn prolog(job_dir: &Path, shards_per_gpu: Option<NonZeroU32>, squeue: &Path) -> Result<(), HookError> {
    let id = job_id()?.to_string();
    let indexes = variable("SLURM_JOB_GPUS");
    let gpus = gpu_ids(indexes.as_deref(), variable("CUDA_VISIBLE_DEVICES").as_deref());
    let percent = variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").and_then(|percent| percent.parse::<u8>().ok());
    let node = variable("SLURMD_NODENAME");
    let gres = match variable("SLURM_CONF") {
        Some(slurm_conf) if !gpus.is_empty() => gres::read(Path::new(&slurm_conf), node.as_deref()),
        _ => GresConf::Absent,
    };
    if let GresConf::Unreadable(cause) = &gres {
        tracing::warn!("cannot tell which GPUs Slurm's indexes stand for: {cause}");
    }

    let mut record = Record {
        job: job_from_environment(id),
        gpus,
        indexes: indexes.unwrap_or_default().split(',').filter_map(|index| index.parse().ok()).collect(),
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
            Err(cause) => tracing::warn!("cannot find out from scontrol which GPUs job {} has: {cause}", record.job.id),
        }
    }

    let path = job_dir.join(format!("{}.json", record.job.id));
    write(job_dir, &path, &record).map_err(|cause| HookError::Io { path, cause })
}

fn job_from_environment(id: String) -> Job {
    Job {
        id,
        sluid: variable("SLURM_JOB_SLUID"),
        restarts: variable("SLURM_JOB_RESTART_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0),
        started: None,
        uid: variable("SLURM_JOB_UID").and_then(|uid| uid.parse().ok()),
        user: variable("SLURM_JOB_USER"),
        account: variable("SLURM_JOB_ACCOUNT"),
        partition: variable("SLURM_JOB_PARTITION"),
        qos: variable("SLURM_JOB_QOS"),
    }
}

/// Removes the record of the job that the environment names, if there is one.
pub fn epilog(job_dir: &Path) -> Result<(), HookError> {
    let path = job_dir.join(format!("{}.json", job_id()?));
    match fs::remove_file(&path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(HookError::Io { path, cause }),
        _ => Ok(()),
    }
}

/// Returns the job's GPUs from `SLURM_JOB_GPUS` and `CUDA_VISIBLE_DEVICES`, which in a prolog are both node-wide. Only
/// the second can have UUIDs, and `gres.conf` can switch it off.
fn gpu_ids(indexes: Option<&str>, visible: Option<&str>) -> Vec<String> {
    let with_uuids = visible.filter(|visible| visible.contains("GPU-") || visible.contains("MIG-"));
    let list = with_uuids.or(indexes).or(visible).unwrap_or_default();
    list.split(',').filter(|id| *id != "NoDevFiles").filter_map(parse_optional).collect()
}

/// Writes the record atomically, and makes it readable by an exporter that is not root.
fn write(folder: &Path, path: &Path, record: &Record) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let temporary = path.with_extension("tmp");
    let _ = fs::remove_file(&temporary);
    let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
    file.write_all(serde_json::json!(record).to_string().as_bytes())?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    fs::rename(&temporary, path)
}

/// Reads all records, or returns `None` if the prolog has never made the folder.
pub(super) fn read(job_dir: &Path) -> Result<Option<Listing<Record>>, String> {
    let job_number = |file_name: &str| file_name.strip_suffix(".json")?.parse::<u32>().ok();
    folder::read(job_dir, job_number, |number, text| {
        let record: Record = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let has_valid_share = record.share.is_none_or(|share| (0.0..=1.0).contains(&share));
        if record.job.id != number.to_string() || !has_valid_share {
            return Err("it is not a record that the prolog wrote".to_owned());
        }
        Ok(record)
    })
}

#[cfg(test)]
mod tests {
    use super::gpu_ids;

    #[test]
    fn uuids_are_preferred_to_indexes() {
        assert_eq!(gpu_ids(Some("2,3"), Some("2,3")), ["2", "3"]);
        assert_eq!(gpu_ids(Some("2,9"), Some("2,MIG-ab")), ["2", "MIG-ab"]);
        assert_eq!(gpu_ids(Some("1"), None), ["1"]);
        assert_eq!(gpu_ids(None, Some("NoDevFiles")), [""; 0]);
    }
}
