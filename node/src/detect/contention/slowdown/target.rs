//! Uses a tenant's target as the baseline of a workload that has never run alone.
//!
//! A workload that has had neighbours from its start has no level from before them. What it is over its target by is
//! blamed on them, for as long as nothing else about it has changed since its first level.

use gpuledger_model::finding::contention::Resource;

use super::{MAX_SAMPLES, SlowdownEstimator};
use crate::detect::contention::blame::Contribution;
use crate::detect::contention::causes::{narrow_by_share, self_inflicted};
use crate::detect::contention::level::Level;
use crate::detect::contention::neighbours::{Neighbour, nearest_of_other_tenants};
use crate::detect::contention::pace::PaceMetric;
use crate::detect::contention::resource::{self, Conditions, starved_input, throttling};
use crate::detect::contention::window::{Proximity, Resident};

/// The workload has changed if it has slowed by this much more than experiments have blamed on neighbours.
const MAX_UNEXPLAINED_EXCESS: f64 = 0.08;
/// It has also changed if its own load, input or cooling could account for this much.
const MAX_SELF_INFLICTED_EXCESS: f64 = 0.25;
/// Above this busy time, neighbours are taken to be working even if nothing else shows it.
const WORKING_BUSY: f64 = 0.5;

/// Returns whether a workload is still as it was at its `first` level, but for the excess that is `blamed` on others.
fn is_unchanged(first: &Level, now: &Level, blamed: f64) -> bool {
    let slowed_by = match first.by_median_latency().zip(now.by_median_latency()) {
        Some((first, now)) => now.log_pace - first.log_pace,
        None => now.log_pace - first.log_pace,
    };
    slowed_by < blamed + MAX_UNEXPLAINED_EXCESS && self_inflicted(first, now) < MAX_SELF_INFLICTED_EXCESS
}

impl SlowdownEstimator {
    /// Returns the logarithm of the pace that the tenant's target asks for, unless the workload has run alone.
    pub fn target(&self, resident: &Resident) -> Option<f64> {
        if self.seen_alone {
            return None;
        }
        let seconds = match self.metric {
            PaceMetric::TailLatency => resident.targets.latency_seconds,
            PaceMetric::TimePerWork => resident.targets.work_per_second.map(f64::recip),
        };
        seconds.map(f64::ln)
    }

    /// Blames the nearest neighbours for the part of the slowdown over the target that no experiment accounts for.
    pub(super) fn compare_with_target(&mut self, resident: &Resident, active: &[Neighbour]) {
        let Some(target) = self.target(resident) else { return };
        let Some(level) = self.recent_level(MAX_SAMPLES) else { return };
        if self.previous_level.is_none() {
            self.first_level = Some(level);
        }
        let Some(first) = self.first_level else { return };
        if self.experiment.is_some() {
            return;
        }

        // This comparison replaces the last one, so only the experiments' contributions are kept.
        let mut blame = self.blame.clone();
        blame.contributions.retain(Contribution::is_measured);
        let is_confounded =
            starved_input::detect(&level.counters).is_some() || throttling::is_cooling_fault(&level.counters);
        if is_confounded || !is_unchanged(&first, &level, blame.excess()) {
            return;
        }
        let suspects = nearest_of_other_tenants(active);
        let Some(proximity) = suspects.first().map(|suspect| suspect.proximity) else { return };

        let before = level.with_exact_pace(target);
        let excess = level.log_pace - target - blame.excess();
        let error = self.error(&before, &level);
        let loaded = resource::loaded(Conditions {
            before: None,
            now: &level.counters,
            proximity,
            under_mps: resident.under_mps(),
            excess: Some(excess),
        });
        let are_working = proximity != Proximity::Board
            && (level.counters.busy > Some(WORKING_BUSY) || suspects.iter().any(|suspect| suspect.is_working));

        if excess > error && (loaded.is_some() || are_working) {
            let resource = loaded.unwrap_or(Resource::Unknown);
            let suspects = narrow_by_share(suspects);
            // These neighbours were there first, so their contribution comes before any experiment's.
            let contribution = Contribution { suspects, excess, error, resource, before, unslowed_log_pace: target };
            blame.contributions.insert(0, contribution);
            self.onset_ms = self.samples[0].during.start;
        }
        self.blame = blame;
    }
}
