//! The figures that a scrape sees. They are a view for Prometheus, and never the source of a bill.
//!
//! They have two sources. Each step of the node may return an [`Observation`], such as the time that one reading has
//! booked, and [`Metrics::record`] adds it to running totals in place. The other layers each publish a status, and a
//! scrape reads those through [`Statuses`]. No layer calls into this module.

pub mod catalogue;
mod control;
mod device;
#[cfg(test)]
pub(crate) mod fixture;
mod goodput;
mod hardware;
mod health;
mod latest;
mod launches;
mod page;
mod scrape;
mod series_limit;
mod statuses;
#[cfg(test)]
mod tests;
mod totals;
mod usage;
mod workload;

use std::sync::{Arc, Mutex};

use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::time::gap_ms;
use gpuledger_node::step::Observation;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::lock;

use self::device::DeviceTotals;
pub use self::health::HealthReport;
pub use self::latest::{Latest, XidLog};
pub use self::page::Page;
pub use self::statuses::{OtlpStatus, Statuses};
use self::totals::Totals;

/// All that the exporter shows of itself and of its node.
#[derive(Debug)]
pub struct Metrics {
    pub(crate) config: Arc<LiveConfig>,
    pub statuses: Statuses,
    totals: Mutex<Totals>,
}

/// One device, as the DCGM series, OTLP and `top` see it.
pub struct DeviceView<'a> {
    pub latest: &'a Latest,
    /// Its last reading is recent enough to say how things are now.
    pub fresh: bool,
    pub xids: Option<&'a XidLog>,
}

impl Metrics {
    pub fn new(config: Arc<LiveConfig>, statuses: Statuses) -> Self {
        Self { config, statuses, totals: Mutex::default() }
    }

    /// Adds what a step has returned. `config` is the one that the node took the step under.
    pub fn record(&self, observation: Observation, config: &Config) {
        lock(&self.totals).add(observation, config);
    }

    /// Shows `inspect` the devices, in the order of their indexes. Metering waits while it runs.
    pub fn with_devices<T>(&self, now_ms: i64, inspect: impl FnOnce(&[DeviceView]) -> T) -> T {
        let fresh_since_ms = self.fresh_since_ms(now_ms);
        let totals = lock(&self.totals);
        let mut devices = Vec::with_capacity(totals.devices.len());
        for (uuid, DeviceTotals { latest, .. }) in &totals.devices {
            devices.push(DeviceView {
                latest,
                fresh: latest.read_at_ms >= fresh_since_ms,
                xids: totals.xids.get(uuid),
            });
        }
        devices.sort_by_key(|device| device.latest.facts.index);
        inspect(&devices)
    }

    pub fn driver(&self) -> DriverState {
        lock(&self.totals).driver.clone()
    }

    /// Returns the findings that were open at the last review.
    pub fn findings(&self) -> Vec<Finding> {
        lock(&self.totals).findings.clone()
    }

    /// Returns the uptime of the oldest reading that still says how things are.
    fn fresh_since_ms(&self, now_ms: i64) -> i64 {
        now_ms - gap_ms(&self.config.get().config.meter)
    }
}
