//! The part of a workload's slowdown that each neighbour's moves have brought.

use std::sync::Arc;

use gpuledger_model::contention::Resource;
use gpuledger_model::record::Owner;

use super::level::Level;
use super::neighbours::{Id, Neighbour, sole};

/// A tenant is named if it has brought this much of the whole.
const CLEAR_MARGIN: f64 = 0.67;

#[derive(Clone, Debug)]
pub(super) struct Part {
    /// They moved together, and cannot be told apart.
    pub suspects: Vec<Neighbour>,
    /// A logarithm, like its standard error.
    pub excess: f64,
    pub error: f64,
    pub resource: Resource,
    pub before: Level,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Blame(pub Vec<Part>);

impl Blame {
    pub fn excess(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, own| sum + own.excess)
    }

    pub fn error(&self) -> f64 {
        self.0.iter().fold(0.0, |sum: f64, own| sum.hypot(own.error))
    }

    pub fn largest(&self) -> Option<&Part> {
        self.0.iter().max_by(|a, b| a.excess.total_cmp(&b.excess))
    }

    /// A neighbour that has gone, or does nothing, slows nobody.
    pub fn keep_only(&mut self, active: &[Neighbour]) {
        self.0.retain(|part| part.suspects.iter().any(|own| active.iter().any(|it| it.id == own.id)));
    }

    /// Takes up to `relief` off the parts of those that `concerns` picks, the latest first.
    pub fn relieve(&mut self, mut relief: f64, concerns: impl Fn(Id) -> bool) {
        for part in self.0.iter_mut().rev().filter(|part| part.suspects.iter().any(|own| concerns(own.id))) {
            let own = relief.clamp(0.0, part.excess);
            (part.excess, relief) = (part.excess - own, relief - own);
        }
        self.0.retain(|part| part.excess > 0.01);
    }

    /// Each part counts by the time that it added to a unit of work, so that a latecomer's is not understated.
    pub fn aggressor(&self) -> Option<Arc<Owner>> {
        let (mut slowdown, mut named) = (1.0, Vec::new());
        for part in &self.0 {
            let added = slowdown * part.excess.exp_m1();
            named.extend(sole(part.suspects.iter()).map(|own| (&own.owner, added)));
            slowdown += added;
        }
        let total = |of: &Owner| named.iter().filter(|own| own.0.tenant == of.tenant).map(|own| own.1).sum::<f64>();
        let clear = named.iter().filter(|own| total(own.0) >= CLEAR_MARGIN * (slowdown - 1.0));
        clear.max_by(|a, b| a.1.total_cmp(&b.1)).map(|own| own.0.clone())
    }
}
