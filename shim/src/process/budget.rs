//! Rations the driver calls that the shim adds to launches, so that a flood of launches pays little for them.

use crate::units::MICROSECOND;

/// Calls are made at this mean interval at most, and this many in a row.
const INTERVAL_NS: u64 = 200 * MICROSECOND;
const IN_A_ROW: u64 = 64;

#[derive(Default)]
pub struct Budget {
    /// Each call moves this time on, and it may not run far ahead of the clock.
    spent_until_ns: u64,
}

impl Budget {
    /// Returns whether a call can be afforded now, and if so counts it.
    pub fn afford(&mut self, now_ns: u64) -> bool {
        let can_afford = self.spent_until_ns < now_ns + IN_A_ROW * INTERVAL_NS;
        if can_afford {
            self.spent_until_ns = self.spent_until_ns.max(now_ns) + INTERVAL_NS;
        }
        can_afford
    }
}
