//! Pairs jobs by their times, which may be rounded or in another zone, and by their tenants, which may have other
//! names.
//!
//! Two large files of one period always have a few jobs that are alike by chance. So each kind of similarity is
//! counted for each earlier import, and a kind that is rare in both files is ignored. Two exports of the same usage
//! differ in the same way throughout, so a real similarity is common.

mod other_zone;
mod sample;

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{DAY_MS, HOUR_MS, QUARTER_MS, Timestamp};

use self::sample::{rounding_unit_ms, starting_in};
use super::pairing::{Pairing, Similarity, Verdict, any_time, around, match_one_to_one, verdict_by_age};
use super::{Comparison, Job, Origin};
use crate::import::MINUTE_MS;

/// A similarity is beyond chance if this share of the smaller side's jobs have it, in the period that both sides cover.
const MIN_PERCENT_IN_COMMON_PERIOD: usize = 1;
/// A similarity is also beyond chance if this share of the whole smaller file has it.
const MIN_PERCENT_OF_FILE: usize = 10;

/// Jobs of the file, each with the stored job that it matches.
type Matches<'a> = Vec<(&'a Job, &'a Job)>;

/// How the starts of two jobs must agree.
#[derive(Clone, Copy)]
struct Alignment {
    /// The file's times are later than the ledger's by this much.
    shift_ms: i64,
    /// After the shift, the starts differ by less than this.
    tolerance_ms: i64,
}

impl Alignment {
    const EXACT: Alignment = Alignment::within(1);

    const fn within(tolerance_ms: i64) -> Alignment {
        Alignment { shift_ms: 0, tolerance_ms }
    }
}

/// Compares the file's jobs with those of one earlier import. Both sides are in the order of their starts.
struct ImportMatcher<'a> {
    comparison: &'a Comparison,
    file: Vec<&'a Job>,
    stored: Vec<&'a Job>,
    /// The period in which both sides have jobs that start.
    common: RangeInclusive<Timestamp>,
    file_jobs_in_common: usize,
    stored_jobs_in_common: usize,
    /// The number of jobs in the file or in the earlier import, whichever has fewer.
    jobs_in_smaller: usize,
    /// The unit to which the coarser side seems to be rounded.
    unit_ms: i64,
    /// The zones of the file and of the earlier import, if any of their times needed one.
    file_zone: Option<&'a Zone>,
    stored_zone: Option<&'a Zone>,
}

/// Pairs the file's remaining jobs with those of each earlier import. Backfilled jobs are left to `by_node`.
pub(super) fn pair<'a>(comparison: &'a Comparison, pairing: &mut Pairing<'a>) {
    let not_backfilled = |mut jobs: Vec<_>| {
        jobs.retain(|job: &&Job| !job.is_backfilled());
        jobs
    };
    let file = not_backfilled(pairing.unpaired_file());
    let mut imports: BTreeMap<Origin, Vec<&Job>> = BTreeMap::new();
    for job in not_backfilled(pairing.unpaired_stored()) {
        imports.entry(job.origin).or_default().push(job);
    }
    let file_unit_ms = rounding_unit_ms(&file);
    let matchers: Vec<ImportMatcher> = imports
        .into_values()
        .filter_map(|stored| ImportMatcher::new(comparison, &file, file_unit_ms, stored))
        .collect();
    // A job's closest match may be in any of the imports, so each step is tried on all of them before the next.
    let steps = [
        ImportMatcher::pair_running,
        ImportMatcher::pair_same_times,
        ImportMatcher::pair_same_clock_time,
        ImportMatcher::pair_renamed,
        ImportMatcher::pair_shifted,
        ImportMatcher::pair_on_node,
    ];
    for step in steps {
        for matcher in &matchers {
            step(matcher, pairing);
        }
    }
}

/// Lets a new job override a replaced job that has its times, so that no undo can make both count.
pub(super) fn pair_with_replaced<'a>(comparison: &'a Comparison, pairing: &mut Pairing<'a>) {
    let replaced: Vec<&Job> = comparison.replaced.iter().collect();
    let key = |job: &'a Job| Some((&job.tenant, job.parts));
    let fits = |job: &Job, old: &Job| (job.end - old.end).abs() < MINUTE_MS && job.may_be_same(old);
    for (job, old) in
        match_one_to_one(&pairing.unpaired_file(), &replaced, key, |job| around(job.start, MINUTE_MS), fits)
    {
        pairing.add_without_excluding(job, old, Verdict::Newer);
    }
}

impl<'a> ImportMatcher<'a> {
    fn new(comparison: &'a Comparison, file: &[&'a Job], file_unit_ms: i64, stored: Vec<&'a Job>) -> Option<Self> {
        let Comparison { starts: file_starts, zones, .. } = comparison;
        let first = stored.first()?;
        let last = stored.last()?;
        let Origin::Import { id, jobs: in_import } = first.origin else { return None };
        let last_end = stored.iter().map(|job| job.end).max()?;
        let is_near = |job: &&Job| job.end > first.start + -DAY_MS && job.start < last_end + DAY_MS;
        let common = first.start.max(*file_starts.start())..=last.start.min(*file_starts.end());
        Some(ImportMatcher {
            comparison,
            file_jobs_in_common: starting_in(file, &common).len(),
            stored_jobs_in_common: starting_in(&stored, &common).len(),
            jobs_in_smaller: file.len().min(in_import),
            unit_ms: file_unit_ms.max(rounding_unit_ms(&stored)),
            file: file.iter().copied().filter(is_near).collect(),
            stored,
            common,
            file_zone: zones.of_file.as_ref(),
            stored_zone: zones.of_imports.get(&id),
        })
    }

    /// Returns the bound on how much two records of one moment can differ.
    fn tolerance_ms(&self) -> i64 {
        self.unit_ms.min(MINUTE_MS)
    }

    /// Returns whether there are too many matches for a coincidence.
    fn is_beyond_chance(&self, found: &Matches) -> bool {
        let is_in_common = |(job, stored): &&(&Job, &Job)| {
            let on_smaller_side = if self.file_jobs_in_common <= self.stored_jobs_in_common { job } else { stored };
            // The next month's file may have only one long job of this month.
            let is_long_and_shifted = job.overlaps(stored) && (job.start - stored.start).abs() >= QUARTER_MS;
            self.common.contains(&on_smaller_side.start)
                || (job.start - stored.start).abs() < self.unit_ms
                || is_long_and_shifted
        };
        let in_common = found.iter().filter(is_in_common).count();
        let fewest_in_common = self.file_jobs_in_common.min(self.stored_jobs_in_common);
        (!found.is_empty() && 100 * found.len() >= MIN_PERCENT_OF_FILE * self.jobs_in_smaller)
            || (in_common > 0 && 100 * in_common >= MIN_PERCENT_IN_COMMON_PERIOD * fewest_in_common)
    }

    /// Returns whether the end of the file's `job` agrees with that of `stored`. If the clocks change while a job runs,
    /// reading it in the wrong zone makes it an hour longer or shorter.
    fn ends_agree(&self, job: &Job, stored: &Job, Alignment { shift_ms, tolerance_ms }: Alignment) -> bool {
        let off_ms = (job.end - stored.end - shift_ms).abs();
        let clocks_change = |job: &Job| {
            let shown_ms = |zone: &Zone| (zone.clock_at(job.end) - zone.clock_at(job.start)).num_milliseconds();
            let zones = [Some(&self.comparison.zones.configured), self.file_zone, self.stored_zone];
            zones.into_iter().flatten().any(|zone| shown_ms(zone) != job.length_ms())
        };
        let is_an_hour_off = shift_ms != 0 && (off_ms - HOUR_MS).abs() < tolerance_ms;
        off_ms < tolerance_ms || (is_an_hour_off && (clocks_change(job) || clocks_change(stored)))
    }

    /// Matches the unpaired jobs that have the same key, whose starts are aligned, and for which `fits` holds.
    fn find<K: Ord + Copy>(
        &self,
        pairing: &Pairing<'a>,
        key: impl Fn(&'a Job) -> K,
        Alignment { shift_ms, tolerance_ms }: Alignment,
        fits: impl Fn(&Job, &Job) -> bool,
    ) -> Matches<'a> {
        match_one_to_one(
            &pairing.unpaired(&self.file),
            &pairing.unpaired(&self.stored),
            |job| Some(key(job)),
            |job| around(job.start + -shift_ms, tolerance_ms),
            |job, stored| fits(job, stored) && job.may_be_same(stored),
        )
    }

    fn add_unless_chance(&self, pairing: &mut Pairing<'a>, found: &Matches<'a>, similarity: Similarity) {
        if self.is_beyond_chance(found) {
            pairing.add_ambiguous(found, similarity);
        }
    }

    /// Recognises a running job that has no id by all its other values. The jobs that ended first are paired first.
    fn pair_running(&self, pairing: &mut Pairing<'a>) {
        let key = |job: &'a Job| (job.kind, &job.tenant, &job.id, &job.name, &job.nodes, job.parts);
        let continued = |running: &Job, later: &Job| running.running && (later.running || later.end >= running.end);
        let fits = |job: &Job, stored: &Job| continued(job, stored) || continued(stored, job);
        for (job, stored) in self.find(pairing, key, Alignment::EXACT, fits) {
            pairing.add(job, stored, verdict_by_age(job, stored));
        }
    }

    /// Pairs jobs of one tenant whose starts and ends agree, and then those where only one of the two agrees.
    fn pair_same_times(&self, pairing: &mut Pairing<'a>) {
        let tenant_and_gpus = |job: &'a Job| (&job.tenant, job.parts);
        let exactly = self.find(pairing, tenant_and_gpus, Alignment::EXACT, |job, stored| job.end == stored.end);
        pairing.add_ambiguous(&exactly, Similarity::SameTimes);

        // Two sources' clocks may be some seconds apart.
        let loosely = Alignment::within(self.unit_ms.max(MINUTE_MS));
        let fits = |job: &Job, stored: &Job| self.ends_agree(job, stored, loosely);
        let nearly = self.find(pairing, tenant_and_gpus, loosely, fits);
        self.add_unless_chance(pairing, &nearly, Similarity::SameTimes);
        let with_other_gpus = self.find(pairing, |job| &job.tenant, loosely, fits);
        self.add_unless_chance(pairing, &with_other_gpus, Similarity::SameTimes);

        let closely = Alignment::within(self.tolerance_ms());
        let same_start = self.find(pairing, tenant_and_gpus, closely, |job, stored| !job.has_other_name_than(stored));
        self.add_unless_chance(pairing, &same_start, Similarity::OtherLength);
        let same_end = match_one_to_one(
            &pairing.unpaired(&self.file),
            &pairing.unpaired(&self.stored),
            |job| Some((tenant_and_gpus(job), job.end.floor(closely.tolerance_ms))),
            any_time,
            |job, stored| job.may_be_same(stored) && !job.has_other_name_than(stored),
        );
        self.add_unless_chance(pairing, &same_end, Similarity::OtherLength);
    }

    /// Pairs jobs that agree in their times and their GPUs, but not in their tenant's name.
    fn pair_renamed(&self, pairing: &mut Pairing<'a>) {
        let alignment = Alignment::within(self.tolerance_ms());
        let found =
            self.find(pairing, |job| job.parts, alignment, |job, stored| self.ends_agree(job, stored, alignment));
        if self.is_beyond_chance(&found) {
            self.add_with_longer_jobs(pairing, &found, alignment, Similarity::OtherTenant);
        }
    }

    /// Pairs jobs that start together on one node, whatever else their sources say about them.
    fn pair_on_node(&self, pairing: &mut Pairing<'a>) {
        let fits = |job: &Job, stored: &Job| {
            job.shares_node(stored) && job.overlaps(stored) && !job.has_other_name_than(stored)
        };
        let found = self.find(pairing, |_| (), Alignment::within(self.unit_ms.clamp(MINUTE_MS, HOUR_MS)), fits);
        self.add_unless_chance(pairing, &found, Similarity::SameNodeAndStart);
    }

    /// Adds the pairs in `found`. They show how the file writes times and tenants, which also identifies the jobs that
    /// have run on since the earlier export.
    fn add_with_longer_jobs(
        &self,
        pairing: &mut Pairing<'a>,
        found: &Matches<'a>,
        alignment: Alignment,
        similarity: Similarity,
    ) {
        pairing.add_ambiguous(found, similarity);
        let aliases: HashSet<(&str, &str)> =
            found.iter().map(|(job, stored)| (&*job.tenant, &*stored.tenant)).collect();
        let fits = |job: &Job, stored: &Job| {
            (job.tenant == stored.tenant || aliases.contains(&(&job.tenant, &stored.tenant)))
                && !job.has_other_name_than(stored)
        };
        let longer = self.find(pairing, |job| job.parts, alignment, fits);
        pairing.add_ambiguous(&longer, similarity);
    }
}
