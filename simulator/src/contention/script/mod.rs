//! A script says who does what on one GPU for two hours. Times are seconds from its start.
//!
//! The first job is the possible victim, and the others are its neighbours. The script also disturbs the first job in
//! ways that are nobody else's fault, to see whether a detector blames a neighbour for them.

mod generator;

use std::ops::Range;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub(super) use self::generator::ScriptGenerator;
use super::reference::{ReferenceData, Run};

pub const SCRIPT_SECONDS: f64 = 7_200.0;

/// How the GPU is shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Mps,
    TimeSlice,
    Mig,
}

/// Something that can look like contention, but that no neighbour's use of the GPU causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confounder {
    FallingDemand,
    OwnBurst,
    PhaseChange,
    Checkpoint,
    OwnCap,
    CpuStarvation,
    HarmlessFullUse,
    CoolingFault,
    SameTraffic,
}

/// One occurrence of a confounder.
#[derive(Clone, Debug)]
pub struct Disturbance {
    pub kind: Confounder,
    pub during: Range<f64>,
    /// This multiplies the first job's time for a unit of work, or its load.
    pub factor: f64,
    /// This multiplies how heavily the job uses the GPU.
    pub gpu_use: f64,
    /// Whether the job reports it, or its memory or its cgroup shows it.
    pub is_visible: bool,
}

/// How a job's load changes over time.
#[derive(Clone, Debug)]
pub enum Pattern {
    Steady,
    /// The job works for the first number of seconds, and rests for the second.
    Bursts(f64, f64),
    /// The job takes this many seconds to reach its full load.
    Ramp(f64),
    /// The job follows the first job's load.
    Follows,
    /// The job runs one tiny kernel, which keeps the GPU "busy" and harms nobody.
    Spins,
}

/// The traffic of a job that serves requests.
#[derive(Clone, Debug)]
pub struct Service {
    pub requests_per_second: f64,
    /// The fraction of the time in which the server is busy at that rate, when it is alone.
    pub utilisation: f64,
    /// The tail latency that it declares as its target, relative to the one that it has alone.
    pub slack: Option<f64>,
}

/// How much of each resource a job uses while it keeps the GPU busy, as a fraction of the whole.
#[derive(Clone, Debug)]
pub struct ResourceUse {
    pub sm: f64,
    pub dram: f64,
    pub pcie: f64,
    pub power: f64,
}

/// One tenant's job.
#[derive(Clone, Debug)]
pub struct ScriptedJob<'a> {
    /// The job's row and column in Gavel's tables.
    pub gavel_index: usize,
    pub run: &'a Run,
    /// Whether its step times vary widely by themselves.
    pub erratic: bool,
    pub service: Option<Service>,
    /// Whether it reports its progress.
    pub reports: bool,
    /// When its process is on the GPU.
    pub present: Range<f64>,
    /// When it begins to run kernels.
    pub works_from: f64,
    /// How long it prepares before that.
    pub preparation_seconds: f64,
    /// The fraction of the time in which it has work.
    pub duty: f64,
    pub pattern: Pattern,
    /// Whether its CPU is busy whatever its GPU does.
    pub polls: bool,
    /// The fraction of the time in which it keeps the GPU busy, when it is alone.
    pub busy: f64,
    pub per_busy: ResourceUse,
}

/// Two hours on one GPU.
#[derive(Clone, Debug)]
pub struct Script<'a> {
    pub mode: Mode,
    pub has_gpm: bool,
    pub jobs: Vec<ScriptedJob<'a>>,
    pub disturbances: Vec<Disturbance>,
    /// How much each job (the row) is slowed by each other job (the column) at full duty.
    pub pairs: Vec<Vec<f64>>,
    pub seed: u64,
}

impl Script<'_> {
    pub fn new(data: &ReferenceData, seed: u64) -> Script<'_> {
        ScriptGenerator { random: ChaCha8Rng::seed_from_u64(seed), data }.script(seed)
    }

    /// Whether the first job serves under a declared target, and never has the GPU to itself.
    pub fn always_shared(&self) -> bool {
        self.jobs[0].service.as_ref().is_some_and(|service| service.slack.is_some())
    }
}
