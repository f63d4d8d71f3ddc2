//! Held time that waits to be told what came of it. All that goes in comes out once, in the quarter-hour that it was held in.

use std::collections::VecDeque;

use gpuledger_model::time::Timestamp;

/// A day's. Older time stays of unknown outcome.
const MOST_QUARTERS: usize = 96;

#[derive(Default)]
pub(super) struct Pool {
    /// Oldest first.
    held: VecDeque<(Timestamp, u64)>,
    /// The uptimes that it covers.
    from_ms: i64,
    pub until_ms: i64,
}

impl Pool {
    pub fn new(from_ms: i64) -> Pool {
        Pool { held: VecDeque::new(), from_ms, until_ms: from_ms }
    }

    pub fn add(&mut self, quarter: Timestamp, amount: u64, until_ms: i64) {
        self.until_ms = self.until_ms.max(until_ms);
        match self.held.iter_mut().rfind(|own| own.0 == quarter) {
            Some(own) => own.1 += amount,
            None => self.held.push_back((quarter, amount)),
        }
        self.held.drain(..self.held.len().saturating_sub(MOST_QUARTERS));
    }

    /// What was held before `until_ms`, as if it had been held evenly.
    pub fn take(&mut self, until_ms: i64) -> Vec<(Timestamp, u64)> {
        let until_ms = until_ms.clamp(self.from_ms, self.until_ms);
        let all: u128 = self.held.iter().map(|own| u128::from(own.1)).sum();
        let part = (all * (until_ms - self.from_ms) as u128).checked_div((self.until_ms - self.from_ms) as u128);
        let (mut left, mut taken) = (part.unwrap_or(all) as u64, Vec::new());
        while let Some((quarter, amount)) = self.held.front_mut().filter(|_| left > 0) {
            let own = left.min(*amount);
            (left, *amount) = (left - own, *amount - own);
            taken.push((*quarter, own));
            self.held.pop_front_if(|own| own.1 == 0);
        }
        self.from_ms = until_ms;
        taken
    }
}
