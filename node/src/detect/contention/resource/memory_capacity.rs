//! A neighbour whose memory grows takes the room that the others will need. This warns before it has run out.

use std::collections::VecDeque;

use super::Counters;

/// Growth is measured over this many windows.
const GROWTH_WINDOWS: usize = 30;
/// The present rate of growth is measured over this many.
const TREND_WINDOWS: usize = 6;
/// With less than this part of the memory free, it is as good as full.
const NEARLY_FULL: f64 = 0.05;
/// With this part free or more, nothing is at risk yet.
const AMPLE_FREE: f64 = 0.2;
/// Growth by less than this part of the memory is ignored.
const MIN_GROWTH: f64 = 0.01;

/// One workload's memory in the last windows.
#[derive(Default)]
pub struct MemoryGrowth {
    bytes: VecDeque<f64>,
}

impl MemoryGrowth {
    pub fn observe(&mut self, bytes: Option<f64>) {
        self.bytes.drain(..self.bytes.len().saturating_sub(GROWTH_WINDOWS));
        self.bytes.extend(bytes);
    }

    fn growth_over(&self, windows: usize) -> f64 {
        self.bytes.back().map_or(0.0, |last| last - self.bytes[self.bytes.len().saturating_sub(windows + 1)])
    }

    /// Returns by how many bytes the workload has grown, if that has nearly filled its GPU instance, or will fill it
    /// within [`GROWTH_WINDOWS`] at the present rate.
    pub fn threat(&self, around: &Counters) -> Option<f64> {
        let (free, capacity) = around.free_bytes.zip(around.capacity_bytes)?;
        let grown = Some(self.growth_over(GROWTH_WINDOWS)).filter(|&bytes| bytes >= MIN_GROWTH * capacity)?;

        // One allocation at a workload's start is no trend, so it must have grown in both halves of the last windows.
        let trend = self.growth_over(TREND_WINDOWS);
        let second_half = self.growth_over(TREND_WINDOWS / 2);
        let is_growing = second_half > 0.0 && trend > second_half;
        let will_fill =
            is_growing && free < AMPLE_FREE * capacity && free <= trend / TREND_WINDOWS as f64 * GROWTH_WINDOWS as f64;
        (free < NEARLY_FULL * capacity || will_fill).then_some(grown)
    }
}

/// Returns whether memory is still short enough for a warning that has been raised to stay open.
pub fn is_tight(around: &Counters) -> bool {
    around.free_bytes.zip(around.capacity_bytes).is_some_and(|(free, capacity)| free < 2.0 * NEARLY_FULL * capacity)
}
