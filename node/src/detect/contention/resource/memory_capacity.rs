//! A neighbour whose memory grows takes the room that the others will need. This warns before it has run out.

use std::collections::VecDeque;

use super::Counters;

/// Growth is measured over this many windows.
const WINDOWS: usize = 30;
/// Less free memory than this is as good as none.
const NEARLY_FULL: f64 = 0.05;
/// With more than this free, nothing is at risk yet.
const ROOMY: f64 = 0.2;
const NOTABLE_GROWTH: f64 = 0.01;

/// One workload's memory in the last windows.
#[derive(Default)]
pub struct Growth(VecDeque<f64>);

impl Growth {
    pub fn note(&mut self, bytes: Option<f64>) {
        self.0.drain(..self.0.len().saturating_sub(WINDOWS));
        self.0.extend(bytes);
    }

    fn over(&self, windows: usize) -> f64 {
        self.0.back().map_or(0.0, |last| last - self.0[self.0.len().saturating_sub(windows + 1)])
    }

    /// How much it has grown, if that has nearly filled its GPU instance, or will have at this pace in as long again.
    pub fn threat(&self, around: &Counters) -> Option<f64> {
        let (free, capacity) = around.free_bytes.zip(around.capacity_bytes)?;
        let grown = Some(self.over(WINDOWS)).filter(|&bytes| bytes >= NOTABLE_GROWTH * capacity)?;
        // One allocation at its start is no trend.
        let still_growing = self.over(3) > 0.0 && self.over(6) > self.over(3);
        let fills = still_growing && free < ROOMY * capacity && free <= self.over(6) / 6.0 * WINDOWS as f64;
        (free < NEARLY_FULL * capacity || fills).then_some(grown)
    }
}

/// Once raised, a warning stands until there is room again.
pub fn is_tight(around: &Counters) -> bool {
    around.free_bytes.zip(around.capacity_bytes).is_some_and(|(free, capacity)| free < 2.0 * NEARLY_FULL * capacity)
}
