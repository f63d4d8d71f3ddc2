//! The part of a workload's slowdown that each neighbour's moves have brought.

use gpuledger_model::finding::contention::Resource;

use super::level::Level;
use super::neighbours::{Id, Neighbour, sole};

/// A tenant is named if it has brought this much of the added time, and of the logarithm.
const CLEAR_MARGIN: (f64, f64) = (0.78, 0.68);

#[derive(Clone, Debug)]
pub(super) struct Part {
    /// They moved together, and cannot be told apart.
    pub suspects: Vec<Neighbour>,
    /// A logarithm, like its standard error.
    pub excess: f64,
    pub error: f64,
    pub resource: Resource,
    pub before: Level,
    /// What the workload's cost would have been then with no part at all.
    pub well: f64,
}

impl Part {
    /// Its baseline is no declared one.
    pub fn is_measured(&self) -> bool {
        self.before.samples != usize::MAX
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Blame(pub Vec<Part>);

impl Blame {
    pub fn excess(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, own| sum + own.excess)
    }

    /// Each part's level is the next one's baseline, so their errors do not add up.
    pub fn error(&self) -> f64 {
        self.0.iter().fold(0.0, |sum: f64, own| sum.max(own.error))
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

    /// The workload of the tenant that has clearly brought most of it.
    pub fn main(&self) -> Option<&Neighbour> {
        // The time that a part adds to a unit of work overstates a latecomer's, and its factor understates it.
        let (mut slowdown, mut named) = (1.0, Vec::new());
        for part in &self.0 {
            let added = slowdown * part.excess.exp_m1();
            named.extend(sole(part.suspects.iter()).map(|own| (own, added, part.excess)));
            slowdown += added;
        }
        let is_clear = |of: &Neighbour| {
            let own = || named.iter().filter(|own| own.0.owner.tenant == of.owner.tenant);
            own().map(|own| own.1).sum::<f64>() >= CLEAR_MARGIN.0 * (slowdown - 1.0)
                && own().map(|own| own.2).sum::<f64>() >= CLEAR_MARGIN.1 * self.excess()
        };
        named.iter().filter(|own| is_clear(own.0)).max_by(|a, b| a.1.total_cmp(&b.1)).map(|own| own.0)
    }
}
