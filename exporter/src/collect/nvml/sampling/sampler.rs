//! The loops that the sampling threads run: one for each device, and one for the GPUs that are bound to vfio.

use std::collections::BTreeMap;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_node::Input;
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::telemetry::Telemetry;
use gpuledger_service::threads::{Signal, lock};

use super::session::{SamplerPool, Session};
use crate::collect::context::Context;
use crate::collect::dcgm_relay::Relay;
use crate::collect::feed::Event;
use crate::collect::nvml::{DeviceReader, WantedExtras};
use crate::collect::process::Resolver;
use crate::collect::vfio;
use crate::system::clock;

/// What every sampling thread needs. Each thread has a clone.
#[derive(Clone)]
pub(super) struct Sampler {
    pub context: Context,
    events: SyncSender<Event>,
    relay: Option<Arc<Relay>>,
    extras: WantedExtras,
    /// The last reading of each device before the driver was closed, by the device's index.
    last_readings: Arc<Mutex<BTreeMap<u32, Reading>>>,
}

impl Sampler {
    pub fn new(context: Context, events: SyncSender<Event>, relay: Option<Arc<Relay>>, extras: WantedExtras) -> Self {
        Self { context, events, relay, extras, last_readings: Arc::default() }
    }

    /// Returns whether the feed still exists.
    pub fn send(&self, input: Input) -> bool {
        self.events.send(Event::Input(input)).is_ok()
    }

    pub fn until_next_tick(&self) -> Duration {
        clock::until_next_tick(self.context.config.get().config.meter.interval)
    }

    pub fn send_xids(&self, session: &Session, index: u32) {
        for xid in session.driver.take_xids(index) {
            self.send(Input::Xid(xid));
        }
    }

    /// Reads one device once per interval, until the session closes.
    pub fn sample_gpu(&self, session: &Session, index: u32) {
        let resolver = Resolver::new(self.context.proc_root.clone(), self.context.config.clone());
        let known = session.identity(index);
        let sys_root = self.context.sys_root.clone();
        let mut reader = DeviceReader::new(&session.driver, index, known, resolver, sys_root, self.extras.clone());
        self.repeat(&session.closing, |config| {
            self.send_xids(session, index);
            let began = std::time::Instant::now();
            let (mut reading, faults) = reader.read(&config.meter);
            tracing::debug!(gpu = index, whole = reading.is_some(), took = ?began.elapsed(), ?faults, "read");
            session.update_status(index, reading.as_ref(), &reader);
            if let Some(reading) = &mut reading {
                let is_closing = session.closing.wait(Duration::ZERO);
                if is_closing {
                    lock(&self.last_readings).insert(index, reading.clone());
                }
                if let Some(relay) = &self.relay {
                    relay.fill_in(reading);
                }
            }

            if !faults.is_empty() && !self.send(Input::Faults { index, faults }) {
                return false;
            }
            reading.is_none_or(|reading| self.send(Input::Reading(Box::new(reading))))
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

    /// Reports once per interval which of the GPUs at `addresses` are bound to vfio. Any of them may be bound to vfio,
    /// or given back to NVIDIA's driver, at any time.
    pub fn sample_passthrough(&self, addresses: &[String], pool: &SamplerPool, stopping: &Signal) {
        let sys_root = &self.context.sys_root;
        let mut with_nvidia = vfio::with_nvidia(sys_root, addresses);
        self.repeat(stopping, |_| {
            let earlier = std::mem::replace(&mut with_nvidia, vfio::with_nvidia(sys_root, addresses));
            if with_nvidia.iter().any(|address| !earlier.contains(address)) {
                pool.note_new_gpu();
            }
            let others: Vec<String> =
                addresses.iter().filter(|address| !with_nvidia.contains(address)).cloned().collect();
            self.events.send(Event::Passthrough(vfio::bound(sys_root, &others), clock::uptime_ms())).is_ok()
        });
    }

    /// Calls `sample` once per interval until it returns false or `stopping` is raised. A stop is followed by one more
    /// call, so that the last interval is counted.
    fn repeat(&self, stopping: &Signal, mut sample: impl FnMut(&Config) -> bool) {
        let mut is_last = false;
        while sample(&self.context.config.get().config) && !is_last {
            is_last = stopping.wait(self.until_next_tick());
        }
    }
}
