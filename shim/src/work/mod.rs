//! What the shim knows of one process's work on one device, and when it may launch more. This module is pure.
//!
//! A stream has a *batch* from a launch that finds it idle until it is known to be idle again. All else follows from
//! batches: a burst lasts while any stream has one, their lengths teach what each kernel costs, and a duty cycle
//! charges them. The callers pass the time in, and threads may do so slightly out of order.

mod account;
mod batch;
mod blind;
mod bursts;
mod costs;
mod law;
mod streams;
#[cfg(test)]
mod tests;

pub use self::batch::End;
pub use self::law::{Request, Verdict};
pub use self::streams::{Slots, Stream, StreamId};

use self::account::Account;
use self::batch::Batch;
use self::blind::Prices;
use self::bursts::{Bursts, Holds};
use self::costs::Costs;
use self::law::Gate;
use crate::units::SECOND;

/// This many streams are followed at once. The one that has been unused for longest makes room for a new one.
pub const SLOTS: usize = 32;
/// Once a kernel has waited for a launch that was waiting for it, the bound on work in flight is lifted for this long.
const UNBOUNDED_NS: u64 = 30 * SECOND;
/// A stream that is overtaken this often in a row seems to wait for the others, so for a while they do not wait for it.
const MAX_OVERTAKES: u32 = 3;
const IGNORED_NS: u64 = 10 * SECOND;

/// One stream that is followed.
#[derive(Clone, Copy, Default)]
pub struct Queue {
    pub id: StreamId,
    /// The value of [`Work::version`] when a launch on it last began or returned.
    pub version: u64,
    /// The version at which the slot was given to this stream.
    pub opened: u64,
    /// The number of launches on it that have not returned.
    pub calls: u32,
    /// The version at which the shim's thread found it idle, but left the news to a thread that waits.
    pub seen_idle: u64,
    /// The number of its batches in a row that outlasted another stream's patience.
    overtakes: u32,
    /// No other stream waits for it until this time.
    ignored_until_ns: u64,
    batch: Batch,
}

/// A launch that has begun.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub slot: usize,
    opened: u64,
    began_ns: u64,
}

#[derive(Default)]
pub struct Work {
    queues: [Queue; SLOTS],
    /// The slots whose streams have a batch.
    pub outstanding: Slots,
    /// This grows whenever a launch begins or returns. An answer counts only for the work of the version before it.
    pub version: u64,
    last_slot: usize,
    /// The last time at which a launch returned or work was seen outstanding.
    pub seen_busy_ns: u64,
    /// The number of threads that are in a wait.
    pub waiters: u32,
    /// Whether the driver has no way at all to say if work is done.
    is_blind: bool,
    has_wait_blocked: bool,
    prices: Prices,
    pub bursts: Bursts,
    pub holds: Holds,
    /// Whether an order makes it worth learning what launches cost.
    is_measuring: bool,
    /// Work in flight has no bound until this time.
    unbounded_until_ns: u64,
    costs: Costs,
    account: Account,
    gate: Gate,
}

impl Work {
    pub fn new(can_query: bool) -> Work {
        Work { is_blind: !can_query, ..Work::default() }
    }

    pub fn queue(&self, slot: usize) -> &Queue {
        &self.queues[slot % SLOTS]
    }

    pub fn queue_mut(&mut self, slot: usize) -> &mut Queue {
        &mut self.queues[slot % SLOTS]
    }

    /// Returns the slots of the streams that have work outstanding and pass the test.
    pub fn select(&self, is_wanted: impl Fn(StreamId) -> bool) -> Slots {
        let wanted = self.outstanding.iter().filter(|slot| is_wanted(self.queue(*slot).id));
        Slots(wanted.fold(0, |slots, slot| slots | Slots::only(slot).0))
    }

    /// Notes a launch that is about to go to the driver. Launches in one bucket are taken to cost the same.
    pub fn begin_launch(&mut self, id: StreamId, bucket: u8, now_ns: u64) -> Ticket {
        self.version += 1;
        let slot = self.slot_for(id, now_ns);
        if self.outstanding.is_empty() {
            self.bursts.begin(now_ns);
            // A thread that still waits shows that the device has not been idle.
            if !(self.is_blind && self.waiters > 0) {
                self.account.begin(now_ns);
            }
        }
        if !self.outstanding.contains(slot) {
            self.outstanding.0 |= Slots::only(slot).0;
            self.queue_mut(slot).batch = Batch::new(now_ns);
        }
        if self.is_measuring {
            for other in self.outstanding.iter().filter(|other| *other != slot) {
                self.queue_mut(other).batch.note_other_launch(now_ns);
            }
        }

        let queue = &mut self.queues[slot % SLOTS];
        queue.version = self.version;
        queue.calls += 1;
        queue.batch.add(bucket, self.is_measuring.then_some(&self.costs), now_ns);
        Ticket { slot, opened: queue.opened, began_ns: now_ns }
    }

    /// Notes that a launch has returned. Returns whether its stream is still followed and has no other launch under way.
    pub fn end_launch(&mut self, ticket: Ticket, is_accepted: bool, now_ns: u64) -> bool {
        self.version += 1;
        self.seen_busy_ns = now_ns;
        if is_accepted {
            self.bursts.count_launch();
        }
        let queue = &mut self.queues[ticket.slot % SLOTS];
        if queue.opened != ticket.opened {
            return false;
        }

        queue.version = self.version;
        queue.calls -= 1;
        let is_alone = queue.calls == 0;
        if is_accepted {
            queue.batch.accept(ticket.began_ns, now_ns);
        } else if is_alone && queue.batch.is_empty() {
            self.finish(ticket.slot, self.version, End::Guessed, now_ns);
        }
        is_alone
    }

    /// Notes that a stream had work outstanding at this time.
    pub fn saw_busy(&mut self, slot: usize, at_ns: u64) {
        self.seen_busy_ns = self.seen_busy_ns.max(at_ns);
        self.queue_mut(slot).batch.saw_busy(at_ns);
    }

    /// Notes that all which a stream had at this version is done. That ends its batch, unless more has come since.
    pub fn finish(&mut self, slot: usize, version: u64, end: End, now_ns: u64) {
        let queue = &mut self.queues[slot % SLOTS];
        if !self.outstanding.contains(slot) || queue.version > version || queue.calls > 0 {
            return;
        }
        self.outstanding.0 &= !Slots::only(slot).0;

        queue.overtakes = if queue.batch.was_overtaken() { queue.overtakes + 1 } else { 0 };
        if queue.overtakes >= MAX_OVERTAKES {
            queue.overtakes = 0;
            queue.ignored_until_ns = now_ns + IGNORED_NS;
        }

        let span_ns = queue.batch.span_ns(end, now_ns);
        if queue.batch.waited_for_the_shim(span_ns.end) {
            self.account.forgive(span_ns.end);
            self.unbounded_until_ns = now_ns + UNBOUNDED_NS;
            return;
        }
        if end != End::Guessed {
            queue.batch.teach(&mut self.costs, span_ns.end);
        }
        if end != End::Guessed || self.is_guess_charged() {
            self.account.charge(span_ns, self.outstanding.is_empty());
        }
    }

    /// Ends the batches that ought to be done by now. After a hold, this stands in for a driver that has no queries.
    pub fn finish_overdue(&mut self, now_ns: u64) {
        // A thread that waits is about to know better.
        if self.waiters > 0 {
            return;
        }
        for slot in self.outstanding.iter() {
            if self.queue(slot).batch.expected_end_ns <= now_ns {
                self.finish(slot, self.version, End::Guessed, now_ns);
            }
        }
    }

    /// Ends the burst, if nothing is outstanding any more. The caller has been blocked since `began_ns` until now.
    pub fn end_burst(&mut self, began_ns: u64, now_ns: u64) {
        if self.outstanding.is_empty() {
            self.bursts.end(began_ns, now_ns);
        }
    }

    /// Notes a wait that blocked although all work was taken for done, which a driver without queries may cause.
    pub fn end_late_wait(&mut self, began_ns: u64, now_ns: u64) {
        if self.outstanding.is_empty() {
            self.bursts.extend(now_ns.saturating_sub(began_ns));
        }
    }

    /// Stops following a stream, whatever it has outstanding.
    pub fn forget(&mut self, slot: usize, now_ns: u64) {
        if self.outstanding.contains(slot) {
            self.queue_mut(slot).calls = 0;
            self.finish(slot, self.version, End::Guessed, now_ns);
            self.bursts.abandon();
        }
        *self.queue_mut(slot) = Queue::default();
    }

    fn slot_for(&mut self, id: StreamId, now_ns: u64) -> usize {
        if self.queue(self.last_slot).id != id {
            self.last_slot =
                (0..SLOTS).find(|slot| self.queue(*slot).id == id).unwrap_or_else(|| self.open(id, now_ns));
        }
        self.last_slot
    }

    fn open(&mut self, id: StreamId, now_ns: u64) -> usize {
        let rank = |slot: &usize| (self.outstanding.contains(*slot), self.queue(*slot).version);
        let slot = (0..SLOTS).min_by_key(rank).unwrap_or(0);
        // The work that is lost from sight is no reason to give up the burst, which the other streams carry on.
        self.outstanding.0 &= !Slots::only(slot).0;
        self.queues[slot % SLOTS] = Queue { id, opened: self.version, batch: Batch::new(now_ns), ..Queue::default() };
        slot
    }
}
