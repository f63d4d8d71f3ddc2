//! The node and its controller, with the jobs that they watch and hold.

use gpuledger_model::config::{Config, ControlMode};
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::control::UNCAPPED;
use gpuledger_node::bench::START;
use gpuledger_node::control::{ControlUpdate, Controller, History};
use gpuledger_node::input::time::Now;
use gpuledger_node::step::Setup;
use gpuledger_node::{Input, Node, fixtures};

use crate::job::Job;

pub const ENFORCE: &str = "[control]\nmode = 'enforce'";
pub const DRY_RUN: &str = "";

/// One time-sliced GPU. The tenant `victim` is protected, and `noisy` and `other` are best-effort.
pub struct World {
    pub jobs: Vec<Job>,
    pub controller: Controller,
    pub config: Config,
    pub now_ms: i64,
    /// The actions that have ended, as "step percent outcome".
    pub actions: Vec<String>,
    /// Whether any contention finding has ever measured a slowdown.
    pub has_measured: bool,
    node: Node,
}

/// What one job did during a run.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// The work that it did, as a part of the time.
    pub throughput: f64,
    pub held: f64,
}

impl World {
    /// `settings` goes before the tenants, and `victim_settings` into the victim's entry.
    pub fn with_victim_settings(settings: &str, victim_settings: &str, jobs: Vec<Job>) -> World {
        let tenant = |name: &str, priority: &str| {
            format!("[[tenant]]\nname = '{name}'\nmatch = [{{ user = '{name}' }}]\npriority = '{priority}'\n")
        };
        let tenants = tenant("noisy", "best-effort") + &tenant("other", "best-effort") + &tenant("victim", "protected");
        let config = Config::parse(&format!("{settings}\n{tenants}{victim_settings}")).unwrap();
        World {
            jobs,
            controller: Controller::new(History::default(), 7),
            node: Node::new(Setup::new("n1", config.clone(), Now { wall: START, uptime_ms: 0 })),
            config,
            now_ms: 0,
            actions: Vec::new(),
            has_measured: false,
        }
    }

    pub fn new(settings: &str, jobs: Vec<Job>) -> World {
        World::with_victim_settings(settings, "", jobs)
    }

    /// Returns a world in which the victim has run alone for a minute, and a trainer has just started beside it.
    pub fn crowded(settings: &str, victim: Job) -> World {
        let mut world = World::new(settings, vec![victim]);
        world.run(60);
        world.jobs.push(Job::trainer("noisy"));
        world
    }

    fn advance_jobs(&mut self) {
        let now_ms = self.now_ms;
        for job in &mut self.jobs {
            job.take_arrivals(now_ms);
        }
        let mut held = [false; 4];
        for (index, is_held) in held.iter_mut().enumerate().take(self.jobs.len()) {
            let limit = self.jobs[index].order.as_ref().and_then(|order| order.limit.as_ref());
            let is_victim =
                |job: &&Job| limit.is_some_and(|limit| limit.victims.iter().any(|victim| victim.pid == job.pid));
            let victims_busy_ms = self.jobs.iter().filter(is_victim).map(|job| job.last_busy_ms).max();
            *is_held = self.jobs[index].is_held(now_ms, victims_busy_ms);
        }
        let mut harms = [false; 4];
        for (index, job) in self.jobs.iter().enumerate() {
            harms[index] = job.is_harmful && job.has_work() && !held[index];
        }
        let tick_ms = self.config.shim_tick().as_millis() as f64;
        for (index, job) in self.jobs.iter_mut().enumerate() {
            let is_crowded = harms.iter().enumerate().any(|(other, &harms)| harms && other != index);
            job.advance(now_ms, held[index], is_crowded, tick_ms);
        }
        self.now_ms += 1;
    }

    fn sample(&mut self) {
        let processes = self.jobs.iter().map(Job::process).collect();
        let layout = fixtures::whole(Some(1.0), fixtures::users(processes, Vec::new()));
        self.node.step(Input::Reading(Box::new(fixtures::reading(self.now_ms, None, layout))));
        for job in self.jobs.iter_mut().filter(|job| job.has_shim) {
            self.node.step(Input::Launches(Box::new(job.report(self.now_ms))));
        }
        let Some(review) = self.node.step(Input::Tick(self.now_ms)).review else { return };
        if let Some(clients) = review.shim_clients {
            self.controller.set_shim_clients(clients);
        }
        if let Some(snapshot) = review.snapshot {
            let dry_run = self.config.control.mode != ControlMode::Enforce;
            let notes = self.controller.step(Some(snapshot.input), review.now.wall, &self.config, dry_run).notes;
            for record in self.controller.ended.drain(..) {
                self.actions.push(format!(
                    "{} {} {}",
                    record.action.step,
                    record.action.to_percent,
                    record.action.state()
                ));
            }
            self.node.step(Input::Control(ControlUpdate { notes, ..ControlUpdate::default() }));
            self.has_measured |= self.finding().is_some();
        }

        let orders = self.controller.pace_orders();
        for job in &mut self.jobs {
            job.order = orders.iter().find(|order| order.process.pid == job.pid).cloned();
        }
    }

    /// Runs for some seconds, and returns what each job did in them.
    pub fn run(&mut self, seconds: i64) -> Vec<Outcome> {
        let before: Vec<_> = self.jobs.iter().map(|job| (job.done_ms, job.held_ms)).collect();
        let interval_ms = self.config.meter.interval.as_millis() as i64;
        for _ in 0..seconds * 1_000 {
            if self.now_ms % interval_ms == 0 {
                self.sample();
            }
            self.advance_jobs();
        }
        let run_ms = seconds as f64 * 1e3;
        let outcome = |(job, (done_ms, held_ms)): (&Job, (f64, i64))| Outcome {
            throughput: (job.done_ms - done_ms) / run_ms,
            held: (job.held_ms - held_ms) as f64 / run_ms,
        };
        self.jobs.iter().zip(before).map(outcome).collect()
    }

    /// Returns the open finding that has measured a slowdown of the victim.
    pub fn finding(&self) -> Option<Finding> {
        self.node.findings(self.now_ms).into_iter().find(|finding| {
            let is_measured =
                finding.impact.as_ref().is_some_and(|impact| impact.victim == "victim" && impact.slowdown.is_some());
            is_measured && finding.end.is_none()
        })
    }

    /// Returns that finding as "evidence aggressor slowdown", with the slowdown to a tenth.
    pub fn verdict(&self) -> String {
        self.finding().and_then(|finding| finding.impact).map_or("none".to_owned(), |impact| {
            format!("{} {} {:.1}", impact.evidence, impact.aggressor.unwrap_or_default(), impact.slowdown.unwrap())
        })
    }

    /// Returns the share that the controller gives a tenant.
    pub fn percent(&self, tenant: &str) -> u32 {
        let summaries = self.controller.summaries();
        summaries.iter().find(|cap| cap.is_paced && cap.key.tenant == tenant).map_or(UNCAPPED, |cap| cap.percent)
    }
}
