//! Keeps the spans in which a client's control page has ordered it held. They do not depend on anything that it says.

use std::ops::Range;

use gpuledger_node::input::limits::MAX_HOLDS;
use gpuledger_shim_pages::control::{Limit, LimitKind, Order};

/// The order that is on one control page, and the holds that have not been reported yet.
pub(super) struct HoldLog {
    order: Order,
    /// The spans have been worked out up to this uptime.
    known_until_ns: u64,
    /// These are in microseconds and in order, and no two of them touch.
    spans: Vec<Range<i64>>,
}

/// Returns the closed parts of each period that `span_ns` reaches into.
fn closed_parts(limit: Limit, span_ns: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let last = span_ns.end / limit.period_ns;
    let first = (span_ns.start / limit.period_ns).max(last.saturating_sub(MAX_HOLDS as u64));
    (first..=last).flat_map(move |period| {
        let open = limit.open_span(period);
        [period * limit.period_ns..open.start, open.end..(period + 1) * limit.period_ns]
    })
}

impl HoldLog {
    pub fn new(order: Order, now_ns: u64) -> HoldLog {
        HoldLog { order, known_until_ns: now_ns, spans: Vec::new() }
    }

    pub fn order(&self) -> &Order {
        &self.order
    }

    /// Notes that the page has had this order since `now_ns`.
    pub fn replace(&mut self, order: Order, now_ns: u64) {
        self.extend_to(now_ns);
        self.order = order;
    }

    /// Removes and returns the holds up to `until_ns`.
    pub fn take(&mut self, until_ns: u64) -> Vec<Range<i64>> {
        self.extend_to(until_ns);
        let until_us = (until_ns / 1_000) as i64;
        let before = self.spans.iter().map(|span| span.start..span.end.min(until_us));
        let taken = before.filter(|span| !span.is_empty()).collect();
        self.spans.retain_mut(|span| {
            span.start = span.start.max(until_us);
            span.start < span.end
        });
        taken
    }

    fn extend_to(&mut self, now_ns: u64) {
        let in_force = self.known_until_ns..now_ns.min(self.order.valid_until_ns);
        self.known_until_ns = self.known_until_ns.max(now_ns);

        let mut held = vec![self.order.probe_ns.clone()];
        if let Some(limit) = self.order.limit.filter(|limit| limit.kind == LimitKind::DutyCycle) {
            held.extend(closed_parts(limit, &in_force));
        }
        held.sort_by_key(|span| span.start);
        for span in held {
            let start_us = (span.start.max(in_force.start) / 1_000) as i64;
            let end_us = (span.end.min(in_force.end) / 1_000) as i64;
            match self.spans.last_mut() {
                _ if start_us >= end_us => {}
                Some(last) if start_us <= last.end => last.end = last.end.max(end_us),
                _ => self.spans.push(start_us..end_us),
            }
        }
        self.spans.drain(..self.spans.len().saturating_sub(MAX_HOLDS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn order(kind: Option<LimitKind>, probe_ms: Range<u64>, valid_until_ms: u64) -> Order {
        let limit = |kind| Limit {
            kind,
            share: 300_000,
            period_ns: 100 * MS,
            seed: 0,
            in_flight_ns: MS,
            victims: 1,
            rest_ns: MS,
        };
        Order {
            valid_until_ns: valid_until_ms * MS,
            tick_ns: 10 * MS,
            is_forced: false,
            probe_ns: probe_ms.start * MS..probe_ms.end * MS,
            limit: kind.map(limit),
        }
    }

    fn take_ms(log: &mut HoldLog, until_ms: u64) -> Vec<(i64, i64)> {
        log.take(until_ms * MS).into_iter().map(|span| (span.start / 1_000, span.end / 1_000)).collect()
    }

    #[test]
    fn holds_are_the_probe_and_the_closed_parts_of_a_duty_cycle_while_the_order_is_valid() {
        let duty_cycle = Some(LimitKind::DutyCycle);
        let cases: [(Order, &[(i64, i64)]); 6] = [
            (order(None, 0..0, 9_000), &[]),
            (order(None, 1_000..1_070, 9_000), &[(1_050, 1_070)]),
            (order(Some(LimitKind::Gate), 1_110..1_120, 9_000), &[(1_110, 1_120)]),
            (order(duty_cycle, 0..0, 9_000), &[(1_050, 1_100), (1_130, 1_200), (1_230, 1_250)]),
            (order(duty_cycle, 1_120..1_210, 9_000), &[(1_050, 1_100), (1_120, 1_210), (1_230, 1_250)]),
            (order(duty_cycle, 1_205..1_215, 1_150), &[(1_050, 1_100), (1_130, 1_150)]),
        ];
        for (order, expected) in cases {
            let mut log = HoldLog::new(order.clone(), 1_050 * MS);
            assert_eq!(take_ms(&mut log, 1_250), expected, "{order:?}");
        }
    }

    #[test]
    fn each_moment_is_reported_once_and_under_the_order_that_was_on_the_page() {
        let mut log = HoldLog::new(order(None, 0..0, 0), 1_000 * MS);
        log.replace(order(Some(LimitKind::DutyCycle), 0..0, 9_000), 1_040 * MS);
        // The order is withdrawn just after the meter has read its clock.
        log.replace(order(None, 0..0, 0), 1_160 * MS);
        assert_eq!(take_ms(&mut log, 1_150), [(1_040, 1_100), (1_130, 1_150)]);
        assert_eq!(take_ms(&mut log, 2_000), [(1_150, 1_160)]);
        assert_eq!(take_ms(&mut log, 3_000), []);
    }

    #[test]
    fn a_log_that_nobody_takes_keeps_only_the_latest_holds() {
        let mut log = HoldLog::new(order(Some(LimitKind::DutyCycle), 0..0, 1 << 40), 0);
        let holds = take_ms(&mut log, 86_400_000);
        assert_eq!((holds.len(), holds.last()), (MAX_HOLDS, Some(&(86_399_930, 86_400_000))));
    }
}
