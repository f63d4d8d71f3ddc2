//! Plays a script, a window at a time.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::WINDOW_SECONDS;
use super::device::{Gauges, MAX_TENANTS, TenantState};
use super::queue::{Queue, tail_latency};
use super::script::{Confounder, SCRIPT_SECONDS, Script};
use super::steps::Steps;

const TICKS_PER_WINDOW: usize = 5;
const GIB: f64 = (1_u64 << 30) as f64;

/// What a workload sends to the progress socket. `at` is the second at which it does.
#[derive(Clone, Debug)]
pub enum ProgressReport {
    /// A training job has done `count` steps in all.
    Steps { at: f64, count: f64 },
    /// A training job has begun to write a checkpoint.
    Checkpoint { at: f64 },
    /// A server has finished requests with these latencies.
    Served { at: f64, latencies: Vec<f64>, queue_length: usize },
}

/// One tenant in one window: what a node would observe, and the truth.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// This number goes up when the tenant restarts.
    pub process: u32,
    pub memory_bytes: f64,
    pub gauges: Gauges,
    pub reports: Vec<ProgressReport>,
    /// The true slowdown: the time for a unit of work, or the tail latency, relative to what it would be without
    /// neighbours. A server's declared target takes the place of that baseline where it is higher. The slowdown is 1
    /// for a tenant that has no work.
    pub slowdown: f64,
    /// How much each tenant adds to the slowdown.
    pub causes: [f64; MAX_TENANTS],
}

/// One window, by tenant. A tenant that is not on the GPU is `None`.
pub type Frame = Vec<Option<Observation>>;

/// An iterator over the windows of a script.
pub struct Playback<'a> {
    script: &'a Script<'a>,
    random: ChaCha8Rng,
    at: f64,
    steps: Vec<Steps<'a>>,
    /// The first tenant's queue, if it is a server.
    queue: Option<Queue<'a>>,
    /// The first tenant's declared 95th percentile, in seconds.
    pub latency_target: Option<f64>,
}

impl Observation {
    fn add_tick(&mut self, mut state: TenantState) {
        let ticks = TICKS_PER_WINDOW as f64;
        let slowdown = if state.duty > 0.0 { state.slowdown } else { 1.0 };
        self.slowdown += slowdown / ticks;
        for (mean, cause) in self.causes.iter_mut().zip(state.causes) {
            *mean += cause / ticks;
        }
        for (mean, gauge) in self.gauges.fields_mut().into_iter().zip(state.gauges.fields_mut()) {
            *mean += *gauge / ticks;
        }
    }

    /// Puts the report after the steps that ended before the checkpoint's first tick was over.
    fn insert_checkpoint(&mut self, start: f64) {
        let is_earlier =
            |report: &ProgressReport| matches!(report, ProgressReport::Steps { at, .. } if *at <= start + 2.0);
        let position = self.reports.partition_point(is_earlier);
        let last_step = match self.reports[..position].last() {
            Some(ProgressReport::Steps { at, .. }) => *at,
            _ => 0.0,
        };
        self.reports.insert(position, ProgressReport::Checkpoint { at: start.max(last_step) });
    }
}

impl<'a> Playback<'a> {
    pub fn new(script: &'a Script<'a>) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(!script.seed);
        let steps = script.jobs.iter().map(|job| Steps::new(job.run, random.random())).collect();

        let first = &script.jobs[0];
        let mut latency_target = None;
        if let Some(service) = &first.service
            && let Some(slack) = service.slack
        {
            // The target is set from ten minutes of running alone.
            let mut alone = Queue::new(service, first.run);
            alone.advance(0.0..600.0, 1.0, [1.0; 2], &mut random);
            latency_target = tail_latency(&mut alone.latencies[0]).map(|latency| slack * latency);
        }
        let queue = first.service.as_ref().map(|service| Queue::new(service, first.run));
        Self { script, random, at: 0.0, steps, queue, latency_target }
    }

    fn play_tick(&mut self, observations: &mut [Observation]) {
        let seconds = WINDOW_SECONDS / TICKS_PER_WINDOW as f64;
        let start = self.at;
        let states = self.script.at(start + seconds / 2.0);
        self.at += seconds;

        for (index, (observation, state)) in observations.iter_mut().zip(states).enumerate() {
            match &mut self.queue {
                Some(queue) if index == 0 => {
                    let slowdowns = [state.self_slowdown * state.slowdown, state.self_slowdown];
                    queue.advance(start..self.at, state.load, slowdowns, &mut self.random);
                }
                _ => self.steps[index].advance(state.duty / state.self_slowdown / state.slowdown, seconds, self.at),
            }
            observation.reports.extend(self.steps[index].unreported.take());
            observation.add_tick(state);
        }
    }

    /// Adds what only the first tenant has: the signs of its disturbances, and a server's latencies.
    fn finish_first_tenant(&mut self, observation: &mut Observation, window_start: f64) {
        for disturbance in &self.script.disturbances {
            let during = &disturbance.during;
            match disturbance.kind {
                Confounder::OwnCap if during.start <= self.at => observation.process += 1,
                Confounder::PhaseChange if disturbance.is_visible && during.contains(&self.at) => {
                    observation.memory_bytes *= 1.3;
                }
                Confounder::Checkpoint if disturbance.is_visible && (window_start..self.at).contains(&during.start) => {
                    observation.insert_checkpoint(during.start);
                }
                _ => {}
            }
        }

        let Some(queue) = &mut self.queue else { return };
        let [shared, alone] = std::mem::take(&mut queue.latencies).map(|mut latencies| tail_latency(&mut latencies));
        observation.slowdown = match (shared, alone) {
            (Some(shared), Some(alone)) => shared / alone.max(self.latency_target.unwrap_or(0.0)),
            _ => 1.0,
        };
        observation.reports = vec![queue.report(self.at)];
    }
}

impl Iterator for Playback<'_> {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let start = self.at;
        if start >= SCRIPT_SECONDS {
            return None;
        }
        let mut observations = vec![Observation::default(); self.script.jobs.len()];
        for _ in 0..TICKS_PER_WINDOW {
            self.play_tick(&mut observations);
        }

        for (observation, job) in observations.iter_mut().zip(&self.script.jobs) {
            // A job loads its model while it prepares.
            let loaded = if job.preparation_seconds > 0.0 {
                ((self.at - job.present.start) / job.preparation_seconds).clamp(0.05, 1.0)
            } else {
                1.0
            };
            observation.memory_bytes = 12.0 * GIB * loaded;
            // The ratios that are sampled are a little off.
            for ratio in observation.gauges.fields_mut().into_iter().take(8) {
                *ratio = (*ratio * self.random.random_range(0.96..1.04)).min(1.0);
            }
            if !job.reports {
                observation.reports.clear();
            }
        }
        self.finish_first_tenant(&mut observations[0], start);

        let is_present = self.script.jobs.iter().map(|job| job.present.start < self.at && self.at <= job.present.end);
        Some(is_present.zip(observations).map(|(is_present, observation)| is_present.then_some(observation)).collect())
    }
}
