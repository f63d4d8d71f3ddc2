//! Decides what a job launches next, and when.

use std::sync::Arc;

use super::random::Random;
use super::scenario::{Activity, Job, Role};
use super::sequence::Timeline;
use super::tally::{Latency, Tally};
use super::traffic::Arrivals;

/// A request that has been queued for this long is dropped, and counts with this latency.
const TIMEOUT_SECONDS: f64 = 10.0;
/// What a measured step takes beyond this many times the median is put down to a trainer's host, as at an epoch's end.
const MAX_DEVICE_JITTER: f64 = 2.0;

/// The indexes of a job's timelines.
const USUAL: usize = 0;
const EVALUATION: usize = 1;
const OTHER_SIZE: usize = 2;

/// One step of training, or one request.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// The job has no work for it before this time.
    pub due: f64,
    /// The host works for this long before the first launch.
    pub gap: f64,
    pub timeline: usize,
    /// This multiplies the timeline's times.
    pub scale: f64,
    /// Whether the host waits for the device after the last launch.
    pub waits: bool,
    /// The latency of a request on a server that never had neighbours. The request arrives at `due`.
    pub latency_alone: Option<f64>,
}

/// What a job's phases come to, until the next of them begins or ends.
#[derive(Clone, Copy, Default)]
struct Conditions {
    until: f64,
    is_resting: bool,
    timeline: usize,
    scale: f64,
    starvation: f64,
}

impl Conditions {
    fn new(job: &Job, at: f64) -> Conditions {
        let edges = job.phases.iter().flat_map(|phase| [phase.during.start, phase.during.end]);
        let until = edges.filter(|&edge| edge > at).fold(f64::INFINITY, f64::min);
        let mut conditions = Conditions { until, scale: 1.0, ..Conditions::default() };
        for activity in job.activities_at(at) {
            match activity {
                Activity::Rest | Activity::Checkpoint => conditions.is_resting = true,
                Activity::Evaluation => conditions.timeline = EVALUATION,
                Activity::OtherBatchSize if conditions.timeline == USUAL => conditions.timeline = OTHER_SIZE,
                Activity::OtherBatchSize => {}
                Activity::Heavier(factor) => conditions.scale = factor,
                Activity::CpuStarvation { extra, .. } => conditions.starvation = extra,
            }
        }
        conditions
    }
}

/// The source of one job's steps.
pub(super) struct Work {
    pub job: Job,
    pub timelines: Arc<[Timeline]>,
    conditions: Conditions,
    /// The measured step that sets the jitter, and until when it does.
    jitter_index: usize,
    jitter_until: f64,
    steps: u64,
    arrivals: Option<Arrivals>,
    /// When a server without neighbours would have answered every request so far.
    free_alone_at: f64,
}

impl Work {
    pub fn new(job: &Job, seed: u64, from: f64) -> Work {
        let timeline = |(sequence, size)| Timeline::new(sequence, size, job.launch_seconds, job.replays_graphs, seed);
        let variants = [(&job.sequence, job.size), (&job.evaluation, job.size), (&job.sequence, job.other_size)];
        let jitter_index = Random::new(seed, 0).bits() as usize % job.jitter.steps.len();
        Work {
            job: job.clone(),
            timelines: variants.map(timeline).into(),
            conditions: Conditions::new(job, from),
            jitter_index,
            jitter_until: job.present.start + job.jitter.steps[jitter_index].0,
            steps: 0,
            arrivals: match &job.role {
                Role::Server { traffic, .. } => Some(Arrivals::new(traffic, from)),
                Role::Trainer { .. } => None,
            },
            free_alone_at: from,
        }
    }

    /// Returns the next step, unless the job has no more. Requests that have timed out by `now` go into the tally.
    pub fn next(&mut self, now: f64, tally: &mut Tally) -> Option<Step> {
        let Role::Trainer { steps_per_wait } = self.job.role else { return self.next_request(now, tally) };
        let mut due = now;
        while due < self.job.present.end && self.conditions_at(due).is_resting {
            due = self.conditions.until;
        }
        self.steps += 1;
        let waits = self.steps.is_multiple_of(steps_per_wait);
        (due < self.job.present.end).then(|| Step { waits, ..self.step(due, 1.0) })
    }

    fn next_request(&mut self, now: f64, tally: &mut Tally) -> Option<Step> {
        loop {
            let (arrival, size) = self.arrivals.as_mut()?.next_before(self.job.present.end)?;
            if self.conditions_at(arrival).is_resting {
                continue;
            }
            let step = self.step(arrival, size);
            let service_alone = step.gap + step.scale * self.timelines[step.timeline].seconds();
            if self.free_alone_at - arrival <= TIMEOUT_SECONDS {
                self.free_alone_at = self.free_alone_at.max(arrival) + service_alone;
            }
            let alone = self.free_alone_at - arrival;
            if now - arrival <= TIMEOUT_SECONDS {
                return Some(Step { latency_alone: Some(alone), ..step });
            }
            tally.latencies.push(Latency::new(TIMEOUT_SECONDS, alone.min(TIMEOUT_SECONDS)));
        }
    }

    fn conditions_at(&mut self, at: f64) -> Conditions {
        if at >= self.conditions.until {
            self.conditions = Conditions::new(&self.job, at);
        }
        self.conditions
    }

    /// The jitter follows the clock and not the steps, so that it is the same whether or not the job is slowed.
    fn jitter_at(&mut self, at: f64) -> f64 {
        let steps = &self.job.jitter.steps;
        while self.jitter_until <= at {
            self.jitter_index = (self.jitter_index + 1) % steps.len();
            self.jitter_until += steps[self.jitter_index].0;
        }
        steps[self.jitter_index].1
    }

    fn step(&mut self, due: f64, size: f64) -> Step {
        let Conditions { timeline, scale, starvation, .. } = self.conditions;
        let jitter = self.jitter_at(due);
        let work = self.timelines[timeline].seconds();
        let usual_gap = self.job.gap_seconds * work / self.timelines[USUAL].seconds();
        let stall = if self.job.is_server() { 0.0 } else { (jitter - MAX_DEVICE_JITTER).max(0.0) };
        Step {
            due,
            gap: usual_gap + work * (starvation + stall),
            timeline,
            scale: size * scale * jitter.min(MAX_DEVICE_JITTER),
            waits: true,
            latency_alone: None,
        }
    }
}
