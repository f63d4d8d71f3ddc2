//! The work that one stream has been given since it was last known to be idle, and how long to wait for it.

use core::ops::Range;

use super::costs::{Costs, Estimate};
use crate::units::{MICROSECOND, MILLISECOND, SECOND};

/// A launch waits this much longer than expected for its own stream. The stream then counts as stalled, and no later
/// launch waits for it, since its kernel may never end.
const STALL_NS: u64 = SECOND;
/// A launch waits only this much longer than expected for another stream, whose kernel may be waiting for this launch.
const OVERTAKE_NS: u64 = 2 * MILLISECOND;
/// A stalled stream that is done this soon after the shim gave way was waiting for the shim.
const RELEASED_NS: u64 = 100 * MILLISECOND;
/// A launch that takes this long behind other work has waited for room in the driver's queue.
pub const FULL_QUEUE_NS: u64 = 50 * MICROSECOND;
/// Waits for room that are this long, and have this sum, show that a stalled stream does move and is only far behind.
const LONG_WAIT_NS: u64 = 500 * MICROSECOND;
const MOVING_NS: u64 = 50 * MILLISECOND;
const MAX_BACKLOG_NS: u64 = 600 * SECOND;
const POLL_NS: Range<u64> = 20 * MICROSECOND..2 * MILLISECOND;

/// How the end of a batch became known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// A call that blocked on it has just returned.
    Exact,
    /// It came at some time since the batch was last seen outstanding.
    Unseen,
    /// Nothing showed it.
    Guessed,
}

#[derive(Clone, Copy, Default)]
pub struct Batch {
    pub since_ns: u64,
    seen_busy_ns: u64,
    pub expected_end_ns: u64,
    accepted: u64,
    estimate: Estimate,
    /// The time for which launches have waited for room. It is the only sign of how deep an unmeasured queue is.
    blocked_ns: u64,
    /// The part of that since the stream stalled.
    blocked_in_stall_ns: u64,
    /// When launches stop waiting for this batch, once one has begun to.
    stall_ns: Option<u64>,
    /// When a launch on another stream stopped waiting for it.
    overtaken_ns: Option<u64>,
}

impl Batch {
    pub fn new(now_ns: u64) -> Batch {
        Batch { since_ns: now_ns, seen_busy_ns: now_ns, expected_end_ns: now_ns, ..Batch::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.accepted == 0
    }

    /// Adds a launch. The costs are given only while they are being learned.
    pub fn add(&mut self, bucket: u8, costs: Option<&Costs>, now_ns: u64) {
        let cost_ns = self.estimate.add(bucket, costs);
        self.expected_end_ns = self.expected_end_ns.max(now_ns) + cost_ns;
    }

    /// Notes that the driver has accepted a launch.
    pub fn accept(&mut self, began_ns: u64, now_ns: u64) {
        let call_ns = now_ns.saturating_sub(began_ns);
        if call_ns >= FULL_QUEUE_NS && !self.is_empty() {
            self.blocked_ns += call_ns;
            if call_ns >= LONG_WAIT_NS && self.stall_ns.is_some_and(|stall_ns| stall_ns <= began_ns) {
                self.blocked_in_stall_ns += call_ns;
            }
            if self.blocked_in_stall_ns >= MOVING_NS {
                // The patience was too short for this queue, so it grows severalfold.
                self.blocked_ns = (2 * self.blocked_ns + STALL_NS).min(MAX_BACKLOG_NS);
                self.blocked_in_stall_ns = 0;
                self.stall_ns = None;
            }
        }
        self.accepted += 1;
        self.saw_busy(now_ns);
    }

    pub fn saw_busy(&mut self, at_ns: u64) {
        self.seen_busy_ns = self.seen_busy_ns.max(at_ns);
    }

    /// Returns how much work a launch on the same stream finds ahead of it. Work of unknown cost fills any bound.
    pub fn ahead_on_own_stream_ns(&self, now_ns: u64) -> u64 {
        let is_stalled = self.stall_ns.is_some_and(|stall_ns| stall_ns <= now_ns);
        if is_stalled { 0 } else { self.estimate.total_ns().unwrap_or(u64::MAX) }
    }

    pub fn ahead_on_other_stream_ns(&self, now_ns: u64) -> u64 {
        if self.can_be_overtaken(now_ns) { 0 } else { self.ahead_on_own_stream_ns(now_ns) }
    }

    /// Notes that a launch on the same stream waits for this batch.
    pub fn note_waiter(&mut self, now_ns: u64) {
        let backlog_ns = (2 * self.estimate.known_ns + 4 * self.blocked_ns).min(MAX_BACKLOG_NS);
        self.stall_ns.get_or_insert(now_ns + STALL_NS + backlog_ns);
    }

    pub fn note_other_launch(&mut self, now_ns: u64) {
        if self.can_be_overtaken(now_ns) {
            self.overtaken_ns.get_or_insert(now_ns);
        }
    }

    pub fn was_overtaken(&self) -> bool {
        self.overtaken_ns.is_some()
    }

    fn can_be_overtaken(&self, now_ns: u64) -> bool {
        let patience_ns = self.expected_end_ns + self.estimate.known_ns / 4 + OVERTAKE_NS;
        now_ns >= patience_ns.min(self.since_ns + STALL_NS)
    }

    /// Returns how long to sleep before asking after the batch again. Polls are densest around its expected end.
    pub fn poll_ns(&self, now_ns: u64) -> u64 {
        (self.expected_end_ns.abs_diff(now_ns) / 4).clamp(POLL_NS.start, POLL_NS.end)
    }

    /// Returns the best estimate of when the batch was outstanding, now that it is over.
    pub fn span_ns(&self, end: End, now_ns: u64) -> Range<u64> {
        let end_ns = if end == End::Exact {
            now_ns
        } else if self.expected_end_ns > self.seen_busy_ns {
            self.expected_end_ns.min(now_ns)
        } else {
            self.seen_busy_ns + now_ns.saturating_sub(self.seen_busy_ns).min(POLL_NS.end) / 2
        };
        self.since_ns..end_ns.max(self.since_ns)
    }

    /// Returns whether the batch took so long only because the shim held back what it was waiting for.
    pub fn waited_for_the_shim(&self, end_ns: u64) -> bool {
        self.stall_ns.is_some_and(|stall_ns| (stall_ns..stall_ns + RELEASED_NS).contains(&end_ns))
    }

    /// Corrects the costs of the batch's launches by how long it took.
    pub fn teach(&self, costs: &mut Costs, end_ns: u64) {
        let took_ns = match self.overtaken_ns {
            // Until then it may have been waiting for the launch that overtook it.
            Some(overtaken_ns) => end_ns.saturating_sub(overtaken_ns).max(self.estimate.known_ns),
            None => end_ns.saturating_sub(self.since_ns),
        };
        costs.learn(&self.estimate, took_ns);
    }
}
