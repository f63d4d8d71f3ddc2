//! One thread for each device, so that a call that hangs stops only that device's readings.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use gpuledger_model::config::Config;

use crate::books::Event;
use crate::gpu::{DeviceReader, Driver};
use crate::metrics::Metrics;
use crate::signal::Signal;
use crate::workload::Resolver;
use crate::workload::sources::Context;
use crate::{clock, meter, passthrough};

#[derive(Clone)]
pub struct Sampler {
    pub context: Context,
    pub metrics: Arc<Metrics>,
    pub events: SyncSender<Event>,
    pub stopping: Arc<Signal>,
}

impl Sampler {
    pub fn sample_gpu(&self, driver: &Driver, index: u32) {
        let resolver = Resolver::new(self.context.proc_root.clone(), self.context.config.clone());
        let mut reader = DeviceReader::new(driver, index, resolver, self.context.sys_root.clone());
        self.repeat(|config| {
            let (reading, faults) = reader.read(meter::gap_ms(&config.meter));
            self.metrics.count_faults(&faults);
            reading.map(Event::Reading)
        });
    }

    /// Any of the GPUs at `addresses` may be bound to vfio at any time.
    pub fn sample_passthrough(&self, addresses: &[String]) {
        self.repeat(|_| {
            Some(Event::Passthrough(passthrough::bound(&self.context.sys_root, addresses), clock::uptime_ms()))
        });
    }

    /// Samples until `stopping` is raised, and once more then, so that the last interval is counted.
    fn repeat(&self, mut sample: impl FnMut(&Config) -> Option<Event>) {
        let (first_ms, mut last) = (clock::uptime_ms(), false);
        loop {
            let file = self.context.config.get();
            let (event, ended_ms) = (sample(&file.config), clock::uptime_ms());
            if event.is_some_and(|event| self.events.send(event).is_err()) || last {
                return;
            }
            let interval_ms = file.config.meter.interval.as_millis() as i64;
            let next_ms = ended_ms + interval_ms - (ended_ms - first_ms) % interval_ms;
            last = self.stopping.wait(clock::until(next_ms));
        }
    }
}
