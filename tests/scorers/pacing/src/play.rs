//! Plays one scenario through the production node and controller, and records what they and the simulator say.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::contention::Evidence;
use gpuledger_model::finding::control::{CapMechanism, UNCAPPED};
use gpuledger_model::finding::{Finding, Kind};
use gpuledger_model::time::Timestamp;
use gpuledger_node::control::{ActionRecord, ControlUpdate, Controller, EffectiveMode, NodeSnapshot, PaceOrder};
use gpuledger_node::input::time::Now;
use gpuledger_node::step::{Flushing, Observation, Setup};
use gpuledger_node::{Input, Node, Output};
use gpuledger_simulator::kernels::{Device, Scenario};

use crate::WINDOW_SECONDS;
use crate::inputs::{self, Collectors};
use crate::truth::Truth;

/// A scenario starts at the boot, on 2026-11-01.
const BOOT: Timestamp = Timestamp(1_793_491_200_000);

/// A contention finding that has reached the evidence `measured`. Times are seconds of the scenario.
#[derive(Clone, Debug)]
pub struct Alarm {
    pub job: usize,
    pub stated_start: f64,
    pub measured_at: f64,
    pub confirmed_at: Option<f64>,
    pub last_seen_at: f64,
    /// Each tenant that it has named as the aggressor, and when it first did.
    pub aggressors: BTreeMap<usize, f64>,
    pub stated_slowdown: Option<f64>,
}

/// What the node and the controller said at the end of one of the truth's windows.
pub struct Remarks {
    pub findings: Vec<Finding>,
    pub orders: Vec<PaceOrder>,
}

/// One playing of a scenario.
#[derive(Default)]
pub struct Run {
    pub truth: Truth,
    pub alarms: Vec<Alarm>,
    /// When each change of a cap began.
    pub actions: Vec<f64>,
    pub restarts: Vec<f64>,
    pub remarks: Vec<Remarks>,
}

fn seconds(time: Timestamp) -> f64 {
    (time - BOOT) as f64 / 1e3
}

/// The parts of an exporter that decide.
struct Exporter<'a> {
    collectors: Collectors<'a>,
    config: Config,
    is_dry_run: bool,
    node: Node,
    controller: Controller,
    findings: Vec<Finding>,
    orders: Vec<PaceOrder>,
    /// The alarms by their findings' ids and starts.
    alarms: BTreeMap<(String, Timestamp), Alarm>,
    actions: BTreeSet<(Timestamp, String)>,
    restarts: Vec<f64>,
}

impl<'a> Exporter<'a> {
    fn new(scenario: &'a Scenario, is_dry_run: bool) -> Self {
        let config = inputs::config(scenario, is_dry_run);
        let setup = Setup::new("n1", config.clone(), Now { wall: BOOT, uptime_ms: 0 });
        Exporter {
            collectors: Collectors::new(scenario),
            config,
            is_dry_run,
            node: Node::new(Setup { has_host_figures: true, flushing: Flushing::Never, ..setup }),
            controller: Controller::default(),
            findings: Vec::new(),
            orders: Vec::new(),
            alarms: BTreeMap::new(),
            actions: BTreeSet::new(),
            restarts: Vec::new(),
        }
    }

    fn sample(&mut self, device: &mut Device, uptime_ms: i64) {
        self.node.step(Input::Reading(Box::new(self.collectors.reading(device, uptime_ms))));
        for report in device.take_reports() {
            self.node.step(Input::Launches(Box::new(self.collectors.launches(report, uptime_ms))));
        }

        let Output { observation, review, .. } = self.tick(uptime_ms);
        if let Some(Observation::Summary(summary)) = observation {
            self.findings = summary.findings;
        }
        if let Some(review) = review
            && let Some(snapshot) = review.snapshot
        {
            self.note_alarms(seconds(review.now.wall));
            let update = self.control(snapshot, review.now.wall);
            self.node.step(Input::Control(update));
            self.orders = self.controller.pace_orders();
            assert!(!self.is_dry_run || self.orders.is_empty(), "a dry run gave orders: {:?}", self.orders);
            device.set_orders(|job| inputs::order_for(job, &self.orders));
        }
    }

    fn tick(&mut self, uptime_ms: i64) -> Output {
        let output = self.node.step(Input::Tick(uptime_ms));
        let Some(processes) = &output.host_request else { return output };
        let figures = processes.iter().map(|&process| (process, self.collectors.host_use(process, uptime_ms)));
        self.node.step(Input::Host(figures.collect()));
        self.node.step(Input::Tick(uptime_ms))
    }

    /// Does the enforcement thread's part. An MPS limit would reach a job by a restart, which is counted and not made.
    fn control(&mut self, snapshot: NodeSnapshot, now: Timestamp) -> ControlUpdate {
        let mut input = snapshot.input;
        let members = input.slices.iter_mut().flat_map(|slice| &mut slice.members);
        for client in members.flat_map(|member| &mut member.clients) {
            client.threads_percent = Some(UNCAPPED.into());
            client.reachable = true;
        }
        let decision = self.controller.step(Some(input), now, &self.config, self.is_dry_run);
        for limits in self.controller.desired_limits().collect::<Vec<_>>() {
            self.controller.note_placed(&limits.key, CapMechanism::Launcher, None);
        }
        self.restarts.extend(decision.restarts.iter().map(|_| seconds(now)));

        let open: Vec<ActionRecord> = self.controller.summaries().into_iter().filter_map(|cap| cap.open).collect();
        let ended = std::mem::take(&mut self.controller.ended);
        self.actions.extend(open.iter().chain(&ended).map(|record| (record.start, record.action.tenant.clone())));
        let mode = if self.is_dry_run { EffectiveMode::DryRun } else { EffectiveMode::Enforce };
        ControlUpdate { mode: Some(mode), open, capped: self.controller.capped(), ended, notes: decision.notes }
    }

    fn note_alarms(&mut self, now: f64) {
        for finding in self.findings.iter().filter(|finding| finding.kind == Kind::Contention.name()) {
            let Some(impact) = finding.impact.as_ref().filter(|impact| impact.evidence >= Evidence::Measured) else {
                continue;
            };
            let alarm = self.alarms.entry((finding.id.clone(), finding.start)).or_insert_with(|| {
                let mut workloads = self.collectors.owners.iter().map(|owner| Some(owner.workload.to_string()));
                Alarm {
                    job: workloads.position(|name| name == finding.workload).expect("a finding is about a job"),
                    stated_start: seconds(finding.start),
                    measured_at: now,
                    confirmed_at: None,
                    last_seen_at: now,
                    aggressors: BTreeMap::new(),
                    stated_slowdown: impact.slowdown,
                }
            });
            alarm.last_seen_at = now;
            if impact.evidence == Evidence::Confirmed {
                alarm.confirmed_at.get_or_insert(now);
            }
            if let Some(name) = &impact.aggressor {
                alarm.aggressors.entry(name.parse().expect("a tenant's name is its number")).or_insert(now);
            }
        }
    }
}

pub fn play(scenario: &Scenario, is_dry_run: bool) -> Run {
    let mut exporter = Exporter::new(scenario, is_dry_run);
    let mut device = Device::new(scenario.clone(), 0.0, Some(exporter.config.shim_tick().as_secs_f64()));
    let mut run = Run::default();
    for second in 1..=scenario.seconds as i64 {
        device.run_until(second as f64);
        exporter.sample(&mut device, second * 1_000);
        if second % WINDOW_SECONDS as i64 == 0 {
            run.truth.push(device.take_tallies());
            run.remarks.push(Remarks { findings: exporter.findings.clone(), orders: exporter.orders.clone() });
        }
    }
    run.alarms = exporter.alarms.into_values().collect();
    run.actions = exporter.actions.into_iter().map(|(start, _)| seconds(start)).collect();
    run.restarts = exporter.restarts;
    run
}
