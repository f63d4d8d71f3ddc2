//! The figures that a scrape sees. They are a view for Prometheus, and never the source of a bill.

pub mod catalogue;
mod declare;
mod device;
mod holders;
mod scrape;
mod workload;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use gpuledger_model::finding::Finding;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::node::DeviceReport;
use gpuledger_model::span::Span;

pub use self::declare::Metric;
use self::device::DeviceTotals;
pub use self::holders::encode_findings;
use crate::gpu::{Driver, Fault};
use crate::reading::Reading;
use crate::reload::LiveConfig;
use crate::signal::lock;
use crate::spool::SpoolStatus;
use crate::workload::health::Health;
use crate::workload::sources::Context;
use crate::{clock, host, meter};

#[derive(Debug)]
pub struct Metrics {
    driver_version: String,
    simulated: bool,
    device_count: u32,
    in_host_pid_namespace: Option<bool>,
    config: Arc<LiveConfig>,
    health: Arc<Health>,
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
    findings: Vec<Finding>,
    topology: Vec<DeviceReport>,
    unplaced_claims: usize,
}

impl Metrics {
    pub(crate) fn new(context: &Context, driver: Option<&Driver>) -> Self {
        Self {
            driver_version: driver.and_then(|driver| driver.version.clone()).unwrap_or_default(),
            simulated: driver.is_some_and(|driver| driver.simulated),
            device_count: driver.map_or(0, |driver| driver.device_count),
            // Without a driver there are no processes to be hidden.
            in_host_pid_namespace: driver.and(host::in_host_pid_namespace()),
            config: context.config.clone(),
            health: context.health.clone(),
            state: Mutex::default(),
        }
    }

    pub(crate) fn record(&self, reading: &Reading, span: Option<&Span>) {
        let mut state = lock(&self.state);
        let totals = state.devices.entry(reading.device.uuid.clone());
        totals.or_insert_with(|| DeviceTotals::new(reading.device.clone())).record(
            reading,
            span,
            &self.config.get().config.meter,
        );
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

    pub(crate) fn set_review(&self, findings: Vec<Finding>, topology: Vec<DeviceReport>, unplaced_claims: usize) {
        let mut state = lock(&self.state);
        (state.findings, state.topology, state.unplaced_claims) = (findings, topology, unplaced_claims);
    }

    /// Those that stand.
    pub fn findings(&self) -> Vec<Finding> {
        lock(&self.state).findings.clone()
    }

    /// What is wrong with the exporter's own set-up and sources, in words.
    pub(crate) fn problems(&self) -> Vec<String> {
        let outside = (self.in_host_pid_namespace == Some(false)).then_some(host::OUTSIDE_HOST_PID_NAMESPACE);
        let refused = self.config.was_refused().then_some("its configuration was refused at the last reload");
        outside.into_iter().chain(refused).map(str::to_owned).chain(self.health.problems()).collect()
    }

    pub(crate) fn pending_batches(&self) -> usize {
        lock(&self.state).spool.pending_batches
    }

    /// How many devices have a recent reading, and how many there are.
    pub(crate) fn fresh_devices(&self) -> (usize, usize) {
        let (state, now_ms) = (lock(&self.state), clock::uptime_ms());
        let fresh = state.devices.values().filter(|totals| self.is_fresh(totals, now_ms)).count();
        (fresh, state.devices.len().max(self.device_count as usize))
    }

    /// An older reading no longer says how things are.
    fn is_fresh(&self, totals: &DeviceTotals, now_ms: i64) -> bool {
        now_ms - totals.read_at_ms <= meter::gap_ms(&self.config.get().config.meter)
    }
}
