//! What the simulated jobs say of their progress. The paces are made up.

use std::collections::HashMap;

use gpuledger_node::input::progress::Message;
use gpuledger_simulator::fleet::Job;

/// For each second in which a job's kernels run.
const STEPS: f64 = 2.0;
const REQUESTS: f64 = 10.0;
const TOKENS_A_REQUEST: f64 = 150.0;
/// A server's latencies when nothing slows it: from, to, and the share of its requests.
const LATENCIES: [(f64, f64, f64); 2] = [(0.1, 0.3, 0.97), (0.3, 0.6, 0.03)];

/// Each job's busy seconds so far.
#[derive(Default)]
pub(super) struct Reporter(HashMap<u32, f64>);

impl Reporter {
    /// The job has had `activity` of its slice for `seconds`. Notebooks say nothing.
    pub fn report(&mut self, job: &Job, activity: f64, seconds: f64) -> Option<Message> {
        let (tenant, busy) =
            (job.tenant.as_deref().filter(|&own| own != "notebooks")?, self.0.entry(job.pid).or_default());
        *busy += activity * seconds;
        if tenant != "search" {
            return Some(Message { work: Some((STEPS * *busy).floor()), ..Message::default() });
        }
        let work = Some((TOKENS_A_REQUEST * REQUESTS * *busy).floor());
        let (mut message, slowdown) =
            (Message { work, unit: Some("tokens".into()), ..Message::default() }, job.demand / activity);
        for (from, to, share) in LATENCIES {
            message.latencies.add_bucket(
                from * slowdown,
                to * slowdown,
                (share * REQUESTS * activity * seconds).round(),
            );
        }
        Some(message)
    }
}
