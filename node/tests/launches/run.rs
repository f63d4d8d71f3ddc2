//! A node with one GPU under MPS, whose clients' shims follow simple patterns.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuledger_model::config::Config;
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::record::{Basis, Measure};
use gpuledger_model::usage::span::Span;
use gpuledger_node::bench::{START, of_user};
use gpuledger_node::input::launches::{LaunchReport, Tick, Timing};
use gpuledger_node::input::reading::{Layout, Process};
use gpuledger_node::input::time::Now;
use gpuledger_node::step::{LaunchGain, Observation, Setup};
use gpuledger_node::{Input, Node, fixtures};

pub const BY_REPORTS: &str = "[meter]\nmps_weight = 'reported'";
const TICKS_PER_SECOND: i64 = 50;
const TICK_US: i64 = 20_000;

/// An MPS client, and what it does in each second. Its ranges count the hundredths of a second.
#[derive(Clone)]
pub struct Client {
    pub process: Process,
    pub has_shim: bool,
    pub outstanding: Range<i64>,
    pub held: Range<i64>,
    /// It launches this many kernels in each tick in which it has work outstanding.
    pub launches: u32,
    /// This is applied to each tick in which it has work outstanding.
    pub timing: Timed,
}

#[derive(Clone, Copy)]
pub enum Timed {
    Not,
    KernelUs(u64),
    BurstUs(u32),
}

pub fn client(pid: u32, user: &str, gib: u64, outstanding: Range<i64>) -> Client {
    let process = Process { mps_client: true, sampled_activity: None, ..of_user(pid, user, gib * 1_024, 0.0) };
    Client { process, has_shim: true, outstanding, held: 0..0, launches: 10, timing: Timed::Not }
}

impl Client {
    pub fn without_shim(self) -> Client {
        Client { has_shim: false, ..self }
    }

    pub fn report(&self, second: i64) -> LaunchReport {
        let tick = |index: i64| {
            let is_outstanding = self.outstanding.contains(&(2 * index));
            let mut tick = Tick {
                at_us: (second - 1) * 1_000_000 + (index + 1) * TICK_US,
                launches: if is_outstanding { self.launches } else { 0 },
                held_us: if self.held.contains(&(2 * index)) { TICK_US as u32 } else { 0 },
                is_outstanding: Some(is_outstanding),
                ..Tick::default()
            };
            match self.timing {
                Timed::KernelUs(us) if is_outstanding => tick.timing = Some(Timing { key: 1, duration_ns: us * 1_000 }),
                Timed::BurstUs(us) if is_outstanding => (tick.burst_us, tick.burst_launches) = (us, self.launches),
                _ => {}
            }
            tick
        };
        let ticks: Vec<Tick> = (0..TICKS_PER_SECOND).map(tick).collect();
        let launches = ticks.iter().map(|tick| u64::from(tick.launches)).sum();
        LaunchReport {
            process: self.process.id,
            sender: self.process.owner.clone(),
            device: "1".into(),
            uptime_ms: second * 1_000,
            launches,
            mix: if launches > 0 { vec![(1, launches)] } else { Vec::new() },
            ticks,
            holds: Vec::new(),
            is_paceable: true,
            is_last: false,
        }
    }
}

/// Returns a GPU that is busy whenever one of the clients has work outstanding.
pub fn layout(clients: &[Client]) -> Layout {
    let busy = (0..100).filter(|at| clients.iter().any(|client| client.outstanding.contains(at))).count();
    let processes = clients.iter().map(|client| client.process.clone()).collect();
    fixtures::whole(Some(busy as f64 / 100.0), fixtures::users(processes, Vec::new()))
}

pub fn gpu_seconds(part_ms: u64) -> f64 {
    (part_ms as f64 * 1e3 / PART_MS_PER_GPU_SECOND as f64).round() / 1e3
}

/// The node, and what it has put out since the last call of [`Run::measure`].
pub struct Run {
    pub node: Node,
    pub second: i64,
    pub spans: Vec<Span>,
    pub gains: Vec<LaunchGain>,
}

impl Run {
    pub fn new(config: &str) -> Run {
        let node = Node::new(Setup::new("n1", Config::parse(config).unwrap(), Now { wall: START, uptime_ms: 0 }));
        Run { node, second: 0, spans: Vec::new(), gains: Vec::new() }
    }

    pub fn step(&mut self, input: Input) {
        match self.node.step(input).observation {
            Some(Observation::Sample(sample)) => self.spans.extend(sample.span),
            Some(Observation::Launches(gain)) => self.gains.push(gain),
            Some(Observation::Summary(summary)) => self.gains.extend(summary.launch_gains),
            _ => {}
        }
    }

    /// Runs one second: a reading, then the reports that `reports` makes for that second, then a review.
    pub fn one_second(&mut self, layout: Layout, reports: impl FnOnce(i64) -> Vec<LaunchReport>) {
        self.second += 1;
        self.step(Input::Reading(
            fixtures::reading(self.second * 1_000, Some(self.second as u64 * 300_000), layout).into(),
        ));
        for report in reports(self.second) {
            self.step(Input::Launches(report.into()));
        }
        self.step(Input::Tick(self.second * 1_000));
    }

    pub fn run_on(&mut self, seconds: i64, layout: &Layout, clients: &[Client]) {
        for _ in 0..seconds {
            let shims = clients.iter().filter(|client| client.has_shim);
            self.one_second(layout.clone(), |second| shims.map(|client| client.report(second)).collect());
        }
    }

    pub fn run(&mut self, seconds: i64, clients: &[Client]) {
        self.run_on(seconds, &layout(clients), clients);
    }

    /// Lets the weights settle, and then runs for 100 s, so that GPU-seconds read as percentages.
    pub fn measure_on(&mut self, layout: &Layout, clients: &[Client]) -> &mut Run {
        self.run_on(10, layout, clients);
        self.spans.clear();
        self.gains.clear();
        self.run_on(100, layout, clients);
        assert!(self.spans.iter().all(|span| span.check().is_ok()));
        self
    }

    pub fn measure(&mut self, clients: &[Client]) -> &mut Run {
        self.measure_on(&layout(clients), clients)
    }

    /// Returns lines of "who GPU-seconds basis", for held time or else for a measure.
    pub fn booked(&self, measure: Option<Measure>) -> Vec<String> {
        let mut totals: BTreeMap<(&str, Basis), u64> = BTreeMap::new();
        for record in self.spans.iter().flat_map(|span| &span.records) {
            let tenant = record.holder.owner().and_then(|owner| owner.tenant.as_ref());
            let who = tenant.map_or(record.holder.state(), |tenant| &tenant.name);
            if let Some(figure) = measure.map_or(Some(record.held), |measure| record.figures[measure]) {
                *totals.entry((who, figure.basis)).or_default() += figure.amount;
            }
        }
        totals
            .into_iter()
            .map(|((who, basis), amount)| format!("{who} {} {}", gpu_seconds(amount), <&str>::from(basis)))
            .collect()
    }

    /// Returns each tenant's sum of one figure of the gains, where it is known.
    pub fn gained(&self, figure: impl Fn(&LaunchGain) -> Option<u64>) -> Vec<(&str, u64)> {
        let mut totals: BTreeMap<&str, u64> = BTreeMap::new();
        for gain in &self.gains {
            if let Some(amount) = figure(gain) {
                *totals.entry(&gain.owner.tenant.as_ref().unwrap().name).or_default() += amount;
            }
        }
        totals.into_iter().collect()
    }

    pub fn busy(&self) -> Vec<(&str, f64)> {
        self.gained(|gain| gain.busy).into_iter().map(|(tenant, amount)| (tenant, gpu_seconds(amount))).collect()
    }
}
