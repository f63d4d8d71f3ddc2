//! Writes all the series, in their order on the page. The series on the exporter itself are encoded here too.

use std::fmt;

use gpuledger_model::finding::Finding;
use gpuledger_service::metrics::{Sink, encode_findings};
use gpuledger_service::threads::lock;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use strum::VariantArray;

use super::catalogue::*;
use super::device::DeviceTotals;
use super::health::Condition;
use super::totals::Totals;
use super::{Latest, Metrics, control, hardware, launches, statuses, usage};
use crate::system::clock;

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.write(&mut encoder, clock::uptime_ms())
    }
}

impl Metrics {
    /// Writes every series as it stands at this uptime.
    pub fn write(&self, sink: &mut impl Sink, now_ms: i64) -> fmt::Result {
        self.write_changing(sink, now_ms)?;
        self.with_fresh_devices(now_ms, |devices| hardware::encode_steady(sink, devices))
    }

    /// Shows `inspect` the devices whose last readings still say how things are.
    pub(super) fn with_fresh_devices<T>(&self, now_ms: i64, inspect: impl FnOnce(&[&Latest]) -> T) -> T {
        let fresh_since_ms = self.fresh_since_ms(now_ms);
        inspect(&fresh_devices(&lock(&self.totals), fresh_since_ms))
    }

    /// Writes every series but the steady ones of the hardware.
    pub(super) fn write_changing(&self, sink: &mut impl Sink, now_ms: i64) -> fmt::Result {
        let fresh_since_ms = self.fresh_since_ms(now_ms);
        let totals = lock(&self.totals);
        let devices: Vec<&DeviceTotals> = totals.devices.values().collect();
        usage::encode(sink, &devices, fresh_since_ms)?;
        launches::encode(sink, &devices)?;
        hardware::encode_changing(sink, &fresh_devices(&totals, fresh_since_ms))?;
        hardware::encode_xids(sink, &totals.xids)?;

        let progress = self.statuses.progress.lock().clone();
        statuses::encode_progress(sink, progress, &totals.progress_without_gpu)?;
        totals.goodput.encode(sink)?;
        control::encode(sink, &self.statuses.control.lock())?;
        statuses::encode_shim(sink, &self.statuses.shim.lock())?;
        hardware::encode_topology(sink, &totals.topology)?;
        statuses::encode_sources(sink, &self.statuses.sources())?;
        encode_findings(&FINDINGS, sink, &totals.findings, finding_labels)?;

        if let Some(is_inside) = self.statuses.in_host_pid_namespace {
            HOST_PID_NAMESPACE.encode_one(sink, f64::from(is_inside))?;
        }
        encode_conditions(sink, &totals, now_ms, fresh_since_ms)?;
        self.encode_exporter(sink, &totals)
    }

    fn encode_exporter(&self, sink: &mut impl Sink, totals: &Totals) -> fmt::Result {
        let driver_version = totals.driver.version.as_deref().unwrap_or_default();
        let simulated = totals.driver.simulated.to_string();
        EXPORTER_INFO.encode(sink, [([env!("CARGO_PKG_VERSION"), driver_version, &simulated], 1.0)])?;
        let faults =
            totals.faults.iter().map(|((reading, kind), &count)| ([reading.as_ref(), kind.into()], count as f64));
        DRIVER_FAULTS.encode(sink, faults)?;

        // The spool is read first, so that a batch which has left it is among the deliveries.
        let spool = *self.statuses.spool.lock();
        statuses::encode_outcomes(sink, &DELIVERIES, &self.statuses.push.lock().attempts)?;
        statuses::encode_outcomes(sink, &OTLP_EXPORTS, &self.statuses.otlp.lock().exports)?;
        UNPLACED_CLAIMS.encode_one(sink, totals.unplaced_claims as f64)?;
        DRIVER_REOPENINGS.encode_one(sink, totals.driver.reopenings as f64)?;
        SERIES_DROPPED.encode_one(sink, totals.dropped_series as f64)?;
        CLOCK_SKEW.encode_one(sink, totals.clock_skew_ms as f64 / 1e3)?;
        statuses::encode_spool(sink, &spool)
    }
}

fn fresh_devices(totals: &Totals, fresh_since_ms: i64) -> Vec<&Latest> {
    totals.devices.values().map(|device| &device.latest).filter(|latest| latest.read_at_ms >= fresh_since_ms).collect()
}

/// Returns the values of the labels `gpu_uuid` and `tenants`.
fn finding_labels(finding: &Finding) -> Vec<String> {
    let tenants: Vec<&str> = finding.tenants.iter().map(String::as_str).collect();
    vec![finding.gpu_uuid.clone().unwrap_or_default(), tenants.join(",")]
}

fn encode_conditions(sink: &mut impl Sink, totals: &Totals, now_ms: i64, fresh_since_ms: i64) -> fmt::Result {
    let devices = || totals.devices.values();
    let condition = |device: &DeviceTotals| Condition::new(&device.latest, fresh_since_ms);
    let age_seconds = |device: &DeviceTotals| (now_ms - device.latest.sampled_at_ms).max(0) as f64 / 1e3;
    DEVICE_INFO.encode(sink, devices().map(|device| ([device.uuid(), &device.latest.device.model], 1.0)))?;
    DEVICE_UP
        .encode(sink, devices().map(|device| ([device.uuid()], f64::from(condition(device) == Condition::Read))))?;
    SAMPLE_AGE.encode(sink, devices().map(|device| ([device.uuid()], age_seconds(device))))?;

    let count = |wanted: Condition| {
        let known = devices().filter(|device| condition(device) == wanted).count();
        if wanted == Condition::Silent { known + totals.never_read() } else { known }
    };
    DEVICES.encode(sink, Condition::VARIANTS.iter().map(|&condition| ([condition.into()], count(condition) as f64)))
}
