//! The faults that can be injected, and the simulation's only source of randomness.
//!
//! Tests name seeds, so the number and the order of the random draws must not change.

use std::collections::BTreeSet;
use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use strum::VariantArray;

/// A kind of fault. The order of the variants decides which of them a seed enables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Fault {
    LostBatch,
    RepeatedBatch,
    /// A batch arrives after later ones.
    DelayedBatch,
    LostReceipt,
    /// An exporter cannot reach the aggregator for several rounds.
    Partition,
    Kill,
    CrashBetweenWrites,
    FullDisk,
    /// The spool has the smallest size that can be configured.
    SmallSpool,
    TornFile,
    CorruptFile,
    WipedState,
    SharedName,
    SecondExporter,
    MovedGpu,
    /// A node reboots after a power cut, which undoes changes that were not synced.
    Reboot,
    /// A node's clock steps forward by up to an hour.
    StepForward,
    StepBack,
    /// A node's clock jumps by days or years, in either direction.
    Leap,
    KilledAggregator,
    TornCommit,
    RestoredBackup,
    /// The aggregator's clock is 400 days behind or ahead.
    AggregatorClock,
}

/// A seeded random generator that decides when faults happen, and logs them.
pub struct FaultRng {
    random: ChaCha8Rng,
    /// Each seed enables only some faults, since one that always happens hides those that need a quiet period.
    enabled: BTreeSet<Fault>,
    /// While this is set, no fault is injected.
    pub fault_free: bool,
    pub injected: BTreeSet<Fault>,
    /// Everything that has happened, in order.
    pub events: Vec<String>,
}

impl FaultRng {
    pub fn new(seed: u64) -> FaultRng {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let share = random.random_range(0.2..0.8);
        // The aggregator's clock belongs to the group of seeds. A draw for it would change what each seed does.
        let drawn = Fault::VARIANTS.iter().copied().filter(|&fault| fault != Fault::AggregatorClock);
        let mut enabled = BTreeSet::new();
        for fault in drawn {
            if random.random_bool(share) {
                enabled.insert(fault);
            }
        }

        // Two exporters that date one moment differently cannot be told from one: see docs/concepts/failures.md.
        let clock_faults = [Fault::StepForward, Fault::StepBack, Fault::Leap];
        if clock_faults.iter().any(|fault| enabled.contains(fault)) {
            if random.random_bool(0.7) {
                enabled.remove(&Fault::SecondExporter);
            } else {
                enabled.retain(|fault| !clock_faults.contains(fault));
            }
        }
        FaultRng { random, enabled, fault_free: false, injected: BTreeSet::new(), events: Vec::new() }
    }

    pub fn within(&mut self, range: Range<i64>) -> i64 {
        self.random.random_range(range)
    }

    pub fn index(&mut self, count: usize) -> usize {
        self.within(0..count as i64) as usize
    }

    /// Draws a number from 0 up to 1.
    pub fn share(&mut self) -> f64 {
        self.random.random()
    }

    pub fn one_in(&mut self, count: i64) -> bool {
        self.within(0..count) == 0
    }

    /// Decides whether `fault` happens, with a chance of one in `one_in` if it is enabled. It records nothing.
    pub fn should_inject(&mut self, fault: Fault, one_in: i64) -> bool {
        !self.fault_free && self.enabled.contains(&fault) && self.one_in(one_in)
    }

    /// Decides whether `fault` happens to `target`, and records it if so.
    pub fn inject(&mut self, fault: Fault, one_in: i64, target: &str) -> bool {
        let happens = self.should_inject(fault, one_in);
        if happens {
            self.record(fault, target);
        }
        happens
    }

    pub fn record(&mut self, fault: Fault, target: &str) {
        self.injected.insert(fault);
        self.log(format!("{fault:?} {target}"));
    }

    pub fn log(&mut self, line: String) {
        self.events.push(line);
    }
}
