//! A board's sensors: those that cost nothing and are read each time, and those that are read now and then.

use std::collections::BTreeMap;

use gpuledger_node::input::telemetry::{Inscription, Sensor, Sensors};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, InfoRom, MemoryError, PerformancePolicy, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id as id;

use super::calls::{Abort, Calls};
use super::raw::health;

// Each range is in the driver's own unit, and far beyond any true value.
const MHZ: Unit = Unit { least: 0.0, most: 1e5, base: 1e6 };
/// A board without such a sensor may answer 0.
const CELSIUS: Unit = Unit { least: 1.0, most: 250.0, base: 1.0 };
const MILLIWATTS: Unit = Unit { least: 0.0, most: 1e7, base: 1e-3 };
const PERCENT: Unit = Unit { least: 0.0, most: 100.0, base: 0.01 };
/// A fan can pass its rated speed.
const FAN_PERCENT: Unit = Unit { most: 200.0, ..PERCENT };
const SMALL: Unit = Unit { least: 0.0, most: 65_535.0, base: 1.0 };
const FLAG: Unit = Unit { most: 1.0, ..SMALL };
const NANOSECONDS: Unit = Unit { least: 0.0, most: 4e18, base: 1e-9 };
pub(super) const COUNT: Unit = Unit { least: 0.0, most: 1e14, base: 1.0 };

/// The blanks of 32 bits, signed and unsigned, which a counter's range cannot keep out.
const BLANKS: [std::ops::RangeInclusive<f64>; 2] =
    [2_147_483_632.0..=2_147_483_635.0, 4_294_967_295.0..=4_294_967_295.0];

pub(super) fn is_blank(value: f64) -> bool {
    BLANKS.iter().any(|blank| blank.contains(&value))
}

#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub least: f64,
    pub most: f64,
    /// One of it, in the base unit.
    pub base: f64,
}

/// Takes the driver's answers into a device's sensors.
pub(super) struct Probe<'a> {
    pub calls: &'a mut Calls,
    pub sensors: &'a mut Sensors,
}

impl Probe<'_> {
    /// In the base unit, unless the answer is an error or cannot be true.
    pub fn check(&mut self, sensor: Sensor, unit: Unit, answer: Result<f64, NvmlError>) -> Result<Option<f64>, Abort> {
        let Some(value) = self.calls.optional(sensor.into(), answer)? else { return Ok(None) };
        let most = if is_blank(value) { unit.most.min(1e9) } else { unit.most };
        // Dividing by a whole number leaves no digits that the driver did not give.
        let in_base = |value: f64| if unit.base < 1.0 { value / unit.base.recip().round() } else { value * unit.base };
        Ok(self.calls.within(sensor.into(), value, unit.least..=most).map(in_base))
    }

    pub fn take(&mut self, sensor: Sensor, unit: Unit, answer: Result<impl Into<f64>, NvmlError>) -> Result<(), Abort> {
        let value = self.check(sensor, unit, answer.map(Into::into))?;
        self.sensors.extend(value.map(|value| (sensor, value)));
        Ok(())
    }

    /// Asks in one call for those of `fields` whose sensors are not known yet.
    pub fn take_fields(&mut self, handle: &Device, fields: &[(Sensor, Unit, u32)]) -> Result<(), Abort> {
        let wanted: Vec<_> = fields.iter().filter(|(sensor, ..)| !self.sensors.contains_key(sensor)).collect();
        let answers = self.calls.optional("fields", health::fields(handle, wanted.iter().map(|field| (field.2, 0))))?;
        for (&(sensor, unit, _), answer) in wanted.into_iter().zip(answers.unwrap_or_default()) {
            let blank_sensor = sensor == Sensor::MemoryTemperature && answer.as_ref().is_ok_and(|own| own.value == 0.0);
            if !blank_sensor {
                self.take(sensor, unit, answer.map(|field| field.value))?;
            }
        }
        Ok(())
    }

    /// Each of these takes the driver about a microsecond.
    pub fn read_quick(&mut self, handle: &Device) -> Result<(), Abort> {
        self.take(Sensor::Power, MILLIWATTS, handle.power_usage())?;
        self.take(Sensor::SmClock, MHZ, handle.clock_info(Clock::SM))?;
        self.take(Sensor::MemoryClock, MHZ, handle.clock_info(Clock::Memory))?;
        self.take(Sensor::Temperature, CELSIUS, handle.temperature(TemperatureSensor::Gpu))?;
        self.take(Sensor::ClockEvents, SMALL, health::clock_events(handle).map(|mask| mask as f64))
    }

    pub fn read_utilization(&mut self, handle: &Device) -> Result<(), Abort> {
        let Some(rates) = self.calls.optional("utilization", handle.utilization_rates())? else { return Ok(()) };
        self.take(Sensor::Utilization, PERCENT, Ok(rates.gpu))?;
        self.take(Sensor::MemoryUtilization, PERCENT, Ok(rates.memory))
    }

    pub fn read_health(&mut self, handle: &Device) -> Result<(), Abort> {
        use Sensor::*;
        self.take(Encoder, PERCENT, handle.encoder_utilization().map(|own| own.utilization))?;
        self.take(Decoder, PERCENT, handle.decoder_utilization().map(|own| own.utilization))?;
        self.take(VideoClock, MHZ, handle.clock_info(Clock::Video))?;
        self.take(MaxSmClock, MHZ, handle.max_clock_info(Clock::SM))?;
        self.take(MaxMemoryClock, MHZ, handle.max_clock_info(Clock::Memory))?;
        self.take(SlowdownTemperature, CELSIUS, handle.temperature_threshold(TemperatureThreshold::Slowdown))?;
        self.take(ShutdownTemperature, CELSIUS, handle.temperature_threshold(TemperatureThreshold::Shutdown))?;
        self.take(Fan, FAN_PERCENT, handle.fan_speed(0))?;
        self.take(PowerLimit, MILLIWATTS, handle.enforced_power_limit())?;
        self.take(RequestedPowerLimit, MILLIWATTS, handle.power_management_limit())?;
        let state = handle.performance_state().map(|state| state.as_c());
        self.take(
            PerformanceState,
            SMALL,
            state.and_then(|own| (own <= 15).then_some(own).ok_or(NvmlError::NotSupported)),
        )?;
        self.take(PcieGeneration, SMALL, handle.current_pcie_link_gen())?;
        self.take(PcieWidth, SMALL, handle.current_pcie_link_width())?;
        self.take(PcieReplays, COUNT, handle.pcie_replay_counter())?;
        self.take(VgpuLicensed, FLAG, health::is_licensed(handle))?;
        for (sensor, policy) in [
            (LimitedByPower, PerformancePolicy::Power),
            (LimitedByHeat, PerformancePolicy::Thermal),
            (LimitedBySyncBoost, PerformancePolicy::SyncBoost),
            (LimitedByBoard, PerformancePolicy::BoardLimit),
            (LimitedByLowUse, PerformancePolicy::LowUtilization),
            (LimitedByReliability, PerformancePolicy::Reliability),
        ] {
            self.take(sensor, NANOSECONDS, handle.violation_status(policy).map(|own| own.violation_time as f64))?;
        }
        self.read_memory_errors(handle)?;
        // Most of these have a call of their own, and newer drivers give some only as fields.
        self.take_fields(
            handle,
            &[
                (MemoryTemperature, CELSIUS, id::NVML_FI_DEV_MEMORY_TEMP),
                (PcieReplays, COUNT, id::NVML_FI_DEV_PCIE_REPLAY_COUNTER),
                (EccCorrected, COUNT, id::NVML_FI_DEV_ECC_SBE_VOL_TOTAL),
                (EccUncorrected, COUNT, id::NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
                (LifetimeEccCorrected, COUNT, id::NVML_FI_DEV_ECC_SBE_AGG_TOTAL),
                (LifetimeEccUncorrected, COUNT, id::NVML_FI_DEV_ECC_DBE_AGG_TOTAL),
                (RowsCorrected, SMALL, id::NVML_FI_DEV_REMAPPED_COR),
                (RowsUncorrected, SMALL, id::NVML_FI_DEV_REMAPPED_UNC),
                (RemapPending, FLAG, id::NVML_FI_DEV_REMAPPED_PENDING),
                (RemapFailed, FLAG, id::NVML_FI_DEV_REMAPPED_FAILURE),
                (PagesCorrected, SMALL, id::NVML_FI_DEV_RETIRED_SBE),
                (PagesUncorrected, SMALL, id::NVML_FI_DEV_RETIRED_DBE),
                (RetirementPending, FLAG, id::NVML_FI_DEV_RETIRED_PENDING),
                (LimitedByPower, NANOSECONDS, id::NVML_FI_DEV_PERF_POLICY_POWER),
                (LimitedByHeat, NANOSECONDS, id::NVML_FI_DEV_PERF_POLICY_THERMAL),
                (LimitedBySyncBoost, NANOSECONDS, id::NVML_FI_DEV_PERF_POLICY_SYNC_BOOST),
                (LimitedByBoard, NANOSECONDS, id::NVML_FI_DEV_PERF_POLICY_BOARD_LIMIT),
                (LimitedByLowUse, NANOSECONDS, id::NVML_FI_DEV_PERF_POLICY_LOW_UTILIZATION),
                (LimitedByReliability, NANOSECONDS, id::NVML_FI_DEV_PERF_POLICY_RELIABILITY),
            ],
        )
    }

    fn read_memory_errors(&mut self, handle: &Device) -> Result<(), Abort> {
        use Sensor::*;
        for (sensor, kind, since) in [
            (EccCorrected, MemoryError::Corrected, EccCounter::Volatile),
            (EccUncorrected, MemoryError::Uncorrected, EccCounter::Volatile),
            (LifetimeEccCorrected, MemoryError::Corrected, EccCounter::Aggregate),
            (LifetimeEccUncorrected, MemoryError::Uncorrected, EccCounter::Aggregate),
        ] {
            self.take(sensor, COUNT, handle.total_ecc_errors(kind, since).map(|count| count as f64))?;
        }
        let rows = self.calls.optional("remapped_rows", health::remapped_rows(handle))?;
        let sensors = [(RowsCorrected, SMALL), (RowsUncorrected, SMALL), (RemapPending, FLAG), (RemapFailed, FLAG)];
        sensors
            .into_iter()
            .zip(rows.into_iter().flatten())
            .try_for_each(|((own, unit), value)| self.take(own, unit, Ok(value)))
    }
}

/// Only labels come of these, so one that cannot be read is no fault.
pub(super) fn read_inscriptions(handle: &Device) -> BTreeMap<Inscription, String> {
    let answers = [
        (Inscription::NvmlVersion, handle.nvml().sys_nvml_version()),
        (Inscription::Brand, handle.brand().map(|brand| format!("{brand:?}").replace("Nvidia", "NVIDIA"))),
        (Inscription::Serial, handle.serial()),
        (Inscription::OemInforom, handle.info_rom_version(InfoRom::OEM)),
        (Inscription::EccInforom, handle.info_rom_version(InfoRom::ECC)),
        (Inscription::PowerInforom, handle.info_rom_version(InfoRom::Power)),
        (Inscription::InforomImage, handle.info_rom_image_version()),
    ];
    answers.into_iter().filter_map(|(what, text)| Some((what, text.ok().filter(|text| !text.is_empty())?))).collect()
}
