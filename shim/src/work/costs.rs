//! What launches cost in device time, as learned from how long batches take.
//!
//! The costs only size batches and foresee their ends. A process is charged the time that was seen.

use crate::units::{MICROSECOND, SECOND};

const BUCKETS: usize = 256;
const MIN_COST_NS: u64 = 2 * MICROSECOND;
const MAX_COST_NS: u64 = 10 * SECOND;

/// The cost of a launch in each bucket, or 0 for one that has not been measured.
pub struct Costs([u64; BUCKETS]);

/// The launches of a batch, and what they should cost.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    /// The sum over the launches whose cost is known.
    pub known_ns: u64,
    unknown_launches: u64,
    /// Whether some launches came while costs were not being learned.
    is_incomplete: bool,
    /// The buckets of the launches, as bits.
    buckets: [u64; BUCKETS / 64],
}

impl Estimate {
    /// Adds a launch, and returns its cost or 0.
    pub fn add(&mut self, bucket: u8, costs: Option<&Costs>) -> u64 {
        let Some(costs) = costs else {
            self.is_incomplete = true;
            return 0;
        };
        self.buckets[usize::from(bucket / 64)] |= 1 << (bucket % 64);
        let cost_ns = costs.of(bucket);
        self.known_ns += cost_ns;
        self.unknown_launches += u64::from(cost_ns == 0);
        cost_ns
    }

    pub fn total_ns(&self) -> Option<u64> {
        (!self.is_incomplete && self.unknown_launches == 0).then_some(self.known_ns)
    }
}

impl Default for Costs {
    fn default() -> Costs {
        Costs([0; BUCKETS])
    }
}

impl Costs {
    /// Returns the cost of a launch, or 0 if it is not known.
    pub fn of(&self, bucket: u8) -> u64 {
        self.0[usize::from(bucket)]
    }

    /// Gives the time that is unexplained to the new buckets of a batch. If it has none, all its buckets are scaled.
    pub fn learn(&mut self, estimate: &Estimate, took_ns: u64) {
        if estimate.is_incomplete {
            return;
        }
        let new_cost_ns = took_ns.saturating_sub(estimate.known_ns).checked_div(estimate.unknown_launches);
        let ratio = took_ns as f64 / estimate.known_ns.max(1) as f64;
        // Costs rise at once and fall by halves, since it is one that is too low which lets too much through.
        let factor = if ratio < 1.0 { (1.0 + ratio) / 2.0 } else { ratio };

        for (mut bits, costs) in estimate.buckets.into_iter().zip(self.0.as_chunks_mut::<64>().0) {
            while let Some(cost_ns) = costs.get_mut(bits.trailing_zeros() as usize) {
                bits &= bits - 1;
                let learned_ns = match new_cost_ns {
                    Some(new_cost_ns) if *cost_ns == 0 => new_cost_ns,
                    Some(_) => *cost_ns,
                    None => ((*cost_ns as f64 * factor) as u64).min(2 * took_ns),
                };
                *cost_ns = learned_ns.clamp(MIN_COST_NS, MAX_COST_NS);
            }
        }
    }
}
