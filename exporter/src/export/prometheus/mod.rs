//! The figures that a scrape sees. They are a view for Prometheus, and never the source of a bill.

mod bound;
pub mod catalogue;
mod control;
mod device;
#[cfg(test)]
pub(crate) mod fixture;
mod hardware;
mod holders;
mod latest;
mod page;
mod progress;
mod scrape;
mod status;
#[cfg(test)]
mod tests;
mod workload;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use gpuledger_model::config;
use gpuledger_model::finding::Finding;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::report::DeviceReport;
use gpuledger_node::attribute::inventory::{DeviceState, takes_place_of};
use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::fault::{Fault, FaultKind};
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::telemetry::Xid;
use gpuledger_node::input::time::gap_ms;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::lock;

use self::device::DeviceTotals;
pub use self::latest::{Latest, Tenancy, XidLog};
pub use self::page::Page;
pub use self::status::Status;
use crate::collect::context::Context;
use crate::collect::host;
use crate::delivery::spool::SpoolStatus;
use crate::system::health::Health;

#[derive(Debug)]
pub struct Metrics {
    in_host_pid_namespace: Option<bool>,
    pub(crate) config: Arc<LiveConfig>,
    pub(crate) health: Arc<Health>,
    pub(crate) progress: progress::Progress,
    pub(crate) control: control::Control,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    driver: DriverState,
    /// How many of the driver's devices vfio has taken since it was opened.
    moved_to_vfio: usize,
    devices: BTreeMap<GpuUuid, DeviceTotals>,
    xids: BTreeMap<GpuUuid, XidLog>,
    faults: BTreeMap<(Cow<'static, str>, FaultKind), u64>,
    deliveries: BTreeMap<&'static str, u64>,
    otlp_exports: BTreeMap<&'static str, u64>,
    dropped_series: usize,
    spool: SpoolStatus,
    spool_errors: u64,
    clock_skew_ms: i64,
    findings: Vec<Finding>,
    topology: Vec<DeviceReport>,
    unplaced_claims: usize,
}

/// A device that has a recent reading, or is known and has none.
pub struct DeviceView<'a> {
    pub latest: &'a Latest,
    pub fresh: bool,
    pub xids: Option<&'a XidLog>,
}

impl Metrics {
    /// For inputs that do not come from this machine.
    pub fn new(config: Arc<LiveConfig>) -> Self {
        let (health, progress, control, state) = Default::default();
        Self { in_host_pid_namespace: None, config, health, progress, control, state }
    }

    pub(crate) fn of_host(context: &Context, has_driver: bool) -> Self {
        // Without a driver there are no processes to be hidden.
        let in_host_pid_namespace = host::in_host_pid_namespace().filter(|_| has_driver);
        Self { in_host_pid_namespace, health: context.health.clone(), ..Self::new(context.config.clone()) }
    }

    pub(crate) fn set_driver(&self, driver: DriverState) {
        let mut state = lock(&self.state);
        if driver.reopenings > state.driver.reopenings {
            state.moved_to_vfio = 0;
        }
        state.driver = driver;
    }

    /// `device` is the inventory's, which has taken the reading in.
    pub(crate) fn record(&self, reading: Reading, device: &DeviceState, span: Option<&Span>, settings: &config::Meter) {
        let State { devices, xids, driver, dropped_series, moved_to_vfio, .. } = &mut *lock(&self.state);
        let uuid = reading.device.uuid.clone();
        if !devices.contains_key(&uuid) {
            let replaced = |_: &GpuUuid, own: &mut DeviceTotals| takes_place_of(&reading.facts, &own.latest.facts);
            devices.extract_if(.., replaced).for_each(|(uuid, _)| drop(xids.remove(&uuid)));
        }
        let most = settings.max_series
            / (devices.len() + usize::from(!devices.contains_key(&uuid))).max(driver.device_count as usize);
        let totals = devices.entry(uuid).or_insert_with(|| DeviceTotals::new(reading.device.clone()));
        *moved_to_vfio += usize::from(totals.latest.facts.index.is_some() && reading.facts.is_passed_through());
        totals.latest.update(reading, device, gap_ms(settings));
        totals.bound.most = most;
        span.iter().for_each(|span| totals.record(span, settings));
        *dropped_series += std::mem::take(&mut totals.bound.dropped);
    }

    /// Returns false for a repeat, of which a storm has thousands.
    pub(crate) fn count_xid(&self, xid: &Xid, at: Timestamp, tenants: &BTreeSet<String>) -> bool {
        let mut state = lock(&self.state);
        if let Some(totals) = state.devices.get_mut(&xid.gpu) {
            tenants.iter().for_each(|name| totals.count_xid(name, xid.code));
            totals.trim_workloads();
        }
        state.xids.entry(xid.gpu.clone()).or_default().add(xid, at)
    }

    pub(crate) fn count_faults(&self, faults: Vec<Fault>) {
        for Fault { reading, kind, .. } in faults {
            *lock(&self.state).faults.entry((reading, kind)).or_default() += 1;
        }
    }

    pub(crate) fn count_dropped_series(&self, count: usize) {
        lock(&self.state).dropped_series += count;
    }

    pub(crate) fn count_otlp_export(&self, outcome: &'static str) {
        *lock(&self.state).otlp_exports.entry(outcome).or_default() += 1;
    }

    /// The devices are in the order of their indexes. Metering waits while `look` runs.
    pub fn with_devices<T>(&self, now_ms: i64, look: impl FnOnce(&[DeviceView]) -> T) -> T {
        let (state, since_ms) = (lock(&self.state), self.fresh_since_ms(now_ms));
        let latest = state.devices.values().map(|totals| &totals.latest);
        let view = |latest| DeviceView {
            latest,
            fresh: latest.read_at_ms >= since_ms,
            xids: state.xids.get(&latest.device.uuid),
        };
        let mut devices: Vec<DeviceView> = latest.map(view).collect();
        devices.sort_by_key(|own| own.latest.facts.index);
        look(&devices)
    }

    pub fn driver(&self) -> DriverState {
        lock(&self.state).driver.clone()
    }

    pub fn count_delivery(&self, outcome: &'static str) {
        *lock(&self.state).deliveries.entry(outcome).or_default() += 1;
    }

    pub(crate) fn count_spool_error(&self) {
        lock(&self.state).spool_errors += 1;
    }

    pub fn set_spool(&self, status: SpoolStatus) {
        lock(&self.state).spool = status;
    }

    pub(crate) fn set_clock_skew(&self, skew_ms: i64) {
        lock(&self.state).clock_skew_ms = skew_ms;
    }

    pub(crate) fn set_review(
        &self,
        findings: Vec<Finding>,
        topology: Option<Vec<DeviceReport>>,
        unplaced_claims: usize,
    ) {
        let mut state = lock(&self.state);
        (state.findings, state.unplaced_claims) = (findings, unplaced_claims);
        topology.into_iter().for_each(|changed| state.topology = changed);
    }

    /// Those that stand.
    pub fn findings(&self) -> Vec<Finding> {
        lock(&self.state).findings.clone()
    }

    pub(crate) fn pending_batches(&self) -> usize {
        lock(&self.state).spool.pending_batches
    }
}
