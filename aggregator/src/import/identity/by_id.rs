//! Pairs the jobs that have one id. An id alone proves nothing: a file may number its rows, Slurm gives a requeued job
//! its old id, and two clusters count from the same number.

use std::collections::BTreeMap;

use gpuledger_model::time::{DAY_MS, HOUR_MS, QUARTER_MS};

use super::pairing::{Pairing, Similarity, Verdict, any_time, around, match_one_to_one, verdict_by_age};
use super::{Comparison, Job, Resolution};

const AMBIGUOUS: Verdict = Verdict::Ambiguous(Similarity::SameId);

/// Returns one of the ids by which a job can be matched, if the job has it.
type IdKey = fn(&Job) -> Option<&str>;

fn id(job: &Job) -> Option<&str> {
    Some(job.id.as_str()).filter(|id| !id.is_empty())
}

/// Returns Slurm's `JobIDRaw`. A plain file may have that as its id.
fn raw_id(job: &Job) -> Option<&str> {
    if job.is_slurm() { Some(&job.name) } else { id(job) }
}

/// Returns whether the two are records of one run. If a running job started in the hour that the clocks repeat, its
/// start may have been read as the earlier instant.
fn is_same_run(job: &Job, other: &Job) -> bool {
    let was_misread = |running: &Job, ended: &Job| {
        running.running && !ended.running && ended.start - running.start == HOUR_MS && running.end > ended.start
    };
    (job.start == other.start || was_misread(job, other) || was_misread(other, job))
        && job.kind == other.kind
        && job.tenant == other.tenant
        && job.may_share_cluster(other)
        && job.may_share_node(other)
}

/// Decides between two records of one run. A finished record is replaced only by one that loses none of its facts.
fn verdict_on_same_run(file: &Job, stored: &Job) -> Verdict {
    if file.running || stored.running {
        return verdict_by_age(file, stored);
    }
    let keeps_all_facts = (stored.cluster.is_empty() || !file.cluster.is_empty())
        && (stored.nodes == file.nodes || (stored.nodes.is_empty() && file.parts >= stored.parts))
        && (stored.name.is_empty() || stored.name == file.name || file.is_slurm())
        && stored.attributes_hash == file.attributes_hash;
    if file.end >= stored.end && keeps_all_facts { Verdict::Newer } else { AMBIGUOUS }
}

/// Returns whether two jobs with one id, which are not certainly one run, may still be one job.
fn may_be_same_job(file: &Job, stored: &Job) -> bool {
    let shift_ms = (file.start - stored.start).abs();
    let grew_to = |running: &Job, later: &Job| running.running && running.length_ms() <= later.length_ms();
    let is_shifted = shift_ms < DAY_MS
        && shift_ms % QUARTER_MS == 0
        && file.may_share_node(stored)
        && (file.length_ms() == stored.length_ms() || grew_to(file, stored) || grew_to(stored, file));
    let same_tenant = file.tenant == stored.tenant;
    let may_be_at_other_time = match (file.is_slurm(), stored.is_slurm()) {
        // Slurm's record of the id at another time is another run, unless it is the same one in another zone.
        (true, true) => is_shifted,
        (false, false) => same_tenant || file.cluster == stored.cluster,
        _ => is_shifted || (same_tenant && shift_ms < DAY_MS),
    };
    file.may_share_cluster(stored)
        && (file.may_share_node(stored) || same_tenant)
        && (file.overlaps(stored) || may_be_at_other_time)
}

/// Pairs the file's jobs with the stored jobs that have their ids.
pub(super) fn pair_with_stored(comparison: &Comparison, pairing: &mut Pairing) {
    let keys: [IdKey; 2] = [id, raw_id];
    for key in keys {
        let window = |job: &Job| around(job.start, HOUR_MS + 1);
        let same_runs =
            match_one_to_one(&pairing.unpaired_file(), &pairing.unpaired_stored(), key, window, is_same_run);
        for (file, stored) in same_runs {
            pairing.add(file, stored, verdict_on_same_run(file, stored));
        }
    }

    // A job that was cut at the end of a month has a part in each month's file, and both parts count.
    let continues =
        |file: &Job, stored: &Job| file.tenant == stored.tenant && comparison.meet_at_month_boundary(file, stored);
    for (file, _) in match_one_to_one(&pairing.unpaired_file(), &pairing.unpaired_stored(), id, any_time, continues) {
        pairing.exclude(file);
    }

    // The jobs that overlap are paired first, so that each run of a requeued job finds its own record.
    let passes: [(IdKey, bool); 4] = [(id, true), (raw_id, true), (id, false), (raw_id, false)];
    for (key, must_overlap) in passes {
        let fits = |file: &Job, stored: &Job| (file.overlaps(stored) || !must_overlap) && may_be_same_job(file, stored);
        for (file, stored) in
            match_one_to_one(&pairing.unpaired_file(), &pairing.unpaired_stored(), key, any_time, fits)
        {
            pairing.add(file, stored, AMBIGUOUS);
        }
    }
}

/// Pairs the lines of the file that have one id. Such lines are parts of one job if their nodes or their times differ,
/// and otherwise they are competing records of it.
pub(super) fn pair_within_file<'a>(file: &'a [Job], resolution: Option<Resolution>, pairing: &mut Pairing<'a>) {
    let mut by_id: BTreeMap<_, Vec<&Job>> = BTreeMap::new();
    for job in file.iter().filter(|job| !job.id.is_empty()) {
        by_id.entry((&job.cluster, &job.id)).or_default().push(job);
    }
    for mut jobs in by_id.into_values().filter(|jobs| jobs.len() > 1) {
        jobs.sort_by_key(|job| (job.start, job.origin));
        let mut current: Vec<&Job> = Vec::new();
        for job in jobs {
            current.retain(|earlier| earlier.overlaps(job));
            let Some(twin_index) = current.iter().position(|earlier| earlier.may_share_node(job)) else {
                current.push(job);
                continue;
            };
            let twin = current.swap_remove(twin_index);
            let (above, below) = if twin.origin < job.origin { (twin, job) } else { (job, twin) };
            // A plain file may have a line for each node without naming it, and those need not end together.
            let has_grown = above.running || below.running || (below.is_slurm() && below.end > above.end);
            let verdict = if is_same_run(above, below) && has_grown { verdict_by_age(below, above) } else { AMBIGUOUS };

            let above_wins =
                verdict == Verdict::Older || (verdict == AMBIGUOUS && resolution == Some(Resolution::Keep));
            let (winner, loser) = if above_wins { (above, below) } else { (below, above) };
            current.push(winner);
            // If the ledger has both lines, the question was settled when they were imported.
            if !(above.known && below.known) {
                pairing.add_without_excluding(below, above, verdict);
                pairing.exclude(loser);
            }
        }
    }
}
