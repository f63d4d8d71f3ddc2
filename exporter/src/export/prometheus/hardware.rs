//! Writes the series on the devices themselves: their sensors, their XIDs and their topology.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::DeviceReport;
use gpuledger_node::input::telemetry::CLOCK_EVENTS;
use gpuledger_node::input::telemetry::Sensor::{self, *};
use gpuledger_node::input::telemetry::Sensors;
use gpuledger_service::metrics::{Metric, Sink};

use super::catalogue::*;
use super::{Latest, XidLog};

/// Each metric's sensors, with the value of its second label where it has one.
type Table = [(Metric, &'static [(Sensor, &'static str)])];

/// The sensors that change from reading to reading.
const CHANGING: &Table = &[
    (DEVICE_CLOCK, &[(SmClock, "sm"), (MemoryClock, "memory"), (VideoClock, "video")]),
    (DEVICE_TEMPERATURE, &[(Temperature, "gpu"), (MemoryTemperature, "memory")]),
    (DEVICE_POWER, &[(Power, "")]),
    (DEVICE_ENERGY, &[(Energy, "")]),
    (
        DEVICE_UTILIZATION,
        &[(Utilization, "gpu"), (MemoryUtilization, "memory"), (Encoder, "encoder"), (Decoder, "decoder")],
    ),
    (DEVICE_PCIE_TRANSMIT, &[(PcieTransmit, "")]),
    (DEVICE_PCIE_RECEIVE, &[(PcieReceive, "")]),
    (DEVICE_NVLINK_TRANSMIT, &[(NvlinkTransmit, "")]),
    (DEVICE_NVLINK_RECEIVE, &[(NvlinkReceive, "")]),
];

/// The sensors that seldom change.
const STEADY: &Table = &[
    (DEVICE_POWER_LIMIT, &[(PowerLimit, "")]),
    (DEVICE_PCIE_REPLAYS, &[(PcieReplays, "")]),
    (
        DEVICE_NVLINK_ERRORS,
        &[
            (NvlinkFlitCrc, "flit_crc"),
            (NvlinkDataCrc, "data_crc"),
            (NvlinkReplays, "replay"),
            (NvlinkRecoveries, "recovery"),
        ],
    ),
    (DEVICE_ECC, &[(EccCorrected, "corrected"), (EccUncorrected, "uncorrected")]),
    (DEVICE_LIFETIME_ECC, &[(LifetimeEccCorrected, "corrected"), (LifetimeEccUncorrected, "uncorrected")]),
    (DEVICE_ROWS, &[(RowsCorrected, "corrected"), (RowsUncorrected, "uncorrected")]),
    (DEVICE_REMAP_PENDING, &[(RemapPending, "")]),
    (DEVICE_REMAP_FAILED, &[(RemapFailed, "")]),
    (DEVICE_PAGES, &[(PagesCorrected, "corrected"), (PagesUncorrected, "uncorrected")]),
    (
        DEVICE_CLOCK_LIMITED,
        &[
            (LimitedByPower, "power"),
            (LimitedByHeat, "thermal"),
            (LimitedBySyncBoost, "sync_boost"),
            (LimitedByBoard, "board_limit"),
            (LimitedByLowUse, "low_utilization"),
            (LimitedByReliability, "reliability"),
        ],
    ),
    (DEVICE_VGPU_LICENSED, &[(VgpuLicensed, "")]),
];

const MEMORY: [(Metric, Sensor); 4] = [
    (DEVICE_MEMORY_USED, MemoryUsed),
    (DEVICE_MEMORY_FREE, MemoryFree),
    (DEVICE_MEMORY_RESERVED, MemoryReserved),
    (DEVICE_MEMORY_CAPACITY, MemoryTotal),
];

/// The values of a series' labels: the device's UUID, and one more if the metric has a second label.
struct Labels<'a> {
    values: [&'a str; 2],
    count: usize,
}

impl<'a> AsRef<[&'a str]> for Labels<'a> {
    fn as_ref(&self) -> &[&'a str] {
        &self.values[..self.count]
    }
}

/// A whole device, or one of its MIG GPU instances.
struct SensorScope<'a> {
    device: &'a Latest,
    gpu_instance: Option<u32>,
    /// The value of the label `gpu_instance`, which is empty for a whole device.
    label: String,
    sensors: &'a Sensors,
}

impl SensorScope<'_> {
    fn uuid(&self) -> &str {
        self.device.device.uuid.as_str()
    }
}

fn encode_table(sink: &mut impl Sink, table: &Table, devices: &[&Latest]) -> fmt::Result {
    for (metric, sensors) in table {
        let series = devices.iter().flat_map(|latest| {
            sensors.iter().filter_map(move |&(sensor, label)| {
                let labels = Labels { values: [latest.device.uuid.as_str(), label], count: metric.labels.len() };
                Some((labels, *latest.telemetry.board.get(&sensor)?))
            })
        });
        metric.encode(sink, series)?;
    }
    Ok(())
}

/// Writes the sensors that change from reading to reading. `devices` are those whose readings are recent.
pub(super) fn encode_changing(sink: &mut impl Sink, devices: &[&Latest]) -> fmt::Result {
    encode_table(sink, CHANGING, devices)?;
    encode_scopes(sink, devices)
}

/// Writes the limits, links and error counters, which seldom change.
pub(super) fn encode_steady(sink: &mut impl Sink, devices: &[&Latest]) -> fmt::Result {
    encode_table(sink, STEADY, devices)?;

    let masks = devices
        .iter()
        .filter_map(|latest| Some((latest.device.uuid.as_str(), *latest.telemetry.board.get(&ClockEvents)? as u64)));
    let events = masks.flat_map(|(uuid, mask)| {
        (0..).zip(CLOCK_EVENTS).map(move |(bit, reason)| ([uuid, reason], (mask >> bit & 1) as f64))
    });
    DEVICE_CLOCK_EVENT.encode(sink, events)?;

    let mut links = Vec::new();
    for latest in devices {
        for (link, &is_up) in &latest.telemetry.links {
            links.push((latest.device.uuid.as_str(), link.to_string(), is_up));
        }
    }
    DEVICE_NVLINK_UP.encode(sink, links.iter().map(|(uuid, link, is_up)| ([*uuid, link], f64::from(*is_up))))
}

/// Returns a hash that differs whenever what [`encode_steady`] writes does.
pub(super) fn steady_hash(devices: &[&Latest]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for Latest { device, telemetry, .. } in devices {
        (&device.uuid, &telemetry.links).hash(&mut hasher);
        let steady_sensors = STEADY.iter().flat_map(|(_, sensors)| *sensors).map(|&(sensor, _)| sensor);
        for sensor in steady_sensors.chain([ClockEvents]) {
            hasher.write_u64(telemetry.board.get(&sensor).map_or(u64::MAX, |value| value.to_bits()));
        }
    }
    hasher.finish()
}

/// Writes the memory and the activity, which a MIG device has for each GPU instance.
fn encode_scopes(sink: &mut impl Sink, devices: &[&Latest]) -> fmt::Result {
    let mut scopes = Vec::new();
    for &device in devices {
        for (gpu_instance, sensors) in device.telemetry.scopes() {
            let label = gpu_instance.map(|id| id.to_string()).unwrap_or_default();
            scopes.push(SensorScope { device, gpu_instance, label, sensors });
        }
    }

    for (metric, sensor) in MEMORY {
        let series =
            scopes.iter().filter_map(|scope| Some(([scope.uuid(), &scope.label], *scope.sensors.get(&sensor)?)));
        metric.encode(sink, series)?;
    }

    let activity = scopes.iter().flat_map(|scope| {
        let basis = if scope.device.telemetry.relayed { "sampled" } else { "measured" };
        Sensor::ACTIVITY.into_iter().filter_map(move |unit| {
            Some(([scope.uuid(), &scope.label, unit.into(), basis], *scope.sensors.get(&unit)?))
        })
    });
    DEVICE_ACTIVITY.encode(sink, activity)?;

    let instances = scopes.iter().filter_map(|scope| {
        let profile = scope.device.profiles.as_ref()?.get(&scope.gpu_instance?)?;
        Some(([scope.uuid(), &scope.label, profile], 1.0))
    });
    INSTANCE_INFO.encode(sink, instances)
}

/// These series stay when their device is lost, which is when they matter most.
pub(super) fn encode_xids(sink: &mut impl Sink, logs: &BTreeMap<GpuUuid, XidLog>) -> fmt::Result {
    let mut xids = Vec::new();
    for (uuid, log) in logs {
        for (code, &(count, Timestamp(last_ms))) in &log.totals {
            xids.push((uuid.as_str(), code.to_string(), count, last_ms));
        }
    }
    DEVICE_XIDS.encode(sink, xids.iter().map(|(uuid, code, count, _)| ([*uuid, code], *count as f64)))?;
    DEVICE_LAST_XID.encode(sink, xids.iter().map(|(uuid, code, _, last_ms)| ([*uuid, code], *last_ms as f64 / 1e3)))
}

pub(super) fn encode_topology(sink: &mut impl Sink, devices: &[DeviceReport]) -> fmt::Result {
    let labels = |DeviceReport { uuid, fabric_domain, facts, .. }: &DeviceReport| {
        let facts = facts.clone();
        [
            Some(uuid.to_string()),
            facts.pci_address,
            facts.numa_node.map(|node| node.to_string()),
            fabric_domain.clone(),
            facts.virtualization,
            facts.confidential_compute,
            facts.driver_version,
            facts.firmware_version,
            facts.gsp_firmware_version,
        ]
        .map(Option::unwrap_or_default)
    };
    let rows: Vec<_> = devices.iter().map(labels).collect();
    DEVICE_TOPOLOGY.encode(sink, rows.iter().map(|row| (row.each_ref().map(String::as_str), 1.0)))
}
