//! A slice with a victim and one aggressor, whose harm is a function of its clients' limits.

mod courses;
mod properties;

use std::sync::Arc;

use gpuledger_model::finding::contention::Resource;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Workload, WorkloadKind};

use super::*;
use crate::detect::contention::Counters;
use crate::input::reading::ProcessId;

const WINDOW_MS: i64 = 10_000;
const HOUR: usize = 360;
const GIB: f64 = (1_u64 << 30) as f64;

/// Changes each site before the controller sees it.
type Twist = fn(&mut Site);

struct World {
    config: Config,
    controller: Controller,
    now: Timestamp,
    dry_run: bool,
    /// The victim's slowdown when the aggressor's clients have so many percent together.
    harm: Box<dyn Fn(f64) -> f64>,
    clients: Vec<Client>,
    has_victim: bool,
    harmed_since: Option<Timestamp>,
    restarts: Vec<Timestamp>,
    notes: Vec<Note>,
    twist: Twist,
}

fn owner(name: &str) -> Arc<Owner> {
    let tenant = Some(Tenant { name: name.into(), source: TenantSource::Rule });
    Arc::new(Owner { workload: Workload::new(WorkloadKind::User, name), tenant })
}

fn client(pid: u32, percent: f64) -> Client {
    Client { process: ProcessId { start_ticks: None, pid }, threads_percent: Some(percent), reachable: true }
}

impl World {
    /// The arguments are lines of `[control]`, and of the two tenants' entries.
    fn of(control: &str, victim: &str, aggressor: &str, harm: impl Fn(f64) -> f64 + 'static) -> World {
        let config =
            format!("[control]\n{control}\n[[tenant]]\nname = 'v'\n{victim}\n[[tenant]]\nname = 'a'\n{aggressor}");
        World {
            config: Config::parse(&config).unwrap(),
            controller: Controller::default(),
            now: Timestamp(1_800_000_000_000),
            dry_run: false,
            harm: Box::new(harm),
            clients: vec![client(1, 100.0)],
            has_victim: true,
            harmed_since: None,
            restarts: Vec::new(),
            notes: Vec::new(),
            twist: |_| {},
        }
    }

    fn new(harm: impl Fn(f64) -> f64 + 'static) -> World {
        World::of("largest_step = 50", "priority = 'protected'", "priority = 'best-effort'\nrestartable = true", harm)
    }

    fn budget(&self) -> u32 {
        self.controller.wanted().find(|own| !own.dry_run).map_or(UNCAPPED, |own| own.budget)
    }

    /// All of the aggressor's clients start afresh, and there are then so many.
    fn start_anew(&mut self, count: usize) {
        let wanted = self.controller.wanted().find(|own| !own.dry_run);
        let percent = |index| wanted.as_ref().map_or(UNCAPPED, |own| own.share(index));
        let first = (self.now.0 / 1_000 % 100_000_000) as u32;
        self.clients = (0..count).map(|index| client(first + index as u32, percent(index).into())).collect();
    }

    fn scene(&mut self) -> Scene {
        let spent = self.clients.iter().map(Client::percent).sum::<f64>().min(100.0);
        let slowdown = if self.clients.is_empty() { 1.0 } else { (self.harm)(spent) };
        self.harmed_since = self.harmed_since.or(Some(self.now)).filter(|_| self.has_victim && slowdown > 1.2);
        let counters = |sm| Counters { sm: Some(sm), capacity_bytes: Some(80.0 * GIB), ..Counters::default() };
        let member = |name, clients: Vec<Client>, seconds| Member {
            owner: owner(name),
            clients,
            memory_bytes: Some(10.0 * GIB),
            seconds,
            load: None,
            idle: false,
        };
        let spot = Spot { gpu: GpuUuid::new("GPU-0"), slice: "".into() };
        let mut site = Site { model: "NVIDIA H100 80GB HBM3".into(), counters: counters(0.9), ..Site::empty(spot) };
        site.members.extend(self.has_victim.then(|| member("v", vec![client(0, 100.0)], Some(slowdown))));
        site.members.extend((!self.clients.is_empty()).then(|| member("a", self.clients.clone(), None)));
        site.complaints.extend(self.harmed_since.map(|since| Complaint {
            victim: owner("v"),
            aggressor: Some(owner("a")),
            resource: Resource::Sm,
            slowdown,
            usual_seconds: 1.0,
            load: None,
            since,
            before: Some(counters(0.4)),
            now: counters(0.9),
        }));
        (self.twist)(&mut site);
        Scene { at: self.now, devices: [site.spot.gpu.clone()].into(), sites: vec![site] }
    }

    /// The scene comes `late_ms` after it was taken.
    fn window(&mut self, late_ms: i64) {
        self.now = self.now + WINDOW_MS;
        let scene = Scene { at: self.now + -late_ms, ..self.scene() };
        let decision = self.controller.step(Some(scene), self.now, &self.config, self.dry_run);
        Vec::from_iter(self.controller.wanted())
            .iter()
            .for_each(|own| self.controller.placed(&own.key, Way::Launcher, None));
        for restart in &decision.restarts {
            self.restarts.push(self.now);
            self.start_anew(self.clients.len());
            self.controller.restarted(restart, Restarted { workloads: 1, ..Restarted::default() }, self.now);
        }
        self.notes = decision.notes;
    }

    fn run(&mut self, windows: usize) -> &mut World {
        (0..windows).for_each(|_| self.window(0));
        self
    }

    /// Those that have ended since the last call.
    fn actions(&mut self) -> Vec<String> {
        let words = |Record { action, .. }| format!("{} {} {}", action.step, action.to_percent, action.state());
        self.controller.ended.drain(..).map(words).collect()
    }
}
