//! Says what the device's counters alone can say, for a workload whose progress says nothing.
//!
//! A neighbour is *suspected* if a shared resource became loaded when that neighbour began to do more. A resource that
//! is loaded with no such change to go with it is only *pressure*.

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};

use super::{HARMFUL_SLOWDOWN, Surroundings, Victim};
use crate::detect::contention::episode::Verdict;
use crate::detect::contention::neighbours::{
    Neighbour, contains, nearest, nearest_of_other_tenants, owners, sole_tenant,
};
use crate::detect::contention::window::Counters;

/// No progress at all for more than this many windows is more than a checkpoint.
const STALLED_WINDOWS: i64 = 12;
/// A change is noticed late, so the counters from before it are those of this many windows ago.
const LOOK_BACK_WINDOWS: usize = 3;
/// Neighbours that rise within this many windows of each other are suspected together.
const SAME_EXPOSURE_WINDOWS: i64 = 3;

/// What a workload's surroundings were when neighbours began to do more.
pub(super) struct Exposure {
    at_ms: i64,
    before: Counters,
    /// The neighbours that rose, and are still active.
    rose: Vec<Neighbour>,
    /// Whether the workload had a baseline, so that its progress can show the effect.
    is_measurable: bool,
    /// Whether the load that rose may be the workload's own.
    may_be_own_load: bool,
}

impl Exposure {
    /// Returns a verdict if a resource is loaded that was not before the exposure, or the workload has stalled.
    fn verdict(&self, around: &Surroundings, is_stalled: bool) -> Option<Verdict> {
        let resident = around.resident;
        let near = nearest(self.rose.iter());
        let resource = around.loaded_resource(Some(&self.before), &resident.counters, &near)?;

        let loaded_before = around.loaded_resource(None, &self.before, &near);
        let has_changed = match (resource, self.before.time_share, resident.activity) {
            (Resource::GpuTime, Some(then), Some(now)) => now * HARMFUL_SLOWDOWN < then,
            (Resource::GpuTime, ..) => loaded_before.is_none(),
            _ => loaded_before != Some(resource),
        };
        if !has_changed && !is_stalled {
            return None;
        }

        let aggressor = if self.may_be_own_load { None } else { sole_tenant(&near) };
        let shares = [("time_share_before", self.before.time_share), ("time_share", resident.activity)];
        Some(Verdict {
            aggressor: aggressor.map(|neighbour| neighbour.owner.clone()),
            suspects: owners(&near),
            onset_ms: Some(self.at_ms),
            before: Some(self.before),
            figures: shares.into_iter().filter_map(|(name, share)| Some((name, share?))).collect(),
            ..Verdict::new(Kind::Contention, Evidence::Suspected, resource, resident.counters)
        })
    }
}

impl Victim {
    /// Notes the neighbours that have risen in this window, and forgets those that have stopped.
    pub(super) fn update_exposure(&mut self, around: &Surroundings) {
        if let Some(exposure) = &mut self.exposure {
            exposure.rose.retain(|neighbour| contains(around.active, neighbour.id));
        }
        self.exposure.take_if(|exposure| exposure.rose.is_empty());

        if let Some(event) = &around.event
            && !event.rose.is_empty()
            && let Some(&before) = self.past_counters.front()
        {
            // A neighbour that did no harm by itself is not suspected of a later neighbour's.
            let window_ms = event.during.end - event.during.start;
            let earlier = self.exposure.take().filter(|earlier| {
                self.contention.evidence() >= Some(Evidence::Suspected)
                    || event.during.start - earlier.at_ms <= SAME_EXPOSURE_WINDOWS * window_ms
            });
            let mut exposure = earlier.unwrap_or_else(|| {
                Box::new(Exposure {
                    at_ms: event.during.start,
                    before,
                    rose: Vec::new(),
                    is_measurable: self.estimator().has_baseline(),
                    may_be_own_load: event.by_counters && around.resident.pace.is_none() && before.time_share.is_none(),
                })
            });
            exposure.rose.retain(|neighbour| !contains(&event.rose, neighbour.id));
            exposure.rose.extend(event.rose.iter().cloned());
            self.exposure = Some(exposure);
        }

        self.past_counters.drain(..self.past_counters.len().saturating_sub(LOOK_BACK_WINDOWS - 1));
        self.past_counters.reserve_exact(1);
        self.past_counters.push_back(around.resident.counters);
    }

    /// Returns what the counters suggest, unless the workload does no work or its progress or its launches would show
    /// a slowdown.
    pub(super) fn verdict_from_counters(&self, around: &Surroundings) -> Option<Verdict> {
        let resident = around.resident;
        if resident
            .launches
            .as_ref()
            .is_some_and(|launches| launches.is_limited || launches.latest_slowdown().is_some())
        {
            return None;
        }
        let estimator = self.estimator();
        let is_stalled =
            resident.pace.as_ref().is_some_and(|pace| pace.stalled_ms > STALLED_WINDOWS * around.window_ms());
        let is_all_measured =
            estimator.seen_alone && self.exposure.as_ref().is_none_or(|exposure| exposure.is_measurable);
        let progress_would_show = (is_all_measured || estimator.target(resident).is_some()) && estimator.has_baseline();
        if !is_stalled && (around.working == Some(false) || progress_would_show) {
            return None;
        }

        if let Some(exposure) = &self.exposure
            && (is_stalled || !exposure.is_measurable)
            && let Some(verdict) = exposure.verdict(around, is_stalled)
        {
            return Some(verdict);
        }

        if !around.reports_pressure {
            return None;
        }
        let near = nearest_of_other_tenants(around.active);
        let resource = around.loaded_resource(None, &resident.counters, &near)?;
        Some(Verdict {
            suspects: owners(&near),
            ..Verdict::new(Kind::Contention, Evidence::Pressure, resource, resident.counters)
        })
    }
}
