//! A server with a queue in front, and a twin of it that gets the same requests and has no neighbours.
//!
//! The twin gives the true baseline. In each array of two, the real server comes first.

use std::collections::VecDeque;
use std::ops::Range;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::ProgressReport;
use super::reference::Run;
use super::script::Service;

/// A request that would wait for this many usual service times is turned away.
const MAX_WAIT_IN_SERVICE_TIMES: f64 = 60.0;

/// A request that the real server has accepted and not yet reported.
struct Request {
    done_at: f64,
    latency: f64,
}

/// The state of the server and of its twin.
pub(super) struct Queue<'a> {
    service: &'a Service,
    /// Service times vary as the steps of this run do.
    run: &'a Run,
    step: usize,
    /// When each server will have finished all that it has accepted.
    free_at: [f64; 2],
    waiting: VecDeque<Request>,
    /// The latencies of the requests that each server has accepted since this was last emptied.
    pub latencies: [Vec<f64>; 2],
}

/// Returns the 95th percentile.
pub(super) fn tail_latency(latencies: &mut [f64]) -> Option<f64> {
    let rank = latencies.len().checked_sub(1)? * 95 / 100;
    let (_, latency, _) = latencies.select_nth_unstable_by(rank, f64::total_cmp);
    Some(*latency)
}

impl<'a> Queue<'a> {
    pub fn new(service: &'a Service, run: &'a Run) -> Self {
        Self { service, run, step: 0, free_at: [0.0; 2], waiting: VecDeque::new(), latencies: Default::default() }
    }

    /// Lets requests arrive at random throughout `during`. `slowdowns` multiply each server's service times.
    pub fn advance(&mut self, during: Range<f64>, load: f64, slowdowns: [f64; 2], random: &mut ChaCha8Rng) {
        let Service { requests_per_second, utilisation, .. } = self.service;
        let ends = &self.run.ends;
        let usual_seconds = utilisation / requests_per_second;
        let mut at = during.start;
        loop {
            at -= (1.0 - random.random::<f64>()).ln() / (requests_per_second * load);
            if at >= during.end {
                return;
            }
            self.step = self.step % (ends.len() - 1) + 1;
            let noise = (ends[self.step] - ends[self.step - 1]) * ends.len() as f64 / ends[ends.len() - 1];
            let seconds = usual_seconds * noise * random.random_range(0.5..1.5);

            for (server, slowdown) in slowdowns.into_iter().enumerate() {
                if self.free_at[server] - at < MAX_WAIT_IN_SERVICE_TIMES * usual_seconds {
                    let done_at = self.free_at[server].max(at) + seconds * slowdown;
                    let latency = done_at - at;
                    self.free_at[server] = done_at;
                    self.latencies[server].push(latency);
                    if server == 0 {
                        self.waiting.push_back(Request { done_at, latency });
                    }
                }
            }
        }
    }

    /// Reports the requests that are done by `at`, and how many are not.
    pub fn report(&mut self, at: f64) -> ProgressReport {
        let done = self.waiting.partition_point(|request| request.done_at <= at);
        let latencies = self.waiting.drain(..done).map(|request| request.latency).collect();
        ProgressReport::Served { at, latencies, queue_length: self.waiting.len() }
    }
}
