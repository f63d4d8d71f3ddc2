//! Adds up the node's observations.

use std::borrow::Cow;
use std::collections::BTreeMap;

use gpuledger_model::config::{Config, Meter};
use gpuledger_model::finding::Finding;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::wire::report::{DeviceFacts, DeviceReport};
use gpuledger_node::attribute::inventory::takes_place_of;
use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::fault::{Fault, FaultKind};
use gpuledger_node::input::progress::Source;
use gpuledger_node::input::time::gap_ms;
use gpuledger_node::step::{LaunchGain, Observation, Sample, Summary, XidHit};

use super::XidLog;
use super::device::DeviceTotals;
use super::goodput::GoodputTotals;

/// Everything that the node's steps have returned since the start, as running totals and last values.
#[derive(Debug, Default)]
pub(super) struct Totals {
    pub driver: DriverState,
    /// How many of the driver's devices vfio has taken since the driver was opened.
    pub moved_to_vfio: usize,
    pub devices: BTreeMap<GpuUuid, DeviceTotals>,
    pub xids: BTreeMap<GpuUuid, XidLog>,
    /// The number of faults, by the reading that they spoilt and their kind.
    pub faults: BTreeMap<(Cow<'static, str>, FaultKind), u64>,
    pub goodput: GoodputTotals,
    /// The number of progress messages from workloads that hold no GPU, by source.
    pub progress_without_gpu: BTreeMap<&'static str, u64>,
    pub dropped_series: usize,
    pub clock_skew_ms: i64,
    pub findings: Vec<Finding>,
    pub topology: Vec<DeviceReport>,
    pub unplaced_claims: usize,
}

impl Totals {
    pub fn add(&mut self, observation: Observation, config: &Config) {
        match observation {
            Observation::Driver(driver) => {
                if driver.reopenings > self.driver.reopenings {
                    self.moved_to_vfio = 0;
                }
                self.driver = driver;
            }
            Observation::Faults(faults) => self.count_faults(faults),
            Observation::Sample(sample) => self.add_sample(sample, &config.meter),
            Observation::Xid(hit) => self.count_xid(&hit),
            Observation::Launches(gain) => self.add_launches(&gain, &config.meter),
            Observation::LaunchesWithoutGpu => {}
            Observation::ProgressWithoutGpu(source) => {
                let source = if source == Source::Scrape { "scrape" } else { "socket" };
                *self.progress_without_gpu.entry(source).or_default() += 1;
            }
            Observation::ClockSkew(skew_ms) => self.clock_skew_ms = skew_ms,
            Observation::Summary(summary) => self.add_summary(summary, config),
        }
    }

    fn count_faults(&mut self, faults: Vec<Fault>) {
        for Fault { reading, kind, .. } in faults {
            *self.faults.entry((reading, kind)).or_default() += 1;
        }
    }

    fn add_sample(&mut self, sample: Sample, settings: &Meter) {
        let Sample { reading, faults, span, profiles, tenancies } = sample;
        self.count_faults(faults);

        let uuid = reading.device.uuid.clone();
        let is_new = !self.devices.contains_key(&uuid);
        if is_new {
            self.forget_replaced_by(&reading.facts);
        }
        let device_count = (self.devices.len() + usize::from(is_new)).max(self.driver.device_count as usize);

        let device = self.devices.entry(uuid).or_insert_with(|| DeviceTotals::new(reading.device.clone()));
        if device.latest.facts.index.is_some() && reading.facts.is_passed_through() {
            self.moved_to_vfio += 1;
        }
        device.latest.update(*reading, profiles, tenancies, gap_ms(settings));
        device.limit.max_series = settings.max_series / device_count;
        if let Some(span) = &span {
            device.add_span(span, settings);
        } else if is_new {
            // Launches can come before the device's first span.
            device.make_room(std::iter::empty(), 0);
        }
        self.dropped_series += std::mem::take(&mut device.limit.dropped);
    }

    fn add_launches(&mut self, gain: &LaunchGain, settings: &Meter) {
        if let Some(device) = self.devices.get_mut(&gain.gpu) {
            device.add_launches(gain, settings);
        }
    }

    /// Drops the series of any device that was in the slot of this new one.
    fn forget_replaced_by(&mut self, new: &DeviceFacts) {
        for (uuid, _) in self.devices.extract_if(.., |_, old| takes_place_of(new, &old.latest.facts)) {
            self.xids.remove(&uuid);
        }
    }

    fn count_xid(&mut self, XidHit { xid, at, tenants }: &XidHit) {
        if let Some(device) = self.devices.get_mut(&xid.gpu) {
            for tenant in tenants {
                device.count_xid(tenant, xid.code);
            }
            device.trim_workloads();
        }
        self.xids.entry(xid.gpu.clone()).or_default().add(xid, *at);
    }

    fn add_summary(&mut self, summary: Summary, config: &Config) {
        for gain in &summary.launch_gains {
            self.add_launches(gain, &config.meter);
        }
        for gain in &summary.gains {
            self.dropped_series += self.goodput.add(gain, config, summary.uptime_ms);
        }
        self.goodput.expire(config, summary.uptime_ms);

        self.findings = summary.findings;
        self.unplaced_claims = summary.unplaced_claims;
        if let Some(topology) = summary.topology {
            self.topology = topology;
        }
    }
}
