//! The doctor's checks of one GPU.

use std::collections::BTreeSet;

use gpuledger_model::workload::WorkloadKind;
use gpuledger_node::attribute::is_mps_server;
use gpuledger_node::input::fault::FaultKind;
use gpuledger_node::input::reading::{Layout, Reading, Users};
use gpuledger_node::input::telemetry::Sensor::{self, *};

use super::Verdict::{Fail, No, Ok, Warn};
use super::{Check, Section, Seen, check};

const PRIVILEGE: &str = "run as root on the host, or in a privileged container";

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

pub(super) fn section(index: u32, seen: &Seen) -> Section {
    let subject = seen
        .last
        .as_ref()
        .map_or(format!("GPU {index}"), |own| format!("GPU {index}: {}, {}", own.device.model, own.device.uuid));
    let mut checks = match &seen.last {
        Some(reading @ Reading { board: Some(board), .. }) if seen.readings > 1 => {
            of_reading(reading, &board.layout, seen)
        }
        Some(Reading { board: None, .. }) => {
            vec![check(Fail, "device", "the driver reports it lost; see the kernel's log for an XID")]
        }
        _ if seen.faults.is_empty() => {
            vec![check(Fail, "device", "the driver does not answer for it; see the kernel's log for an XID")]
        }
        _ => vec![check(Fail, "device", "it cannot be read; see the kernel's log for an XID")],
    };
    let named = |kind, denied| {
        let readings =
            seen.faults.iter().filter(|own| (own.kind, own.denied) == (kind, denied)).map(|own| &*own.reading);
        Some(Vec::from_iter(BTreeSet::from_iter(readings)).join(", ")).filter(|names| !names.is_empty())
    };
    checks.extend(
        named(FaultKind::Error, true)
            .map(|own| check(Warn, "privileges", format!("the driver refuses {own}; {PRIVILEGE}"))),
    );
    checks.extend(
        named(FaultKind::Error, false).map(|own| check(Warn, "errors", format!("the driver fails to give {own}"))),
    );
    checks.extend(
        named(FaultKind::Implausible, false)
            .map(|own| check(Warn, "garbage", format!("impossible values of {own} are dropped"))),
    );
    checks.extend(
        named(FaultKind::Slow, false)
            .map(|_| check(Warn, "speed", "one reading takes seconds; try `nvidia-smi -pm 1`")),
    );
    Section { subject, checks }
}

fn of_reading(reading: &Reading, layout: &Layout, seen: &Seen) -> Vec<Check> {
    let telemetry = &reading.telemetry;
    let anywhere = |sensor| telemetry.scopes().any(|(_, sensors)| sensors.contains_key(&sensor));
    let faulted = |sensor: Sensor| seen.faults.iter().any(|own| own.reading == <&str>::from(sensor));
    let (mut checks, users) = match layout {
        Layout::Whole { users, .. } => (Vec::new(), vec![users]),
        Layout::Mig { instances, hides_instances, .. } => {
            let computes: Vec<_> = instances.iter().flat_map(|own| &own.compute_instances).collect();
            let profiles = Vec::from_iter(computes.iter().map(|own| &*own.profile)).join(", ");
            let layout = if *hides_instances {
                let shown = computes.len();
                let detail =
                    format!("{shown} instances show and more may be hidden, so the rest is unobserved; {PRIVILEGE}");
                check(Fail, "MIG", detail)
            } else if computes.is_empty() {
                check(Warn, "MIG", "it is on and there is no instance, so all is stranded")
            } else {
                check(Ok, "MIG", profiles)
            };
            (vec![layout], computes.iter().map(|own| &own.users).collect())
        }
    };
    if reading.facts.virtualization.as_deref() == Some("vgpu") {
        checks.push(check(Ok, "vGPU", "it counts as one whole device, so give its model a rate of its own"));
    }
    if !users.is_empty() {
        checks.extend(processes(&users, seen));
        checks.push(match anywhere(MemoryUsed) {
            true => check(Ok, "memory", "measured"),
            false if seen.faults.iter().any(|fault| fault.reading == "memory") => {
                check(Warn, "memory", "the driver does not give it")
            }
            false => check(No, "memory", "the device has no figure for it, so only each process's is known"),
        });
        let whole = matches!(layout, Layout::Whole { .. });
        checks.extend(whole.then(|| match anywhere(Utilization) || anywhere(Graphics) {
            true => check(Ok, "busy time", "measured for the device, and sampled for each process that shares it"),
            false => check(Warn, "busy time", "the driver does not give it"),
        }));
        let (what, lacks) =
            ("activity counters", if whole { "SM, tensor and memory activity are" } else { "all activity in MIG is" });
        checks.push(match (anywhere(Sm) || anywhere(Tensor), telemetry.has_gpm) {
            (true, true) => check(Ok, what, "measured through GPM"),
            (true, false) => check(Ok, what, "sampled from dcgm-exporter"),
            (false, true) => check(Warn, what, format!("GPM gives nothing, so {lacks} unknown; {PRIVILEGE}")),
            (false, false) => check(
                No,
                what,
                format!("it has no GPM, so {lacks} unknown; give --dcgm-url a dcgm-exporter on this node"),
            ),
        });
    }
    checks.push(match (anywhere(Energy), anywhere(Power)) {
        (true, _) => check(Ok, "energy", "measured for the board; any split of it is estimated"),
        (false, _) if faulted(Energy) => {
            check(Warn, "energy", "its counter fails, so energy is at best estimated from power")
        }
        (false, true) => check(No, "energy", "it has no counter, so energy is estimated from power"),
        (false, false) => check(No, "energy", "it has no counter and no power reading"),
    });
    checks.push(match telemetry.xids_watched {
        true => check(Ok, "XIDs", "watched"),
        false => check(Warn, "XIDs", "the driver does not report this device's"),
    });
    let down = Vec::from_iter(telemetry.links.iter().filter(|(_, up)| !**up).map(|(link, _)| link.to_string()));
    checks.extend((!telemetry.links.is_empty()).then(|| match down.len() {
        0 => check(Ok, "NVLink", format!("all {} links are up", telemetry.links.len())),
        all if all == telemetry.links.len() => check(No, "NVLink", "no link is up, as under MIG or without a bridge"),
        _ => check(Warn, "NVLink", format!("links {} are down", down.join(", "))),
    }));
    for (verdict, known) in [(Ok, true), (No, false)] {
        let names = Vec::from_iter(
            SENSORS.iter().filter(|own| anywhere(own.1) == known && (known || !faulted(own.1))).map(|own| own.0),
        );
        checks.extend((!names.is_empty()).then(|| check(verdict, "sensors", names.join(", "))));
    }
    checks
}

fn processes(users: &[&Users], seen: &Seen) -> Vec<Check> {
    if users.iter().any(|own| own.processes.is_none()) {
        let denied = seen.faults.iter().any(|own| own.denied && own.reading == "processes");
        let advice = if denied { format!("; {PRIVILEGE}") } else { String::new() };
        return vec![check(
            Fail,
            "processes",
            format!("they cannot be listed, so time without a claim is unobserved{advice}"),
        )];
    }
    let all = || users.iter().flat_map(|own| own.processes.iter().flatten());
    let hidden = all().filter(|own| own.owner.workload.kind == WorkloadKind::Unknown).count();
    let listed = match (hidden, all().count()) {
        _ if seen.has_unlisted_work => check(
            Fail,
            "processes",
            "there is work that the driver lists no process for, as when it hides MPS clients; it is unattributed",
        ),
        (0, count) => check(Ok, "processes", format!("{count} listed, and /proc shows whose they are")),
        (_, count) => check(
            Fail,
            "processes",
            format!(
                "/proc does not show {hidden} of {count}, which are unattributed; under hidepid run as root, and see --proc-root"
            ),
        ),
    };
    let mps = all()
        .any(is_mps_server)
        .then(|| check(No, "MPS", "NVML cannot measure a client's compute, so it is estimated"));
    [listed].into_iter().chain(mps).collect()
}
