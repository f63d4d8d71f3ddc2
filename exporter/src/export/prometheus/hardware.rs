//! Writes out the devices' own state.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use gpuledger_model::ids::GpuUuid;
use gpuledger_node::input::telemetry::CLOCK_EVENTS;
use gpuledger_node::input::telemetry::Sensor::{self, *};
use gpuledger_service::metrics::{Metric, Sink};

use super::catalogue::*;
use super::{Latest, XidLog};

/// Each metric's sensors, with the value of its second label where it has one.
type Table = [(Metric, &'static [(Sensor, &'static str)])];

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

/// The same for those that seldom change.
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

/// The first `.1` of `.0`.
struct Labels<'a>([&'a str; 2], usize);

impl<'a> AsRef<[&'a str]> for Labels<'a> {
    fn as_ref(&self) -> &[&'a str] {
        &self.0[..self.1]
    }
}

fn encode_table(sink: &mut impl Sink, table: &Table, devices: &[&Latest]) -> fmt::Result {
    table.iter().try_for_each(|(metric, sensors)| {
        let series = devices.iter().flat_map(|own| {
            let labels = move |label| Labels([own.device.uuid.as_str(), label], metric.labels.len());
            sensors.iter().filter_map(move |&(sensor, label)| Some((labels(label), *own.telemetry.board.get(&sensor)?)))
        });
        metric.encode(sink, series)
    })
}

/// `devices` are those whose readings still say how things are.
pub(super) fn encode_changing(sink: &mut impl Sink, devices: &[&Latest]) -> fmt::Result {
    encode_table(sink, CHANGING, devices)?;
    encode_slices(sink, devices)
}

pub(super) fn encode_steady(sink: &mut impl Sink, devices: &[&Latest]) -> fmt::Result {
    let all = || devices.iter().map(|own| (own.device.uuid.as_str(), &own.telemetry));
    encode_table(sink, STEADY, devices)?;
    let masks = all().filter_map(|(uuid, own)| Some((uuid, *own.board.get(&ClockEvents)? as u64)));
    let events = masks.flat_map(|(uuid, mask)| {
        (0..).zip(CLOCK_EVENTS).map(move |(bit, name)| ([uuid, name], (mask >> bit & 1) as f64))
    });
    DEVICE_CLOCK_EVENT.encode(sink, events)?;
    let links: Vec<_> =
        all().flat_map(|(uuid, own)| own.links.iter().map(move |(link, &up)| (uuid, link.to_string(), up))).collect();
    DEVICE_NVLINK_UP.encode(sink, links.iter().map(|(uuid, link, up)| ([*uuid, link], f64::from(*up))))
}

/// It differs whenever what [`encode_steady`] writes does.
pub(super) fn steady_key(devices: &[&Latest]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for Latest { device, telemetry, .. } in devices {
        (&device.uuid, &telemetry.links).hash(&mut hasher);
        let sensors = STEADY.iter().flat_map(|own| own.1).map(|own| own.0).chain([ClockEvents]);
        sensors.for_each(|sensor| hasher.write_u64(telemetry.board.get(&sensor).map_or(u64::MAX, |own| own.to_bits())));
    }
    hasher.finish()
}

fn encode_slices(sink: &mut impl Sink, devices: &[&Latest]) -> fmt::Result {
    let slices = devices.iter().flat_map(|&own| own.telemetry.scopes().map(move |(id, sensors)| (own, id, sensors)));
    let slices: Vec<_> =
        slices.map(|(own, id, sensors)| (own, id, id.map(|id| id.to_string()).unwrap_or_default(), sensors)).collect();
    let all = || slices.iter().map(|(own, _, name, sensors)| (own.device.uuid.as_str(), name.as_str(), *own, *sensors));
    for (metric, sensor) in MEMORY {
        metric
            .encode(sink, all().filter_map(|(uuid, name, _, sensors)| Some(([uuid, name], *sensors.get(&sensor)?))))?;
    }
    let activity = all().flat_map(|(uuid, name, own, sensors)| {
        let basis = if own.telemetry.relayed { "sampled" } else { "measured" };
        Sensor::ACTIVITY
            .into_iter()
            .filter_map(move |unit| Some(([uuid, name, unit.into(), basis], *sensors.get(&unit)?)))
    });
    DEVICE_ACTIVITY.encode(sink, activity)?;
    let instances = slices.iter().filter_map(|(own, id, name, _)| {
        Some(([own.device.uuid.as_str(), name, own.profiles.as_ref()?.get(&(*id)?)?], 1.0))
    });
    INSTANCE_INFO.encode(sink, instances)
}

/// These stay when their device is lost, which is when they matter most.
pub(super) fn encode_xids(sink: &mut impl Sink, logs: &BTreeMap<GpuUuid, XidLog>) -> fmt::Result {
    let all =
        logs.iter().flat_map(|(uuid, log)| log.totals.iter().map(|(code, own)| (uuid.as_str(), code.to_string(), own)));
    let all: Vec<_> = all.collect();
    DEVICE_XIDS.encode(sink, all.iter().map(|(uuid, code, (count, _))| ([*uuid, code], *count as f64)))?;
    DEVICE_LAST_XID.encode(sink, all.iter().map(|(uuid, code, (_, at))| ([*uuid, code], at.0 as f64 / 1e3)))
}
