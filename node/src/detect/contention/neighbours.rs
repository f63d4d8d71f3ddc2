//! What one workload's neighbours are doing, and have just done.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;

use super::activity::Change;
use super::window::Proximity;

/// Identifies a workload on a slice for as long as it stays there.
pub(super) type NeighbourId = u64;

/// Another workload on the same device, as a possible victim sees it in one window.
#[derive(Clone, Debug)]
pub(super) struct Neighbour {
    pub id: NeighbourId,
    pub owner: Arc<Owner>,
    pub proximity: Proximity,
    /// The neighbour's share of the time, where that is sampled.
    pub activity: Option<f64>,
    /// Nothing shows what the neighbour does, or it is new and only the host's figures do.
    pub is_opaque: bool,
    /// The neighbour takes GPU time or CPU time, or reports work.
    pub is_working: bool,
    /// The neighbour arrived a short while ago, and may still be starting.
    pub is_new: bool,
    /// The neighbour has begun to do more within the time that a board takes to heat up.
    pub rose_lately: bool,
    /// The neighbour belongs to the victim's tenant, so it is never blamed.
    pub same_tenant: bool,
}

/// The changes around a workload in one window, after which its pace may be different.
#[derive(Clone, Debug, Default)]
pub(super) struct Event {
    /// The uptimes of the window in which the event began.
    pub during: std::ops::Range<i64>,
    /// The neighbours of other tenants that arrived, or began to do more.
    pub rose: Vec<Neighbour>,
    /// The neighbours that left, or began to do less.
    pub fell: Vec<NeighbourId>,
    /// Every change had mostly come about before that window.
    pub gradual: bool,
    /// Only a neighbour's progress reports show that it has begun to work.
    pub by_report: bool,
    /// Only the device's counters show the event.
    pub by_counters: bool,
    /// The workload itself has changed, or a nearby workload of its tenant has.
    pub victim_changed: bool,
}

impl Event {
    /// Takes a step in the counters for a rise of the likely neighbours, unless some neighbour is already known to have
    /// risen. Returns the step if it was taken so.
    pub fn infer_from_counters(
        &mut self,
        step: Option<Change>,
        active: &[Neighbour],
        is_likely: fn(&Neighbour) -> bool,
    ) -> Option<Change> {
        if step.is_none() || !self.rose.is_empty() {
            return None;
        }
        self.rose.extend(active.iter().filter(|neighbour| !neighbour.same_tenant && is_likely(neighbour)).cloned());
        self.by_counters = !self.rose.is_empty();
        if self.by_counters { step } else { None }
    }
}

pub(super) fn contains(neighbours: &[Neighbour], id: NeighbourId) -> bool {
    neighbours.iter().any(|neighbour| neighbour.id == id)
}

pub(super) fn owners(neighbours: &[Neighbour]) -> Vec<Arc<Owner>> {
    neighbours.iter().map(|neighbour| neighbour.owner.clone()).collect()
}

/// Returns the first of the neighbours, if they all belong to one known tenant.
pub(super) fn sole_tenant(neighbours: &[Neighbour]) -> Option<&Neighbour> {
    let (first, others) = neighbours.split_first()?;
    let is_sole = first.owner.tenant.is_some() && others.iter().all(|other| other.owner.tenant == first.owner.tenant);
    is_sole.then_some(first)
}

/// Returns the neighbours that share the most with the workload, since they are the likeliest cause.
pub(super) fn nearest<'a>(neighbours: impl Iterator<Item = &'a Neighbour> + Clone) -> Vec<Neighbour> {
    let closest = neighbours.clone().map(|neighbour| neighbour.proximity).min();
    neighbours.filter(|neighbour| Some(neighbour.proximity) == closest).cloned().collect()
}

/// Returns the nearest of the neighbours that belong to other tenants.
pub(super) fn nearest_of_other_tenants(neighbours: &[Neighbour]) -> Vec<Neighbour> {
    nearest(neighbours.iter().filter(|neighbour| !neighbour.same_tenant))
}
