//! One thread for each device, so that a call that hangs stops only that device's readings.

use std::collections::BTreeMap;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_node::Input;
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::telemetry::Telemetry;
use gpuledger_service::threads::{Signal, lock};

use super::session::{Crew, Session};
use crate::collect::context::Context;
use crate::collect::dcgm_relay::Relay;
use crate::collect::feed::Event;
use crate::collect::nvml::{DeviceReader, WantedExtras};
use crate::collect::process::Resolver;
use crate::collect::vfio;
use crate::system::clock;

#[derive(Clone)]
pub(super) struct Sampler {
    pub context: Context,
    events: SyncSender<Event>,
    relay: Option<Arc<Relay>>,
    extras: WantedExtras,
    /// By index, what each device's thread read last before the driver was closed.
    last_readings: Arc<Mutex<BTreeMap<u32, Reading>>>,
}

impl Sampler {
    pub fn new(context: Context, events: SyncSender<Event>, relay: Option<Arc<Relay>>, extras: WantedExtras) -> Self {
        Self { context, events, relay, extras, last_readings: Arc::default() }
    }

    /// Returns whether anything still listens.
    pub fn send(&self, input: Input) -> bool {
        self.events.send(Event::Input(input)).is_ok()
    }

    pub fn until_next_beat(&self) -> Duration {
        clock::until_beat(self.context.config.get().config.meter.interval)
    }

    pub fn send_xids(&self, session: &Session, index: u32) {
        session.driver.take_xids(index).into_iter().for_each(|xid| _ = self.send(Input::Xid(xid)));
    }

    pub fn sample_gpu(&self, session: &Session, index: u32) {
        let resolver = Resolver::new(self.context.proc_root.clone(), self.context.config.clone());
        let (known, sys_root) = (session.identity(index), self.context.sys_root.clone());
        let mut reader = DeviceReader::new(&session.driver, index, known, resolver, sys_root, self.extras.clone());
        self.repeat(&session.closing, |config| {
            self.send_xids(session, index);
            let began = std::time::Instant::now();
            let (mut reading, faults) = reader.read(&config.meter);
            tracing::debug!(gpu = index, whole = reading.is_some(), took = ?began.elapsed(), ?faults, "read");
            session.note(index, reading.as_ref(), &reader);
            if let Some(reading) = reading.as_ref().filter(|_| session.closing.wait(Duration::ZERO)) {
                lock(&self.last_readings).insert(index, reading.clone());
            }
            if let Some((relay, reading)) = self.relay.as_ref().zip(reading.as_mut()) {
                relay.fill_in(reading);
            }
            let faults = (!faults.is_empty()).then_some(Input::Faults { index, faults });
            faults.into_iter().chain(reading.map(|own| Input::Reading(Box::new(own)))).all(|input| self.send(input))
        });
    }

    /// Sends each device's last layout again, with nothing known of its use, so that claims on it are still booked.
    pub fn repeat_layouts(&self) {
        let readings = lock(&self.last_readings).clone();
        for mut reading in readings.into_values() {
            let Some(board) = &mut reading.board else { continue };
            board.energy_mj = None;
            board.power_mw = None;
            board.layout.forget_use();
            reading.uptime_ms = clock::uptime_ms();
            reading.telemetry = Telemetry { driver_released: true, ..Telemetry::default() };
            self.send(Input::Reading(Box::new(reading)));
        }
    }

    pub fn forget_layouts(&self) {
        lock(&self.last_readings).clear();
    }

    /// Any of the GPUs at `addresses` may be bound to vfio, or given back to NVIDIA's driver, at any time.
    pub fn sample_passthrough(&self, addresses: &[String], crew: &Crew, stopping: &Signal) {
        let sys_root = &self.context.sys_root;
        let mut with_nvidia = vfio::with_nvidia(sys_root, addresses);
        self.repeat(stopping, |_| {
            let earlier = std::mem::replace(&mut with_nvidia, vfio::with_nvidia(sys_root, addresses));
            if with_nvidia.iter().any(|address| !earlier.contains(address)) {
                crew.note_new_gpu();
            }
            let others: Vec<String> = addresses.iter().filter(|own| !with_nvidia.contains(own)).cloned().collect();
            self.events.send(Event::Passthrough(vfio::bound(sys_root, &others), clock::uptime_ms())).is_ok()
        });
    }

    /// Samples until `stopping` is raised, and once more then, so that the last interval is counted.
    fn repeat(&self, stopping: &Signal, mut sample: impl FnMut(&Config) -> bool) {
        let mut last = false;
        while sample(&self.context.config.get().config) && !last {
            last = stopping.wait(self.until_next_beat());
        }
    }
}
