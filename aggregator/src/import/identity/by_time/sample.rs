//! Selects from a list of jobs that is in the order of their starts, and infers how their times were rounded.

use std::ops::RangeInclusive;

use gpuledger_model::time::{QUARTER_MS, Timestamp};

use crate::import::MINUTE_MS;
use crate::import::identity::Job;

const SECOND_MS: i64 = 1_000;
const MAX_SAMPLE_JOBS: usize = 1_000;

/// Returns the largest unit of which all the times are multiples. An hour or a day may begin at any quarter of an hour,
/// depending on the zone.
pub(super) fn rounding_unit_ms(jobs: &[&Job]) -> i64 {
    let divides_all = |&unit_ms: &i64| {
        let grid_ms = unit_ms.min(QUARTER_MS);
        jobs.iter().all(|job| job.length_ms() % unit_ms == 0 && job.start.0 % grid_ms == 0)
    };
    let units_ms = [24 * 60, 60, 30, 15, 10, 5, 1].map(|minutes| minutes * MINUTE_MS);
    units_ms.into_iter().find(divides_all).unwrap_or(SECOND_MS)
}

/// Returns the jobs that start in `period`.
pub(super) fn starting_in<'a, 'b>(jobs: &'b [&'a Job], period: &RangeInclusive<Timestamp>) -> &'b [&'a Job] {
    let first = jobs.partition_point(|job| job.start < *period.start());
    let end = jobs.partition_point(|job| job.start <= *period.end());
    &jobs[first..end.max(first)]
}

/// Returns an evenly spaced sample of the jobs, which is small enough to try every offset between zones on.
pub(super) fn sample<'a>(jobs: &[&'a Job]) -> Vec<&'a Job> {
    jobs.iter().copied().step_by(jobs.len() / MAX_SAMPLE_JOBS + 1).collect()
}
