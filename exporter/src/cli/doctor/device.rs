//! The doctor's checks of one GPU.

use std::collections::BTreeSet;

use gpuledger_model::workload::WorkloadKind;
use gpuledger_node::attribute::is_mps_server;
use gpuledger_node::input::fault::FaultKind;
use gpuledger_node::input::reading::{Layout, Reading, SliceUsers};
use gpuledger_node::input::telemetry::Sensor::{self, *};

use super::Verdict::{Fail, No, Ok, Warn};
use super::{Check, Section, Seen, check};

const PRIVILEGE_ADVICE: &str = "run as root on the host, or in a privileged container";

const SENSORS: [(&str, Sensor); 14] = [
    ("power", Power),
    ("temperature", Temperature),
    ("memory temperature", MemoryTemperature),
    ("clocks", SmClock),
    ("clock events", ClockEvents),
    ("encoder", Encoder),
    ("decoder", Decoder),
    ("ECC", EccCorrected),
    ("remapped rows", RowsCorrected),
    ("retired pages", PagesCorrected),
    ("PCIe traffic", PcieTransmit),
    ("PCIe replays", PcieReplays),
    ("NVLink traffic", NvlinkTransmit),
    ("NVLink errors", NvlinkReplays),
];

/// Returns the checks of the GPU with this index.
pub(super) fn section(index: u32, seen: &Seen) -> Section {
    let subject = match &seen.last {
        Some(reading) => format!("GPU {index}: {}, {}", reading.device.model, reading.device.uuid),
        None => format!("GPU {index}"),
    };
    let failed = |cause| vec![check(Fail, "device", format!("{cause}; see the kernel's log for an XID"))];
    let mut checks = match &seen.last {
        Some(reading @ Reading { board: Some(board), .. }) if seen.readings > 1 => {
            check_reading(reading, &board.layout, seen)
        }
        Some(Reading { board: None, .. }) => failed("the driver reports it lost"),
        _ if seen.faults.is_empty() => failed("the driver does not answer for it"),
        _ => failed("it cannot be read"),
    };
    checks.extend(check_faults(seen));
    Section { subject, checks }
}

fn check_faults(seen: &Seen) -> Vec<Check> {
    // Lists the readings that have had this kind of fault, if any has.
    let readings_with = |kind, denied| {
        let faults = seen.faults.iter().filter(|fault| fault.kind == kind && fault.denied == denied);
        let names: BTreeSet<&str> = faults.map(|fault| &*fault.reading).collect();
        let names: Vec<&str> = names.into_iter().collect();
        (!names.is_empty()).then(|| names.join(", "))
    };

    let mut checks = Vec::new();
    if let Some(names) = readings_with(FaultKind::Error, true) {
        checks.push(check(Warn, "privileges", format!("the driver refuses {names}; {PRIVILEGE_ADVICE}")));
    }
    if let Some(names) = readings_with(FaultKind::Error, false) {
        checks.push(check(Warn, "errors", format!("the driver fails to report {names}")));
    }
    if let Some(names) = readings_with(FaultKind::Implausible, false) {
        checks.push(check(Warn, "garbage", format!("impossible values of {names} are dropped")));
    }
    if readings_with(FaultKind::Slow, false).is_some() {
        checks.push(check(Warn, "speed", "one reading takes seconds; try `nvidia-smi -pm 1`"));
    }
    checks
}

/// Whether the device, or any part of it, has a value for the sensor.
fn has(reading: &Reading, sensor: Sensor) -> bool {
    reading.telemetry.scopes().any(|(_, sensors)| sensors.contains_key(&sensor))
}

fn has_failed(seen: &Seen, sensor: Sensor) -> bool {
    seen.faults.iter().any(|fault| fault.reading == <&str>::from(sensor))
}

fn check_reading(reading: &Reading, layout: &Layout, seen: &Seen) -> Vec<Check> {
    let mut checks = Vec::new();
    let users: Vec<&SliceUsers> = match layout {
        Layout::Whole { users, .. } => vec![users],
        Layout::Mig { instances, hides_instances, .. } => {
            let slices: Vec<_> = instances.iter().flat_map(|instance| &instance.compute_instances).collect();
            let profiles: Vec<&str> = slices.iter().map(|slice| &*slice.profile).collect();
            checks.push(check_mig(&profiles, *hides_instances));
            slices.iter().map(|slice| &slice.users).collect()
        }
    };
    if reading.facts.virtualization.as_deref() == Some("vgpu") {
        checks.push(check(Ok, "vGPU", "it counts as one whole device, so give its model a rate of its own"));
    }

    if !users.is_empty() {
        let is_whole = matches!(layout, Layout::Whole { .. });
        checks.extend(check_processes(&users, seen));
        checks.push(check_memory(reading, seen));
        if is_whole {
            checks.push(check_busy_time(reading));
        }
        checks.push(check_activity_counters(reading, is_whole));
    }
    checks.push(check_energy(reading, seen));
    checks.push(if reading.telemetry.xids_watched {
        check(Ok, "XIDs", "the driver's error events are watched")
    } else {
        check(Warn, "XIDs", "the driver does not report this device's error events")
    });
    if !reading.telemetry.links.is_empty() {
        checks.push(check_nvlink(reading));
    }
    checks.extend(check_sensors(reading, seen));
    checks
}

fn check_mig(profiles: &[&str], hides_instances: bool) -> Check {
    if hides_instances {
        let count = profiles.len();
        let detail = format!(
            "{count} instances are visible and more may be hidden, so the rest is unobserved; {PRIVILEGE_ADVICE}"
        );
        check(Fail, "MIG", detail)
    } else if profiles.is_empty() {
        check(Warn, "MIG", "it is on and has no instance, so the whole device is stranded")
    } else {
        check(Ok, "MIG", profiles.join(", "))
    }
}

fn check_processes(users: &[&SliceUsers], seen: &Seen) -> Vec<Check> {
    if users.iter().any(|users| users.processes.is_none()) {
        let is_denied = seen.faults.iter().any(|fault| fault.denied && fault.reading == "processes");
        let advice = if is_denied { format!("; {PRIVILEGE_ADVICE}") } else { String::new() };
        let detail = format!("they cannot be listed, so time without a claim is unobserved{advice}");
        return vec![check(Fail, "processes", detail)];
    }

    let processes: Vec<_> = users.iter().filter_map(|users| users.processes.as_ref()).flatten().collect();
    let count = processes.len();
    let hidden = processes.iter().filter(|process| process.owner.workload.kind == WorkloadKind::Unknown).count();
    let mut checks = vec![if seen.has_unlisted_work {
        let detail =
            "there is work that the driver lists no process for, as when it hides MPS clients; it is unattributed";
        check(Fail, "processes", detail)
    } else if hidden == 0 {
        check(Ok, "processes", format!("the driver lists {count}, and /proc shows whose they are"))
    } else {
        let cause = format!("/proc does not show {hidden} of {count}, which are unattributed");
        check(Fail, "processes", format!("{cause}; under hidepid run as root, and see --proc-root"))
    }];
    if processes.into_iter().any(is_mps_server) {
        checks.push(check(No, "MPS", "NVML cannot measure a client's compute, so it is estimated"));
    }
    checks
}

fn check_memory(reading: &Reading, seen: &Seen) -> Check {
    if has(reading, MemoryUsed) {
        check(Ok, "memory", "it is measured")
    } else if seen.faults.iter().any(|fault| fault.reading == "memory") {
        check(Warn, "memory", "the driver does not report it")
    } else {
        check(No, "memory", "the device has no figure for it, so only each process's memory is known")
    }
}

fn check_busy_time(reading: &Reading) -> Check {
    if has(reading, Utilization) || has(reading, Graphics) {
        check(Ok, "busy time", "it is measured for the device, and sampled for each process that shares it")
    } else {
        check(Warn, "busy time", "the driver does not report it")
    }
}

fn check_activity_counters(reading: &Reading, is_whole: bool) -> Check {
    let what = "activity counters";
    let unknown =
        if is_whole { "SM, tensor and memory activity are unknown" } else { "all activity in MIG is unknown" };
    let has_counters = has(reading, Sm) || has(reading, Tensor);
    match (has_counters, reading.telemetry.has_gpm) {
        (true, true) => check(Ok, what, "they are measured through GPM"),
        (true, false) => check(Ok, what, "they are sampled from dcgm-exporter"),
        (false, true) => check(Warn, what, format!("GPM reports nothing, so {unknown}; {PRIVILEGE_ADVICE}")),
        (false, false) => {
            check(No, what, format!("it has no GPM, so {unknown}; give --dcgm-url a dcgm-exporter on this node"))
        }
    }
}

fn check_energy(reading: &Reading, seen: &Seen) -> Check {
    if has(reading, Energy) {
        check(Ok, "energy", "it is measured for the board; any split of it is estimated")
    } else if has_failed(seen, Energy) {
        check(Warn, "energy", "its counter fails, so energy is at best estimated from power")
    } else if has(reading, Power) {
        check(No, "energy", "it has no counter, so energy is estimated from power")
    } else {
        check(No, "energy", "it has no counter and no power reading")
    }
}

fn check_nvlink(reading: &Reading) -> Check {
    let links = &reading.telemetry.links;
    let down: Vec<String> = links.iter().filter(|(_, is_up)| !**is_up).map(|(link, _)| link.to_string()).collect();
    if down.is_empty() {
        check(Ok, "NVLink", format!("all {} links are up", links.len()))
    } else if down.len() == links.len() {
        check(No, "NVLink", "no link is up, which is normal under MIG or without a bridge")
    } else {
        check(Warn, "NVLink", format!("links {} are down", down.join(", ")))
    }
}

/// Lists the sensors that the device has, and those that it lacks. One that fails is reported with the faults.
fn check_sensors(reading: &Reading, seen: &Seen) -> Vec<Check> {
    let mut present = Vec::new();
    let mut absent = Vec::new();
    for (name, sensor) in SENSORS {
        if has(reading, sensor) {
            present.push(name);
        } else if !has_failed(seen, sensor) {
            absent.push(name);
        }
    }

    let mut checks = Vec::new();
    if !present.is_empty() {
        checks.push(check(Ok, "sensors", format!("it reports {}", present.join(", "))));
    }
    if !absent.is_empty() {
        checks.push(check(No, "sensors", format!("it does not report {}", absent.join(", "))));
    }
    checks
}
