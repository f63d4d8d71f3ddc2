//! A day on one GPU under MPS: a victim that trains throughout, and a neighbour whose jobs come and go.
//!
//! It is a closed loop: the caller says what limit a new client gets, and when the neighbour is restarted. In each
//! array of two, the victim comes first.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::caps::{Curve, Pair};
use super::reference::ReferenceData;
use super::script::{ScriptGenerator, ScriptedJob};
use super::steps::Steps;
use super::{Gauges, Observation, ProgressReport, WINDOW_SECONDS};

pub const DAY_SECONDS: f64 = 86_400.0;
const MEMORY_BYTES: f64 = 12.0 * (1_u64 << 30) as f64;
/// A job also restarts by itself, as after a fault or a change of its code.
const MEAN_SECONDS_BETWEEN_SELF_RESTARTS: f64 = 14_400.0;

/// One of the neighbour's jobs.
pub struct NeighbourJob<'a> {
    pub during: Range<f64>,
    pub pair: Pair,
    job: ScriptedJob<'a>,
}

/// The neighbour's present process. Its limit was fixed when it started.
struct Client {
    number: u32,
    percent: f64,
    works_from: f64,
}

/// The training job that is slowed.
struct Victim<'a> {
    job: ScriptedJob<'a>,
    curve: Curve,
    steps: Steps<'a>,
    checkpoint_interval_seconds: f64,
    checkpoint_seconds: f64,
    reports_checkpoints: bool,
}

/// A job that uses the GPU during one window.
struct Running<'a> {
    job: &'a ScriptedJob<'a>,
    cap_percent: f64,
    slowdown: f64,
}

/// The state of one simulated day.
pub struct MpsDay<'a> {
    pub neighbour_jobs: Vec<NeighbourJob<'a>>,
    pub has_gpm: bool,
    pub is_erratic: bool,
    /// The seconds that have been simulated.
    pub at: f64,
    /// The work that each tenant has done, in seconds of running alone with no cap.
    pub work: [f64; 2],
    victim: Victim<'a>,
    client: Option<Client>,
    starts: u32,
    next_start: f64,
    /// The neighbour's work at its last start, which a restart cannot lose.
    saved_work: f64,
    /// The neighbour's own restarts have a generator of their own, so that they are the same under every policy.
    restart_random: ChaCha8Rng,
    random: ChaCha8Rng,
}

/// What happened in one window.
pub struct WindowOutcome {
    pub observations: [Option<Observation>; 2],
    /// Whether the neighbour worked on the GPU.
    pub is_contended: bool,
    /// The limit that the neighbour's client has.
    pub percent: f64,
}

impl<'a> MpsDay<'a> {
    pub fn new(data: &'a ReferenceData, seed: u64) -> MpsDay<'a> {
        let mut generator = ScriptGenerator { random: ChaCha8Rng::seed_from_u64(seed), data };
        let victim = generator.job();
        let curve = Curve(generator.random.random());

        let mut neighbour_jobs = Vec::new();
        let mut start = generator.between(1_200.0..2_400.0);
        while start < DAY_SECONDS - 3_600.0 {
            let job = generator.job();
            let seconds = generator.between(3_600.0..14_400.0);
            let victim_slowdown = data.mps[victim.gavel_index][job.gavel_index];
            let neighbour_slowdown = data.mps[job.gavel_index][victim.gavel_index];
            let Some(uncapped) = victim_slowdown.zip(neighbour_slowdown) else { continue };
            let pair = Pair::draw(curve, uncapped.into(), &mut generator.random);
            neighbour_jobs.push(NeighbourJob { during: start..(start + seconds).min(DAY_SECONDS), pair, job });
            start += seconds * generator.between(1.3..1.7);
        }

        let steps = Steps::new(victim.run, generator.random.random());
        MpsDay {
            neighbour_jobs,
            has_gpm: generator.chance(0.67),
            is_erratic: victim.erratic,
            at: 0.0,
            work: [0.0; 2],
            victim: Victim {
                job: victim,
                curve,
                steps,
                checkpoint_interval_seconds: generator.between(600.0..1_800.0),
                checkpoint_seconds: generator.between(10.0..60.0),
                reports_checkpoints: generator.chance(0.5),
            },
            client: None,
            starts: 0,
            next_start: 0.0,
            saved_work: 0.0,
            restart_random: ChaCha8Rng::seed_from_u64(!seed),
            random: generator.random,
        }
    }

    /// Restarts the neighbour. It is away for a while, and loses what it did since its last checkpoint.
    pub fn restart(&mut self) {
        if self.client.take().is_some() {
            self.next_start = self.at + self.random.random_range(20.0..120.0);
            self.work[1] = (self.work[1] - self.random.random_range(0.0..120.0)).max(self.saved_work);
        }
    }

    /// Simulates one window. `caps` are the victim's cap, and the cap that the neighbour gets if it starts now.
    pub fn advance(&mut self, caps: [f64; 2]) -> WindowOutcome {
        let [victim_cap, offered_cap] = caps;
        let start = self.at;
        let working_job = self.update_client(offered_cap).map(|index| &self.neighbour_jobs[index]);
        let percent = self.client.as_ref().map_or(100.0, |client| client.percent);
        self.at += WINDOW_SECONDS;

        let victim = &mut self.victim;
        let into_interval = start % victim.checkpoint_interval_seconds;
        let is_saving = start > victim.checkpoint_interval_seconds && into_interval < victim.checkpoint_seconds;
        let mut victim_slowdown = victim.curve.cost(victim_cap);
        let mut neighbour = None;
        if let Some(NeighbourJob { pair, job, .. }) = working_job {
            let shared = pair.slowdowns([victim_cap, percent]);
            victim_slowdown = shared[0];
            let slowdown = if is_saving { pair.curves[1].cost(percent) } else { shared[1] };
            self.work[1] += slowdown.recip() * WINDOW_SECONDS;
            neighbour = Some(Running { job, cap_percent: percent, slowdown });
        }
        let neighbour_slowdown = neighbour.as_ref().map_or(1.0, |neighbour| neighbour.slowdown);

        let victim_speed = if is_saving { 0.0 } else { 1.0 / victim_slowdown };
        self.work[0] += victim_speed * WINDOW_SECONDS;
        victim.steps.advance(victim_speed, WINDOW_SECONDS, self.at);
        let mut reports: Vec<ProgressReport> = victim.steps.unreported.take().into_iter().collect();
        if is_saving && victim.reports_checkpoints && into_interval < WINDOW_SECONDS {
            reports.push(ProgressReport::Checkpoint { at: start });
        }

        let mut running = Vec::new();
        if !is_saving {
            running.push(Running { job: &victim.job, cap_percent: victim_cap, slowdown: victim_slowdown });
        }
        running.extend(neighbour);
        let gauges = device_gauges(&running, &mut self.random);

        let observe = |process, reports, slowdown| Observation {
            process,
            memory_bytes: MEMORY_BYTES,
            gauges,
            reports,
            slowdown,
            ..Observation::default()
        };
        let observations = [
            Some(observe(0, reports, victim_slowdown)),
            self.client.as_ref().map(|client| observe(client.number, Vec::new(), neighbour_slowdown)),
        ];
        WindowOutcome { observations, is_contended: working_job.is_some(), percent }
    }

    /// Starts, restarts or ends the neighbour's client as is due. Returns the index of its job, if it is at work.
    fn update_client(&mut self, offered_cap: f64) -> Option<usize> {
        if self.restart_random.random_bool(WINDOW_SECONDS / MEAN_SECONDS_BETWEEN_SELF_RESTARTS) {
            self.restart();
        }
        let Some(index) = self.neighbour_jobs.iter().position(|job| job.during.contains(&self.at)) else {
            self.client = None;
            return None;
        };
        if self.client.is_none() && self.at >= self.next_start {
            self.starts += 1;
            self.saved_work = self.work[1];
            let works_from = self.at + self.random.random_range(0.0..60.0);
            self.client = Some(Client { number: self.starts, percent: offered_cap, works_from });
        }
        (self.client.as_ref()?.works_from <= self.at).then_some(index)
    }
}

impl Running<'_> {
    /// What slows a job stretches its kernels, and not the time between them.
    fn busy(&self) -> f64 {
        1.0 - (1.0 - self.job.busy) / self.slowdown
    }
}

fn device_gauges(running: &[Running], random: &mut ChaCha8Rng) -> Gauges {
    // The jobs' kernels are taken to overlap independently.
    let overlapped =
        |fraction: fn(&Running) -> f64| 1.0 - running.iter().map(|tenant| 1.0 - fraction(tenant)).product::<f64>();
    let mut gauges = Gauges {
        busy: overlapped(|tenant| tenant.busy()),
        sm: overlapped(|tenant| tenant.busy() * tenant.job.per_busy.sm.min(tenant.cap_percent / 100.0)),
        dram: overlapped(|tenant| tenant.job.busy * tenant.job.per_busy.dram),
        power: 0.15 + 0.75 * overlapped(|tenant| tenant.job.per_busy.power * (tenant.cap_percent / 100.0).sqrt()),
        clock_mhz: 1_980.0,
        cores: 1.0,
        ..Gauges::default()
    };
    for ratio in gauges.fields_mut().into_iter().take(5) {
        *ratio = (*ratio * random.random_range(0.96..1.04)).min(1.0);
    }
    gauges
}
