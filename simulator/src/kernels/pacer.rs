//! Decides, for the shim in one process, whether launches are held now and when that may next change.

use std::ops::Range;

use super::EPSILON;
use super::order::{Limit, LimitKind, Order};

/// The time from the controller's decision until the shim has it.
const DELIVERY_SECONDS: f64 = 0.02;
/// From this long before a probe, the shim bounds the work in flight so that none is left when the probe starts.
const PROBE_LEAD_SECONDS: f64 = 0.4;
const PROBE_IN_FLIGHT_SECONDS: f64 = 2e-3;

/// What holds a process's launches back at present.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Restraint {
    pub is_closed: bool,
    pub is_probed: bool,
    /// The bound on its work in flight, which is infinite if it has none.
    pub in_flight: f64,
}

impl Restraint {
    pub const NONE: Restraint = Restraint { is_closed: false, is_probed: false, in_flight: f64::INFINITY };
}

#[derive(Default)]
pub(super) struct Pacer {
    /// The order that the shim obeys.
    order: Order,
    /// The latest order, and when it will reach the shim if it has not yet.
    latest: Order,
    delivery: Option<f64>,
    /// The spans that the orders have closed, up to `holds_until`.
    holds: Vec<Range<f64>>,
    holds_until: f64,

    /// The kind of the limit, while it is not waived.
    applied: Option<LimitKind>,
    is_in_open_span: bool,
    is_gate_closed: bool,
    /// The time that work has run on past a duty cycle's open spans, and that has not been paid back.
    debt: f64,
    /// The present period, and for how long a gate has held the process in it.
    period: u64,
    gated: f64,
}

impl Pacer {
    pub fn set_order(&mut self, order: Order, now: f64) {
        if order != self.latest {
            self.note_holds(now);
            self.latest = order;
            self.delivery.get_or_insert(now + DELIVERY_SECONDS);
        }
    }

    fn note_holds(&mut self, now: f64) {
        self.holds.extend(self.latest.closed_spans(self.holds_until..now));
        self.holds_until = now;
    }

    /// Returns the spans that were ordered closed since the last call, in microseconds, in order and without overlaps.
    pub fn take_holds(&mut self, now: f64) -> Vec<Range<i64>> {
        self.note_holds(now);
        self.holds.sort_by(|a, b| a.start.total_cmp(&b.start));
        let mut merged: Vec<Range<i64>> = Vec::new();
        for span in self.holds.drain(..) {
            let [start, end] = [span.start, span.end].map(|at| (at * 1e6).round() as i64);
            match merged.last_mut() {
                Some(last) if start <= last.end => last.end = last.end.max(end),
                _ if start < end => merged.push(start..end),
                _ => {}
            }
        }
        merged
    }

    /// Whether [`Pacer::review`] can give anything but [`Restraint::NONE`].
    pub fn has_order(&self) -> bool {
        self.delivery.is_some() || self.order.probe.is_some() || self.order.limit.is_some()
    }

    /// Returns the present restraint, and the time until which it stands unless a job starts or stops working.
    ///
    /// `busy_until` has for each job the time at which it last had work outstanding, which is infinite while it has.
    /// `time_to_end` gives the time until a launch would end that has some work ahead of it.
    pub fn review(&mut self, now: f64, busy_until: &[f64], time_to_end: impl Fn(f64) -> f64) -> (Restraint, f64) {
        let soon = now + EPSILON;
        if self.delivery.take_if(|at| *at <= soon).is_some() {
            self.order = self.latest.clone();
        }
        let mut restraint = Restraint::NONE;
        let mut until = self.delivery.unwrap_or(f64::INFINITY);

        self.order.probe.take_if(|probe| probe.end <= soon);
        if let Some(probe) = &mut self.order.probe {
            let bounded_from = probe.start - PROBE_LEAD_SECONDS;
            let held_from = bounded_from.max(probe.start - time_to_end(PROBE_IN_FLIGHT_SECONDS));
            if held_from <= soon {
                // A launch that would run on into the probe is held already, and stays so.
                probe.start = probe.start.min(now);
                restraint.is_probed = true;
            }
            if bounded_from <= soon {
                restraint.in_flight = PROBE_IN_FLIGHT_SECONDS;
            }
            let edges = [bounded_from, held_from, probe.end];
            until = edges.into_iter().filter(|&edge| edge > soon).fold(until, f64::min);
        }

        self.applied = None;
        self.is_gate_closed = false;
        if let Some(limit) = self.order.limit.take() {
            let last_busy = limit.victims.iter().map(|&job| busy_until[job]).reduce(f64::max).unwrap_or(f64::INFINITY);
            let waived_from =
                if limit.kind == LimitKind::Gate { f64::INFINITY } else { last_busy + limit.rest_seconds };
            if waived_from > soon {
                let (is_closed, next) = match limit.kind {
                    LimitKind::DutyCycle => self.review_duty_cycle(&limit, now),
                    LimitKind::Gate => self.review_gate(&limit, now, last_busy > soon),
                };
                self.applied = Some(limit.kind);
                restraint.is_closed = is_closed;
                restraint.in_flight = restraint.in_flight.min(limit.in_flight_seconds);
                until = until.min(waived_from).min(next);
            }
            self.order.limit = Some(limit);
        }
        if self.applied != Some(LimitKind::DutyCycle) {
            self.debt = 0.0;
        }
        restraint.is_closed |= restraint.is_probed;
        (restraint, until)
    }

    fn review_duty_cycle(&mut self, limit: &Limit, now: f64) -> (bool, f64) {
        let period = limit.period_at(now);
        let open = limit.open_span(period);
        self.is_in_open_span = open.contains(&(now + EPSILON));
        if self.is_in_open_span {
            (self.debt > EPSILON, open.end)
        } else if now + EPSILON < open.start {
            (true, open.start)
        } else {
            (true, limit.period_start(period + 1))
        }
    }

    fn review_gate(&mut self, limit: &Limit, now: f64, is_victim_busy: bool) -> (bool, f64) {
        let period = limit.period_at(now);
        if period != self.period {
            self.period = period;
            self.gated = 0.0;
        }
        self.is_gate_closed = is_victim_busy && self.gate_time_left(limit) > EPSILON;
        (self.is_gate_closed, limit.period_start(period + 1))
    }

    fn gate_time_left(&self, limit: &Limit) -> f64 {
        (1.0 - limit.share) * limit.period_seconds - self.gated
    }

    /// Returns the time that it will take, as things are, to pay off the debt or to use up what a gate may hold.
    pub fn seconds_until_served(&self, is_busy: bool, is_held: bool) -> f64 {
        match (self.applied, &self.order.limit) {
            (Some(LimitKind::DutyCycle), _) if self.is_in_open_span && !is_busy && self.debt > EPSILON => self.debt,
            (Some(LimitKind::Gate), Some(limit)) if self.is_gate_closed && is_held => self.gate_time_left(limit),
            _ => f64::INFINITY,
        }
    }

    pub fn advance(&mut self, seconds: f64, is_busy: bool, is_held: bool) {
        match self.applied {
            Some(LimitKind::DutyCycle) if is_busy && !self.is_in_open_span => self.debt += seconds,
            Some(LimitKind::DutyCycle) if !is_busy && self.is_in_open_span => {
                self.debt = (self.debt - seconds).max(0.0)
            }
            Some(LimitKind::Gate) if self.is_gate_closed && is_held => self.gated += seconds,
            _ => {}
        }
    }
}
