//! Reads the GPU Performance Monitoring (GPM) counters of Hopper and later.
//!
//! The driver computes each metric from two samples, so one sample is kept for each device and MIG instance until the
//! next reading. The first reading therefore has no figures.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use gpuledger_model::units::MIB;
use gpuledger_node::input::telemetry::{Sensor, Sensors};
use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId as Id;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use super::calls::{Abort, Calls, is_unsupported};

/// The driver's ids for [`Sensor::ACTIVITY`], and then for [`TRAFFIC`].
const IDS: [Id; 16] = [
    Id::GraphicsUtil,
    Id::SmUtil,
    Id::SmOccupancy,
    Id::AnyTensorUtil,
    Id::DramBwUtil,
    Id::Fp64Util,
    Id::Fp32Util,
    Id::Fp16Util,
    Id::IntegerUtil,
    Id::ImmaTensorUtil,
    Id::HmmaTensorUtil,
    Id::DfmaTensorUtil,
    Id::PcieTxPerSec,
    Id::PcieRxPerSec,
    Id::NvlinkTotalTxPerSec,
    Id::NvlinkTotalRxPerSec,
];
/// Only a whole device is asked for these, since its instances share its links.
const TRAFFIC: [Sensor; 4] = [Sensor::PcieTransmit, Sensor::PcieReceive, Sensor::NvlinkTransmit, Sensor::NvlinkReceive];
const MAX_MIB_PER_SECOND: f64 = 1e8;

/// The driver needs two samples more than 100 ms apart. A faster reader repeats the last figures.
const MIN_WINDOW: Duration = Duration::from_millis(110);

/// The part of a device that a sample covers. An id that comes back with another size is another instance.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Device,
    Instance { id: u32, compute_id: Option<u32>, slices: u32 },
}

/// The sample that opens a scope's current window, and the figures of the window before it.
struct Window<'driver> {
    sample: GpmSample<'driver>,
    opened: Instant,
    last: Sensors,
    in_use: bool,
}

/// The GPM state of one device.
#[derive(Default)]
pub(super) struct Gpm<'driver> {
    /// This is `None` until the driver has answered.
    pub supported: Option<bool>,
    windows: HashMap<Scope, Window<'driver>>,
}

impl<'driver> Gpm<'driver> {
    /// Returns the scope's metrics since its previous sample. They are empty on a device without GPM.
    pub fn read(
        &mut self,
        calls: &mut Calls,
        device: &Device<'driver>,
        scope: Scope,
        take_sample: impl FnOnce() -> Result<GpmSample<'driver>, NvmlError>,
    ) -> Result<Sensors, Abort> {
        if self.supported.is_none() {
            self.supported = match device.gpm_support() {
                Err(error) if is_unsupported(&error) => Some(false),
                answer => calls.optional("gpm", answer)?,
            };
        }
        if !can_free_samples(device) || self.supported != Some(true) {
            return Ok(Sensors::new());
        }
        if let Some(window) = self.windows.get_mut(&scope).filter(|window| window.opened.elapsed() < MIN_WINDOW) {
            window.in_use = true;
            return Ok(window.last.clone());
        }
        let Some(sample) = calls.optional("gpm", take_sample())? else { return Ok(Sensors::new()) };
        let opened = Instant::now();
        let last = match self.windows.get(&scope) {
            Some(window) => metrics_between(calls, scope, &window.sample, &sample)?,
            None => Sensors::new(),
        };
        self.windows.insert(scope, Window { sample, opened, last: last.clone(), in_use: true });
        Ok(last)
    }

    /// Drops the samples of the scopes that the last reading did not find.
    pub fn drop_unused_windows(&mut self) {
        self.windows.retain(|_, window| std::mem::take(&mut window.in_use));
    }
}

/// nvml-wrapper panics when it drops a sample that the library has no call to free.
fn can_free_samples(device: &Device) -> bool {
    device.nvml().lib().nvmlGpmSampleFree.is_ok()
}

/// A separate window for the percentages that only a counters file asks for, which are read less often.
#[derive(Default)]
pub(super) struct GpmWindow<'driver> {
    start: Option<(GpmSample<'driver>, Instant)>,
}

impl<'driver> GpmWindow<'driver> {
    pub fn read_percentages(
        &mut self,
        calls: &mut Calls,
        device: &Device<'driver>,
        ids: &[Id],
    ) -> Result<Vec<(Id, f64)>, Abort> {
        let is_too_short = self.start.as_ref().is_some_and(|(_, opened)| opened.elapsed() < MIN_WINDOW);
        if is_too_short || !can_free_samples(device) {
            return Ok(Vec::new());
        }
        let earlier = self.start.take();
        self.start = calls.optional("gpm", device.gpm_sample())?.map(|sample| (sample, Instant::now()));
        let (Some((earlier, _)), Some((later, _))) = (&earlier, &self.start) else { return Ok(Vec::new()) };

        let metrics = calls.optional("gpm", gpm_metrics_get(later.nvml(), earlier, later, ids))?;
        let mut percentages = Vec::new();
        for (&id, metric) in ids.iter().zip(metrics.unwrap_or_default()) {
            let percent =
                calls.optional("gpm", metric)?.and_then(|metric| calls.within("gpm", metric.value, 0.0..=100.0));
            if let Some(percent) = percent {
                percentages.push((id, percent));
            }
        }
        Ok(percentages)
    }
}

fn metrics_between<'a>(
    calls: &mut Calls,
    scope: Scope,
    earlier: &GpmSample<'a>,
    later: &GpmSample<'a>,
) -> Result<Sensors, Abort> {
    let ids = if scope == Scope::Device { &IDS[..] } else { &IDS[..Sensor::ACTIVITY.len()] };
    let metrics = calls.optional("gpm", gpm_metrics_get(later.nvml(), earlier, later, ids))?;
    let mut sensors = Sensors::new();
    for (sensor, metric) in Sensor::ACTIVITY.into_iter().chain(TRAFFIC).zip(metrics.unwrap_or_default()) {
        let Some(metric) = calls.optional("gpm", metric)? else { continue };
        let value = if TRAFFIC.contains(&sensor) {
            calls.within("gpm", metric.value, 0.0..=MAX_MIB_PER_SECOND).map(|mib| mib * MIB as f64)
        } else {
            calls.ratio("gpm", metric.value)
        };
        if let Some(value) = value {
            sensors.insert(sensor, value);
        }
    }
    Ok(sensors)
}
