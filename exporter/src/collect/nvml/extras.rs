//! Reads the figures that only a counters file asks for. A node without one spends no driver time on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use gpuledger_node::input::telemetry::ExtraField;
use gpuledger_service::threads::lock;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureThreshold};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
};

use super::calls::{Abort, Calls};
use super::gpm::GpmWindow;
use super::links;
use super::raw::health;
use super::sensors::is_blank;

const READING: &str = "counters_file_field";
/// A temperature margin can be negative, and 64-bit blanks are above this range.
const PLAUSIBLE: std::ops::RangeInclusive<f64> = -250.0..=4e18;

/// The extras that the samplers are to read. The counters file sets them, and can change at any time.
#[derive(Clone, Default)]
pub struct WantedExtras(Arc<Mutex<BTreeSet<ExtraField>>>);

impl WantedExtras {
    /// Replaces the set. Each sampler follows it from its next health reading on.
    pub fn set(&self, extras: BTreeSet<ExtraField>) {
        *lock(&self.0) = extras;
    }
}

/// Reads the wanted extras of one device.
pub(super) struct ExtraReader<'driver> {
    wanted: WantedExtras,
    /// The bytes that each link had carried at the last reading, with that reading's uptime.
    carried: BTreeMap<ExtraField, (f64, i64)>,
    gpm: GpmWindow<'driver>,
}

impl<'driver> ExtraReader<'driver> {
    pub fn new(wanted: WantedExtras) -> Self {
        Self { wanted, carried: BTreeMap::new(), gpm: GpmWindow::default() }
    }

    /// Forgets the earlier readings that rates start from.
    pub fn reset(&mut self) {
        *self = Self::new(self.wanted.clone());
    }

    pub fn read(
        &mut self,
        calls: &mut Calls,
        handle: &Device<'driver>,
        now_ms: i64,
    ) -> Result<BTreeMap<ExtraField, f64>, Abort> {
        let wanted = lock(&self.wanted.0).clone();
        let mut values = BTreeMap::new();
        let mut gpm_ids = Vec::new();
        for extra in wanted {
            if let ExtraField::Gpm(id) = extra {
                gpm_ids.extend(GpmMetricId::try_from(id));
                continue;
            }
            let value = calls.optional(READING, read_one(handle, extra))?.filter(|&value| !is_blank(value));
            let Some(value) = value.and_then(|value| calls.within(READING, value, PLAUSIBLE)) else { continue };
            let value = match extra {
                ExtraField::LinkTransmit(_) | ExtraField::LinkReceive(_) | ExtraField::LinkTraffic(_) => {
                    self.rate(extra, value, now_ms)
                }
                _ => Some(value),
            };
            if let Some(value) = value {
                values.insert(extra, value);
            }
        }
        if !gpm_ids.is_empty() {
            let percentages = self.gpm.read_percentages(calls, handle, &gpm_ids)?;
            values.extend(percentages.into_iter().map(|(id, percent)| (ExtraField::Gpm(id.as_c()), percent)));
        }
        Ok(values)
    }

    fn rate(&mut self, extra: ExtraField, bytes: f64, now_ms: i64) -> Option<f64> {
        let (earlier_bytes, earlier_ms) = self.carried.insert(extra, (bytes, now_ms))?;
        (earlier_bytes <= bytes && earlier_ms < now_ms)
            .then(|| (bytes - earlier_bytes) * 1e3 / (now_ms - earlier_ms) as f64)
    }
}

/// Reads one extra. For a link's traffic, the result is the cumulative number of bytes.
fn read_one(handle: &Device, extra: ExtraField) -> Result<f64, NvmlError> {
    let link_bytes = |field, link| health::field(handle, field, link).map(|kib| kib.value * 1_024.0);
    let transmitted = |link| link_bytes(NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, link);
    let received = |link| link_bytes(NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, link);
    Ok(match extra {
        ExtraField::Field(id, scope) => health::field(handle, id, scope)?.value,
        ExtraField::RenumberedField(id) => match handle.field_values_for(&[FieldId(id)])?.remove(0)?.value? {
            SampleValue::F64(value) => value,
            SampleValue::U32(value) => value.into(),
            SampleValue::U64(value) => value as f64,
            SampleValue::I64(value) => value as f64,
        },
        // GPM metrics need two samples, so the caller reads them all together.
        ExtraField::Gpm(_) => return Err(NvmlError::NotSupported),
        ExtraField::LinkErrors(kind, link) => {
            links::read_link_errors(handle, kind, link).ok_or(NvmlError::NotSupported)?
        }
        ExtraField::LinkTransmit(link) => transmitted(link)?,
        ExtraField::LinkReceive(link) => received(link)?,
        ExtraField::LinkTraffic(link) => transmitted(link)? + received(link)?,
        ExtraField::SpareRowBanks(class) => health::spare_row_histogram(handle)?[class].into(),
        ExtraField::DeviceCount => handle.nvml().device_count()?.into(),
        ExtraField::CudaVersion => handle.nvml().sys_cuda_driver_version()?.into(),
        ExtraField::ComputeCapability => {
            let capability = handle.cuda_compute_capability()?;
            f64::from(capability.major) * 65_536.0 + f64::from(capability.minor)
        }
        ExtraField::Index => handle.index()?.into(),
        ExtraField::MinorNumber => handle.minor_number()?.into(),
        ExtraField::PciDeviceId => handle.pci_info()?.pci_device_id.into(),
        ExtraField::PciSubsystemId => handle.pci_info()?.pci_sub_system_id.ok_or(NvmlError::NotSupported)?.into(),
        ExtraField::ComputeMode => handle.compute_mode()?.as_c().into(),
        ExtraField::PersistenceMode => handle.is_in_persistent_mode()?.into(),
        ExtraField::VirtualizationMode => handle.virtualization_mode()?.as_c().into(),
        ExtraField::GpmSupport => handle.gpm_support()?.into(),
        ExtraField::MigSlices if handle.mig_mode()?.current == 1 => handle.mig_device_count()?.into(),
        ExtraField::MigSlices => 0.0,
        ExtraField::InforomChecksum => handle.config_checksum()?.into(),
        ExtraField::Bar1Total => handle.bar1_memory_info()?.total as f64,
        ExtraField::Bar1Used => handle.bar1_memory_info()?.used as f64,
        ExtraField::Bar1Free => handle.bar1_memory_info()?.free as f64,
        ExtraField::ApplicationSmClock => handle.applications_clock(Clock::SM)?.into(),
        ExtraField::ApplicationMemoryClock => handle.applications_clock(Clock::Memory)?.into(),
        ExtraField::MaxVideoClock => handle.max_clock_info(Clock::Video)?.into(),
        ExtraField::AutoBoost => handle.auto_boosted_clocks_enabled()?.is_enabled.into(),
        ExtraField::MaxTemperature => handle.temperature_threshold(TemperatureThreshold::GpuMax)?.into(),
        ExtraField::MaxMemoryTemperature => handle.temperature_threshold(TemperatureThreshold::MemoryMax)?.into(),
        ExtraField::TemperatureMargin => health::temperature_margin(handle)?.into(),
        ExtraField::MinPowerLimit => handle.power_management_limit_constraints()?.min_limit.into(),
        ExtraField::MaxPowerLimit => handle.power_management_limit_constraints()?.max_limit.into(),
        ExtraField::DefaultPowerLimit => handle.power_management_limit_default()?.into(),
        ExtraField::MaxPcieGeneration => handle.max_pcie_link_gen()?.into(),
        ExtraField::MaxPcieWidth => handle.max_pcie_link_width()?.into(),
    })
}
