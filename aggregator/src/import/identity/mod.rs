//! Decides which of a file's jobs are stored ones, whatever sort of source either came from.
//!
//! The caller has set apart the jobs whose values all equal a stored job's. The rest are paired with the stored jobs that
//! the file does not have, one with one, in the steps of [`Comparison::pairs`]. A pair is either certain or in doubt,
//! and only the operator settles a doubt. A job with no pair is new.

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
pub use self::pairing::{Likeness, Pair, Verdict};
pub use self::refusal::refusal;

/// The operator's answer for every pair that is in doubt.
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
    pub configured: Zone,
    pub of_file: Option<Zone>,
    pub of_imports: HashMap<i64, Zone>,
}

pub struct Comparison {
    /// In the order of their lines.
    pub file: Vec<Job>,
    /// The jobs that count and that the file does not have.
    pub stored: Vec<Job>,
    /// The finished jobs that others have replaced, and that an undo could bring back.
    pub replaced: Vec<Job>,
    /// What the last reading of this very file gave, and this one does not.
    pub earlier_reading: Vec<Job>,
    /// The jobs that both readings give.
    pub unchanged: HashSet<JobNumber>,
    /// Jobs of `file` and of `earlier_reading` that have been replaced, each with a stored job that counts in its place.
    pub successors: Vec<(JobNumber, JobNumber)>,
    /// From the first to the last start of all the file's jobs.
    pub starts: RangeInclusive<Timestamp>,
    /// Where `sacct --truncate` cuts a job between two monthly files.
    pub month_starts: Vec<Timestamp>,
    pub zones: Zones,
    pub resolution: Option<Resolution>,
}

impl Comparison {
    pub fn pairs(&self) -> Vec<Pair<'_>> {
        let mut pairing = Pairing::new(self.file.iter().filter(|job| !job.known), &self.stored);
        same_file::leave_out_settled(self, &mut pairing);
        by_id::pair_within_file(&self.file, self.resolution, &mut pairing);
        same_file::pair_replaced(self, &mut pairing);
        by_id::pair_with_stored(self, &mut pairing);
        same_file::pair_readings(self, &mut pairing);
        by_time::pair(self, &mut pairing);
        by_node::pair(&mut pairing);
        by_time::pair_with_replaced(self, &mut pairing);
        pairing.finish()
    }

    /// Whether one ends at the start of a month, and the other goes on from there.
    fn meet_at_months_end(&self, one: &Job, other: &Job) -> bool {
        let is_cut = |first: &Job, second: &Job| first.end == second.start && self.month_starts.contains(&first.end);
        is_cut(one, other) || is_cut(other, one)
    }
}
