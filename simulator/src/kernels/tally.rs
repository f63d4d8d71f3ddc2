//! The truth about one job over some time.

use super::MAX_TENANTS;

/// How long a request took from its arrival, and how long it would have on a server that never had neighbours.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    pub seconds: f32,
    pub alone_seconds: f32,
}

impl Latency {
    pub(super) fn new(seconds: f64, alone_seconds: f64) -> Latency {
        Latency { seconds: seconds as f32, alone_seconds: alone_seconds as f32 }
    }
}

/// The steps or requests that a job has finished.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// The time that they took. It leaves out rests, checkpoints and a request's time in the queue.
    pub seconds: f64,
    /// The time that the same steps would have taken with no neighbour and no hold. This measures the work done.
    pub alone_seconds: f64,
    /// The time by which each tenant has lengthened the job's work on the device.
    pub delay_by_tenant: [f64; MAX_TENANTS],
    /// The time for which a probe has held the job's host.
    pub probed_seconds: f64,
    pub latencies: Vec<Latency>,
}

impl Tally {
    /// Returns how much neighbours and holds have slowed the job, if it has finished any work.
    pub fn slowdown(&self) -> Option<f64> {
        (self.alone_seconds > 0.0).then(|| self.seconds / self.alone_seconds)
    }

    /// Returns no more of the slowdown than the neighbours' work on the device explains, so none for holds alone.
    pub fn slowdown_by_neighbours(&self) -> Option<f64> {
        let delay: f64 = self.delay_by_tenant.iter().sum();
        Some(self.slowdown()?.min(1.0 + delay / self.alone_seconds))
    }
}
