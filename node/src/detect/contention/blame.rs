//! Keeps account of how much of a workload's slowdown each neighbour has caused.
//!
//! An experiment that shows a slowdown adds a [`Contribution`] in the name of the neighbours that changed. Slowdowns
//! multiply, so contributions are kept as logarithms, which add up. A contribution shrinks when the victim speeds up
//! after a change of the same neighbour, and is dropped when that neighbour stops working. A tenant is named as the
//! aggressor only if its contributions are clearly most of the whole.

use gpuledger_model::finding::contention::Resource;

use super::level::Level;
use super::neighbours::{Neighbour, NeighbourId, contains, sole_tenant};

/// A tenant is named if it has caused this part of the added time, and this part of the slowdown's logarithm. Both are
/// needed, since the first overstates the neighbour that came later, and the second understates it.
const MIN_PART_OF_ADDED_TIME: f64 = 0.78;
const MIN_PART_OF_EXCESS: f64 = 0.68;
/// A contribution that has shrunk to this is dropped.
const NEGLIGIBLE_EXCESS: f64 = 0.01;

/// The slowdown that one experiment showed.
#[derive(Clone, Debug)]
pub(super) struct Contribution {
    /// The neighbours that changed. If there are several, they changed together and cannot be told apart.
    pub suspects: Vec<Neighbour>,
    /// The logarithm of the slowdown.
    pub excess: f64,
    /// The standard error of `excess`.
    pub error: f64,
    pub resource: Resource,
    /// The baseline of the experiment.
    pub before: Level,
    /// What the baseline would have been without any earlier contribution.
    pub unslowed_log_pace: f64,
}

impl Contribution {
    /// Returns whether the baseline was measured, as opposed to being a tenant's target.
    pub fn is_measured(&self) -> bool {
        !self.before.is_exact()
    }
}

/// The contributions to one workload's slowdown, the oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Blame {
    pub contributions: Vec<Contribution>,
}

/// A contribution whose suspects are all of one tenant.
struct Attributed<'a> {
    neighbour: &'a Neighbour,
    /// The time that it adds to a unit of work that takes 1 without neighbours.
    added_time: f64,
    excess: f64,
}

impl Blame {
    pub fn is_empty(&self) -> bool {
        self.contributions.is_empty()
    }

    /// Returns the logarithm of the whole slowdown.
    pub fn excess(&self) -> f64 {
        self.contributions.iter().fold(0.0, |sum, contribution| sum + contribution.excess)
    }

    /// Returns the standard error of the excess. Each experiment's result is the next one's baseline, so their errors
    /// do not add up.
    pub fn error(&self) -> f64 {
        self.contributions.iter().map(|contribution| contribution.error).fold(0.0, f64::max)
    }

    pub fn largest(&self) -> Option<&Contribution> {
        self.contributions.iter().max_by(|a, b| a.excess.total_cmp(&b.excess))
    }

    /// Drops the contributions of neighbours that have left or do no work, since those slow nobody.
    pub fn retain_active(&mut self, active: &[Neighbour]) {
        self.contributions
            .retain(|contribution| contribution.suspects.iter().any(|suspect| contains(active, suspect.id)));
    }

    /// Takes up to `speed_up` off the contributions of the neighbours that have changed, the latest first.
    pub fn reduce(&mut self, mut speed_up: f64, has_changed: impl Fn(NeighbourId) -> bool) {
        for contribution in self.contributions.iter_mut().rev() {
            if contribution.suspects.iter().any(|suspect| has_changed(suspect.id)) {
                let reduction = speed_up.clamp(0.0, contribution.excess);
                contribution.excess -= reduction;
                speed_up -= reduction;
            }
        }
        self.contributions.retain(|contribution| contribution.excess > NEGLIGIBLE_EXCESS);
    }

    /// Returns the most harmful workload of the tenant that has clearly caused most of the slowdown, if one has.
    pub fn main_cause(&self) -> Option<&Neighbour> {
        let mut slowdown = 1.0;
        let mut attributed = Vec::new();
        for contribution in &self.contributions {
            let added_time = slowdown * contribution.excess.exp_m1();
            if let Some(neighbour) = sole_tenant(&contribution.suspects) {
                attributed.push(Attributed { neighbour, added_time, excess: contribution.excess });
            }
            slowdown += added_time;
        }

        let caused_most = |neighbour: &Neighbour| {
            let parts = || attributed.iter().filter(|part| part.neighbour.owner.tenant == neighbour.owner.tenant);
            parts().map(|part| part.added_time).sum::<f64>() >= MIN_PART_OF_ADDED_TIME * (slowdown - 1.0)
                && parts().map(|part| part.excess).sum::<f64>() >= MIN_PART_OF_EXCESS * self.excess()
        };
        let candidates = attributed.iter().filter(|part| caused_most(part.neighbour));
        candidates.max_by(|a, b| a.added_time.total_cmp(&b.added_time)).map(|part| part.neighbour)
    }
}
