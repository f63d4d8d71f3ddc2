//! Keeps the pairs that have been found, and the jobs that are still unpaired.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use gpuledger_model::time::Timestamp;

use super::{Job, JobNumber};

/// The reason why two jobs may be one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    /// The jobs have one id, but differ in other values.
    SameId,
    /// The ledger had the file's values, and a later import has replaced them.
    ReplacedSince,
    /// The jobs have one tenant, and the same or nearly the same times.
    SameTimes,
    /// The jobs have the same times and GPUs, but different tenants.
    OtherTenant,
    /// The jobs' starts or their ends agree, but not both.
    OtherLength,
    /// The file's job is later by `by_ms`, as if it had been read in another zone.
    Shifted { by_ms: i64 },
    /// The jobs start together on one node.
    SameNodeAndStart,
    /// A backfill has seen the GPUs of the other job's node at that time.
    SameNode,
}

/// What a pair means for the import.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The file has the later record of one job.
    Newer,
    /// The file has the earlier record of one job, from when that was still running.
    Older,
    /// The jobs may be one, and only the operator can tell.
    Ambiguous(Similarity),
}

/// A job of the file, and another job that is or may be the same.
#[derive(Clone, Copy, Debug)]
pub struct Pair<'a> {
    pub file: &'a Job,
    /// A stored job, or one on another line of the file.
    pub other: &'a Job,
    pub verdict: Verdict,
}

/// Decides between two records of one run. A finished record is the newer one, and otherwise the one that ends later.
pub(super) fn verdict_by_age(file: &Job, other: &Job) -> Verdict {
    if (!file.running, file.end) >= (!other.running, other.end) { Verdict::Newer } else { Verdict::Older }
}

/// The progress of a comparison, which each step adds to.
pub(super) struct Pairing<'a> {
    file: Vec<&'a Job>,
    stored: Vec<&'a Job>,
    /// The jobs that later steps skip.
    paired: HashSet<JobNumber>,
    pairs: Vec<Pair<'a>>,
}

impl<'a> Pairing<'a> {
    pub fn new(file: impl Iterator<Item = &'a Job>, stored: &'a [Job]) -> Self {
        let by_start = |mut jobs: Vec<&'a Job>| {
            jobs.sort_by_key(|job| (job.start, job.end, job.number));
            jobs
        };
        let file = by_start(file.collect());
        let stored = by_start(stored.iter().collect());
        Pairing { file, stored, paired: HashSet::new(), pairs: Vec::new() }
    }

    pub fn is_paired(&self, job: &Job) -> bool {
        self.paired.contains(&job.number)
    }

    pub fn unpaired(&self, jobs: &[&'a Job]) -> Vec<&'a Job> {
        jobs.iter().copied().filter(|job| !self.is_paired(job)).collect()
    }

    /// Returns the file's unpaired jobs, in the order of their starts.
    pub fn unpaired_file(&self) -> Vec<&'a Job> {
        self.unpaired(&self.file)
    }

    /// Returns the unpaired stored jobs, in the order of their starts.
    pub fn unpaired_stored(&self) -> Vec<&'a Job> {
        self.unpaired(&self.stored)
    }

    /// Records a pair, and excludes both jobs from later steps.
    pub fn add(&mut self, file: &'a Job, other: &'a Job, verdict: Verdict) {
        self.paired.extend([file.number, other.number]);
        self.pairs.push(Pair { file, other, verdict });
    }

    /// Records each of `matches` as an ambiguous pair.
    pub fn add_ambiguous(&mut self, matches: &[(&'a Job, &'a Job)], similarity: Similarity) {
        for (file, stored) in matches {
            self.add(file, stored, Verdict::Ambiguous(similarity));
        }
    }

    /// Excludes the job from later steps, without giving it a pair.
    pub fn exclude(&mut self, job: &Job) {
        self.paired.insert(job.number);
    }

    /// Records a pair whose jobs are still compared with other jobs.
    pub fn add_without_excluding(&mut self, file: &'a Job, other: &'a Job, verdict: Verdict) {
        self.pairs.push(Pair { file, other, verdict });
    }

    /// Returns the pairs. One source may have a job on several nodes as one line, and another as a line for each node,
    /// so each ambiguous pair is extended to the job's other lines.
    pub fn finish(self) -> Vec<Pair<'a>> {
        let mut file = Siblings::new(self.unpaired_file());
        let mut stored = Siblings::new(self.unpaired_stored());
        let mut pairs = self.pairs.clone();
        for &pair in self.pairs.iter().filter(|pair| matches!(pair.verdict, Verdict::Ambiguous(_))) {
            pairs.extend(stored.take(pair.other, pair.file).into_iter().map(|other| Pair { other, ..pair }));
            pairs.extend(file.take(pair.file, pair.other).into_iter().map(|file| Pair { file, ..pair }));
        }
        pairs
    }
}

/// Groups the lines that may be parts of one job, because they have the same tenant, id, start and end.
struct Siblings<'a> {
    groups: BTreeMap<(&'a str, &'a str, Timestamp, Timestamp), Vec<&'a Job>>,
}

impl<'a> Siblings<'a> {
    fn new(jobs: Vec<&'a Job>) -> Self {
        let mut groups: BTreeMap<_, Vec<&Job>> = BTreeMap::new();
        for job in jobs {
            groups.entry((&*job.tenant, &*job.id, job.start, job.end)).or_default().push(job);
        }
        Siblings { groups }
    }

    /// Removes and returns the siblings of `part` that are on other nodes, for as long as `whole` has GPUs left.
    fn take(&mut self, part: &'a Job, whole: &Job) -> Vec<&'a Job> {
        let mut parts_left = whole.parts.saturating_sub(part.parts);
        if parts_left == 0 {
            return Vec::new();
        }
        let Some(siblings) = self.groups.get_mut(&(&part.tenant, &part.id, part.start, part.end)) else {
            return Vec::new();
        };
        let belongs = |sibling: &mut &Job| {
            let fits = sibling.parts <= parts_left && whole.may_be_same(sibling) && !sibling.shares_node(part);
            if fits {
                parts_left -= sibling.parts;
            }
            fits
        };
        siblings.extract_if(.., belongs).collect()
    }
}

/// Matches each job of `file` with the first free job of `stored` that has the same key, that starts in the job's
/// window, and for which `fits` holds. A job without a key matches nothing.
pub(super) fn match_one_to_one<'a, K: Ord + Copy>(
    file: &[&'a Job],
    stored: &[&'a Job],
    key: impl Fn(&'a Job) -> Option<K>,
    window: impl Fn(&Job) -> RangeInclusive<Timestamp>,
    fits: impl Fn(&Job, &Job) -> bool,
) -> Vec<(&'a Job, &'a Job)> {
    let mut free: BTreeMap<(K, Timestamp, JobNumber), &Job> =
        stored.iter().filter_map(|&job| Some(((key(job)?, job.start, job.number), job))).collect();
    let mut matches = Vec::new();
    for &job in file {
        let Some(key) = key(job) else { continue };
        let starts = window(job);
        let mut candidates = free.range((key, *starts.start(), JobNumber::MIN)..=(key, *starts.end(), JobNumber::MAX));
        if let Some((&position, &found)) = candidates.find(|(_, candidate)| fits(job, candidate)) {
            free.remove(&position);
            matches.push((job, found));
        }
    }
    matches
}

/// Returns the times that are less than `tolerance_ms` from `time`.
pub(super) fn around(time: Timestamp, tolerance_ms: i64) -> RangeInclusive<Timestamp> {
    time + (1 - tolerance_ms)..=time + (tolerance_ms - 1)
}

/// Returns the window that has every start in it.
pub(super) fn any_time(_: &Job) -> RangeInclusive<Timestamp> {
    Timestamp(i64::MIN)..=Timestamp(i64::MAX)
}
