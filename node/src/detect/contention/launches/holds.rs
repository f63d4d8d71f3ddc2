//! The times at which a neighbour was kept off the device.

use std::ops::Range;

use super::trace::Interval;

/// Spans of uptime in microseconds, in order and apart.
#[derive(Clone, Debug, Default)]
pub(super) struct Holds(Vec<Range<i64>>);

impl Holds {
    /// Returns the parts of the ordered holds in which the process was really off the device. A kernel that has begun
    /// cannot be stopped, so a hold counts only from the last tick in it that shows work.
    pub fn obeyed(ordered: Vec<Range<i64>>, intervals: &[Interval]) -> Holds {
        let mut holds: Vec<Range<i64>> = Vec::with_capacity(ordered.len());
        for hold in ordered {
            match holds.last_mut() {
                Some(last) if hold.start <= last.end => last.end = last.end.max(hold.end),
                _ => holds.push(hold),
            }
        }

        for hold in &mut holds {
            let first = intervals.partition_point(|interval| interval.span_us.end <= hold.start);
            let inside = intervals[first..].iter().take_while(|interval| interval.span_us.end < hold.end);
            if let Some(last_busy) = inside.filter(|interval| interval.tick.is_outstanding == Some(true)).last() {
                // On average, the work went on for half of an interval after that tick.
                hold.start = last_busy.span_us.end + last_busy.length_us() as i64 / 2;
            }
        }
        holds.retain(|hold| !hold.is_empty());
        Holds(holds)
    }

    pub fn total_us(&self) -> f64 {
        self.0.iter().map(|hold| (hold.end - hold.start) as f64).sum()
    }

    /// Returns the length of the longest hold, which is 0 if there is none.
    pub fn longest_us(&self) -> f64 {
        self.0.iter().map(|hold| (hold.end - hold.start) as f64).fold(0.0, f64::max)
    }

    /// Returns the part of `span` that is inside a hold.
    pub fn share_of(&self, span: &Range<i64>) -> f64 {
        let first = self.0.partition_point(|hold| hold.end <= span.start);
        let overlapping = self.0[first..].iter().take_while(|hold| hold.start < span.end);
        let held_us: i64 = overlapping.map(|hold| hold.end.min(span.end) - hold.start.max(span.start)).sum();
        held_us as f64 / (span.end - span.start).max(1) as f64
    }
}
