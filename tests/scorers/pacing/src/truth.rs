//! The simulator's truth about one playing of a scenario, window by window.

use std::ops::Range;

use gpuledger_simulator::kernels::{Device, Limit, MAX_TENANTS, Order, Scenario, Tally};

use crate::{VICTIM, WINDOW_SECONDS};

/// A 99th percentile needs this many requests.
const MIN_REQUESTS: usize = 300;

#[derive(Default)]
pub struct Truth {
    /// The number of the first window.
    first: usize,
    /// Each window's tallies, by job.
    windows: Vec<Vec<Tally>>,
}

pub fn window_at(seconds: f64) -> usize {
    (seconds / WINDOW_SECONDS) as usize
}

pub fn window_start(window: usize) -> f64 {
    window as f64 * WINDOW_SECONDS
}

fn percentile_99(mut values: Vec<f32>) -> f64 {
    let rank = values.len() * 99 / 100;
    f64::from(*values.select_nth_unstable_by(rank, f32::total_cmp).1)
}

impl Truth {
    /// Plays some windows without an exporter, with one limit or none on every neighbour.
    pub fn under_limit(scenario: &Scenario, windows: Range<usize>, limit: Option<&Limit>) -> Truth {
        // One window more lets the queues fill.
        let first = windows.start.saturating_sub(1);
        let mut device = Device::new(scenario.clone(), window_start(first), None);
        let mut truth = Truth { first, windows: Vec::new() };
        for window in first..windows.end {
            for second in 1..=WINDOW_SECONDS as usize {
                device.set_orders(|job| Order { probe: None, limit: limit.filter(|_| job != VICTIM).cloned() });
                device.run_until(window_start(window) + second as f64);
            }
            truth.push(device.take_tallies());
        }
        truth
    }

    pub fn push(&mut self, tallies: Vec<Tally>) {
        self.windows.push(tallies);
    }

    pub fn windows(&self) -> Range<usize> {
        self.first..self.first + self.windows.len()
    }

    pub fn tally(&self, job: usize, window: usize) -> &Tally {
        &self.windows[window - self.first][job]
    }

    fn sum(&self, job: usize, windows: &[usize], figure: impl Fn(&Tally) -> f64) -> f64 {
        windows.iter().map(|&window| figure(self.tally(job, window))).sum()
    }

    /// Returns the work that a job has done, in seconds of running alone.
    pub fn work(&self, job: usize, windows: &[usize]) -> f64 {
        self.sum(job, windows, |tally| tally.alone_seconds)
    }

    /// Returns the victim's slowdown, which is infinite if it has finished nothing.
    pub fn slowdown(&self, windows: &[usize]) -> f64 {
        let work = self.work(VICTIM, windows);
        if work > 0.0 { self.sum(VICTIM, windows, |tally| tally.seconds) / work } else { f64::INFINITY }
    }

    /// Returns the victim's 99th percentile of latency over the one that the same requests have alone.
    pub fn tail_ratio(&self, windows: &[usize]) -> Option<f64> {
        let latencies = windows.iter().flat_map(|&window| &self.tally(VICTIM, window).latencies);
        let (shared, alone): (Vec<f32>, Vec<f32>) =
            latencies.map(|latency| (latency.seconds, latency.alone_seconds)).unzip();
        (shared.len() >= MIN_REQUESTS).then(|| percentile_99(shared) / percentile_99(alone))
    }

    /// Returns each tenant's share of the delay that neighbours have caused a job.
    pub fn blame(&self, job: usize, windows: &[usize]) -> [f64; MAX_TENANTS] {
        let delays: [f64; MAX_TENANTS] =
            std::array::from_fn(|tenant| self.sum(job, windows, |tally| tally.delay_by_tenant[tenant]));
        let total: f64 = delays.iter().sum();
        delays.map(|delay| if total > 0.0 { delay / total } else { 0.0 })
    }
}
