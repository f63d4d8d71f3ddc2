//! What one workload's neighbours are doing, and have just done.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;

use super::window::Reach;

/// Names a workload on a slice for as long as it stays.
pub(super) type Id = u64;

#[derive(Clone, Debug)]
pub(super) struct Neighbour {
    pub id: Id,
    pub owner: Arc<Owner>,
    pub reach: Reach,
    /// Its share of the time, where that is sampled.
    pub activity: Option<f64>,
    /// Nothing shows what it does, or it has only just come and may still be starting.
    pub hidden: bool,
    /// It takes GPU time or CPU time, or reports work.
    pub at_work: bool,
    /// It came a short while ago.
    pub new: bool,
    /// It has begun to do more within the time that a board takes to heat up.
    pub rose_lately: bool,
    /// It is the same tenant's, so whatever it does is no neighbour's doing.
    pub kin: bool,
}

/// A change around a workload, after which its pace may be another.
#[derive(Clone, Debug, Default)]
pub(super) struct Event {
    /// The uptimes of the window in which it began.
    pub during: std::ops::Range<i64>,
    pub rose: Vec<Neighbour>,
    pub fell: Vec<Id>,
    pub gradual: bool,
    /// Nothing but a neighbour's reports shows it.
    pub reported: bool,
    /// Nothing but the device's counters does.
    pub by_counters: bool,
    /// The workload itself has changed.
    pub own: bool,
}

/// The one tenant whose workloads these all are.
pub(super) fn sole<'a>(mut all: impl Iterator<Item = &'a Neighbour>) -> Option<&'a Neighbour> {
    let first = all.next().filter(|first| first.owner.tenant.is_some())?;
    all.all(|own| own.owner.tenant == first.owner.tenant).then_some(first)
}

/// Those that share the most with the workload, who are the likeliest cause.
pub(super) fn nearest(all: &[Neighbour]) -> Vec<Neighbour> {
    let reach = all.iter().map(|own| own.reach).min();
    all.iter().filter(|own| Some(own.reach) == reach).cloned().collect()
}
