//! Runs the controller on a slice with one victim and one aggressor. The victim's slowdown is a function of the limits
//! of the aggressor's clients.

mod findings_and_budgets;
mod properties;
mod scenarios;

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
/// The number of windows in an hour.
const HOUR: usize = 360;
const GIB: f64 = (1_u64 << 30) as f64;

/// Changes the slice before the controller sees it.
type Tweak = fn(&mut SliceState);

/// The controller, with a model of the slice that it controls. The victim is tenant `v`, and the aggressor is `a`.
struct World {
    config: Config,
    controller: Controller,
    now: Timestamp,
    dry_run: bool,
    /// Gives the victim's slowdown from the percentage that the aggressor's clients have together.
    harm: Box<dyn Fn(f64) -> f64>,
    clients: Vec<Client>,
    has_victim: bool,
    harmed_since: Option<Timestamp>,
    restarts: Vec<Timestamp>,
    /// Those of the restarts that were for the step `tighten`.
    tightening_restarts: Vec<Timestamp>,
    notes: Vec<ControlNote>,
    tweak: Tweak,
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
    fn with_config(control: &str, victim: &str, aggressor: &str, harm: impl Fn(f64) -> f64 + 'static) -> World {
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
            tightening_restarts: Vec::new(),
            notes: Vec::new(),
            tweak: |_| {},
        }
    }

    fn new(harm: impl Fn(f64) -> f64 + 'static) -> World {
        World::with_config(
            "largest_step = 50",
            "priority = 'protected'",
            "priority = 'best-effort'\nrestartable = true",
            harm,
        )
    }

    fn budget(&self) -> u32 {
        self.controller.desired_limits().find(|limits| !limits.dry_run).map_or(UNCAPPED, |limits| limits.budget)
    }

    fn open_step(&self) -> Option<Step> {
        Some(self.controller.summaries().pop()?.open?.action.step)
    }

    /// Replaces the aggressor's clients by `count` new ones, which start under the present cap.
    fn start_anew(&mut self, count: usize) {
        let wanted = self.controller.desired_limits().find(|limits| !limits.dry_run);
        let percent = |index| wanted.as_ref().map_or(UNCAPPED, |limits| limits.share(index));
        let first = (self.now.0 / 1_000 % 100_000_000) as u32;
        self.clients = (0..count).map(|index| client(first + index as u32, percent(index).into())).collect();
    }

    fn input(&mut self) -> ControlInput {
        let spent = self.clients.iter().map(Client::percent).sum::<f64>().min(100.0);
        let slowdown = if self.clients.is_empty() { 1.0 } else { (self.harm)(spent) };
        let is_slowed = self.has_victim && slowdown > 1.2;
        self.harmed_since = if is_slowed { self.harmed_since.or(Some(self.now)) } else { None };
        let counters = |sm| Counters { sm: Some(sm), capacity_bytes: Some(80.0 * GIB), ..Counters::default() };
        let member = |name, clients: Vec<Client>, seconds| Member {
            owner: owner(name),
            clients,
            memory_bytes: Some(10.0 * GIB),
            seconds,
            launches: None,
            load: None,
            is_inactive: false,
        };
        let id = SliceId { gpu: GpuUuid::new("GPU-0"), slice: "".into() };
        let mut slice =
            SliceState { model: "NVIDIA H100 80GB HBM3".into(), counters: counters(0.9), ..SliceState::empty(id) };
        if self.has_victim {
            slice.members.push(member("v", vec![client(0, 100.0)], Some(slowdown)));
        }
        if !self.clients.is_empty() {
            slice.members.push(member("a", self.clients.clone(), None));
        }
        if let Some(since) = self.harmed_since {
            slice.slowdowns.push(Slowdown {
                victim: owner("v"),
                aggressor: Some(owner("a")),
                resource: Resource::Sm,
                factor: slowdown,
                baseline_seconds: 1.0,
                load: None,
                since,
                is_confirmed: false,
                is_from_launches: false,
                before: Some(counters(0.4)),
                now: counters(0.9),
            });
        }
        (self.tweak)(&mut slice);
        ControlInput {
            at: self.now,
            devices: [slice.id.gpu.clone()].into(),
            slices: vec![slice],
            ..ControlInput::default()
        }
    }

    /// Runs one window, whose input reaches the controller `late_ms` after it was taken.
    fn window(&mut self, late_ms: i64) {
        self.now = self.now + WINDOW_MS;
        let input = ControlInput { at: self.now + -late_ms, ..self.input() };
        let decision = self.controller.step(Some(input), self.now, &self.config, self.dry_run);
        let desired: Vec<_> = self.controller.desired_limits().collect();
        for limits in desired {
            self.controller.note_placed(&limits.key, CapMechanism::Launcher, None);
        }
        for restart in &decision.restarts {
            self.restarts.push(self.now);
            if self.open_step() == Some(Step::Tighten) {
                self.tightening_restarts.push(self.now);
            }
            self.start_anew(self.clients.len());
            self.controller.note_restart(restart, RestartResult { workloads: 1, ..RestartResult::default() }, self.now);
        }
        self.notes = decision.notes;
    }

    fn run(&mut self, windows: usize) -> &mut World {
        for _ in 0..windows {
            self.window(0);
        }
        self
    }

    /// Returns the actions that have ended since the last call.
    fn actions(&mut self) -> Vec<String> {
        let words = |ActionRecord { action, .. }| format!("{} {} {}", action.step, action.to_percent, action.state());
        self.controller.ended.drain(..).map(words).collect()
    }
}
