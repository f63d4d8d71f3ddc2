//! The pacing law: whether a launch may go now.
//!
//! A probe, a duty cycle and a gate each *hold* launches. Beside that, work in flight is bounded, since a hold does
//! nothing to work that is queued already: a launch that would exceed the bound waits until the streams have drained.

use gpuledger_shim_pages::control::{Limit, LimitKind, Order, WHOLE};

use super::{StreamId, Work};
use crate::units::{MICROSECOND, MILLISECOND, SECOND};

/// Work in flight is bounded from this long before a probe, so that none is left when it starts.
const PROBE_LEAD_NS: u64 = SECOND;
/// A launch that would run on into a probe is held for at most this long before it.
const EARLY_HOLD_NS: u64 = 400 * MILLISECOND;
/// A thread that is held looks at its order again after this long.
const MAX_SLEEP_NS: u64 = 10 * MILLISECOND;
/// With the kernel's usual timer slack of 50 µs, a gate opens within about 100 µs.
const GATE_POLL_NS: u64 = 40 * MICROSECOND;

/// A launch that wants to go.
pub struct Request<'a> {
    pub id: StreamId,
    pub bucket: u8,
    /// The order, if one is valid and applies to this process.
    pub order: Option<&'a Order>,
    /// The latest time until which any victim of the order's limit shows work outstanding.
    pub victims_busy_until_ns: Option<u64>,
    /// Whether the driver can be asked if work is done. If not, work in flight has no bound.
    pub can_ask: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Go,
    /// The process is held. Sleep this long, ask after the outstanding work, and try again.
    Hold(u64),
    /// Too much work is in flight. Do the same, but the process does not count as held, since its work is running.
    Drain(u64),
}

/// For how long a gate has been closed in the present period.
#[derive(Default)]
pub struct Gate {
    period_start_ns: u64,
    held_ns: u64,
    closed_since_ns: Option<u64>,
}

impl Gate {
    fn hold_ns(&mut self, limit: Option<Limit>, is_victim_busy: bool, now_ns: u64) -> Option<u64> {
        let closed_since_ns = self.closed_since_ns.take();
        let limit = limit?;
        let period_start_ns = now_ns - now_ns.checked_rem(limit.period_ns)?;
        if period_start_ns != self.period_start_ns {
            self.period_start_ns = period_start_ns;
            self.held_ns = 0;
        }
        self.held_ns += closed_since_ns.map_or(0, |since_ns| now_ns.saturating_sub(since_ns.max(period_start_ns)));

        let is_closed = is_victim_busy && self.held_ns < limit.period_ns * (WHOLE - limit.share) / WHOLE;
        self.closed_since_ns = is_closed.then_some(now_ns);
        is_closed.then_some(GATE_POLL_NS)
    }
}

impl Work {
    /// Decides on a launch. If it is to go, the caller begins it at once.
    #[inline]
    pub fn decide(&mut self, request: &Request, now_ns: u64) -> Verdict {
        let order = request.order.filter(|order| order.limit.is_some() || is_probe_near(order, now_ns));
        let was_measuring = core::mem::replace(&mut self.is_measuring, order.is_some());
        match order {
            Some(order) => self.decide_by(order, request, now_ns),
            None => {
                if was_measuring {
                    self.account.set_limit(None, now_ns);
                    self.gate = Gate::default();
                }
                Verdict::Go
            }
        }
    }

    fn decide_by(&mut self, order: &Order, request: &Request, now_ns: u64) -> Verdict {
        let were_victims_busy = |limit: &Limit, rest_ns: u64| {
            let is_recent = |busy_until_ns: u64| busy_until_ns.saturating_add(rest_ns) > now_ns;
            limit.victims == 0 || request.victims_busy_until_ns.is_some_and(is_recent)
        };
        let of_kind = |kind| order.limit.filter(|limit| limit.kind == kind);
        let duty_cycle = of_kind(LimitKind::DutyCycle).filter(|limit| were_victims_busy(limit, limit.rest_ns));
        let gate = of_kind(LimitKind::Gate);
        self.account.set_limit(duty_cycle, now_ns);

        let gate_hold_ns = self.gate.hold_ns(gate, gate.is_some_and(|limit| were_victims_busy(&limit, 0)), now_ns);
        let hold_ns = gate_hold_ns.or_else(|| self.account.hold_ns(now_ns).filter(|_| !self.prices.want_launch()));
        if let Some(hold_ns) = hold_ns.or_else(|| self.probe_hold_ns(order, request, now_ns)) {
            if !request.can_ask {
                self.bursts.abandon();
                self.prices.note_hold();
            }
            return Verdict::Hold(hold_ns.min(self.poll_ns(request, now_ns)));
        }

        // Each batch takes half of the time that is left before a probe, so there are few of them.
        let probe_bound_ns = is_probe_near(order, now_ns).then(|| order.probe_ns.start.saturating_sub(now_ns) / 2);
        let limit_bound_ns = duty_cycle.or(gate).map(|limit| limit.in_flight_ns);
        let bound_ns = probe_bound_ns.into_iter().chain(limit_bound_ns).min();
        let is_bounded = request.can_ask && now_ns >= self.unbounded_until_ns;
        if is_bounded && bound_ns.is_some_and(|bound_ns| self.would_exceed(bound_ns, request, now_ns)) {
            for slot in self.select(|id| id == request.id).iter() {
                self.queue_mut(slot).batch.note_waiter(now_ns);
            }
            return Verdict::Drain(self.poll_ns(request, now_ns));
        }
        Verdict::Go
    }

    /// A launch is held during a probe, and also just before one if it would run on into it.
    fn probe_hold_ns(&self, order: &Order, request: &Request, now_ns: u64) -> Option<u64> {
        if !is_probe_near(order, now_ns) || now_ns + EARLY_HOLD_NS < order.probe_ns.start {
            return None;
        }
        let own_slot = self.select(|id| id == request.id).iter().next();
        let start_ns = own_slot.map_or(0, |slot| self.queue(slot).batch.expected_end_ns).max(now_ns);
        (start_ns + self.costs.of(request.bucket) >= order.probe_ns.start).then(|| order.probe_ns.end - now_ns)
    }

    /// A launch that finds nothing ahead of it may always go, however long it is.
    fn would_exceed(&self, bound_ns: u64, request: &Request, now_ns: u64) -> bool {
        let ahead_ns = self.outstanding.iter().map(|slot| self.queue(slot)).fold(0_u64, |sum_ns, queue| {
            let batch = &queue.batch;
            sum_ns.saturating_add(if queue.id == request.id {
                batch.ahead_on_own_stream_ns(now_ns)
            } else if now_ns < queue.ignored_until_ns {
                0
            } else {
                batch.ahead_on_other_stream_ns(now_ns)
            })
        });
        ahead_ns > 0 && ahead_ns.saturating_add(self.costs.of(request.bucket)) > bound_ns
    }

    fn poll_ns(&self, request: &Request, now_ns: u64) -> u64 {
        let polls = self.outstanding.iter().map(|slot| self.queue(slot).batch.poll_ns(now_ns));
        polls.min().filter(|_| request.can_ask).unwrap_or(MAX_SLEEP_NS)
    }
}

fn is_probe_near(order: &Order, now_ns: u64) -> bool {
    let probe_ns = &order.probe_ns;
    !probe_ns.is_empty() && (probe_ns.start.saturating_sub(PROBE_LEAD_NS)..probe_ns.end).contains(&now_ns)
}
