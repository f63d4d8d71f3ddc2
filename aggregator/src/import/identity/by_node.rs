//! Pairs a backfill's rows with other jobs.
//!
//! A backfill has a row for each GPU, with times that are off by up to one scrape interval, and with a namespace for
//! the tenant. So any job of a file on the same node at the same time may be the same usage.
//!
//! A track is one GPU or one MIG instance. Two backfills of one track need no pairs, because the ledger counts each
//! moment of a track once. They are ambiguous only if they disagree about who held the track, or if one GPU may have
//! two tracks.

use std::collections::{BTreeSet, HashMap};

use gpuledger_model::time::DAY_MS;

use super::Job;
use super::pairing::{Pairing, Similarity, Verdict, around};
use crate::import::MINUTE_MS;

/// Prometheus treats a series as gone after this long without a scrape.
const SCRAPE_TOLERANCE_MS: i64 = 5 * MINUTE_MS;

/// What a job can have in common with another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Node(&'a str),
    Tenant(&'a str),
    /// The tenant of a job that names no node.
    TenantWithoutNode(&'a str),
    Pod(&'a str),
    Gpu(&'a str),
}

/// Finds stored jobs by their keys and their times.
struct Index<'a> {
    /// The jobs, in the order of their starts.
    jobs: Vec<&'a Job>,
    /// The positions in `jobs` of those that have a key on a day.
    by_key: HashMap<(Key<'a>, i64), Vec<usize>>,
}

/// Returns the days on which the job ran, counted from 1970.
fn days(job: &Job) -> std::ops::RangeInclusive<i64> {
    job.start.0.div_euclid(DAY_MS)..=job.end.0.div_euclid(DAY_MS)
}

fn node_keys(job: &Job) -> impl Iterator<Item = Key<'_>> {
    job.nodes.iter().map(|node| Key::Node(node))
}

impl<'a> Index<'a> {
    fn new(jobs: Vec<&'a Job>, keys: impl Fn(&'a Job) -> Vec<Key<'a>>) -> Self {
        let mut by_key = HashMap::<_, Vec<usize>>::new();
        for (position, job) in jobs.iter().enumerate() {
            for key in keys(job) {
                for day in days(job) {
                    by_key.entry((key, day)).or_default().push(position);
                }
            }
        }
        Index { jobs, by_key }
    }

    /// Returns the positions of the jobs that have one of `keys` and share time with `job`.
    fn overlapping(&self, job: &Job, keys: impl IntoIterator<Item = Key<'a>>) -> BTreeSet<usize> {
        let lists = keys.into_iter().flat_map(|key| days(job).filter_map(move |day| self.by_key.get(&(key, day))));
        lists.flatten().copied().filter(|&position| shares_time(job, self.jobs[position])).collect()
    }

    /// Returns the positions of the jobs that start and end at about the same times as `job`.
    fn at_times_of(&self, job: &Job) -> impl Iterator<Item = usize> {
        let starts = around(job.start, SCRAPE_TOLERANCE_MS);
        let ends = around(job.end, SCRAPE_TOLERANCE_MS);
        (self.jobs.partition_point(|other| other.start < *starts.start())..self.jobs.len())
            .take_while(move |&position| starts.contains(&self.jobs[position].start))
            .filter(move |&position| ends.contains(&self.jobs[position].end) && shares_time(job, self.jobs[position]))
    }
}

/// Returns whether the jobs overlap by more than the error of a scrape. A pod that is still seen for one scrape after
/// its end overlaps the node's next job for that long, which does not count.
fn shares_time(job: &Job, other: &Job) -> bool {
    let shared_ms = job.end.min(other.end) - job.start.max(other.start);
    shared_ms > SCRAPE_TOLERANCE_MS.min(job.length_ms().min(other.length_ms()) / 2)
}

/// Pairs the remaining jobs of which at least one is backfilled.
pub(super) fn pair(pairing: &mut Pairing) {
    let file = pairing.unpaired_file();
    let (backfilled, from_files) = pairing.unpaired_stored().into_iter().partition(|job| job.is_backfilled());
    if file.first().is_some_and(|job| job.is_backfilled()) {
        pair_across_sources(&file, from_files, pairing);
        pair_backfills(&file, backfilled, pairing);
    } else {
        pair_across_sources(&file, backfilled, pairing);
    }
}

/// Pairs backfilled jobs with jobs from files.
///
/// A node in common is enough even if the clusters' names differ, since Slurm and Prometheus seldom use the same name.
/// If either job names no node, they must have their tenant or their times in common.
fn pair_across_sources<'a>(file: &[&'a Job], stored: Vec<&'a Job>, pairing: &mut Pairing<'a>) {
    if stored.is_empty() {
        return;
    }
    let index = Index::new(stored, |job| {
        let mut keys: Vec<Key> = node_keys(job).collect();
        keys.push(Key::Tenant(&job.tenant));
        if job.nodes.is_empty() {
            keys.push(Key::TenantWithoutNode(&job.tenant));
        }
        keys
    });
    for &job in file {
        let tenant = if job.nodes.is_empty() { Key::Tenant(&job.tenant) } else { Key::TenantWithoutNode(&job.tenant) };
        let mut candidates = index.overlapping(job, node_keys(job).chain([tenant]));
        candidates.extend(index.at_times_of(job));
        for other in candidates.into_iter().map(|position| index.jobs[position]) {
            if job.shares_node(other) || job.may_be_same(other) {
                pairing.add(job, other, Verdict::Ambiguous(Similarity::SameNode));
            }
        }
    }
}

/// Returns `namespace/pod`, which begins a backfilled job's name. The container follows if the series gave one.
fn pod(job: &Job) -> &str {
    job.name.match_indices('/').nth(1).map_or(&job.name, |(end, _)| &job.name[..end])
}

/// Splits a backfilled job's track, which is its GPU, a space, and its MIG instance if it has one.
fn gpu_and_instance(job: &Job) -> (&str, &str) {
    job.track.rsplit_once(' ').unwrap_or((&job.track, ""))
}

fn backfill_keys(job: &Job) -> Vec<Key<'_>> {
    let (gpu, _) = gpu_and_instance(job);
    vec![Key::Pod(pod(job)), Key::Gpu(gpu)]
}

/// Returns the machine of a GPU that has no UUID. Such a GPU is named by its machine, a slash, and its number there.
fn machine(gpu: &str) -> Option<&str> {
    gpu.rsplit_once('/').map(|(machine, _)| machine)
}

/// Returns whether jobs of two different tracks may have held the same part of one GPU.
fn may_share_gpu(job: &Job, other: &Job) -> bool {
    let (gpu, instance) = gpu_and_instance(job);
    let (other_gpu, other_instance) = gpu_and_instance(other);
    if gpu == other_gpu {
        return instance.is_empty() || other_instance.is_empty();
    }
    let are_different_gpus = match (job.gpu_uuid.is_empty(), other.gpu_uuid.is_empty()) {
        (false, false) => true,
        (true, true) => machine(gpu) == machine(other_gpu),
        _ => false,
    };
    !are_different_gpus && job.may_share_cluster(other) && pod(job) == pod(other)
}

/// Pairs the jobs of two backfills that disagree about a track, or that may have one GPU under two names.
fn pair_backfills<'a>(file: &[&'a Job], stored: Vec<&'a Job>, pairing: &mut Pairing<'a>) {
    let index = Index::new(stored, backfill_keys);
    for &job in file {
        let candidates = index.overlapping(job, backfill_keys(job));
        let candidates: Vec<&Job> = candidates.into_iter().map(|position| index.jobs[position]).collect();
        let agrees = |other: &&Job| other.track == job.track && pod(other) == pod(job) && other.cluster == job.cluster;
        if candidates.iter().any(agrees) {
            continue;
        }
        for other in candidates.into_iter().filter(|other| other.track == job.track || may_share_gpu(job, other)) {
            pairing.add(job, other, Verdict::Ambiguous(Similarity::SameNode));
        }
    }
}
