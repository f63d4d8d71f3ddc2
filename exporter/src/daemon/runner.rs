//! Steps the node, and takes care of the two things that every command wants of an output: the log and the metrics.

use std::sync::Arc;

use gpuledger_model::finding::Finding;
use gpuledger_model::text::printable;
use gpuledger_model::usage::span::{Device, Span};
use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::telemetry::{Sensor, xid_meaning};
use gpuledger_node::step::{Event, Setup, XidHit};
use gpuledger_node::{Input, Node, Output};
use gpuledger_service::config::{ConfigFile, LiveConfig};

use crate::collect::context::Context;
use crate::export::prometheus::{DeviceView, HealthReport, Metrics, Statuses};

/// A node, with the metrics that its outputs add up to.
pub struct Runner {
    node: Node,
    pub(super) metrics: Arc<Metrics>,
}

/// What `top` shows of a device. The sensors are `None` once its last reading is old.
pub struct DeviceSummary {
    pub device: Device,
    pub index: Option<u32>,
    pub is_lost: bool,
    pub is_silent: bool,
    pub watts: Option<f64>,
    pub celsius: Option<f64>,
    pub last_xid: Option<u32>,
}

impl Runner {
    pub(super) fn new(setup: Setup, metrics: Arc<Metrics>) -> Runner {
        Runner { node: Node::new(setup), metrics }
    }

    /// Makes a runner for a command that samples this machine and stores nothing.
    pub fn for_this_machine(setup: Setup, context: &Context, has_driver: bool) -> Runner {
        let statuses = Statuses::for_this_machine(context, has_driver);
        Runner::new(setup, Arc::new(Metrics::new(context.config.clone(), statuses)))
    }

    /// Makes a runner for inputs that come from another machine, or another time.
    pub fn for_recording(setup: Setup) -> Runner {
        let config = LiveConfig::fixed(ConfigFile { config: setup.config.clone(), text: String::new() });
        Runner::new(setup, Arc::new(Metrics::new(config, Statuses::default())))
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Steps the node. What is left of the output is what the caller must do.
    pub fn step(&mut self, input: Input) -> Output {
        self.step_and_inspect(input, |_| {})
    }

    /// Steps the node, and shows the caller any time that the step has booked.
    pub fn step_and_inspect(&mut self, input: Input, inspect: impl FnOnce(&Span)) -> Output {
        let mut output = self.node.step(input);
        if let Some(span) = output.span() {
            inspect(span);
        }
        if let Some(observation) = output.observation.take() {
            self.metrics.record(observation, self.node.config());
        }
        for event in output.events.drain(..) {
            log(event);
        }
        output
    }

    pub fn driver(&self) -> DriverState {
        self.metrics.driver()
    }

    /// Returns the findings that were open at the last review.
    pub fn open_findings(&self) -> Vec<Finding> {
        self.metrics.findings()
    }

    /// Returns what `/health` would say at this uptime.
    pub fn health(&self, now_ms: i64) -> HealthReport {
        self.metrics.health(now_ms)
    }

    /// Returns the devices in the order of their indexes.
    pub fn devices(&self, now_ms: i64) -> Vec<DeviceSummary> {
        self.metrics.with_devices(now_ms, |devices| devices.iter().map(summarize).collect())
    }
}

fn summarize(view: &DeviceView) -> DeviceSummary {
    let DeviceView { latest, fresh, xids } = view;
    let sensor = |sensor| if *fresh { latest.telemetry.board.get(&sensor).copied() } else { None };
    DeviceSummary {
        device: latest.device.clone(),
        index: latest.facts.index,
        is_lost: latest.lost,
        is_silent: !fresh,
        watts: sensor(Sensor::Power),
        celsius: sensor(Sensor::Temperature),
        last_xid: xids.and_then(|log| log.recent.back()).map(|&(code, ..)| code),
    }
}

fn log(event: Event) {
    match event {
        Event::FindingRaised(finding) => {
            tracing::info!("finding {} ({}): {}", finding.id, finding.kind, printable(&finding.summary));
        }
        Event::Xid(XidHit { xid, tenants, .. }) => {
            let tenants: Vec<String> = tenants.into_iter().collect();
            let tenants = printable(&tenants.join(", "));
            tracing::warn!(gpu_uuid = %xid.gpu, xid = xid.code, tenants, "XID {}: {}", xid.code, xid_meaning(xid.code));
        }
        Event::DatesMoved(since) => {
            tracing::warn!("the wall clock moved by more than a day; records are now dated from {since}");
        }
        Event::ClockSkewed(skew_ms) => {
            let seconds = skew_ms / 1_000;
            tracing::warn!("the wall clock is {seconds:+} s from the records' dates; durations are not affected");
        }
        Event::Problem(problem) => tracing::warn!("{}", printable(&problem)),
    }
}
