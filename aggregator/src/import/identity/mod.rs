//! Decides which of a file's jobs are already in the ledger, whatever kind of source either came from.
//!
//! The same usage often arrives twice: in overlapping exports, in another time zone, or from both Slurm and Prometheus.
//! Billing it twice is as wrong as dropping a job that merely looks like another, and no id can be trusted to tell.
//!
//! The caller has already marked the jobs whose values all equal a stored job's. The rest are paired one to one with
//! the stored jobs that the file does not have, in the steps of [`Comparison::pairs`]. A pair is either certain or
//! ambiguous, and only the operator resolves an ambiguous one. A job with no pair is new.

mod by_id;
mod by_node;
mod by_time;
mod job;
mod pairing;
mod refusal;
mod same_file;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use gpuledger_model::time::Timestamp;
use gpuledger_model::time::zone::Zone;
use serde::{Deserialize, Serialize};

pub use self::job::{Job, JobNumber, Origin, node_names};
use self::pairing::Pairing;
pub use self::pairing::{Pair, Similarity, Verdict};
pub use self::refusal::refusal_message;

/// The operator's answer for every ambiguous pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Resolution {
    /// They are one job, and the file has it right.
    Replace,
    /// They are one job, and the ledger has it right.
    Keep,
    /// They are two jobs.
    Add,
}

/// The time zones in which files' local times were read.
pub struct Zones {
    /// The zone of the configuration.
    pub configured: Zone,
    /// The zone of the file that is being imported, if any of its times needed one.
    pub of_file: Option<Zone>,
    /// The zone of each earlier import that needed one, by the import's id.
    pub of_imports: HashMap<i64, Zone>,
}

/// The jobs of a file, and everything in the ledger that they are compared with.
pub struct Comparison {
    /// The file's jobs, in the order of their lines.
    pub file: Vec<Job>,
    /// The stored jobs that count and that the file does not have.
    pub stored: Vec<Job>,
    /// The finished jobs that others have replaced, and that an undo could bring back.
    pub replaced: Vec<Job>,
    /// The jobs that the last import of this very file gave, and that this reading of it does not give.
    pub earlier_reading: Vec<Job>,
    /// The jobs that both readings give.
    pub unchanged: HashSet<JobNumber>,
    /// Jobs of `file` and of `earlier_reading` that have been replaced, each with a stored job that counts in its
    /// place.
    pub successors: Vec<(JobNumber, JobNumber)>,
    /// The period from the first start to the last start of all the file's jobs.
    pub starts: RangeInclusive<Timestamp>,
    /// The instants at which `sacct --truncate` cuts a job between two monthly files.
    pub month_starts: Vec<Timestamp>,
    pub zones: Zones,
    pub resolution: Option<Resolution>,
}

impl Comparison {
    /// Finds all pairs. The surest evidence is used first, and most steps see only the jobs that are still unpaired.
    pub fn pairs(&self) -> Vec<Pair<'_>> {
        let mut pairing = Pairing::new(self.file.iter().filter(|job| !job.known), &self.stored);
        same_file::exclude_settled(self, &mut pairing);
        by_id::pair_within_file(&self.file, self.resolution, &mut pairing);
        same_file::pair_replaced(self, &mut pairing);
        by_id::pair_with_stored(self, &mut pairing);
        same_file::pair_readings(self, &mut pairing);
        by_time::pair(self, &mut pairing);
        by_node::pair(&mut pairing);
        by_time::pair_with_replaced(self, &mut pairing);
        pairing.finish()
    }

    /// Returns whether one of the jobs ends at the start of a month, and the other continues from there.
    fn meet_at_month_boundary(&self, job: &Job, other: &Job) -> bool {
        let is_cut = |first: &Job, second: &Job| first.end == second.start && self.month_starts.contains(&first.end);
        is_cut(job, other) || is_cut(other, job)
    }
}
