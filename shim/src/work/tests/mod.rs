//! Runs the pacing law in virtual time, with one thread on a device that records when it was busy.

mod blind;
mod bursts;
mod pacing;

use std::collections::HashMap;
use std::ops::Range;

use gpuledger_shim_pages::control::{Limit, LimitKind, MAX_WAIT_NS, Order};

use super::*;
use crate::units::{MICROSECOND, MILLISECOND, SECOND};

const START_NS: u64 = 1_000 * SECOND;
const LAUNCH_NS: u64 = 5 * MICROSECOND;
const TIMER_SLACK_NS: u64 = 50 * MICROSECOND;
const QUEUE_DEPTH: usize = 1_024;

fn stream(handle: usize) -> StreamId {
    StreamId { context: 1, stream: Stream::Created(handle) }
}

fn limit(kind: LimitKind, share: f64) -> Limit {
    let share = (share * 1e6) as u64;
    Limit { kind, share, period_ns: 100 * MILLISECOND, seed: 0, in_flight_ns: 4 * MILLISECOND, victims: 0, rest_ns: 0 }
}

fn order(limit: Option<Limit>, probe_ns: Range<u64>) -> Option<Order> {
    Some(Order { valid_until_ns: u64::MAX, tick_ns: 20 * MILLISECOND, is_forced: false, probe_ns, limit })
}

/// A program on a device that runs one kernel at a time, in the order of their launches.
#[derive(Default)]
struct Program {
    work: Work,
    now_ns: u64,
    order: Option<Order>,
    /// When the victim has work outstanding.
    victim: Vec<Range<u64>>,
    lacks_queries: bool,
    kernels: Vec<Range<u64>>,
    stream_ends_ns: HashMap<usize, u64>,
    /// For how long the shim delayed each launch.
    delays_ns: Vec<u64>,
}

impl Program {
    fn new(order: Option<Order>) -> Program {
        Program { now_ns: START_NS, order, ..Program::default() }
    }

    fn with_duty_cycle(share: f64) -> Program {
        Program::new(order(Some(limit(LimitKind::DutyCycle, share)), 0..0))
    }

    fn poll(&mut self) {
        if self.lacks_queries {
            return self.work.finish_overdue(self.now_ns);
        }
        for slot in self.work.outstanding.iter() {
            let Stream::Created(handle) = self.work.queue(slot).id.stream else { unreachable!() };
            if self.stream_ends_ns[&handle] > self.now_ns {
                self.work.saw_busy(slot, self.now_ns);
            } else {
                self.work.finish(slot, self.work.version, End::Unseen, self.now_ns);
            }
        }
    }

    /// Takes a launch through the shim.
    fn submit(&mut self, handle: usize, bucket: u8) {
        let began_ns = self.now_ns;
        while self.now_ns < began_ns + MAX_WAIT_NS {
            let request = Request {
                id: stream(handle),
                bucket,
                order: self.order.as_ref(),
                victims_busy_until_ns: self.victim.iter().rfind(|span| span.start <= self.now_ns).map(|span| span.end),
                can_ask: !self.lacks_queries,
            };
            let (Verdict::Hold(sleep_ns) | Verdict::Drain(sleep_ns)) = self.work.decide(&request, self.now_ns) else {
                break;
            };
            self.now_ns += sleep_ns + TIMER_SLACK_NS;
            self.poll();
        }
        self.delays_ns.push(self.now_ns - began_ns);

        let ticket = self.work.begin_launch(stream(handle), bucket, self.now_ns);
        let room_ns = self.kernels.iter().nth_back(QUEUE_DEPTH).map_or(0, |kernel| kernel.end);
        self.now_ns = self.now_ns.max(room_ns) + LAUNCH_NS;
        self.work.end_launch(ticket, true, self.now_ns);
    }

    fn launch(&mut self, handle: usize, bucket: u8, length_ns: u64) {
        self.submit(handle, bucket);
        let start_ns = self.kernels.last().map_or(0, |kernel| kernel.end).max(self.now_ns);
        self.kernels.push(start_ns..start_ns + length_ns);
        let end_ns = self.stream_ends_ns.entry(handle).or_default();
        *end_ns = (*end_ns).max(start_ns + length_ns);
    }

    /// Launches a kernel that spins until a test ends it, and leaves room for others beside it.
    fn launch_spinner(&mut self, handle: usize) {
        self.submit(handle, u8::MAX);
        self.stream_ends_ns.insert(handle, u64::MAX);
    }

    fn wait(&mut self, handle: usize) {
        let began_ns = self.now_ns;
        self.now_ns = self.now_ns.max(self.stream_ends_ns[&handle]);
        for slot in self.work.select(|id| id == stream(handle)).iter() {
            self.work.finish(slot, self.work.version, End::Exact, self.now_ns);
        }
        self.work.end_burst(began_ns, self.now_ns);
    }

    /// Repeats a step for this long, and returns the span.
    fn repeat(&mut self, length_ns: u64, mut step: impl FnMut(&mut Program)) -> Range<u64> {
        let span_ns = self.now_ns..self.now_ns + length_ns;
        while self.now_ns < span_ns.end {
            step(self);
        }
        span_ns
    }

    /// Returns the share of a span in which the device ran the program's kernels.
    fn share(&self, span_ns: Range<u64>) -> f64 {
        let overlap_ns =
            |kernel: &Range<u64>| kernel.end.min(span_ns.end).saturating_sub(kernel.start.max(span_ns.start));
        self.kernels.iter().map(overlap_ns).sum::<u64>() as f64 / (span_ns.end - span_ns.start) as f64
    }
}
