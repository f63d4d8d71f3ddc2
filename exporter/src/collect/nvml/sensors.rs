//! Reads a board's sensors: the cheap ones at every reading, and the rest once per health interval.

use std::collections::BTreeMap;

use gpuledger_node::input::telemetry::{BoardLabel, Sensor, Sensors};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, InfoRom, MemoryError, PerformancePolicy, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id as id;

use super::calls::{Abort, Calls};
use super::raw::health;

// Each range is in the driver's own unit, and far beyond any true value.
const MHZ: Unit = Unit { min: 0.0, max: 1e5, scale: 1e6 };
/// A board without such a sensor may answer 0.
const CELSIUS: Unit = Unit { min: 1.0, max: 250.0, scale: 1.0 };
const MILLIWATTS: Unit = Unit { min: 0.0, max: 1e7, scale: 1e-3 };
const PERCENT: Unit = Unit { min: 0.0, max: 100.0, scale: 0.01 };
/// A fan can pass its rated speed.
const FAN_PERCENT: Unit = Unit { max: 200.0, ..PERCENT };
const SMALL: Unit = Unit { min: 0.0, max: 65_535.0, scale: 1.0 };
const FLAG: Unit = Unit { max: 1.0, ..SMALL };
const NANOSECONDS: Unit = Unit { min: 0.0, max: 4e18, scale: 1e-9 };
pub(super) const COUNT: Unit = Unit { min: 0.0, max: 1e14, scale: 1.0 };

/// The 32-bit values, signed and unsigned, that stand for "no value". They lie inside a counter's plausible range.
const BLANKS: [std::ops::RangeInclusive<f64>; 2] =
    [2_147_483_632.0..=2_147_483_635.0, 4_294_967_295.0..=4_294_967_295.0];

pub(super) fn is_blank(value: f64) -> bool {
    BLANKS.iter().any(|blank| blank.contains(&value))
}

/// A unit that the driver reports in, with the range of plausible values.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub min: f64,
    pub max: f64,
    /// The size of this unit in the sensor's base unit.
    pub scale: f64,
}

/// Checks the driver's answers and records them as a device's sensors.
pub(super) struct Probe<'a> {
    pub calls: &'a mut Calls,
    pub sensors: &'a mut Sensors,
}

impl Probe<'_> {
    /// Returns the answer in the base unit, unless it is an error or is implausible.
    pub fn check(&mut self, sensor: Sensor, unit: Unit, answer: Result<f64, NvmlError>) -> Result<Option<f64>, Abort> {
        let Some(value) = self.calls.optional(sensor.into(), answer)? else { return Ok(None) };
        let max = if is_blank(value) { unit.max.min(1e9) } else { unit.max };
        // Dividing by a whole number leaves no digits that the driver did not give.
        let in_base =
            |value: f64| if unit.scale < 1.0 { value / unit.scale.recip().round() } else { value * unit.scale };
        Ok(self.calls.within(sensor.into(), value, unit.min..=max).map(in_base))
    }

    /// Records the answer as the sensor's value, if it passes [`Self::check`].
    pub fn record(
        &mut self,
        sensor: Sensor,
        unit: Unit,
        answer: Result<impl Into<f64>, NvmlError>,
    ) -> Result<(), Abort> {
        let value = self.check(sensor, unit, answer.map(Into::into))?;
        if let Some(value) = value {
            self.sensors.insert(sensor, value);
        }
        Ok(())
    }

    /// Asks in one call for those of `fields` whose sensors are not known yet.
    pub fn record_fields(&mut self, handle: &Device, fields: &[(Sensor, Unit, u32)]) -> Result<(), Abort> {
        let wanted: Vec<_> = fields.iter().filter(|(sensor, ..)| !self.sensors.contains_key(sensor)).collect();
        let field_ids = wanted.iter().map(|&&(_, _, field_id)| (field_id, 0));
        let answers = self.calls.optional("fields", health::fields(handle, field_ids))?;
        for (&(sensor, unit, _), answer) in wanted.into_iter().zip(answers.unwrap_or_default()) {
            let blank_sensor =
                sensor == Sensor::MemoryTemperature && answer.as_ref().is_ok_and(|field| field.value == 0.0);
            if !blank_sensor {
                self.record(sensor, unit, answer.map(|field| field.value))?;
            }
        }
        Ok(())
    }

    /// Reads the sensors that take the driver only about a microsecond each.
    pub fn read_quick(&mut self, handle: &Device) -> Result<(), Abort> {
        self.record(Sensor::Power, MILLIWATTS, handle.power_usage())?;
        self.record(Sensor::SmClock, MHZ, handle.clock_info(Clock::SM))?;
        self.record(Sensor::MemoryClock, MHZ, handle.clock_info(Clock::Memory))?;
        self.record(Sensor::Temperature, CELSIUS, handle.temperature(TemperatureSensor::Gpu))?;
        self.record(Sensor::ClockEvents, SMALL, health::clock_events(handle).map(|mask| mask as f64))
    }

    pub fn read_utilization(&mut self, handle: &Device) -> Result<(), Abort> {
        let Some(rates) = self.calls.optional("utilization", handle.utilization_rates())? else { return Ok(()) };
        self.record(Sensor::Utilization, PERCENT, Ok(rates.gpu))?;
        self.record(Sensor::MemoryUtilization, PERCENT, Ok(rates.memory))
    }

    /// Reads the sensors that are needed only once per health interval.
    pub fn read_health(&mut self, handle: &Device) -> Result<(), Abort> {
        use Sensor::*;
        self.record(Encoder, PERCENT, handle.encoder_utilization().map(|info| info.utilization))?;
        self.record(Decoder, PERCENT, handle.decoder_utilization().map(|info| info.utilization))?;
        self.record(VideoClock, MHZ, handle.clock_info(Clock::Video))?;
        self.record(MaxSmClock, MHZ, handle.max_clock_info(Clock::SM))?;
        self.record(MaxMemoryClock, MHZ, handle.max_clock_info(Clock::Memory))?;
        self.record(SlowdownTemperature, CELSIUS, handle.temperature_threshold(TemperatureThreshold::Slowdown))?;
        self.record(ShutdownTemperature, CELSIUS, handle.temperature_threshold(TemperatureThreshold::Shutdown))?;
        self.record(Fan, FAN_PERCENT, handle.fan_speed(0))?;
        self.record(PowerLimit, MILLIWATTS, handle.enforced_power_limit())?;
        self.record(RequestedPowerLimit, MILLIWATTS, handle.power_management_limit())?;
        // The states go from P0 to P15, and a higher number means that the state is unknown.
        let state = match handle.performance_state().map(|state| state.as_c()) {
            Ok(16..) => Err(NvmlError::NotSupported),
            state => state,
        };
        self.record(PerformanceState, SMALL, state)?;
        self.record(PcieGeneration, SMALL, handle.current_pcie_link_gen())?;
        self.record(PcieWidth, SMALL, handle.current_pcie_link_width())?;
        self.record(PcieReplays, COUNT, handle.pcie_replay_counter())?;
        self.record(VgpuLicensed, FLAG, health::is_licensed(handle))?;
        for (sensor, policy) in [
            (LimitedByPower, PerformancePolicy::Power),
            (LimitedByHeat, PerformancePolicy::Thermal),
            (LimitedBySyncBoost, PerformancePolicy::SyncBoost),
            (LimitedByBoard, PerformancePolicy::BoardLimit),
            (LimitedByLowUse, PerformancePolicy::LowUtilization),
            (LimitedByReliability, PerformancePolicy::Reliability),
        ] {
            self.record(
                sensor,
                NANOSECONDS,
                handle.violation_status(policy).map(|status| status.violation_time as f64),
            )?;
        }
        self.read_memory_errors(handle)?;
        // Most of these have a call of their own, and newer drivers give some only as fields.
        self.record_fields(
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
            self.record(sensor, COUNT, handle.total_ecc_errors(kind, since).map(|count| count as f64))?;
        }
        let Some(rows) = self.calls.optional("remapped_rows", health::remapped_rows(handle))? else { return Ok(()) };
        let sensors = [(RowsCorrected, SMALL), (RowsUncorrected, SMALL), (RemapPending, FLAG), (RemapFailed, FLAG)];
        for ((sensor, unit), value) in sensors.into_iter().zip(rows) {
            self.record(sensor, unit, Ok(value))?;
        }
        Ok(())
    }
}

/// Reads the board's serial number, brand and versions. They only become labels, so a failure is not a fault.
pub(super) fn read_inscriptions(handle: &Device) -> BTreeMap<BoardLabel, String> {
    let answers = [
        (BoardLabel::NvmlVersion, handle.nvml().sys_nvml_version()),
        (BoardLabel::Brand, handle.brand().map(|brand| format!("{brand:?}").replace("Nvidia", "NVIDIA"))),
        (BoardLabel::Serial, handle.serial()),
        (BoardLabel::OemInforom, handle.info_rom_version(InfoRom::OEM)),
        (BoardLabel::EccInforom, handle.info_rom_version(InfoRom::ECC)),
        (BoardLabel::PowerInforom, handle.info_rom_version(InfoRom::Power)),
        (BoardLabel::InforomImage, handle.info_rom_image_version()),
    ];
    answers
        .into_iter()
        .filter_map(|(inscription, text)| Some((inscription, text.ok().filter(|text| !text.is_empty())?)))
        .collect()
}
