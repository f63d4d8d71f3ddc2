//! Keeps held time that is waiting for its outcome. All that goes in comes out once, under the quarter-hour in which
//! it was held.

use std::collections::VecDeque;

use gpuledger_model::time::Timestamp;

/// Time waits for a day. Older time stays of unknown outcome.
const MAX_QUARTERS: usize = 96;

/// The held time of one workload that has no outcome yet.
#[derive(Clone)]
pub(super) struct PendingTime {
    /// The amount of each quarter-hour, oldest first.
    held: VecDeque<(Timestamp, u64)>,
    /// The uptime at which the waiting time begins.
    from_ms: i64,
    /// The uptime up to which time has been booked.
    pub until_ms: i64,
}

impl PendingTime {
    pub fn new(from_ms: i64) -> Self {
        Self { held: VecDeque::new(), from_ms, until_ms: from_ms }
    }

    pub fn add(&mut self, quarter: Timestamp, amount: u64, until_ms: i64) {
        self.until_ms = self.until_ms.max(until_ms);
        match self.held.iter_mut().rfind(|(start, _)| *start == quarter) {
            Some((_, total)) => *total += amount,
            None => self.held.push_back((quarter, amount)),
        }
        self.held.drain(..self.held.len().saturating_sub(MAX_QUARTERS));
    }

    /// Removes and returns what was held before `until_ms`, as if all the waiting time had been held evenly.
    pub fn take(&mut self, until_ms: i64) -> Vec<(Timestamp, u64)> {
        let until_ms = until_ms.clamp(self.from_ms, self.until_ms);
        let total: u128 = self.held.iter().map(|&(_, amount)| u128::from(amount)).sum();
        let due = (total * (until_ms - self.from_ms) as u128).checked_div((self.until_ms - self.from_ms) as u128);

        let mut remaining = due.unwrap_or(total) as u64;
        let mut taken = Vec::new();
        while remaining > 0
            && let Some((quarter, amount)) = self.held.front_mut()
        {
            let part = remaining.min(*amount);
            remaining -= part;
            *amount -= part;
            taken.push((*quarter, part));
            self.held.pop_front_if(|(_, amount)| *amount == 0);
        }
        self.from_ms = until_ms;
        taken
    }
}
