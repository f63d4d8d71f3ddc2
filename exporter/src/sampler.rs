//! One thread for each device, so that a call that hangs stops only that device's readings.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use gpuledger_model::config::Config;

use crate::books::Event;
use crate::gpu::{DeviceReader, Driver};
use crate::metrics::Metrics;
use crate::signal::Signal;
use crate::workload::Resolver;
use crate::{clock, meter};

#[derive(Clone)]
pub struct Sampler {
    pub driver: Arc<Driver>,
    pub config: Arc<Config>,
    pub proc_root: PathBuf,
    pub metrics: Arc<Metrics>,
    pub events: SyncSender<Event>,
    pub stopping: Arc<Signal>,
}

impl Sampler {
    /// Samples until `stopping` is raised, and once more then, so that the last interval is counted.
    pub fn run(self, index: u32) {
        let mut reader = DeviceReader::new(&self.driver, index, Resolver::new(self.proc_root, self.config.clone()));
        let interval_ms = self.config.meter.interval.as_millis() as i64;
        let mut last = false;
        let first_ms = clock::uptime_ms();
        loop {
            let (reading, faults) = reader.read(meter::gap_ms(&self.config.meter));
            self.metrics.count_faults(&faults);
            let ended_ms = clock::uptime_ms();
            if reading.is_some_and(|reading| self.events.send(Event::Reading(reading)).is_err()) || last {
                return;
            }
            let next_ms = ended_ms + interval_ms - (ended_ms - first_ms) % interval_ms;
            last = self.stopping.wait(clock::until(next_ms));
        }
    }
}
