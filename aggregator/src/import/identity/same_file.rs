//! Pairs jobs by what the ledger knows of their past: it has read this file before, or has had these values before.

use std::collections::HashMap;

use super::pairing::{Pairing, Similarity, Verdict};
use super::{Comparison, Job, JobNumber, by_id, by_node, by_time};

/// Returns, for each job that has been replaced, the stored jobs that count in its place.
fn successors(comparison: &Comparison) -> HashMap<JobNumber, Vec<&Job>> {
    let stored: HashMap<JobNumber, &Job> = comparison.stored.iter().map(|job| (job.number, job)).collect();
    let mut successors: HashMap<JobNumber, Vec<&Job>> = HashMap::new();
    for (job, successor) in &comparison.successors {
        successors.entry(*job).or_default().extend(stored.get(successor));
    }
    successors
}

/// Excludes the stored jobs that an earlier import of this file has already settled. If a stored job resembles a job of
/// the earlier reading and both still count, the two have been found to be different jobs.
pub(super) fn exclude_settled<'a>(comparison: &'a Comparison, pairing: &mut Pairing<'a>) {
    if comparison.earlier_reading.is_empty() {
        return;
    }
    let successors = successors(comparison);
    let counting = comparison.earlier_reading.iter().filter(|job| !successors.contains_key(&job.number));
    let mut earlier = Pairing::new(counting, &comparison.stored);
    by_id::pair_with_stored(comparison, &mut earlier);
    by_time::pair(comparison, &mut earlier);
    by_node::pair(&mut earlier);
    for pair in earlier.finish() {
        pairing.exclude(pair.other);
    }
}

/// Pairs each job that the ledger once had, and has since replaced, with the jobs that replaced it.
pub(super) fn pair_replaced<'a>(comparison: &'a Comparison, pairing: &mut Pairing<'a>) {
    let successors = successors(comparison);
    for job in pairing.unpaired_file() {
        let Some(successors) = successors.get(&job.number) else { continue };
        for successor in successors {
            pairing.add(job, successor, Verdict::Ambiguous(Similarity::ReplacedSince));
        }
    }
}

/// Pairs this reading of a file with the earlier reading of the same file. Other options can change any value, so the
/// jobs are paired by their order. Every job of the earlier reading is replaced, even if this reading has fewer.
pub(super) fn pair_readings<'a>(comparison: &'a Comparison, pairing: &mut Pairing<'a>) {
    let in_order = |mut jobs: Vec<&'a Job>| {
        jobs.sort_by_key(|job| (job.start, job.end, job.parts, job.number));
        jobs
    };
    let file = in_order(comparison.file.iter().filter(|job| !comparison.unchanged.contains(&job.number)).collect());
    let Some(last) = file.last().copied().or(comparison.file.last()) else { return };
    let successors = successors(comparison);
    for (index, earlier) in in_order(comparison.earlier_reading.iter().collect()).into_iter().enumerate() {
        let job = file.get(index).copied().unwrap_or(last);
        pairing.add_without_excluding(job, earlier, Verdict::Newer);
        let Some(successors) = successors.get(&earlier.number) else { continue };
        for successor in successors {
            if !pairing.is_paired(successor) {
                let verdict = if job.running { Verdict::Older } else { Verdict::Ambiguous(Similarity::ReplacedSince) };
                pairing.add(job, successor, verdict);
            }
        }
    }
}
