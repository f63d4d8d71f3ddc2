//! Adds to a record what its prolog did not find out, because slurmctld was silent or the prolog was an earlier
//! release's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use super::gres::{self, GresConf};
use super::record::Record;
use super::scontrol::{self, Allocation};
use super::squeue::Failure;
use super::state::ASK_EVERY_MS;
use crate::system::health::Health;

const SOURCE: &str = "scontrol";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUESTS: usize = 8;
/// Where the packages have it, and where a configless slurmd puts it.
const SLURM_CONF_PATHS: [&str; 3] =
    ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf"];

#[derive(Default)]
struct Additions {
    gres: Option<GresConf>,
    allocation: Option<Vec<Allocation>>,
    asked_at_ms: Option<i64>,
    request: Option<JoinHandle<Result<Vec<Allocation>, Failure>>>,
}

/// By the job's id and the time of its record, since a requeued job comes back under its id.
#[derive(Default)]
pub(super) struct Completion(HashMap<(String, i64), Additions>);

impl Completion {
    /// It never waits for slurmctld. An answer is added by the first call after it has come.
    pub fn complete(&mut self, records: &mut [Record], squeue: &Path, health: &Health, now_ms: i64) {
        let mut earlier = std::mem::take(&mut self.0);
        let mut requests = earlier.values().filter(|additions| additions.request.is_some()).count();
        for record in records.iter_mut().filter(|record| record.lacks_allocation()) {
            let key = (record.job.id.clone(), record.written_at_ms);
            let additions = self.0.entry(key.clone()).or_insert(earlier.remove(&key).unwrap_or_default());
            if record.gres.is_none() {
                record.gres = Some(additions.gres.get_or_insert_with(|| find_gres(record.node.as_deref())).clone());
            }
            additions.take_answer(health);
            record.allocation.clone_from(&additions.allocation);

            let is_due = additions.asked_at_ms.is_none_or(|asked_at_ms| now_ms - asked_at_ms >= ASK_EVERY_MS);
            if record.lacks_allocation() && is_due && additions.request.is_none() && requests < MAX_REQUESTS {
                let (squeue, record) = (squeue.to_owned(), record.clone());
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

    /// Whether no answer is on its way.
    pub fn is_settled(&self) -> bool {
        self.0.values().all(|additions| additions.request.is_none())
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
            Ok(Err(Failure::Failed(cause))) => health.failed(SOURCE, &cause),
            // It is used where it is found, and no more.
            Ok(Err(Failure::NotInstalled)) | Err(_) => {}
        }
    }
}

/// Looks for the configuration as Slurm's own commands do.
fn find_gres(node: Option<&str>) -> GresConf {
    let usual = || SLURM_CONF_PATHS.into_iter().map(PathBuf::from).find(|path| path.exists());
    let path = std::env::var_os("SLURM_CONF").map(PathBuf::from).or_else(usual);
    path.map_or(GresConf::Absent, |path| gres::read(&path, node))
}
