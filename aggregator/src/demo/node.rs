//! A simulated node's exporter: the production node and controller, on simulated devices.

use std::sync::Arc;

use gpuledger_exporter::enforce::SimulatedEnforcer;
use gpuledger_exporter::export::prometheus::{Metrics, Statuses};
use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::time::Now;
use gpuledger_node::step::{Flush, Review, Setup};
use gpuledger_node::{Input, Node, Output};
use gpuledger_service::config::{ConfigFile, LiveConfig};
use gpuledger_simulator::fleet;
use gpuledger_simulator::scenarios::unmodified::Meeting;

use super::readings::SimulatedDevice;

/// How much of an exporter runs.
pub(super) enum Mode {
    /// The node meters and detects.
    Meter,
    /// The controller runs too.
    Control,
    /// The devices have sensors too, and the node has metrics. Only a scrape shows those, so the past does without.
    Live(Box<Statuses>),
}

/// A node, its devices, and whatever its [`Mode`] adds.
pub(super) struct SimulatedNode {
    node: Node,
    devices: Vec<SimulatedDevice>,
    pub enforcer: Option<SimulatedEnforcer>,
    pub metrics: Option<Arc<Metrics>>,
    /// The uptime of the last sample.
    uptime_ms: i64,
}

impl SimulatedNode {
    pub fn new(simulated: &fleet::Node, booted: Timestamp, config: &Config, mode: Mode) -> Self {
        let version = Some(simulated.driver_version.clone());
        let facts = Arc::new(DeviceFacts { driver_version: version.clone(), ..DeviceFacts::default() });
        let new_device = |device: &fleet::Device| SimulatedDevice::new(device.clone(), facts.clone(), booted, config);

        let enforcer = SimulatedEnforcer::default();
        let has_control = !matches!(mode, Mode::Meter);
        let metrics = match mode {
            Mode::Live(statuses) => {
                let config = LiveConfig::fixed(ConfigFile { config: config.clone(), text: String::new() });
                Some(Arc::new(Metrics::new(config, Statuses { control: enforcer.status.clone(), ..*statuses })))
            }
            Mode::Meter | Mode::Control => None,
        };

        let mut node = Self {
            node: Node::new(Setup::new(&simulated.name, config.clone(), Now { wall: booted, uptime_ms: 0 })),
            devices: simulated.devices.iter().map(new_device).collect(),
            enforcer: has_control.then_some(enforcer),
            metrics,
            uptime_ms: 0,
        };
        let device_count = simulated.devices.len() as u32;
        node.step(Input::Driver(DriverState { version, device_count, simulated: true, ..DriverState::default() }));
        node
    }

    pub fn name(&self) -> &str {
        &self.node.origin().node
    }

    /// Steps the node. Its events are not logged, since they would drown the aggregator's.
    fn step(&mut self, input: Input) -> Output {
        let mut output = self.node.step(input);
        if let Some(metrics) = &self.metrics
            && let Some(observation) = output.observation.take()
        {
            metrics.record(observation, self.node.config());
        }
        output
    }

    /// Changes the sampling interval. The cluster must stay the same, or the node would flush.
    pub fn reconfigure(&mut self, config: &Config) {
        self.step(Input::Config { config: Box::new(config.clone()), uptime_ms: self.uptime_ms });
    }

    /// Goes on with the jobs and faults of `next`, which has the same devices.
    pub fn continue_with(&mut self, next: fleet::Node) {
        for (device, simulated) in self.devices.iter_mut().zip(next.devices) {
            device.continue_with(simulated, self.node.config());
        }
    }

    /// Starts the two unmodified jobs on the last GPU at `start`, which is the time of the last sample.
    pub fn start_meeting(&mut self, number: u32, start: Timestamp) {
        let tick_seconds = self.node.config().shim_tick().as_secs_f64();
        if let Some(device) = self.devices.last_mut() {
            device.meeting = Some(Meeting::new(number, start.0, tick_seconds));
        }
    }

    /// Reads every device at this uptime, and ticks.
    pub fn sample(&mut self, uptime_ms: i64) {
        self.uptime_ms = uptime_ms;
        for index in 0..self.devices.len() {
            let device = &mut self.devices[index];
            if let Some(enforcer) = &mut self.enforcer {
                device.launch_until(uptime_ms, enforcer);
            }
            let launches = device.play_meeting(uptime_ms, self.node.config());
            for input in device.inputs_until(uptime_ms, self.metrics.is_some()).into_iter().chain(launches) {
                self.step(input);
            }
        }
        if let Some(review) = self.step(Input::Tick(uptime_ms)).review {
            self.enforce(review);
        }
    }

    fn enforce(&mut self, review: Review) {
        let Some(enforcer) = &mut self.enforcer else { return };
        let Some(snapshot) = review.snapshot else { return };
        let config = self.node.config();
        let queued_ms = config.detect.window.as_millis() as i64;
        let update = enforcer.step(snapshot, review.now.wall, config, |owner| {
            for device in &mut self.devices {
                device.requeue(owner, queued_ms, config);
            }
        });
        let orders = enforcer.pace_orders();
        for device in &mut self.devices {
            device.pace(&orders);
        }
        self.step(Input::Control(update));
    }

    /// Has `write` store what has been booked and found since the last flush. The spans that it leaves in the flush
    /// are those that it could not store, and they go with the next.
    pub fn flush<E>(&mut self, write: impl FnOnce(&mut Flush) -> Result<(), E>) -> Result<(), E> {
        let Some(mut flush) = self.step(Input::Flush { uptime_ms: self.uptime_ms }).flush else { return Ok(()) };
        let written = write(&mut flush);
        self.step(Input::Spooled { unwritten: flush.spans });
        written
    }
}
