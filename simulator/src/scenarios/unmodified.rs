//! The demo's two unmodified jobs. They report no progress, and are simulated kernel by kernel, with their shims.

use std::ops::Range;
use std::sync::Arc;

use super::demo::PIDS_PER_ROUND;
use super::mixed::STEP_MS;
use crate::fleet::{self, Node};
use crate::kernels::{self, Order, Report, Scenario, Sequence, scenario};

/// The jobs share the last GPU of this node, by time-slicing.
pub const NODE: &str = "shared-1";
/// One meeting of the two jobs lasts this long, which is a whole number of the mixed fleet's steps.
pub const MEETING_MS: i64 = STEP_MS;
/// This long into a meeting, the neighbour has been at work for some minutes, and goes on for some more.
pub const MIDST_MS: i64 = 7 * 60_000;

const TENANTS: [&str; 2] = ["vision", "sweeps"];
/// The seconds of a meeting in which each job runs.
const STAYS: [Range<i64>; 2] = [0..870, 120..780];
/// No other job of a round has these process ids.
const FIRST_PID: u32 = 9_500;
const MEMORY_MIB: u64 = 3_000;

/// Takes away the jobs that the GPU would have had at any time in `during`.
pub fn clear_gpu(fleet: &mut [Node], during: Range<i64>) {
    if let Some(device) = fleet.iter_mut().find(|node| node.name == NODE).and_then(|node| node.devices.last_mut()) {
        device.jobs.retain(|job| job.during.end <= during.start || during.end <= job.during.start);
    }
}

/// A training run that has the GPU to itself at first, until a sweep comes to take turns with it.
pub struct Meeting {
    pub start_ms: i64,
    /// The two jobs, each with the share of the GPU's time that it had in the last [`Meeting::run_until`].
    pub jobs: Vec<fleet::Job>,
    device: kernels::Device,
}

impl Meeting {
    /// Each `number` has process ids of its own. The shims tick every `tick_seconds` on average.
    pub fn new(number: u32, start_ms: i64, tick_seconds: f64) -> Meeting {
        let sequences = [Sequence::made_up(900, 0.22), Sequence::made_up(400, 0.13)];
        let trainer = |(index, sequence): (usize, Sequence)| {
            let present = STAYS[index].start as f64..STAYS[index].end as f64;
            scenario::Job { gap_seconds: 0.01, ..scenario::Job::new(index, present, Arc::new(sequence)) }
        };
        let scenario = Scenario {
            seed: number.into(),
            seconds: MEETING_MS as f64 / 1e3,
            is_time_sliced: true,
            has_gpm: false,
            jobs: sequences.into_iter().enumerate().map(trainer).collect(),
            // Two jobs that take turns each run at half their speed.
            slowdowns: vec![vec![1.0, 2.0], vec![2.0, 1.0]],
        };

        let job = |index: usize| {
            let pid = FIRST_PID + index as u32 + number % PIDS_PER_ROUND * PIDS_PER_ROUND;
            let during = start_ms + STAYS[index].start * 1_000..start_ms + STAYS[index].end * 1_000;
            fleet::Job { during, ..fleet::Job::new(pid, TENANTS[index], MEMORY_MIB, 0.0) }
        };
        Meeting {
            start_ms,
            jobs: (0..TENANTS.len()).map(job).collect(),
            device: kernels::Device::new(scenario, 0.0, Some(tick_seconds)),
        }
    }

    /// Gives each job's shim its order. The times in orders and in reports count from the meeting's start.
    pub fn set_orders(&mut self, order_for: impl Fn(&fleet::Job) -> Order) {
        self.device.set_orders(|index| order_for(&self.jobs[index]));
    }

    /// Plays on to a later time, and returns what the shims have to report.
    pub fn run_until(&mut self, at_ms: i64) -> Vec<Report> {
        self.device.run_until((at_ms - self.start_ms) as f64 / 1e3);
        for (job, share) in self.jobs.iter_mut().zip(self.device.take_gauges().by_job) {
            job.demand = share;
        }
        self.device.take_reports()
    }
}
