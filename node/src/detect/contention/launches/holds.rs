//! The times at which a process was kept off the device, and what kind of limit it is under.

use std::ops::Range;

use super::trace::Interval;

/// A process whose holds cover more than this part of a window is under a duty cycle, and not only probed.
const DUTY_CYCLE_SHARE: f64 = 0.12;
/// The shim may hold a process this long before a probe, so that its work is done by then, and wake it this late.
const PROBE_LEAD_US: i64 = 500_000;
const PROBE_LAG_US: i64 = 100_000;

/// The holds of one process in one window.
#[derive(Clone, Debug, Default)]
pub(super) struct Holds {
    /// The spans of uptime in microseconds in which it was off the device as ordered. They are in order and apart.
    spans: Vec<Range<i64>>,
    /// The part of the window that those spans cover.
    pub share: f64,
    pub has_duty_cycle: bool,
    /// Whether it is behind a gate, which holds it at other times than the ordered ones.
    pub is_gated: bool,
}

fn total_us(spans: &[Range<i64>]) -> f64 {
    spans.iter().map(|span| (span.end - span.start) as f64).sum()
}

impl Holds {
    /// Works out the holds from those that were ordered, and from what the process's ticks show.
    pub fn new(ordered: Vec<Range<i64>>, intervals: &[Interval], window_us: f64) -> Holds {
        let mut spans: Vec<Range<i64>> = Vec::with_capacity(ordered.len());
        for span in ordered {
            match spans.last_mut() {
                Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
                _ => spans.push(span),
            }
        }
        let has_duty_cycle = total_us(&spans) > DUTY_CYCLE_SHARE * window_us;

        // A probe just outside the window can hold the process inside it.
        let middle = &intervals[intervals.len() / 10..intervals.len() * 9 / 10];
        let is_near_probe =
            |at_us| spans.iter().any(|span| (span.start - PROBE_LEAD_US..span.end + PROBE_LAG_US).contains(&at_us));
        let is_gated = !has_duty_cycle
            && middle.iter().any(|interval| interval.tick.held_us > 0 && !is_near_probe(interval.span_us.end));

        // A kernel that has begun cannot be stopped, so a hold counts only from the last tick in it that shows work.
        for span in &mut spans {
            let first = intervals.partition_point(|interval| interval.span_us.end <= span.start);
            let inside = intervals[first..].iter().take_while(|interval| interval.span_us.end < span.end);
            if let Some(last_busy) = inside.filter(|interval| interval.tick.is_outstanding == Some(true)).last() {
                // On average, the work went on for half of an interval after that tick.
                span.start = last_busy.span_us.end + last_busy.length_us() as i64 / 2;
            }
        }
        spans.retain(|span| !span.is_empty());
        Holds { share: total_us(&spans) / window_us, spans, has_duty_cycle, is_gated }
    }

    /// Returns whether the process is under a limit, so that it does less than it would.
    pub fn is_limited(&self) -> bool {
        self.has_duty_cycle || self.is_gated
    }

    /// Returns the length of the longest hold, which is 0 if there is none.
    pub fn longest_us(&self) -> f64 {
        self.spans.iter().map(|span| (span.end - span.start) as f64).fold(0.0, f64::max)
    }

    /// Returns the part of `during` that is inside a hold.
    pub fn share_of(&self, during: &Range<i64>) -> f64 {
        let first = self.spans.partition_point(|span| span.end <= during.start);
        let overlapping = self.spans[first..].iter().take_while(|span| span.start < during.end);
        let held_us: i64 = overlapping.map(|span| span.end.min(during.end) - span.start.max(during.start)).sum();
        held_us as f64 / (during.end - during.start).max(1) as f64
    }
}
