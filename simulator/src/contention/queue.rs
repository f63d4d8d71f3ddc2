//! A server with a queue in front, and its twin that has the same requests and no neighbours.

use std::collections::VecDeque;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::measured::Run;
use super::script::Service;

/// A request that would wait for this many usual service times is turned away.
const LONGEST_WAIT: f64 = 60.0;

pub(super) struct Queue<'a> {
    service: &'a Service,
    run: &'a Run,
    step: usize,
    /// When each of the two will be free.
    free_at: [f64; 2],
    /// When each request will be done, and its latency.
    waiting: VecDeque<(f64, f64)>,
    /// Of the requests that have come to each since they were last taken.
    pub latencies: [Vec<f64>; 2],
}

pub(super) fn tail(latencies: &mut [f64]) -> Option<f64> {
    let rank = latencies.len().checked_sub(1)? * 95 / 100;
    Some(*latencies.select_nth_unstable_by(rank, f64::total_cmp).1)
}

impl<'a> Queue<'a> {
    pub fn new(service: &'a Service, run: &'a Run) -> Self {
        Self { service, run, step: 0, free_at: [0.0; 2], waiting: VecDeque::new(), latencies: Default::default() }
    }

    /// Requests come at random during `during`. `stretches` are the two's service times over the usual.
    pub fn advance(&mut self, during: std::ops::Range<f64>, load: f64, stretches: [f64; 2], random: &mut ChaCha8Rng) {
        let Service { requests_a_second, utilisation, .. } = self.service;
        let (ends, usual, mut at) = (&self.run.ends, utilisation / requests_a_second, during.start);
        loop {
            at -= (1.0 - random.random::<f64>()).ln() / (requests_a_second * load);
            if at >= during.end {
                return;
            }
            self.step = self.step % (ends.len() - 1) + 1;
            let noise = (ends[self.step] - ends[self.step - 1]) * ends.len() as f64 / ends[ends.len() - 1];
            let seconds = usual * noise * random.random_range(0.5..1.5);
            for (which, stretch) in stretches.into_iter().enumerate() {
                if self.free_at[which] - at < LONGEST_WAIT * usual {
                    self.free_at[which] = self.free_at[which].max(at) + seconds * stretch;
                    let latency = self.free_at[which] - at;
                    self.latencies[which].push(latency);
                    self.waiting.extend((which == 0).then_some((self.free_at[0], latency)));
                }
            }
        }
    }

    /// The latencies of the requests that are done by then, and how many are not.
    pub fn finish(&mut self, until: f64) -> (Vec<f64>, usize) {
        let done = self.waiting.partition_point(|own| own.0 <= until);
        (self.waiting.drain(..done).map(|own| own.1).collect(), self.waiting.len())
    }
}
