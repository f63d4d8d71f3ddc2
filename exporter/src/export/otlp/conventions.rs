//! Writes a device's figures under the names of OpenTelemetry's semantic conventions for hardware.

use std::fmt;

use gpuledger_node::input::telemetry::{BoardLabel, Sensor};
use gpuledger_service::metrics::{Metric, Sink};

use crate::export::prometheus::DeviceView;

/// The OpenTelemetry instrument that a metric is exported as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Counter,
    UpDownCounter,
    Gauge,
}

/// Each point has the attributes of its device, and then those that are given here.
macro_rules! hardware {
    ($name:literal, $help:literal $(, $attribute:literal)*) => {
        Metric {
            name: $name,
            help: $help,
            labels: &[
                "hw.id", "hw.name", "hw.model", "hw.vendor", "hw.serial_number", "hw.driver_version", "hw.firmware_version",
                $($attribute),*
            ],
        }
    };
}

/// The hardware metrics, each with its instrument and unit. [`points`] returns their values in this order.
pub(super) const ALL: &[(Metric, Kind, &str); 10] = &[
    (hardware!("hw.gpu.utilization", "Share of time in which the GPU was busy.", "hw.gpu.task"), Kind::Gauge, "1"),
    (hardware!("hw.gpu.memory.usage", "Memory in use."), Kind::UpDownCounter, "By"),
    (hardware!("hw.gpu.memory.limit", "Memory that can be used."), Kind::UpDownCounter, "By"),
    (hardware!("hw.gpu.memory.utilization", "Share of the usable memory that is in use."), Kind::Gauge, "1"),
    (hardware!("hw.gpu.io", "PCIe traffic, summed from its rate.", "network.io.direction"), Kind::Counter, "By"),
    (hardware!("hw.errors", "Memory errors.", "hw.type", "error.type"), Kind::Counter, "{error}"),
    (hardware!("hw.status", "1 for the state that the GPU is in.", "hw.type", "hw.state"), Kind::UpDownCounter, "1"),
    (hardware!("hw.energy", "The board's energy.", "hw.type"), Kind::Counter, "J"),
    (hardware!("hw.power", "The board's power.", "hw.type"), Kind::Gauge, "W"),
    (hardware!("hw.temperature", "The GPU's temperature.", "hw.sensor_location"), Kind::Gauge, "Cel"),
];

/// One metric's points: the values of its extra attributes, and the value if it is known.
type Points = Vec<(Vec<&'static str>, Option<f64>)>;

fn points(device: &DeviceView) -> [Points; ALL.len()] {
    let latest = device.latest;
    let get = |sensor| if device.fresh { latest.telemetry.board.get(&sensor).copied() } else { None };
    // Under MIG, memory is that of the instances together.
    let memory = |sensor| {
        if !device.fresh {
            return None;
        }
        let instances = latest.telemetry.instances.values().map(|sensors| sensors.get(&sensor).copied());
        get(sensor).or(instances.reduce(|sum, bytes| Some(sum? + bytes?)).flatten())
    };
    let used = memory(Sensor::MemoryUsed);
    let limit = memory(Sensor::MemoryTotal);

    let any = |sensors: &[Sensor]| sensors.iter().any(|&sensor| get(sensor) > Some(0.0));
    let current_state = if latest.lost || !device.fresh {
        "failed"
    } else if any(&[Sensor::RemapFailed]) {
        "predicted_failure"
    } else if any(&[Sensor::EccUncorrected, Sensor::RemapPending, Sensor::RetirementPending]) {
        "degraded"
    } else {
        "ok"
    };
    let states = ["ok", "degraded", "predicted_failure", "failed"]
        .map(|state| (vec!["gpu", state], Some(f64::from(state == current_state))));

    let traffic = |sensor| latest.pcie_bytes.get(&sensor).map(|bytes| bytes.round());
    [
        vec![
            (vec!["general"], get(Sensor::Utilization)),
            (vec!["encoder"], get(Sensor::Encoder)),
            (vec!["decoder"], get(Sensor::Decoder)),
        ],
        vec![(vec![], used)],
        vec![(vec![], limit)],
        vec![(vec![], used.zip(limit).map(|(used, limit)| used / limit))],
        vec![(vec!["transmit"], traffic(Sensor::PcieTransmit)), (vec!["receive"], traffic(Sensor::PcieReceive))],
        vec![
            (vec!["gpu", "corrected"], get(Sensor::EccCorrected)),
            (vec!["gpu", "uncorrected"], get(Sensor::EccUncorrected)),
        ],
        if latest.facts.is_passed_through() { Vec::new() } else { states.into() },
        vec![(vec!["gpu"], get(Sensor::Energy))],
        vec![(vec!["gpu"], get(Sensor::Power))],
        vec![(vec!["gpu"], get(Sensor::Temperature)), (vec!["memory"], get(Sensor::MemoryTemperature))],
    ]
}

/// Writes the hardware metrics of all devices.
pub(super) fn write(sink: &mut impl Sink, devices: &[DeviceView]) -> fmt::Result {
    let names: Vec<_> =
        devices.iter().map(|device| device.latest.facts.index.map(|index| format!("nvidia{index}"))).collect();
    let mut all_series: [Vec<(Vec<&str>, f64)>; ALL.len()] = Default::default();
    for (device, name) in devices.iter().zip(&names) {
        let gpu = &device.latest.device;
        let facts = &device.latest.facts;
        let serial = device.latest.telemetry.labels.get(&BoardLabel::Serial);
        let [name, serial, driver, firmware] =
            [name.as_ref(), serial, facts.driver_version.as_ref(), facts.firmware_version.as_ref()]
                .map(|text| text.map_or("", String::as_str));
        let identity = [gpu.uuid.as_str(), name, &gpu.model, "NVIDIA", serial, driver, firmware];
        for (series, points) in all_series.iter_mut().zip(points(device)) {
            for (attributes, value) in points {
                if let Some(value) = value {
                    series.push(([&identity[..], &attributes].concat(), value));
                }
            }
        }
    }
    for ((metric, ..), series) in ALL.iter().zip(all_series) {
        metric.encode(sink, series)?;
    }
    Ok(())
}
