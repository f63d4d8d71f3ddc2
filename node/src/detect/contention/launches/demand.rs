//! Tells a server from a training run.
//!
//! A training run begins its next step as soon as it can, so its bursts come at regular times and its launch rate is
//! its speed. A server's bursts come when requests do, so its rate says nothing of its speed.

use std::collections::VecDeque;

use super::trace::{Interval, Trace};
use crate::detect::contention::level::mean;
use crate::statistics::median;

/// Bursts are counted in bins that hold this many on average, and that are at least this many ticks long.
const BURSTS_PER_BIN: f64 = 4.0;
const TICKS_PER_BIN: f64 = 5.0;
/// A short window has few bins, so at least and at most this many are taken from successive windows.
const MIN_BINS: usize = 10;
const MAX_BINS: usize = 60;
/// Random arrivals have an index of dispersion of 1, and regular ones of nearly 0. A server's is above this.
const MIN_DISPERSION: f64 = 0.3;
/// Where that cannot be done, this many gaps between bursts are compared. A gap counts if it is several ticks long,
/// and a window counts if it has a few.
const GAPS: usize = 24;
const MIN_GAPS: usize = 8;
const MIN_GAPS_PER_WINDOW: usize = 2;
/// For random arrivals, half of the gaps are more than 0.69 of their median away from it. A server's are above this.
const MIN_IRREGULARITY: f64 = 0.5;
/// A process that is busier than this may be a server with a backlog, so its regular bursts prove nothing.
const SATURATED: f64 = 0.9;
/// The vote remembers this many windows.
const MAX_VOTES: i32 = 12;
/// This many can come from windows in which a training run began or paused, so saturated windows take them back.
const DOUBTFUL_VOTES: i32 = 2;

/// The evidence that one phase of a process follows demand.
#[derive(Default)]
pub(super) struct Demand {
    /// The windows that looked like a server's, less those that did not.
    votes: i32,
    bin_deviations: VecDeque<f64>,
    gaps_us: VecDeque<f64>,
    /// Whether the rate has stayed as it was while the bursts grew longer, as at a server with evenly spaced requests.
    pub has_kept_its_rate: bool,
}

/// Returns for each bin the squared deviation of its number of bursts, divided by the number that is expected.
fn bin_deviations(trace: &Trace) -> Option<Vec<f64>> {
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
    // The expected numbers come from the same bins, which makes the deviations smaller.
    let bins = deviations.len() as f64;
    (bins > 1.0).then(|| deviations.iter().map(|deviation| deviation * bins / (bins - 1.0)).collect())
}

impl Demand {
    /// Returns the variance of the number of bursts in a bin, divided by their mean.
    fn dispersion(&mut self, trace: &Trace) -> Option<f64> {
        self.bin_deviations.extend(bin_deviations(trace)?);
        self.bin_deviations.drain(..self.bin_deviations.len().saturating_sub(MAX_BINS));
        mean(self.bin_deviations.iter().copied()).filter(|_| self.bin_deviations.len() >= MIN_BINS)
    }

    /// Returns the median deviation of the gaps between bursts, as a part of their median.
    fn irregularity(&mut self, trace: &Trace) -> Option<f64> {
        let tick_us = median(trace.intervals.iter().step_by(GAPS).map(Interval::length_us))?;
        let long_gaps_us = || trace.gaps_us.iter().filter(|&&gap_us| gap_us > TICKS_PER_BIN * tick_us);
        if long_gaps_us().count() < MIN_GAPS_PER_WINDOW {
            return None;
        }
        self.gaps_us.extend(long_gaps_us());
        self.gaps_us.drain(..self.gaps_us.len().saturating_sub(GAPS));

        let usual_us = median(self.gaps_us.iter().copied())?;
        let deviation_us = median(self.gaps_us.iter().map(|gap_us| (gap_us - usual_us).abs()))?;
        // Gaps that are only just long enough to count are the tail of shorter ones, and so are much alike.
        let are_typical = usual_us > 2.0 * TICKS_PER_BIN * tick_us;
        (self.gaps_us.len() >= MIN_GAPS && are_typical).then(|| deviation_us / usual_us)
    }

    /// Takes in a window. A neighbour under a limit makes any process's bursts irregular, but not the gaps between them.
    pub fn observe(&mut self, trace: &Trace, is_neighbour_limited: bool) {
        let by_gaps = self.irregularity(trace).map(|irregularity| irregularity > MIN_IRREGULARITY);
        let busy = trace.busy().map(|busy| busy * trace.active_us() / trace.window_us);
        let vote = if is_neighbour_limited || busy > Some(SATURATED) {
            let is_doubtful = !is_neighbour_limited && (1..=DOUBTFUL_VOTES).contains(&self.votes);
            by_gaps.filter(|&is_server| is_server).or(is_doubtful.then_some(false))
        } else {
            self.dispersion(trace).map(|index| index > MIN_DISPERSION).or(by_gaps)
        };
        if let Some(is_server) = vote {
            self.votes = (self.votes + if is_server { 1 } else { -1 }).clamp(-MAX_VOTES, MAX_VOTES);
        }
    }

    pub fn is_server(&self) -> bool {
        self.has_kept_its_rate || self.votes > 0
    }
}
