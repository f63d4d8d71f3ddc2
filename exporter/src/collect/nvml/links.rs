//! NVLink's state and errors, and the traffic on PCIe and NVLink where GPM does not give it.

use std::collections::BTreeMap;

use gpuledger_node::input::telemetry::{Sensor, Sensors};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper_sys::bindings::{NVML_NVLINK_MAX_LINKS, field_id as id};

use super::calls::{Abort, Calls};
use super::raw::health::{self, ALL_LINKS};
use super::sensors::{COUNT, Probe, Unit};

const BYTES_A_SECOND: Unit = Unit { least: 0.0, most: 1e14, base: 1.0 };
const KIB_A_SECOND: Unit = Unit { least: 0.0, most: 1e9, base: 1_024.0 };

/// NVML's header of CUDA 13.4 has twice as many links as the one that the bindings were made from.
const MAX_LINKS: u32 = 36;

/// Each kind of error, with the field and the counter that give it for one link.
const LINK_ERRORS: [(Sensor, Option<u32>, ErrorCounter); 4] = [
    (Sensor::NvlinkFlitCrc, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC), ErrorCounter::DlCrcFlit),
    (Sensor::NvlinkDataCrc, None, ErrorCounter::DlCrcData),
    (Sensor::NvlinkReplays, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY), ErrorCounter::DlReplay),
    (Sensor::NvlinkRecoveries, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY), ErrorCounter::DlRecovery),
];

/// Whether each link that the device has is up.
pub(super) fn read_states(calls: &mut Calls, handle: &Device) -> Result<BTreeMap<u32, bool>, Abort> {
    let mut states = BTreeMap::new();
    for link in 0..MAX_LINKS {
        match calls.optional("nvlink", handle.link_wrapper_for(link).is_active())? {
            Some(is_up) => _ = states.insert(link, is_up),
            None if link >= NVML_NVLINK_MAX_LINKS => break,
            None => {}
        }
    }
    Ok(states)
}

/// The errors of one link, of the kind that the sensor `kind` sums over all of them.
pub(super) fn read_link_errors(handle: &Device, kind: Sensor, link: u32) -> Option<f64> {
    let (_, field, counter) = LINK_ERRORS.into_iter().find(|(sensor, ..)| *sensor == kind)?;
    let by_field = field.and_then(|field| health::field(handle, field, link).ok()).map(|field| field.value);
    by_field.or_else(|| Some(handle.link_wrapper_for(link).error_counter(counter).ok()? as f64))
}

#[derive(Default)]
pub(super) struct Links {
    pub up: BTreeMap<u32, bool>,
    /// Each byte counter's last value, and the uptime of that.
    counted: BTreeMap<Sensor, (f64, i64)>,
}

impl Links {
    pub fn read_state(&mut self, probe: &mut Probe, handle: &Device) -> Result<(), Abort> {
        self.up = read_states(probe.calls, handle)?;
        if self.up.is_empty() { Ok(()) } else { self.read_errors(probe, handle) }
    }

    /// Each generation of GPU gives these in one of three ways.
    fn read_errors(&self, probe: &mut Probe, handle: &Device) -> Result<(), Abort> {
        use Sensor::{NvlinkDataCrc, NvlinkFlitCrc, NvlinkRecoveries, NvlinkReplays};
        let totals = [
            (NvlinkFlitCrc, COUNT, id::NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL),
            (NvlinkDataCrc, COUNT, id::NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL),
            (NvlinkReplays, COUNT, id::NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL),
            (NvlinkRecoveries, COUNT, id::NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL),
        ];
        probe.take_fields(handle, &totals)?;
        for (sensor, field, counter) in LINK_ERRORS {
            if probe.sensors.contains_key(&sensor) {
                continue;
            }
            let by_field =
                field.and_then(|field| health::fields(handle, self.up.keys().map(|&link| (field, link))).ok());
            let by_call = |&link| Some(handle.link_wrapper_for(link).error_counter(counter).ok()? as f64);
            let sum = self.sum(by_field.into_iter().flatten().map(|own| Some(own.ok()?.value)));
            let sum = sum.or_else(|| self.sum(self.up.keys().map(by_call)));
            sum.into_iter().try_for_each(|sum| probe.take(sensor, COUNT, Ok(sum)))?;
        }
        Ok(())
    }

    /// Of one count for each link. Only a link that is down may lack its own.
    fn sum(&self, counts: impl Iterator<Item = Option<f64>>) -> Option<f64> {
        let needed = counts.zip(self.up.values()).filter(|(count, up)| count.is_some() || **up);
        needed.map(|(count, _)| count).reduce(|a, b| Some(a? + b?))?
    }

    /// `known` is what GPM has given.
    pub fn read_traffic(
        &mut self,
        probe: &mut Probe,
        handle: &Device,
        known: &Sensors,
        now_ms: i64,
    ) -> Result<(), Abort> {
        let counters = [
            (Sensor::PcieTransmit, (id::NVML_FI_DEV_PCIE_COUNT_TX_BYTES, 0), 1.0, Some(PcieUtilCounter::Send)),
            (Sensor::PcieReceive, (id::NVML_FI_DEV_PCIE_COUNT_RX_BYTES, 0), 1.0, Some(PcieUtilCounter::Receive)),
            (Sensor::NvlinkTransmit, (id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS), 1_024.0, None),
            (Sensor::NvlinkReceive, (id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS), 1_024.0, None),
        ];
        let earlier = std::mem::take(&mut self.counted);
        for (sensor, field, unit_bytes, probe_of_pcie) in counters {
            if known.contains_key(&sensor) || (probe_of_pcie.is_none() && self.up.is_empty()) {
                continue;
            }
            let answer = health::field(handle, field.0, field.1);
            // A narrow counter wraps several times a second.
            match (probe.calls.optional(sensor.into(), answer)?.filter(|counter| counter.wide), probe_of_pcie) {
                (Some(counter), _) => {
                    let Some(count) = probe.calls.within(sensor.into(), counter.value, 0.0..=4e18) else { continue };
                    self.counted.insert(sensor, (count, now_ms));
                    if let Some((before, then_ms)) = earlier.get(&sensor).filter(|own| own.0 <= count && own.1 < now_ms)
                    {
                        probe.take(
                            sensor,
                            BYTES_A_SECOND,
                            Ok((count - before) * unit_bytes * 1e3 / (now_ms - then_ms) as f64),
                        )?;
                    }
                }
                // The driver watches for 20 ms, so this is the last resort.
                (None, Some(direction)) => probe.take(sensor, KIB_A_SECOND, handle.pcie_throughput(direction))?,
                (None, None) => {}
            }
        }
        Ok(())
    }
}
