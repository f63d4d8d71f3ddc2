//! The faults, and the only source of chance.

use std::collections::BTreeSet;
use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use strum::VariantArray;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Fault {
    LostBatch,
    RepeatedBatch,
    /// It arrives after later ones.
    DelayedBatch,
    LostReceipt,
    /// For several rounds.
    Partition,
    Kill,
    CrashBetweenWrites,
    FullDisk,
    /// The smallest that can be configured.
    SmallSpool,
    TornFile,
    CorruptFile,
    WipedState,
    SharedName,
    SecondExporter,
    MovedGpu,
    /// By a power cut, which undoes what was not synced.
    Reboot,
    /// Of up to an hour.
    StepForward,
    StepBack,
    /// Of days or years, either way.
    Leap,
    KilledAggregator,
    TornCommit,
    RestoredBackup,
    /// By 400 days, behind and ahead.
    AggregatorClock,
}

pub struct Dice {
    random: ChaCha8Rng,
    /// Each seed has its own, since a fault that always strikes hides those that need a calm.
    possible: BTreeSet<Fault>,
    pub calm: bool,
    pub struck: BTreeSet<Fault>,
    pub story: Vec<String>,
}

impl Dice {
    pub fn new(seed: u64) -> Dice {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let share = random.random_range(0.2..0.8);
        // The ledger's clock is its cohort's. A draw for it would change what each seed stands for.
        let drawn = Fault::VARIANTS.iter().copied().filter(|&fault| fault != Fault::AggregatorClock);
        let mut possible = BTreeSet::from_iter(drawn.filter(|_| random.random_bool(share)));
        // Two exporters that date one moment differently cannot be told from one: see docs/concepts/failures.md.
        if [Fault::StepForward, Fault::StepBack, Fault::Leap].iter().any(|own| possible.contains(own)) {
            match random.random_bool(0.7) {
                true => drop(possible.remove(&Fault::SecondExporter)),
                false => possible.retain(|own| ![Fault::StepForward, Fault::StepBack, Fault::Leap].contains(own)),
            }
        }
        Dice { random, possible, calm: false, struck: BTreeSet::new(), story: Vec::new() }
    }

    pub fn within(&mut self, range: Range<i64>) -> i64 {
        self.random.random_range(range)
    }

    pub fn index(&mut self, count: usize) -> usize {
        self.within(0..count as i64) as usize
    }

    pub fn share(&mut self) -> f64 {
        self.random.random()
    }

    pub fn one_in(&mut self, count: i64) -> bool {
        self.within(0..count) == 0
    }

    pub fn may_strike(&mut self, fault: Fault, one_in: i64) -> bool {
        !self.calm && self.possible.contains(&fault) && self.one_in(one_in)
    }

    pub fn strikes(&mut self, fault: Fault, one_in: i64, whom: &str) -> bool {
        let strikes = self.may_strike(fault, one_in);
        if strikes {
            self.note(fault, whom);
        }
        strikes
    }

    pub fn note(&mut self, fault: Fault, whom: &str) {
        self.struck.insert(fault);
        self.tell(format!("{fault:?} {whom}"));
    }

    pub fn tell(&mut self, line: String) {
        self.story.push(line);
    }
}
