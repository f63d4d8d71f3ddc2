//! Draws two hours of one GPU: a job to protect, and one or two tenants whose jobs come and go beside it.

use std::ops::Range;

use super::{Activity, Job, Phase, Role, Scenario, Traffic, phases};
use crate::contention::reference::SlowdownTable;
use crate::kernels::random::Random;
use crate::kernels::reference::KernelData;

const SECONDS: f64 = 7_200.0;
/// No neighbour's job starts with less than this left.
const SHORTEST_STAY: f64 = 720.0;

struct Generator<'a> {
    data: &'a KernelData,
    table: &'a SlowdownTable,
    is_time_sliced: bool,
    random: Random,
    jobs: Vec<Job>,
    /// Each job's row in Gavel's table. A job that neither slows others nor is slowed has none.
    rows: Vec<Option<usize>>,
}

impl Generator<'_> {
    /// Picks a model that Gavel has measured beside every job that it will meet.
    fn pick_model(&mut self, present: &Range<f64>) -> usize {
        let meets = |job: &Job| job.present.start < present.end && present.start < job.present.end;
        let met: Vec<usize> =
            self.jobs.iter().zip(&self.rows).filter(|(job, _)| meets(job)).filter_map(|(_, row)| *row).collect();
        let is_measured =
            |&row: &usize| met.iter().all(|&other| self.table[row][other].and(self.table[other][row]).is_some());
        let models: Vec<usize> = (0..self.data.models.len()).filter(is_measured).collect();
        *self.random.pick(&models)
    }

    fn job(&mut self, tenant: usize, present: Range<f64>, model: usize, is_server: bool) -> Job {
        let random = &mut self.random;
        let model = &self.data.models[model];
        let sequence = if is_server { &model.inference } else { &model.training };
        let mut job = Job::new(tenant, present.clone(), sequence.clone());
        job.evaluation = model.inference.clone();
        job.size = random.log_within(0.5..2.0);
        job.other_size = job.size * random.pick(&[0.5, 1.5, 2.0]);
        job.replays_graphs = random.chance(if is_server { 0.35 } else { 0.15 });
        job.launch_seconds = random.within(4e-6..10e-6);
        let start_up = present.start..present.start + random.within(2.0..30.0);
        job.phases.push(Phase { during: start_up, activity: Activity::Rest });

        let is_erratic = random.chance(0.1);
        job.jitter =
            random.pick(if is_erratic { &self.data.erratic_jitters } else { &self.data.steady_jitters }).clone();
        job.label = format!("{}, {:.0} ms", model.name, 1e3 * job.size * sequence.seconds());
        for (applies, words) in [(job.replays_graphs, ", graphs"), (is_erratic, ", erratic")] {
            if applies {
                job.label += words;
            }
        }
        job
    }

    /// The gap before each step is a multiple of its work, which is drawn from `gaps`.
    fn trainer(&mut self, tenant: usize, present: Range<f64>, model: usize, gaps: Range<f64>) -> Job {
        let mut job = self.job(tenant, present, model, false);
        let gap = self.random.log_within(gaps);
        let steps_per_wait = *self.random.pick(&[1, 1, 1, 10, 100]);
        job.gap_seconds = gap * job.size * job.sequence.seconds();
        job.role = Role::Trainer { steps_per_wait };
        job.phases.extend(phases::of_training(&mut self.random, &job.present));
        job.label = format!("trainer ({}, gap {gap:.2}, waits every {steps_per_wait})", job.label);
        job
    }

    fn server(&mut self, tenant: usize, present: Range<f64>, model: usize) -> Job {
        let mut job = self.job(tenant, present, model, true);
        let random = &mut self.random;
        job.gap_seconds = random.within(0.1e-3..1e-3);
        let service_seconds = job.gap_seconds + job.size * job.sequence.seconds();
        let is_bursty = random.chance(0.5);
        let utilisation = random.within(if is_bursty { 0.05..0.25 } else { 0.05..0.45 });
        let traffic = Traffic {
            seed: random.bits(),
            requests_per_second: utilisation / service_seconds,
            levels: phases::load_levels(random, SECONDS),
            is_bursty,
            size_spread: *random.pick(&[0.0, 0.5]),
        };
        let has_target = tenant == 0 && random.chance(0.5);
        let latency_target_seconds = has_target.then(|| service_seconds * random.within(3.0..6.0));
        job.role = Role::Server { traffic, latency_target_seconds };
        let arrivals = if is_bursty { "bursty" } else { "Poisson" };
        let target = if has_target { ", target" } else { "" };
        job.label = format!("server ({}, {arrivals}, {:.0}% busy{target})", job.label, 100.0 * utilisation);
        job
    }

    /// Makes a server whose load follows the first job's. Half of these get the very same requests.
    fn follower(&mut self, tenant: usize, present: Range<f64>, model: usize) -> Job {
        let mut job = self.server(tenant, present, model);
        if let (Role::Server { traffic, .. }, Role::Server { traffic: followed, .. }) =
            (&mut job.role, &self.jobs[0].role)
        {
            traffic.levels = followed.levels.clone();
            job.label += " with the same load";
            if self.random.chance(0.5) {
                // It is made about as busy as it would be with its own requests.
                let ratio = traffic.requests_per_second / followed.requests_per_second;
                job.size *= ratio;
                job.gap_seconds *= ratio;
                *traffic = followed.clone();
                job.label += " and requests";
            }
        }
        job
    }

    fn add_neighbour(&mut self, tenant: usize, present: Range<f64>) {
        let model = self.pick_model(&present);
        let mut row = Some(model);
        let job = match self.random.fraction() {
            ..0.4 => self.trainer(tenant, present, model, 0.01..0.4),
            ..0.52 => {
                let mut job = self.trainer(tenant, present.clone(), model, 0.01..0.4);
                let rests = phases::recurring(&mut self.random, &present, Activity::Rest, 30.0..240.0, 15.0..100.0);
                job.phases.extend(rests);
                job.label += " that rests";
                job
            }
            ..0.62 => self.server(tenant, present, model),
            ..0.72 => self.follower(tenant, present, model),
            ..0.8 => {
                let mut job = self.trainer(tenant, present.clone(), model, 0.01..0.4);
                job.phases.push(Phase { during: present.start + 35.0..present.end, activity: Activity::Rest });
                job.label += " that falls idle";
                job
            }
            // Under time-slicing, a job that always has work cannot be harmless.
            ..0.88 if !self.is_time_sliced => {
                row = None;
                let mut job = self.trainer(tenant, present, model, 0.001..0.002);
                job.label += " that is harmless";
                job
            }
            _ => self.trainer(tenant, present, model, 2.0..50.0),
        };
        self.jobs.push(job);
        self.rows.push(row);
    }

    /// Adds one tenant's jobs, with a time from `gaps` between them.
    fn add_neighbours(&mut self, tenant: usize, first_start: f64, gaps: Range<f64>) {
        let mut start = first_start;
        while start < SECONDS - SHORTEST_STAY {
            let end = (start + self.random.within(SHORTEST_STAY..2_700.0)).min(SECONDS);
            self.add_neighbour(tenant, start..end);
            start = end + self.random.within(gaps.clone());
        }
    }

    fn add_jobs(&mut self) {
        let head_start = self.random.within(180.0..600.0);
        let (victim_start, neighbour_start) =
            *self.random.pick(&[(0.0, head_start), (0.0, head_start), (head_start, 0.0), (0.0, 0.0)]);
        let present = victim_start..SECONDS;
        let model = self.pick_model(&present);
        let is_server = self.random.chance(0.45);
        let victim = if is_server {
            self.server(0, present.clone(), model)
        } else {
            self.trainer(0, present.clone(), model, 0.01..0.4)
        };
        self.jobs.push(victim);
        self.rows.push(Some(model));

        let is_always_shared = neighbour_start == 0.0 && self.random.chance(0.6);
        self.add_neighbours(1, neighbour_start, if is_always_shared { 0.0..5.0 } else { 120.0..480.0 });
        if self.random.chance(0.2) {
            let start = self.random.within(0.0..2_400.0);
            self.add_neighbours(2, start, 120.0..1_200.0);
        }
        let disturbances = phases::disturbances(&mut self.random, &present, &self.jobs[1..]);
        self.jobs[0].phases.extend(disturbances);
    }
}

impl Scenario {
    /// Draws a scenario. An odd seed is time-sliced, and an even one is under MPS.
    pub fn generate(data: &KernelData, seed: u64) -> Scenario {
        let is_time_sliced = seed % 2 == 1;
        let table = if is_time_sliced { &data.time_slice } else { &data.mps };
        let random = Random::new(seed, u64::MAX);
        let mut generator = Generator { data, table, is_time_sliced, random, jobs: Vec::new(), rows: Vec::new() };
        generator.add_jobs();

        let Generator { mut random, jobs, rows, .. } = generator;
        let slowdown = |row: Option<usize>, column: Option<usize>| table[row?][column?];
        let slowdowns_of = |&row| rows.iter().map(|&column| slowdown(row, column).unwrap_or(1.0)).collect();
        let slowdowns = rows.iter().map(slowdowns_of).collect();
        Scenario { seed, seconds: SECONDS, is_time_sliced, has_gpm: random.chance(0.5), jobs, slowdowns }
    }
}
