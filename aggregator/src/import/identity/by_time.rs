//! Pairs jobs by their times, which may be rounded or in another zone, and by their tenants, which may have other names.
//!
//! Two large files of one period always have a few jobs that are alike by chance. So each way of being alike is
//! counted for each earlier import, and a way that is rare in both files is passed over.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{DAY_MS, HOUR_MS, QUARTER_MS, Timestamp};

use super::pairing::{Likeness, Pairing, Verdict, any_time, around, by_age, one_to_one};
use super::{Comparison, Job, Origin};

const SECOND_MS: i64 = 1_000;
const MINUTE_MS: i64 = 60_000;
/// A likeness is no chance if this share of the smaller side's jobs have it, in the period that both sides cover.
const MIN_PERCENT_IN_COMMON_PERIOD: usize = 1;
/// It is no chance either if this share of the whole smaller file has it.
const MIN_PERCENT_OF_FILE: usize = 10;
/// No zone is further from UTC.
const MAX_SHIFT_QUARTERS: i64 = 14 * 4;
/// With another tenant and other times too, it takes this many pairs, and most of either file.
const MIN_PAIRS_WITH_TWO_DIFFERENCES: usize = 3;
/// Each possible difference of zones is tried on this many jobs of the smaller file.
const SAMPLE_JOBS: usize = 1_000;

type Found<'a> = Vec<(&'a Job, &'a Job)>;

/// The file's jobs, and those of one earlier import. Both are in the order of their starts.
struct Sides<'a> {
    comparison: &'a Comparison,
    file: Vec<&'a Job>,
    stored: Vec<&'a Job>,
    /// The period in which both have jobs that start.
    common: RangeInclusive<Timestamp>,
    file_in_common: usize,
    stored_in_common: usize,
    fewest_in_all: usize,
    /// The unit to which the coarser side seems to be rounded.
    unit_ms: i64,
    /// The zones of the configuration, the file and the earlier import, where they were used.
    zones: [Option<&'a Zone>; 3],
}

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
    let file_unit_ms = unit_ms(&file);
    let all: Vec<Sides> =
        imports.into_values().filter_map(|stored| Sides::new(comparison, &file, file_unit_ms, stored)).collect();
    // A job's closest likeness may be in any of the imports.
    let steps = [
        Sides::pair_running,
        Sides::pair_same_times,
        Sides::pair_same_clock_time,
        Sides::pair_renamed,
        Sides::pair_moved,
        Sides::pair_on_node,
    ];
    for step in steps {
        all.iter().for_each(|sides| step(sides, pairing));
    }
}

/// A new job stands over a replaced one with its times, so that no undo lets both count.
pub(super) fn pair_with_replaced<'a>(comparison: &'a Comparison, pairing: &mut Pairing<'a>) {
    let replaced = Vec::from_iter(&comparison.replaced);
    let key = |job: &'a Job| Some((&job.tenant, job.parts));
    let fits = |job: &Job, old: &Job| (job.end - old.end).abs() < MINUTE_MS && job.may_be(old);
    for (job, old) in one_to_one(&pairing.unpaired_file(), &replaced, key, |job| around(job.start, MINUTE_MS), fits) {
        pairing.add_and_go_on(job, old, Verdict::Newer);
    }
}

/// The largest unit of which all the times are multiples. An hour or a day may begin at any zone's quarter of an hour.
fn unit_ms(jobs: &[&Job]) -> i64 {
    let divides = |&unit_ms: &i64| {
        let grid_ms = unit_ms.min(QUARTER_MS);
        jobs.iter().all(|job| job.length_ms() % unit_ms == 0 && job.start.0 % grid_ms == 0)
    };
    [24 * 60, 60, 30, 15, 10, 5, 1].into_iter().map(|minutes| minutes * MINUTE_MS).find(divides).unwrap_or(SECOND_MS)
}

fn starting_in<'a, 'b>(jobs: &'b [&'a Job], period: &RangeInclusive<Timestamp>) -> &'b [&'a Job] {
    let first = jobs.partition_point(|job| job.start < *period.start());
    &jobs[first..jobs.partition_point(|job| job.start <= *period.end()).max(first)]
}

impl<'a> Sides<'a> {
    fn new(comparison: &'a Comparison, file: &[&'a Job], file_unit_ms: i64, stored: Vec<&'a Job>) -> Option<Self> {
        let Comparison { starts: file_starts, zones, .. } = comparison;
        let (first, last) = (stored.first()?, stored.last()?);
        let Origin::Import { id, jobs: in_import } = first.origin else { return None };
        let last_end = stored.iter().map(|job| job.end).max()?;
        let is_near = |job: &&Job| job.end > first.start + -DAY_MS && job.start < last_end + DAY_MS;
        let common = first.start.max(*file_starts.start())..=last.start.min(*file_starts.end());
        Some(Sides {
            comparison,
            file_in_common: starting_in(file, &common).len(),
            stored_in_common: starting_in(&stored, &common).len(),
            fewest_in_all: file.len().min(in_import),
            unit_ms: file_unit_ms.max(unit_ms(&stored)),
            file: file.iter().copied().filter(is_near).collect(),
            stored,
            common,
            zones: [Some(&zones.configured), zones.of_file.as_ref(), zones.of_imports.get(&id)],
        })
    }

    /// Two records of one moment differ by less than this.
    fn tolerance_ms(&self) -> i64 {
        self.unit_ms.min(MINUTE_MS)
    }

    fn is_beyond_chance(&self, found: &Found) -> bool {
        let is_in_common = |(job, stored): &&(&Job, &Job)| {
            let of_fewer = if self.file_in_common <= self.stored_in_common { job } else { stored };
            // The next month's file may have only one long job of this month.
            let is_long_and_moved = job.overlaps(stored) && (job.start - stored.start).abs() >= QUARTER_MS;
            self.common.contains(&of_fewer.start)
                || (job.start - stored.start).abs() < self.unit_ms
                || is_long_and_moved
        };
        let in_common = found.iter().filter(is_in_common).count();
        let fewest_in_common = self.file_in_common.min(self.stored_in_common);
        (!found.is_empty() && 100 * found.len() >= MIN_PERCENT_OF_FILE * self.fewest_in_all)
            || (in_common > 0 && 100 * in_common >= MIN_PERCENT_IN_COMMON_PERIOD * fewest_in_common)
    }

    /// `job` is of the file, whose times are later than the ledger's by `shift_ms`. Over a change of the clocks, a job
    /// that is read in the wrong zone gains or loses an hour.
    fn ends_agree(&self, job: &Job, stored: &Job, shift_ms: i64, tolerance_ms: i64) -> bool {
        let off_ms = (job.end - stored.end - shift_ms).abs();
        let clocks_change = |job: &Job| {
            let shown_ms = |zone: &Zone| (zone.clock_at(job.end) - zone.clock_at(job.start)).num_milliseconds();
            self.zones.into_iter().flatten().any(|zone| shown_ms(zone) != job.length_ms())
        };
        let is_an_hour_off = shift_ms != 0 && (off_ms - HOUR_MS).abs() < tolerance_ms;
        off_ms < tolerance_ms || (is_an_hour_off && (clocks_change(job) || clocks_change(stored)))
    }

    /// Pairs whose starts agree but for `shift_ms`.
    fn find<K: Ord + Copy>(
        &self,
        pairing: &Pairing<'a>,
        key: impl Fn(&'a Job) -> K,
        (shift_ms, tolerance_ms): (i64, i64),
        fits: impl Fn(&Job, &Job) -> bool,
    ) -> Found<'a> {
        one_to_one(
            &pairing.unpaired(&self.file),
            &pairing.unpaired(&self.stored),
            |job| Some(key(job)),
            |job| around(job.start + -shift_ms, tolerance_ms),
            |job, stored| fits(job, stored) && job.may_be(stored),
        )
    }

    fn doubt(pairing: &mut Pairing<'a>, found: &Found<'a>, likeness: Likeness) {
        found.iter().for_each(|(job, stored)| pairing.add(job, stored, Verdict::Doubt(likeness)));
    }

    fn doubt_unless_chance(&self, pairing: &mut Pairing<'a>, found: &Found<'a>, likeness: Likeness) {
        if self.is_beyond_chance(found) {
            Self::doubt(pairing, found, likeness);
        }
    }

    /// A job with no id that was running is known again by all else that it has. Those that ended first go first.
    fn pair_running(&self, pairing: &mut Pairing<'a>) {
        let key = |job: &'a Job| (job.kind, &job.tenant, &job.id, &job.name, &job.nodes, job.parts);
        let went_on = |running: &Job, later: &Job| running.running && (later.running || later.end >= running.end);
        let fits = |job: &Job, stored: &Job| went_on(job, stored) || went_on(stored, job);
        for (job, stored) in self.find(pairing, key, (0, 1), fits) {
            pairing.add(job, stored, by_age(job, stored));
        }
    }

    fn pair_same_times(&self, pairing: &mut Pairing<'a>) {
        let with_gpus = |job: &'a Job| (&job.tenant, job.parts);
        let exactly = self.find(pairing, with_gpus, (0, 1), |job, stored| job.end == stored.end);
        Self::doubt(pairing, &exactly, Likeness::SameTimes);

        // Two sources' clocks may be some seconds apart.
        let tolerance_ms = self.unit_ms.max(MINUTE_MS);
        let fits = |job: &Job, stored: &Job| self.ends_agree(job, stored, 0, tolerance_ms);
        let nearly = self.find(pairing, with_gpus, (0, tolerance_ms), fits);
        self.doubt_unless_chance(pairing, &nearly, Likeness::SameTimes);
        let with_other_gpus = self.find(pairing, |job| &job.tenant, (0, tolerance_ms), fits);
        self.doubt_unless_chance(pairing, &with_other_gpus, Likeness::SameTimes);

        let tolerance_ms = self.tolerance_ms();
        let same_start = self.find(pairing, with_gpus, (0, tolerance_ms), |job, stored| !job.is_named_apart(stored));
        self.doubt_unless_chance(pairing, &same_start, Likeness::OtherLength);
        let same_end = one_to_one(
            &pairing.unpaired(&self.file),
            &pairing.unpaired(&self.stored),
            |job| Some((with_gpus(job), job.end.floor(tolerance_ms))),
            any_time,
            |job, stored| job.may_be(stored) && !job.is_named_apart(stored),
        );
        self.doubt_unless_chance(pairing, &same_end, Likeness::OtherLength);
    }

    fn pair_renamed(&self, pairing: &mut Pairing<'a>) {
        let tolerance_ms = self.tolerance_ms();
        let fits = |job: &Job, stored: &Job| self.ends_agree(job, stored, 0, tolerance_ms);
        let found = self.find(pairing, |job| job.parts, (0, tolerance_ms), fits);
        if self.is_beyond_chance(&found) {
            self.doubt_with_longer_jobs(pairing, &found, 0, Likeness::OtherTenant);
        }
    }

    fn pair_moved(&self, pairing: &mut Pairing<'a>) {
        let tolerance_ms = self.tolerance_ms();
        for shift_ms in self.likely_shifts(pairing) {
            let likeness = Likeness::Moved { by_ms: shift_ms };
            let fits = |job: &Job, stored: &Job| {
                self.ends_agree(job, stored, shift_ms, tolerance_ms) && !self.comparison.meet_at_months_end(job, stored)
            };
            let moved = self.find(pairing, |job| (&job.tenant, job.parts), (shift_ms, tolerance_ms), fits);
            if self.is_beyond_chance(&moved) {
                self.doubt_with_longer_jobs(pairing, &moved, shift_ms, likeness);
            }
            let renamed_too = self.find(pairing, |job| job.parts, (shift_ms, tolerance_ms), fits);
            let is_most =
                renamed_too.len() >= MIN_PAIRS_WITH_TWO_DIFFERENCES && 2 * renamed_too.len() > self.fewest_in_all;
            if is_most {
                self.doubt_with_longer_jobs(pairing, &renamed_too, shift_ms, likeness);
            }
        }
    }

    /// Two files that were read in different zones have one job if they give it the same start on the clock. Even one
    /// such pair is no chance.
    fn pair_same_clock_time(&self, pairing: &mut Pairing<'a>) {
        let [_, Some(file_zone), Some(stored_zone)] = self.zones else { return };
        let shift_ms = |job: &Job| {
            stored_zone.instants(file_zone.clock_at(job.start)).earliest().map_or(0, |as_stored| job.start - as_stored)
        };
        let tolerance_ms = self.tolerance_ms();
        let same_end = |job: &Job, stored: &Job| self.ends_agree(job, stored, shift_ms(job), tolerance_ms);
        let same_tenant = |job: &Job, stored: &Job| job.tenant == stored.tenant && !job.is_named_apart(stored);
        for fits in [&same_end as &dyn Fn(&Job, &Job) -> bool, &same_tenant] {
            let mut file = pairing.unpaired(&self.file);
            file.retain(|job| shift_ms(job) != 0);
            let window = |job: &Job| around(job.start + -shift_ms(job), tolerance_ms);
            let fits = |job: &Job, stored: &Job| fits(job, stored) && job.may_be(stored);
            for (job, stored) in one_to_one(&file, &pairing.unpaired(&self.stored), |job| Some(job.parts), window, fits)
            {
                pairing.add(job, stored, Verdict::Doubt(Likeness::Moved { by_ms: shift_ms(job) }));
            }
        }
    }

    /// Jobs that start together on one node may be one, whatever else their sources say of them.
    fn pair_on_node(&self, pairing: &mut Pairing<'a>) {
        let fits =
            |job: &Job, stored: &Job| job.shares_node(stored) && job.overlaps(stored) && !job.is_named_apart(stored);
        let found = self.find(pairing, |_| (), (0, self.unit_ms.clamp(MINUTE_MS, HOUR_MS)), fits);
        self.doubt_unless_chance(pairing, &found, Likeness::SameNodeAndStart);
    }

    /// Once `found` shows how the file spells times and tenants, that also finds the jobs which have gone on since.
    fn doubt_with_longer_jobs(&self, pairing: &mut Pairing<'a>, found: &Found<'a>, shift_ms: i64, likeness: Likeness) {
        Self::doubt(pairing, found, likeness);
        let names: HashSet<(&str, &str)> = found.iter().map(|(job, stored)| (&*job.tenant, &*stored.tenant)).collect();
        let fits = |job: &Job, stored: &Job| {
            (job.tenant == stored.tenant || names.contains(&(&job.tenant, &stored.tenant)))
                && !job.is_named_apart(stored)
        };
        let longer = self.find(pairing, |job| job.parts, (shift_ms, self.tolerance_ms()), fits);
        Self::doubt(pairing, &longer, likeness);
    }

    /// The differences of zones under which a sample of the jobs has twins, the one with the most first.
    fn likely_shifts(&self, pairing: &Pairing<'a>) -> Vec<i64> {
        let (file, stored) = (pairing.unpaired(&self.file), pairing.unpaired(&self.stored));
        let (fewer, more, sign) = if file.len() <= stored.len() { (file, stored, 1) } else { (stored, file, -1) };
        let sample: Vec<&Job> = fewer.iter().copied().step_by(fewer.len() / SAMPLE_JOBS + 1).collect();
        // The two files may meet only at their edges.
        let at_edges = starting_in(&fewer, &self.common);
        let sample = [sample, at_edges.iter().copied().step_by(at_edges.len() / SAMPLE_JOBS + 1).collect()].concat();

        let tolerance_ms = self.tolerance_ms();
        let twins_under = |shift_ms: i64| {
            let has_twin = |job: &&&Job| {
                let fits = |twin: &&Job| twin.parts == job.parts && self.ends_agree(job, twin, shift_ms, tolerance_ms);
                starting_in(&more, &around(job.start + -shift_ms, tolerance_ms)).iter().any(fits)
            };
            sample.iter().filter(has_twin).count()
        };
        let quarters = (-MAX_SHIFT_QUARTERS..=MAX_SHIFT_QUARTERS).filter(|&quarters| quarters != 0);
        let mut shifts: Vec<(usize, i64)> =
            quarters.map(|quarters| (twins_under(quarters * QUARTER_MS), sign * quarters * QUARTER_MS)).collect();
        shifts.retain(|(twins, _)| *twins > 0);
        shifts.sort_by_key(|&(twins, shift_ms)| (std::cmp::Reverse(twins), shift_ms.abs()));
        // A zone has at most two offsets in a year, and two zones change theirs on different days.
        shifts.into_iter().take(4).map(|(_, shift_ms)| shift_ms).collect()
    }
}
