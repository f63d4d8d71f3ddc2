//! The figures that a scrape sees. They are a view for Prometheus, and never the source of a bill.

pub mod catalogue;
mod declare;
mod device;
mod scrape;

use std::collections::BTreeMap;
use std::sync::Mutex;

use gpuledger_model::config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::span::Span;

pub use self::declare::Metric;
use self::device::DeviceTotals;
use crate::gpu::{Driver, Fault};
use crate::reading::Reading;
use crate::signal::lock;
use crate::spool::SpoolStatus;
use crate::{clock, meter};

#[derive(Debug)]
pub struct Metrics {
    driver_version: String,
    simulated: bool,
    device_count: u32,
    /// A reading older than this no longer says how things are.
    stale_ms: i64,
    expiry_ms: i64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    devices: BTreeMap<GpuUuid, DeviceTotals>,
    faults: BTreeMap<Fault, u64>,
    deliveries: BTreeMap<&'static str, u64>,
    spool: SpoolStatus,
    spool_errors: u64,
    clock_skew_ms: i64,
}

impl Metrics {
    pub(crate) fn new(settings: &config::Meter, driver: &Driver) -> Self {
        Self {
            driver_version: driver.version.clone().unwrap_or_default(),
            simulated: driver.simulated,
            device_count: driver.device_count,
            stale_ms: meter::gap_ms(settings),
            expiry_ms: settings.series_expiry.as_millis() as i64,
            state: Mutex::default(),
        }
    }

    pub(crate) fn record(&self, reading: &Reading, span: Option<&Span>) {
        let mut state = lock(&self.state);
        let totals = state.devices.entry(reading.device.uuid.clone());
        totals.or_insert_with(|| DeviceTotals::new(reading.device.clone())).record(reading, span, self.expiry_ms);
    }

    pub(crate) fn count_faults(&self, faults: &[Fault]) {
        for &fault in faults {
            *lock(&self.state).faults.entry(fault).or_default() += 1;
        }
    }

    pub(crate) fn count_delivery(&self, outcome: &'static str) {
        *lock(&self.state).deliveries.entry(outcome).or_default() += 1;
    }

    pub(crate) fn count_spool_error(&self) {
        lock(&self.state).spool_errors += 1;
    }

    pub(crate) fn set_spool(&self, status: SpoolStatus) {
        lock(&self.state).spool = status;
    }

    pub(crate) fn set_clock_skew(&self, skew_ms: i64) {
        lock(&self.state).clock_skew_ms = skew_ms;
    }

    pub(crate) fn pending_batches(&self) -> usize {
        lock(&self.state).spool.pending_batches
    }

    /// How many devices have a recent reading, and how many the driver has.
    pub(crate) fn fresh_devices(&self) -> (usize, u32) {
        let now_ms = clock::uptime_ms();
        (lock(&self.state).devices.values().filter(|totals| self.is_fresh(totals, now_ms)).count(), self.device_count)
    }

    fn is_fresh(&self, totals: &DeviceTotals, now_ms: i64) -> bool {
        now_ms - totals.read_at_ms <= self.stale_ms
    }
}
