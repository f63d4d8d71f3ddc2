//! Pairs jobs whose times differ because two files were written or read in different time zones.

use gpuledger_model::time::QUARTER_MS;

use super::sample::{sample, starting_in};
use super::{Alignment, ImportMatcher};
use crate::import::identity::Job;
use crate::import::identity::pairing::{Pairing, Similarity, Verdict, around, match_one_to_one};

/// No zone is further from UTC than this many quarters of an hour.
const MAX_SHIFT_QUARTERS: i64 = 14 * 4;
/// A zone has at most two offsets in a year, and two zones may change theirs on different days.
const MAX_SHIFTS_TRIED: usize = 4;
/// Jobs that differ in both their tenant and their times need this many pairs, which must also be most of the smaller
/// file.
const MIN_PAIRS_WITH_TWO_DIFFERENCES: usize = 3;

impl<'a> ImportMatcher<'a> {
    /// Pairs jobs whose times differ by the offset between two zones.
    pub(super) fn pair_shifted(&self, pairing: &mut Pairing<'a>) {
        for shift_ms in self.likely_shifts(pairing) {
            let alignment = Alignment { shift_ms, tolerance_ms: self.tolerance_ms() };
            let similarity = Similarity::Shifted { by_ms: shift_ms };
            let fits = |job: &Job, stored: &Job| {
                self.ends_agree(job, stored, alignment) && !self.comparison.meet_at_month_boundary(job, stored)
            };
            let shifted = self.find(pairing, |job| (&job.tenant, job.parts), alignment, fits);
            if self.is_beyond_chance(&shifted) {
                self.add_with_longer_jobs(pairing, &shifted, alignment, similarity);
            }

            let renamed_too = self.find(pairing, |job| job.parts, alignment, fits);
            if renamed_too.len() >= MIN_PAIRS_WITH_TWO_DIFFERENCES && 2 * renamed_too.len() > self.jobs_in_smaller {
                self.add_with_longer_jobs(pairing, &renamed_too, alignment, similarity);
            }
        }
    }

    /// Pairs jobs that have the same local start in two files that were read in different zones. Even one such pair is
    /// beyond chance.
    pub(super) fn pair_same_clock_time(&self, pairing: &mut Pairing<'a>) {
        let (Some(file_zone), Some(stored_zone)) = (self.file_zone, self.stored_zone) else { return };
        let shift_ms = |job: &Job| {
            stored_zone.instants(file_zone.clock_at(job.start)).earliest().map_or(0, |as_stored| job.start - as_stored)
        };
        let tolerance_ms = self.tolerance_ms();
        let same_end =
            |job: &Job, stored: &Job| self.ends_agree(job, stored, Alignment { shift_ms: shift_ms(job), tolerance_ms });
        let same_tenant = |job: &Job, stored: &Job| job.tenant == stored.tenant && !job.has_other_name_than(stored);
        for agree in [&same_end as &dyn Fn(&Job, &Job) -> bool, &same_tenant] {
            let mut file = pairing.unpaired(&self.file);
            file.retain(|job| shift_ms(job) != 0);
            let stored = pairing.unpaired(&self.stored);
            let window = |job: &Job| around(job.start + -shift_ms(job), tolerance_ms);
            let fits = |job: &Job, stored: &Job| agree(job, stored) && job.may_be_same(stored);
            for (job, stored) in match_one_to_one(&file, &stored, |job| Some(job.parts), window, fits) {
                pairing.add(job, stored, Verdict::Ambiguous(Similarity::Shifted { by_ms: shift_ms(job) }));
            }
        }
    }

    /// Returns the offsets between zones under which a sample of the jobs has twins, starting with the one that has
    /// most.
    fn likely_shifts(&self, pairing: &Pairing<'a>) -> Vec<i64> {
        let file = pairing.unpaired(&self.file);
        let stored = pairing.unpaired(&self.stored);
        let (fewer, more, sign) = if file.len() <= stored.len() { (file, stored, 1) } else { (stored, file, -1) };
        // The two files may overlap only at their edges, so the common period gets a sample of its own.
        let sampled = [sample(&fewer), sample(starting_in(&fewer, &self.common))].concat();

        let tolerance_ms = self.tolerance_ms();
        let has_twin = |job: &Job, shift_ms: i64| {
            let candidates = starting_in(&more, &around(job.start + -shift_ms, tolerance_ms));
            let alignment = Alignment { shift_ms, tolerance_ms };
            candidates.iter().any(|twin| twin.parts == job.parts && self.ends_agree(job, twin, alignment))
        };
        let mut shifts = Vec::new();
        for quarters in (-MAX_SHIFT_QUARTERS..=MAX_SHIFT_QUARTERS).filter(|&quarters| quarters != 0) {
            let shift_ms = quarters * QUARTER_MS;
            let twins = sampled.iter().filter(|job| has_twin(job, shift_ms)).count();
            if twins > 0 {
                shifts.push((twins, sign * shift_ms));
            }
        }
        shifts.sort_by_key(|&(twins, shift_ms)| (std::cmp::Reverse(twins), shift_ms.abs()));
        shifts.into_iter().take(MAX_SHIFTS_TRIED).map(|(_, shift_ms)| shift_ms).collect()
    }
}
