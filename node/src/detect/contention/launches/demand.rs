//! Tells a server from a training run.
//!
//! A training run begins its next step as soon as it can, so its bursts come at regular times and its launch rate is
//! its speed. A server's bursts come when requests do, so its rate says nothing of its speed.

use std::collections::VecDeque;

use super::trace::Trace;
use crate::statistics::median;

/// Bursts are counted in bins that hold this many on average, and that are at least this many ticks long.
const BURSTS_PER_BIN: f64 = 4.0;
const TICKS_PER_BIN: f64 = 5.0;
const MIN_BINS: usize = 6;
/// Random arrivals have an index of dispersion of 1, and regular ones of nearly 0. A server's is above this.
const MIN_DISPERSION: f64 = 0.3;
/// Where bursts are too few for that, the times between this many of them are compared, if they are several ticks long.
const SPACINGS: usize = 24;
const MIN_SPACINGS: usize = 8;
/// For random arrivals, half of those times are more than 0.69 of their median away from it. A server's are above this.
const MIN_IRREGULARITY: f64 = 0.35;
/// A process that is busier than this may be a server with a backlog, so its regular bursts prove nothing.
const SATURATED: f64 = 0.9;
/// The vote remembers this many windows.
const MAX_VOTES: i32 = 12;

/// The evidence that one phase of a process follows demand.
#[derive(Default)]
pub(super) struct Demand {
    /// The windows that looked like a server's, less those that did not.
    votes: i32,
    /// When the process last began to launch after a pause, and the times between such beginnings.
    began_us: Option<i64>,
    spacings_us: VecDeque<f64>,
    /// Whether the rate has stayed as it was while the bursts grew longer, as at a server with evenly spaced requests.
    pub has_kept_its_rate: bool,
}

/// Returns the variance of the number of bursts in a bin, divided by their mean.
fn dispersion(trace: &Trace) -> Option<f64> {
    let burst_size = median(trace.bursts.iter().map(|burst| burst.work))?;
    let bursts = trace.bursts.iter().map(|burst| burst.work).sum::<f64>() / burst_size;
    let active_us = trace.active_us();
    let bin_us = active_us * (BURSTS_PER_BIN / bursts).max(TICKS_PER_BIN / trace.intervals.len() as f64);

    // A bin ends with a tick, so each has a length of its own.
    let mut deviations = Vec::new();
    let mut length_us = 0.0;
    let mut count = 0.0;
    for interval in &trace.intervals {
        length_us += interval.length_us();
        count += f64::from(interval.tick.burst_launches) / burst_size;
        if length_us >= bin_us {
            let expected = bursts * length_us / active_us;
            deviations.push((count - expected).powi(2) / expected);
            length_us = 0.0;
            count = 0.0;
        }
    }
    (deviations.len() >= MIN_BINS).then(|| deviations.iter().sum::<f64>() / deviations.len() as f64)
}

impl Demand {
    /// Returns the median deviation of the times between bursts, as a part of their median.
    fn irregularity(&mut self, trace: &Trace) -> Option<f64> {
        for pair in trace.intervals.windows(2).filter(|pair| pair[0].tick.launches == 0 && pair[1].tick.launches > 0) {
            let at_us = pair[1].span_us.end;
            self.spacings_us.extend(self.began_us.replace(at_us).map(|before_us| (at_us - before_us) as f64));
        }
        self.spacings_us.drain(..self.spacings_us.len().saturating_sub(SPACINGS));

        let spacing_us = median(self.spacings_us.iter().copied())?;
        let tick_us = trace.active_us() / trace.intervals.len() as f64;
        let deviation_us = median(self.spacings_us.iter().map(|other_us| (other_us - spacing_us).abs()))?;
        (self.spacings_us.len() >= MIN_SPACINGS && spacing_us > TICKS_PER_BIN * tick_us)
            .then(|| deviation_us / spacing_us)
    }

    /// Takes in a window. One in which a neighbour was held says nothing, since that makes any process irregular.
    pub fn observe(&mut self, trace: &Trace, was_neighbour_held: bool) {
        let busy = trace.busy().map(|busy| busy * trace.active_us() / trace.window_us);
        if was_neighbour_held || busy > Some(SATURATED) {
            return;
        }
        let by_spacing = self.irregularity(trace).map(|irregularity| irregularity > MIN_IRREGULARITY);
        if let Some(is_server) = dispersion(trace).map(|index| index > MIN_DISPERSION).or(by_spacing) {
            self.votes = (self.votes + if is_server { 1 } else { -1 }).clamp(-MAX_VOTES, MAX_VOTES);
        }
    }

    pub fn is_server(&self) -> bool {
        self.has_kept_its_rate || self.votes > 0
    }
}
