//! Adds to a record what its prolog did not find out, because slurmctld did not answer or because an earlier release's
//! prolog wrote it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use super::gres::{self, GresConf};
use super::record::Record;
use super::scontrol::{self, Allocation};
use super::squeue::CommandError;
use super::state::QUERY_INTERVAL_MS;
use crate::system::health::Health;

/// The name under which `/health` reports on these requests.
const SOURCE: &str = "scontrol";
const TIMEOUT: Duration = Duration::from_secs(10);
/// This many `scontrol` commands can run at once.
const MAX_REQUESTS: usize = 8;
/// These are where Slurm's packages put `slurm.conf`, and where a configless slurmd puts it.
const SLURM_CONF_PATHS: [&str; 3] =
    ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf"];

/// What has been found out about one record.
#[derive(Default)]
struct Additions {
    gres: Option<GresConf>,
    allocation: Option<Vec<Allocation>>,
    asked_at_ms: Option<i64>,
    /// The thread that is running `scontrol`, if there is one.
    request: Option<JoinHandle<Result<Vec<Allocation>, CommandError>>>,
}

/// Completes the records that lack an allocation. It keeps the additions in memory, and does not change the files.
#[derive(Default)]
pub(super) struct RecordCompleter {
    /// The key is the job's id and the time of its record, since a requeued job comes back under the same id.
    additions: HashMap<(String, i64), Additions>,
}

impl RecordCompleter {
    /// Adds to `records` what is known, and starts the requests that are due. It never waits for slurmctld: an answer
    /// is added by the first call after it has come.
    pub fn complete(&mut self, records: &mut [Record], squeue: &Path, health: &Health, now_ms: i64) {
        let mut earlier = std::mem::take(&mut self.additions);
        let mut requests = earlier.values().filter(|additions| additions.request.is_some()).count();
        for record in records.iter_mut().filter(|record| record.lacks_allocation()) {
            let key = (record.job.id.clone(), record.written_at_ms);
            let additions = self.additions.entry(key.clone()).or_insert(earlier.remove(&key).unwrap_or_default());
            if record.gres.is_none() {
                record.gres = Some(additions.gres.get_or_insert_with(|| find_gres(record.node.as_deref())).clone());
            }
            additions.take_answer(health);
            record.allocation.clone_from(&additions.allocation);

            let is_due = additions.asked_at_ms.is_none_or(|asked_at_ms| now_ms - asked_at_ms >= QUERY_INTERVAL_MS);
            if record.lacks_allocation() && is_due && additions.request.is_none() && requests < MAX_REQUESTS {
                let squeue = squeue.to_owned();
                let record = record.clone();
                let thread = std::thread::Builder::new().name(SOURCE.into());
                additions.request = thread.spawn(move || scontrol::ask(&squeue, &record, TIMEOUT)).ok();
                additions.asked_at_ms = Some(now_ms);
                requests += 1;
            }
        }
        if !records.iter().any(Record::lacks_allocation) {
            health.forget_failure(SOURCE);
        }
    }

    /// Whether no request is under way.
    pub fn is_settled(&self) -> bool {
        self.additions.values().all(|additions| additions.request.is_none())
    }
}

impl Additions {
    fn take_answer(&mut self, health: &Health) {
        let Some(request) = self.request.take_if(|request| request.is_finished()) else { return };
        match request.join() {
            Ok(Ok(allocation)) => {
                health.answered(SOURCE);
                self.allocation = Some(allocation);
            }
            Ok(Err(CommandError::Failed(cause))) => health.failed(SOURCE, &cause),
            // `scontrol` is optional, so it is no problem if it is missing.
            Ok(Err(CommandError::NotInstalled)) | Err(_) => {}
        }
    }
}

/// Looks for `slurm.conf` where Slurm's commands do, and reads the node's GPUs from it.
fn find_gres(node: Option<&str>) -> GresConf {
    let usual = || SLURM_CONF_PATHS.into_iter().map(PathBuf::from).find(|path| path.exists());
    let path = std::env::var_os("SLURM_CONF").map(PathBuf::from).or_else(usual);
    path.map_or(GresConf::Absent, |path| gres::read(&path, node))
}
