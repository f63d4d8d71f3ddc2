//! A scenario says which jobs run on one GPU, what each does, and how much each slows the others.

mod generator;
mod phases;

use std::ops::Range;
use std::sync::Arc;

use super::sequence::Sequence;

/// The jobs of one GPU.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub seconds: f64,
    /// Whether the device is shared by time-slicing. If not, it is shared by MPS.
    pub is_time_sliced: bool,
    /// Whether the driver measures the use of the SMs and of the memory's bandwidth.
    pub has_gpm: bool,
    /// In a generated scenario the first job is the one to protect.
    pub jobs: Vec<Job>,
    /// How much each job (the row) is slowed by each other job (the column) while both have work on the device.
    pub slowdowns: Vec<Vec<f64>>,
}

/// One process.
#[derive(Clone, Debug)]
pub struct Job {
    /// This describes the job to a reader.
    pub label: String,
    /// This is less than [`MAX_TENANTS`](super::MAX_TENANTS).
    pub tenant: usize,
    /// When the process exists.
    pub present: Range<f64>,
    pub role: Role,
    pub sequence: Arc<Sequence>,
    /// The kernels of an [`Activity::Evaluation`].
    pub evaluation: Arc<Sequence>,
    /// This multiplies the kernels' durations, as a batch size does.
    pub size: f64,
    /// This takes the place of `size` in an [`Activity::OtherBatchSize`].
    pub other_size: f64,
    /// Whether each step is launched as one graph.
    pub replays_graphs: bool,
    /// The time that the host takes for one launch.
    pub launch_seconds: f64,
    /// The time that the host works before each step, without launching anything.
    pub gap_seconds: f64,
    pub jitter: Arc<Jitter>,
    pub phases: Vec<Phase>,
}

/// What makes a job launch a step.
#[derive(Clone, Debug)]
pub enum Role {
    /// It launches one step after another, and waits for the device after every so many.
    Trainer { steps_per_wait: u64 },
    /// It takes requests from a queue one at a time, and waits for each.
    Server { traffic: Traffic, latency_target_seconds: Option<f64> },
}

/// The requests of a server. Two servers with equal traffic get their requests at the same instants.
#[derive(Clone, Debug)]
pub struct Traffic {
    pub seed: u64,
    pub requests_per_second: f64,
    /// These multiply that rate, each for [`Traffic::LEVEL_SECONDS`]. They repeat, and there is at least one.
    pub levels: Arc<[f64]>,
    /// Whether most requests come in a fifth of the seconds. Within a second, arrivals are always a Poisson process.
    pub is_bursty: bool,
    /// The work of a request differs from the mean by up to this fraction, with the same kernels.
    pub size_spread: f64,
}

impl Traffic {
    pub const LEVEL_SECONDS: f64 = 10.0;
}

/// A time in which a job does something other than its usual work. Phases may overlap.
#[derive(Clone, Debug)]
pub struct Phase {
    pub during: Range<f64>,
    pub activity: Activity,
}

/// What a job does in a [`Phase`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// It launches nothing, because it starts up or has nothing to do.
    Rest,
    /// It launches nothing, because it writes its state.
    Checkpoint,
    Evaluation,
    OtherBatchSize,
    /// The same kernels take this many times as long, as they do with longer inputs.
    Heavier(f64),
    /// The host takes `extra` times a step's work longer for each step. Its cgroup may show that.
    CpuStarvation {
        extra: f64,
        is_visible: bool,
    },
}

/// How the length of steps varies over time. It repeats.
#[derive(Debug)]
pub struct Jitter {
    /// Each measured step's seconds, and those divided by the median.
    pub(super) steps: Vec<(f64, f64)>,
}

impl Jitter {
    /// Takes the seconds of each step of a measured run. With none, all steps are equal.
    pub fn new(step_seconds: &[f64]) -> Jitter {
        let measured: Vec<f64> = step_seconds.iter().copied().filter(|&seconds| seconds > 0.0).collect();
        let mut sorted = measured.clone();
        sorted.sort_by(f64::total_cmp);
        match sorted.get(sorted.len() / 2) {
            Some(median) => Jitter { steps: measured.iter().map(|&seconds| (seconds, seconds / median)).collect() },
            None => Jitter { steps: vec![(f64::INFINITY, 1.0)] },
        }
    }
}

impl Job {
    /// Makes a trainer with equal steps, which waits for the device after each and has no gap between them.
    pub fn new(tenant: usize, present: Range<f64>, sequence: Arc<Sequence>) -> Job {
        Job {
            label: String::new(),
            tenant,
            present,
            role: Role::Trainer { steps_per_wait: 1 },
            evaluation: sequence.clone(),
            sequence,
            size: 1.0,
            other_size: 1.0,
            replays_graphs: false,
            launch_seconds: 5e-6,
            gap_seconds: 0.0,
            jitter: Arc::new(Jitter::new(&[])),
            phases: Vec::new(),
        }
    }

    pub fn is_server(&self) -> bool {
        matches!(self.role, Role::Server { .. })
    }

    pub fn latency_target_seconds(&self) -> Option<f64> {
        match self.role {
            Role::Server { latency_target_seconds, .. } => latency_target_seconds,
            Role::Trainer { .. } => None,
        }
    }

    pub fn activities_at(&self, at: f64) -> impl Iterator<Item = Activity> {
        self.phases.iter().filter(move |phase| phase.during.contains(&at)).map(|phase| phase.activity)
    }

    /// Returns the times at which it begins to work: after it has started up, and after each rest.
    pub fn starts(&self) -> impl Iterator<Item = f64> {
        let rests = self.phases.iter().filter(|phase| phase.activity == Activity::Rest);
        let edges = rests.map(|phase| phase.during.end).chain([self.present.start]);
        edges.filter(|&at| self.present.contains(&at) && self.activities_at(at).all(|found| found != Activity::Rest))
    }
}
