//! Reads NVLink's state and errors, and the traffic on PCIe and NVLink where GPM does not give it.

use std::collections::BTreeMap;

use gpuledger_node::input::telemetry::{Sensor, Sensors};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper_sys::bindings::{NVML_NVLINK_MAX_LINKS, field_id as id};

use super::calls::{Abort, Calls};
use super::raw::health::{self, ALL_LINKS};
use super::sensors::{COUNT, Probe, Unit};

const BYTES_PER_SECOND: Unit = Unit { min: 0.0, max: 1e14, scale: 1.0 };
const KIB_PER_SECOND: Unit = Unit { min: 0.0, max: 1e9, scale: 1_024.0 };

/// NVML's header of CUDA 13.4 has twice as many links as the one that the bindings were made from.
const MAX_LINKS: u32 = 36;

/// Each kind of error, with the field and the counter that give it for one link.
const LINK_ERRORS: [(Sensor, Option<u32>, ErrorCounter); 4] = [
    (Sensor::NvlinkFlitCrc, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC), ErrorCounter::DlCrcFlit),
    (Sensor::NvlinkDataCrc, None, ErrorCounter::DlCrcData),
    (Sensor::NvlinkReplays, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY), ErrorCounter::DlReplay),
    (Sensor::NvlinkRecoveries, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY), ErrorCounter::DlRecovery),
];

/// Returns, for each link that the device has, whether it is up.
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

/// Reads one link's count of the errors that the sensor `kind` sums over all links.
pub(super) fn read_link_errors(handle: &Device, kind: Sensor, link: u32) -> Option<f64> {
    let (_, field, counter) = LINK_ERRORS.into_iter().find(|(sensor, ..)| *sensor == kind)?;
    let by_field = field.and_then(|field| health::field(handle, field, link).ok()).map(|field| field.value);
    by_field.or_else(|| Some(handle.link_wrapper_for(link).error_counter(counter).ok()? as f64))
}

/// The state of one device's links.
#[derive(Default)]
pub(super) struct Links {
    pub up: BTreeMap<u32, bool>,
    /// Each byte counter's last value, with the uptime at which it was read.
    counted: BTreeMap<Sensor, (f64, i64)>,
}

impl Links {
    pub fn read_state(&mut self, probe: &mut Probe, handle: &Device) -> Result<(), Abort> {
        self.up = read_states(probe.calls, handle)?;
        if self.up.is_empty() { Ok(()) } else { self.read_errors(probe, handle) }
    }

    /// Depending on its generation, a GPU gives error counts as totals, as a field for each link, or by a call for
    /// each link. They are tried in that order.
    fn read_errors(&self, probe: &mut Probe, handle: &Device) -> Result<(), Abort> {
        use Sensor::{NvlinkDataCrc, NvlinkFlitCrc, NvlinkRecoveries, NvlinkReplays};
        let totals = [
            (NvlinkFlitCrc, COUNT, id::NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL),
            (NvlinkDataCrc, COUNT, id::NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL),
            (NvlinkReplays, COUNT, id::NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL),
            (NvlinkRecoveries, COUNT, id::NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL),
        ];
        probe.record_fields(handle, &totals)?;
        for (sensor, field, counter) in LINK_ERRORS {
            if probe.sensors.contains_key(&sensor) {
                continue;
            }
            let by_field =
                field.and_then(|field| health::fields(handle, self.up.keys().map(|&link| (field, link))).ok());
            let by_call = |&link| Some(handle.link_wrapper_for(link).error_counter(counter).ok()? as f64);
            let sum = by_field
                .and_then(|answers| self.sum(answers.into_iter().map(|answer| Some(answer.ok()?.value))))
                .or_else(|| self.sum(self.up.keys().map(by_call)));
            if let Some(sum) = sum {
                probe.record(sensor, COUNT, Ok(sum))?;
            }
        }
        Ok(())
    }

    /// Adds up one count for each link. The sum is unknown if a link that is up has no count.
    fn sum(&self, counts: impl Iterator<Item = Option<f64>>) -> Option<f64> {
        let needed = counts.zip(self.up.values()).filter(|(count, up)| count.is_some() || **up);
        needed.map(|(count, _)| count).reduce(|sum, count| Some(sum? + count?))?
    }

    /// Reads the traffic sensors that are missing from `known`, which holds what GPM has given.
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
        for (sensor, (field_id, scope), unit_bytes, pcie_direction) in counters {
            if known.contains_key(&sensor) || (pcie_direction.is_none() && self.up.is_empty()) {
                continue;
            }
            let answer = health::field(handle, field_id, scope);
            // A 32-bit counter is useless, because it wraps several times a second.
            match (probe.calls.optional(sensor.into(), answer)?.filter(|counter| counter.is_64_bit), pcie_direction) {
                (Some(counter), _) => {
                    let Some(count) = probe.calls.within(sensor.into(), counter.value, 0.0..=4e18) else { continue };
                    self.counted.insert(sensor, (count, now_ms));
                    if let Some(&(earlier_count, earlier_ms)) = earlier.get(&sensor)
                        && earlier_count <= count
                        && earlier_ms < now_ms
                    {
                        let rate = (count - earlier_count) * unit_bytes * 1e3 / (now_ms - earlier_ms) as f64;
                        probe.record(sensor, BYTES_PER_SECOND, Ok(rate))?;
                    }
                }
                // This call blocks for 20 ms while the driver measures, so it is the last resort.
                (None, Some(direction)) => probe.record(sensor, KIB_PER_SECOND, handle.pcie_throughput(direction))?,
                (None, None) => {}
            }
        }
        Ok(())
    }
}
