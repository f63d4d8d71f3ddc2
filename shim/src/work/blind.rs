//! What a duty cycle charges where the driver has no queries, so that calls which block are the only sign of work.
//!
//! Such a call is charged when it returns, whatever other threads have launched meanwhile. A program that never waits
//! blocks only on the driver's full queue, which then runs on unseen through a hold. Launches leave a full queue at the
//! pace of their kernels, which gives them a *price*, and a launch that does not block pays that in advance.

use core::ops::Range;

use super::batch::FULL_QUEUE_NS;
use super::{Slots, Work};
use crate::units::{MILLISECOND, SECOND};

/// Prices are paid in sums of this size, since each hold oversleeps a little.
const INSTALMENT_NS: u64 = 4 * MILLISECOND;
/// A paced program no longer fills the queue, so its prices are dropped after this long and learned again.
const PRICE_LIFE_NS: u64 = 60 * SECOND;
/// Each sign that the queue was not full takes this many samples to outweigh, up to a limit.
const DOUBT: u8 = 3;
const MAX_DOUBT: u8 = 9;

/// How the latest launch returned.
#[derive(Clone, Copy, Default, PartialEq)]
enum Latest {
    /// A hold or a wait has come since.
    #[default]
    Stale,
    Unpriced {
        bucket: u8,
    },
    /// It blocked, and `is_first` if the one before did not and had the same bucket.
    Blocked {
        is_first: bool,
    },
    /// It blocked right after another that did, and so showed a price.
    Sampled,
}

pub struct Prices {
    /// The price of a launch in each bucket, or 0.
    of_buckets: [u64; 256],
    /// A price is not used until this many more samples have come.
    doubts: [u8; 256],
    /// When a price was last learned, unless there are none.
    learned_ns: Option<u64>,
    latest: Latest,
    unblocked_ns: u64,
    waited_ns: u64,
    owed_ns: u64,
    /// Whether the latest launch paid a price.
    are_in_use: bool,
}

impl Default for Prices {
    fn default() -> Prices {
        Prices {
            of_buckets: [0; 256],
            doubts: [0; 256],
            learned_ns: None,
            latest: Latest::Stale,
            unblocked_ns: 0,
            waited_ns: 0,
            owed_ns: 0,
            are_in_use: false,
        }
    }
}

impl Prices {
    /// Returns whether the queue seems to have just filled. The next launch then shows a price, unless it is held.
    pub fn want_launch(&self) -> bool {
        self.latest == Latest::Blocked { is_first: true }
    }

    pub fn note_hold(&mut self) {
        self.latest = Latest::Stale;
    }

    fn note_blocked(&mut self, bucket: u8, call_ns: &Range<u64>) {
        let interval_ns = call_ns.end.saturating_sub(self.unblocked_ns);
        let is_back_to_back = interval_ns <= 4 * call_ns.end.saturating_sub(call_ns.start);
        if matches!(self.latest, Latest::Blocked { .. } | Latest::Sampled) && is_back_to_back {
            let price_ns = &mut self.of_buckets[usize::from(bucket)];
            // A thread that wakes late must not move the price far.
            let sample_ns = interval_ns.max(*price_ns / 2).min(*price_ns * 3 / 2);
            *price_ns = if *price_ns == 0 { interval_ns } else { (7 * *price_ns + sample_ns) / 8 };
            self.learned_ns = Some(call_ns.end);
            let doubt = &mut self.doubts[usize::from(bucket)];
            *doubt = doubt.saturating_sub(1);
            self.latest = Latest::Sampled;
        } else {
            self.latest = Latest::Blocked { is_first: self.latest == Latest::Unpriced { bucket } };
        }
        self.unblocked_ns = self.unblocked_ns.max(call_ns.end);
        self.are_in_use = false;
    }

    /// Returns what is to be paid now for a launch that did not block.
    fn note_quick(&mut self, bucket: u8, now_ns: u64) -> u64 {
        if self.learned_ns.is_some_and(|learned_ns| now_ns > learned_ns + PRICE_LIFE_NS) {
            *self = Prices::default();
        }
        let doubt = &mut self.doubts[usize::from(bucket)];
        let price_ns = self.of_buckets[usize::from(bucket)];
        if self.latest == Latest::Sampled && now_ns < self.unblocked_ns + price_ns / 4 {
            // A full queue would have no room so soon. The launch before may have blocked on its own kernel.
            *doubt = (*doubt + DOUBT).min(MAX_DOUBT);
        }
        self.are_in_use = price_ns != 0 && *doubt == 0;
        self.latest = if self.are_in_use { Latest::Stale } else { Latest::Unpriced { bucket } };
        self.owed_ns += if self.are_in_use { price_ns } else { 0 };
        if self.owed_ns >= INSTALMENT_NS { core::mem::take(&mut self.owed_ns) } else { 0 }
    }

    /// A wait that returns well before the work that was paid for should end shows that the prices are too high.
    fn note_wait(&mut self, prepaid_until_ns: u64, now_ns: u64) {
        let round_ns = now_ns.saturating_sub(self.waited_ns);
        if self.learned_ns.is_some() && prepaid_until_ns > now_ns + round_ns / 8 {
            *self = Prices::default();
        }
        self.latest = Latest::Stale;
        self.waited_ns = now_ns;
        self.owed_ns = 0;
    }
}

impl Work {
    /// Without queries, only waits teach costs that are worth a guess, and work that has paid its price needs none.
    pub(super) fn is_guess_charged(&self) -> bool {
        !self.is_blind || (self.has_wait_blocked && !self.prices.are_in_use)
    }

    /// Charges a launch that the driver has accepted.
    pub fn charge_launch(&mut self, bucket: u8, call_ns: Range<u64>) {
        if call_ns.end < call_ns.start + FULL_QUEUE_NS {
            let due_ns = self.prices.note_quick(bucket, call_ns.end);
            if due_ns > 0 {
                self.account.prepay(due_ns, call_ns.end);
            }
            return;
        }

        let own_start_ns = call_ns.start.max(self.prices.unblocked_ns);
        self.prices.note_blocked(bucket, &call_ns);
        if self.account.prepaid_until_ns > own_start_ns {
            // What has run meanwhile is paid for, but this launch is not.
            self.account.prepay(call_ns.end.saturating_sub(own_start_ns), own_start_ns);
        } else {
            self.account.charge_call(call_ns.start, call_ns);
        }
    }

    /// Charges a wait for these streams, if it has blocked.
    pub fn charge_wait(&mut self, slots: Slots, call_ns: Range<u64>, has_blocked: bool) {
        self.prices.note_wait(self.account.prepaid_until_ns, call_ns.end);
        if has_blocked {
            self.has_wait_blocked = true;
            let batches = slots.iter().filter(|slot| self.outstanding.contains(*slot));
            let since_ns = batches.map(|slot| self.queue(slot).batch.since_ns).fold(call_ns.start, u64::min);
            self.account.charge_call(since_ns, call_ns);
        }
    }
}
