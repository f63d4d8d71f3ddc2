//! What the simulated jobs say of their progress. The paces are made up.

use std::collections::HashMap;

use gpuledger_node::input::progress::Message;
use gpuledger_simulator::fleet::Job;

/// A job takes this many steps for each second in which its kernels run.
const STEPS_PER_BUSY_SECOND: f64 = 2.0;
const REQUESTS_PER_BUSY_SECOND: f64 = 10.0;
const TOKENS_PER_REQUEST: f64 = 150.0;
/// A server's latencies when nothing slows it. Each bucket is from, to, and the share of the requests.
const LATENCIES: [(f64, f64, f64); 2] = [(0.1, 0.3, 0.97), (0.3, 0.6, 0.03)];

/// Makes the progress reports of one device's jobs.
#[derive(Default)]
pub(super) struct Reporter {
    /// Each job's busy seconds so far, by PID.
    busy_seconds: HashMap<u32, f64>,
}

impl Reporter {
    /// Returns the report of a job that has had `activity` of its slice for `seconds`. Notebooks report nothing, the
    /// jobs of `search` serve requests, and all others train.
    pub fn report(&mut self, job: &Job, activity: f64, seconds: f64) -> Option<Message> {
        let tenant = job.tenant.as_deref()?;
        if tenant == "notebooks" {
            return None;
        }
        let busy_seconds = self.busy_seconds.entry(job.pid).or_default();
        *busy_seconds += activity * seconds;
        if tenant != "search" {
            return Some(Message { work: Some((STEPS_PER_BUSY_SECOND * *busy_seconds).floor()), ..Message::default() });
        }

        let tokens = (TOKENS_PER_REQUEST * REQUESTS_PER_BUSY_SECOND * *busy_seconds).floor();
        let mut message = Message { work: Some(tokens), unit: Some("tokens".into()), ..Message::default() };
        let slowdown = job.demand / activity;
        for (from, to, share) in LATENCIES {
            let requests = (share * REQUESTS_PER_BUSY_SECOND * activity * seconds).round();
            message.latencies.add_bucket(from * slowdown, to * slowdown, requests);
        }
        Some(message)
    }
}
