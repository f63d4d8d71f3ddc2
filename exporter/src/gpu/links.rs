//! NVLink's state and errors, and the traffic on PCIe and NVLink where GPM does not give it.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper_sys::bindings::{NVML_NVLINK_MAX_LINKS, field_id as id};

use super::calls::Abort;
use super::raw::health::{self, ALL_LINKS};
use super::sensors::{COUNT, Probe, Unit};
use crate::telemetry::{Sensor, Sensors};

const BYTES_A_SECOND: Unit = Unit { least: 0.0, most: 1e14, base: 1.0 };
const KIB_A_SECOND: Unit = Unit { least: 0.0, most: 1e9, base: 1_024.0 };

#[derive(Default)]
pub(super) struct Links {
    pub up: BTreeMap<u32, bool>,
    /// Each byte counter's last value, and the uptime of that.
    counted: BTreeMap<Sensor, (f64, i64)>,
}

impl Links {
    pub fn read_state(&mut self, probe: &mut Probe, handle: &Device) -> Result<(), Abort> {
        self.up.clear();
        for link in 0..NVML_NVLINK_MAX_LINKS {
            self.up.extend(
                probe.calls.optional("nvlink", handle.link_wrapper_for(link).is_active())?.map(|up| (link, up)),
            );
        }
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
        for (sensor, field, counter) in [
            (NvlinkFlitCrc, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC), ErrorCounter::DlCrcFlit),
            (NvlinkDataCrc, None, ErrorCounter::DlCrcData),
            (NvlinkReplays, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY), ErrorCounter::DlReplay),
            (NvlinkRecoveries, Some(id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY), ErrorCounter::DlRecovery),
        ] {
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
            let answer = health::fields(handle, [field].into_iter()).and_then(|mut one| one.remove(0));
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
