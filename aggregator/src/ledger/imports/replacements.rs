//! Decides which jobs replace which, from pairs of jobs and the operator's resolution of the ambiguous ones.

use std::collections::HashSet;

use super::ImportOutcome;
use crate::import::identity::{Job, JobNumber, Pair, Resolution, Verdict};
use crate::store::imports::Replacement;

/// A job that is replaced, and the one that takes its place.
struct Decision<'a> {
    loser: &'a Job,
    winner: &'a Job,
}

/// All the replacements that one import makes.
pub(super) struct Replacements<'a> {
    decisions: Vec<Decision<'a>>,
}

impl<'a> Replacements<'a> {
    pub fn new(pairs: &[Pair<'a>], resolution: Option<Resolution>) -> Self {
        let decide = |pair: &Pair<'a>| match (pair.verdict, resolution) {
            (Verdict::Newer, _) | (Verdict::Ambiguous(_), Some(Resolution::Replace)) => {
                Some(Decision { loser: pair.other, winner: pair.file })
            }
            (Verdict::Older, _) | (Verdict::Ambiguous(_), Some(Resolution::Keep)) => {
                Some(Decision { loser: pair.file, winner: pair.other })
            }
            (Verdict::Ambiguous(_), Some(Resolution::Add) | None) => None,
        };
        Replacements { decisions: pairs.iter().filter_map(decide).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.decisions.is_empty()
    }

    /// Counts what becomes of the file's jobs. It has `job_count` jobs, of which `new_count` equal no stored one.
    pub fn counts(&self, job_count: usize, new_count: usize) -> ImportOutcome {
        let is_new = |job: &Job| job.is_in_file() && !job.known;
        let mut superseded: HashSet<JobNumber> = HashSet::new();
        let mut outdated = HashSet::new();
        let mut replacing = HashSet::new();
        for Decision { loser, winner } in &self.decisions {
            if is_new(loser) && winner.is_in_file() {
                superseded.insert(loser.number);
            } else if is_new(loser) {
                outdated.insert(loser.number);
            } else if is_new(winner) {
                replacing.insert(winner.number);
            }
        }

        // A job is counted once, under the first of these that applies to it.
        outdated.retain(|job| !superseded.contains(job));
        replacing.retain(|job| !superseded.contains(job) && !outdated.contains(job));
        ImportOutcome {
            added: new_count - replacing.len() - superseded.len() - outdated.len(),
            replaced: replacing.len(),
            known: job_count - new_count + outdated.len(),
            superseded: superseded.len(),
            ..ImportOutcome::default()
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = Replacement> {
        self.decisions.iter().map(|Decision { loser, winner }| Replacement {
            job: loser.number,
            by_job: winner.number,
            by_stored_job: !winner.is_in_file(),
        })
    }
}
