//! A simulated node's exporter: the production pipeline and control loop, on simulated devices.

use std::sync::Arc;

use gpuledger_exporter::daemon::pipeline::Pipeline;
use gpuledger_exporter::enforce::Rehearsal;
use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::{Span, SpanSet};
use gpuledger_model::wire::report::{DeviceFacts, NodeReport};
use gpuledger_node::Input;
use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::time::Now;
use gpuledger_node::meter::Meter;
use gpuledger_simulator::fleet::Node;

use super::readings::SimulatedDevice;

/// How much of an exporter runs. Each has what those before it have.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Extent {
    Meter,
    Control,
    /// Only a scrape shows them, so the past does without.
    Sensors,
}

pub(super) struct SimulatedNode {
    pub pipeline: Pipeline,
    pub control: Rehearsal,
    /// Of the last sample.
    pub uptime_ms: i64,
    extent: Extent,
    devices: Vec<SimulatedDevice>,
    open: SpanSet,
}

impl SimulatedNode {
    pub fn new(node: &Node, booted: Timestamp, config: &Config, extent: Extent) -> Self {
        let meter = Meter::new(config.meter.clone(), None, Now { wall: booted, uptime_ms: 0 });
        let mut pipeline = Pipeline::detached(meter, &node.name, config);
        let (version, device_count) = (Some(node.driver_version.clone()), node.devices.len() as u32);
        let facts = Arc::new(DeviceFacts { driver_version: version.clone(), ..DeviceFacts::default() });
        let driver = DriverState { version, device_count, simulated: true, ..DriverState::default() };
        pipeline.take(Input::Driver(driver), config);
        let devices =
            node.devices.iter().map(|own| SimulatedDevice::new(own.clone(), facts.clone(), booted, config)).collect();
        Self { pipeline, control: Rehearsal::default(), uptime_ms: 0, extent, devices, open: SpanSet::default() }
    }

    /// Goes on with the jobs and faults of `node`, which has the same devices.
    pub fn follow(&mut self, node: Node, config: &Config) {
        self.devices.iter_mut().zip(node.devices).for_each(|(own, device)| own.follow(device, config));
    }

    pub fn sample(&mut self, uptime_ms: i64, config: &Config) {
        let Self { pipeline, control, devices, open, extent, .. } = self;
        for device in devices.iter_mut() {
            if *extent >= Extent::Control {
                device.launch_until(uptime_ms, control);
            }
            for xid in device.xids_until(uptime_ms) {
                pipeline.take(Input::Xid(xid), config);
            }
            let (reading, reports) = device.read(uptime_ms, *extent >= Extent::Sensors);
            open.extend(reading.and_then(|reading| pipeline.take(Input::Reading(reading.into()), config)));
            reports.into_iter().for_each(|said| pipeline.take_progress(said, config));
        }
        if pipeline.review_if_due(config, uptime_ms) && *extent >= Extent::Control {
            let away_ms = config.detect.window.as_millis() as i64;
            control.turn(pipeline, config, uptime_ms, |owner| {
                devices.iter_mut().for_each(|device| device.requeue(owner, away_ms, config));
            });
        }
        self.uptime_ms = uptime_ms;
    }

    /// What has been booked and found since the last flush.
    pub fn flush(&mut self, config: &Config) -> (Vec<Span>, NodeReport) {
        let (at, goodput) = (self.pipeline.now(self.uptime_ms), self.pipeline.goodput.take_entries());
        let report = self.pipeline.oversight.report(config, Vec::new(), goodput, at);
        self.pipeline.oversight.reported();
        (self.open.take(), report)
    }
}
