//! The devices' own state, XIDs, and counters that are borrowed from a dcgm-exporter.

use std::sync::{Arc, Mutex};

use chrono::Utc;
use gpuledger_simulator::catalogue::Model;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault, Job, Links};
use gpuledger_simulator::health::{Health, Xid};
use gpuledger_tests::{Daemon, Identity, Rig, Scrape, Server, eventually, node_of};

use crate::{HELD, busy_node};

const ACTIVITY: &str = "gpuledger_device_activity_ratio";
const ACTIVE: &str = "gpuledger_tenant_active_gpu_seconds_total";
const XIDS: &str = "gpuledger_device_xid_errors_total";
const TENANT_XIDS: &str = "gpuledger_tenant_xid_errors_total";

pub fn xid(code: u64, gpu_instance: Option<u32>) -> Xid {
    Xid { at_ms: Utc::now().timestamp_millis(), code, gpu_instance }
}

pub fn worn() -> Health {
    Health {
        ecc_errors: [12, 1],
        earlier_ecc_errors: [100, 2],
        remapped_rows: [3, 4],
        remap_failed: true,
        pcie_replays: 9,
        links_down: vec![5],
        link_replays: 2,
        clock_events: 0x44,
        power_capped_ms: 2_500,
        encoder_percent: 7,
        decoder_percent: 29,
        xids: Vec::new(),
    }
}

/// Each row is a metric after `gpuledger_device_`, at most one label, and its value. Rates are within 10%.
#[track_caller]
fn check(scrape: &Scrape, device: &Device, rows: &[(&str, &str, Option<f64>)]) {
    for &(metric, label, expected) in rows {
        let labels: Vec<_> = [("gpu_uuid", &*device.uuid)].into_iter().chain(label.split_once('=')).collect();
        let (found, slack) = (
            scrape.sum(&format!("gpuledger_device_{metric}"), &labels),
            if metric.ends_with("second") { 0.1 } else { 1e-9 },
        );
        let near = found
            .zip(expected)
            .map_or(found == expected, |(found, expected)| (found - expected).abs() <= slack * expected);
        assert!(near, "{:?}: {metric} {label} is {found:?}, not {expected:?}", device.model);
    }
}

#[test]
fn every_sensor_is_served_in_base_units_and_what_a_gpu_lacks_is_absent() {
    let (mut rig, mut node) = busy_node(3, "1s");
    for (device, model) in node.devices.iter_mut().zip([Model::H100, Model::A100, Model::T4]) {
        (device.model, device.health, device.links) = (model, worn(), (model != Model::T4).then_some(Links::Switch));
    }
    let jobs = vec![Job { slice: 1, ..rig.job("speech", 2_000, 0.6) }];
    node.devices.push(Device { jobs, ..Device::new(Model::H100, 3).with_mig(&[(1, "4g.40gb"), (2, "3g.40gb")]) });
    rig.simulate(&node);
    let (exporter, [h100, a100, t4, sliced]) = (rig.exporter("state", None), &node.devices[..]) else { unreachable!() };
    let on = |device: &Device| {
        drop(exporter.wait_for("gpuledger_device_pcie_receive_bytes_per_second", &[("gpu_uuid", &device.uuid)], 0.0))
    };
    node.devices.iter().for_each(on);
    let (scrape, mib) = (exporter.scrape(), 1_048_576.0);

    for device in [h100, a100, t4] {
        let rows = [
            ("clock_hertz", "clock=sm", 1.98e9),
            ("clock_hertz", "clock=memory", 2.619e9),
            ("temperature_celsius", "sensor=gpu", 50.0),
            ("utilization_ratio", "engine=gpu", 0.5),
            ("utilization_ratio", "engine=memory", 0.13),
            ("utilization_ratio", "engine=encoder", 0.07),
            ("utilization_ratio", "engine=decoder", 0.29),
            ("memory_used_bytes", "", 1_000.0 * mib),
            ("memory_reserved_bytes", "", 479.0 * mib),
            ("ecc_errors_total", "kind=corrected", 12.0),
            ("ecc_errors_total", "kind=uncorrected", 1.0),
            ("lifetime_ecc_errors_total", "kind=corrected", 112.0),
            ("pcie_replays_total", "", 9.0),
            ("pcie_transmit_bytes_per_second", "", 1e9),
            ("pcie_receive_bytes_per_second", "", 3e9),
            ("clock_event_active", "", 2.0),
            ("clock_event_active", "reason=power_cap", 1.0),
            ("clock_event_active", "reason=hw_thermal", 1.0),
            ("clock_limited_seconds_total", "reason=power", 2.5),
            ("up", "", 1.0),
        ];
        check(&scrape, device, &rows.map(|(metric, label, value)| (metric, label, Some(value))));
        check(&scrape, device, &[("vgpu_licensed", "", None), ("xid_errors_total", "", None)]);
    }
    for device in [h100, a100] {
        let rows = [
            ("temperature_celsius", "sensor=memory", 56.0),
            ("remapped_rows_total", "kind=uncorrected", 4.0),
            ("row_remap_failed", "", 1.0),
            ("nvlink_up", "", 17.0),
            ("nvlink_up", "link=5", 0.0),
            // A link that is down keeps its count, or the sum would fall.
            ("nvlink_errors_total", "kind=replay", 36.0),
            ("nvlink_transmit_bytes_per_second", "", 2e10),
            ("nvlink_receive_bytes_per_second", "", 2.5e10),
        ];
        check(&scrape, device, &rows.map(|(metric, label, value)| (metric, label, Some(value))));
    }
    let units = [
        ("graphics", 0.5),
        ("sm", 0.4),
        ("occupancy", 0.25),
        ("tensor", 0.2),
        ("dram", 0.125),
        ("fp64", 0.01),
        ("fp32", 0.15),
        ("fp16", 0.05),
    ];
    units
        .iter()
        .for_each(|(unit, ratio)| check(&scrape, h100, &[("activity_ratio", &format!("unit={unit}"), Some(*ratio))]));
    check(
        &scrape,
        h100,
        &[
            ("power_watts", "", Some(349.5)),
            ("power_limit_watts", "", Some(630.0)),
            ("memory_free_bytes", "", Some(80_080.0 * mib)),
        ],
    );
    check(&scrape, a100, &[("activity_ratio", "", None), ("retired_pages_total", "", None)]);
    let lacking = [
        "activity_ratio",
        "nvlink_up",
        "nvlink_errors_total",
        "nvlink_receive_bytes_per_second",
        "remapped_rows_total",
    ];
    check(&scrape, t4, &lacking.map(|metric| (metric, "", None)));
    check(&scrape, t4, &[("temperature_celsius", "sensor=memory", None), ("retired_pages_total", "", Some(0.0))]);
    check(
        &scrape,
        sliced,
        &[("utilization_ratio", "", None), ("memory_used_bytes", "gpu_instance=2", Some(2_027.0 * mib))],
    );
    let sm = |id| {
        scrape.sum(ACTIVITY, &[("gpu_uuid", &sliced.uuid), ("gpu_instance", id), ("unit", "sm"), ("basis", "measured")])
    };
    assert_eq!([sm(""), sm("1"), sm("2").map(|ratio| (ratio * 100.0).round())], [None, Some(0.0), Some(48.0)]);
    assert_eq!(scrape.sum("gpuledger_driver_faults_total", &[]), None);
}

#[test]
fn blanks_in_place_of_sensors_are_dropped_and_counted() {
    let (rig, mut node) = busy_node(1, "1s");
    (node.devices[0].model, node.devices[0].links) = (Model::A100, Some(Links::Switch));
    node.devices[0].faults.push((Fault::Garbage, ALWAYS));
    rig.simulate(&node);
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("--dcgm"));
    let scrape = exporter.wait_for(HELD, &[], 0.2);
    let gone = [
        "clock_hertz",
        "temperature_celsius",
        "ecc_errors_total",
        "pcie_replays_total",
        "clock_event_active",
        "nvlink_errors_total",
    ];
    check(&scrape, &node.devices[0], &gone.map(|metric| (metric, "", None)));
    for reading in [
        "sm_clock",
        "temperature",
        "memory_temperature",
        "ecc_corrected",
        "pcie_replays",
        "pcie_transmit",
        "clock_events",
    ] {
        assert!(
            scrape.sum("gpuledger_driver_faults_total", &[("reading", reading), ("kind", "implausible")]) >= Some(1.0),
            "{reading}"
        );
    }
    let values = scrape
        .0
        .lines()
        .filter(|line| line.starts_with("DCGM_"))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    assert!(values.reduce(f64::max) == Some(80_441.0), "the free MiB should be the largest:\n{}", scrape.0);
}

#[test]
fn the_same_xid_twice_and_then_another_are_counted_by_code_with_the_tenants_that_they_hit() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    rig.replace("series_expiry = '3s'", "series_expiry = '1h'");
    let shared = Device {
        jobs: vec![rig.job("vision", 1_000, 0.2), rig.job("speech", 1_000, 0.2)],
        ..Device::new(Model::T4, 0)
    };
    let jobs = vec![rig.job("vision", 1_000, 0.2), Job { slice: 1, ..rig.job("search", 1_000, 0.2) }];
    let mut node = node_of(vec![
        shared,
        Device { jobs, ..Device::new(Model::H100, 1).with_mig(&[(1, "3g.40gb"), (2, "4g.40gb")]) },
    ]);
    rig.simulate(&node);
    let exporter = rig.exporter("state", None);
    ["speech", "search"].iter().for_each(|name| drop(exporter.wait_for(HELD, &[("tenant", name)], 0.0)));

    node.devices[0].health.xids = vec![xid(31, None), xid(31, None), xid(43, None)];
    // This one ends the process that it hits.
    node.devices[1].health.xids.push(xid(94, Some(2)));
    node.devices[1].jobs.pop();
    rig.simulate(&node);
    let scrape = exporter.wait_for(XIDS, &[], 3.0);
    assert_eq!(["31", "43", "94"].map(|code| scrape.sum(XIDS, &[("xid", code)])), [Some(2.0), Some(1.0), Some(1.0)]);
    let hit = |scrape: &Scrape, code| {
        ["vision", "speech", "search"].map(|name| scrape.sum(TENANT_XIDS, &[("tenant", name), ("xid", code)]))
    };
    assert_eq!([hit(&scrape, "31"), hit(&scrape, "94")], [[Some(2.0), Some(2.0), None], [None, None, Some(1.0)]]);
    let at = scrape.sum("gpuledger_device_last_xid_timestamp_seconds", &[("xid", "43")]).unwrap();
    assert!((node.devices[0].health.xids[2].at_ms / 1_000 - 1..=Utc::now().timestamp() + 1).contains(&(at as i64)));

    // A GPU that falls off the bus still says so, and a tenant that left long before is not hit.
    exporter.wait_for(HELD, &[("tenant", "speech")], scrape.sum(HELD, &[("tenant", "speech")]).unwrap() + 0.5);
    node.devices[1].faults.push((Fault::Lost, ALWAYS));
    node.devices[1].health.xids.push(xid(79, None));
    rig.simulate(&node);
    assert_eq!(hit(&exporter.wait_for(XIDS, &[("xid", "79")], 0.0), "79"), [Some(1.0), None, None]);
    assert!(exporter.stop().contains("XID 79: GPU has fallen off the bus"));
}

#[test]
fn activity_that_reads_zero_on_a_busy_gpu_after_xid_31_is_unknown() {
    let (mut rig, mut node) = busy_node(1, "1s");
    node.devices.push(Device {
        jobs: vec![rig.job("speech", 1_000, 0.5)],
        ..Device::new(Model::H100, 1).with_mig(&[(1, "3g.40gb")])
    });
    rig.simulate(&node);
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("--dcgm"));
    ["vision", "speech"].iter().for_each(|name| drop(exporter.wait_for(ACTIVE, &[("tenant", name)], 0.0)));
    for device in &mut node.devices {
        device.health.xids.push(xid(31, None));
        device.faults.push((Fault::StuckAtZero, ALWAYS));
    }
    rig.simulate(&node);
    let shown = [ACTIVITY, "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"];
    let unknown = |scrape: &Scrape| shown.iter().all(|metric| scrape.sum(metric, &[]).is_none());
    let before = eventually("the activity to be unknown", || Some(exporter.scrape()).filter(unknown));
    let after = exporter.wait_for(HELD, &[], before.sum(HELD, &[]).unwrap() + 1.0);
    assert!(unknown(&after) && after.sum(ACTIVE, &[]) == before.sum(ACTIVE, &[]));

    node.devices.iter_mut().for_each(|device| device.faults.clear());
    rig.simulate(&node);
    exporter.wait_for(ACTIVITY, &[("unit", "graphics")], 0.9);
}

#[test]
fn a_gpu_without_gpm_takes_its_counters_from_a_dcgm_exporter_for_as_long_as_that_answers() {
    let (mut rig, mut node) = busy_node(2, "1s");
    node.devices[0].model = Model::A100;
    node.devices.push(Device {
        jobs: vec![rig.job("speech", 1_000, 0.5)],
        ..Device::new(Model::A30, 2).with_mig(&[(1, "2g.12gb")])
    });
    rig.simulate(&node);
    let uuids: Vec<&str> = node.devices.iter().map(|device| &*device.uuid).collect();
    let line = |field, at: usize, more, value| {
        format!("DCGM_FI_PROF_{field}{{gpu=\"{at}\",UUID=\"{}\"{more}}} {value}\n", uuids[at])
    };
    let instance = ",GPU_I_PROFILE=\"2g.12gb\",GPU_I_ID=\"1\"";
    let lines =
        [line("SM_ACTIVE", 0, "", 0.3), line("SM_ACTIVE", 1, "", 0.9), line("GR_ENGINE_ACTIVE", 2, instance, 0.6)];
    let answer = Arc::new(Mutex::new((200, lines.concat())));
    let shared = answer.clone();
    let dcgm = Server::start(move |_| shared.lock().map(|own| (own.0, own.1.clone().into())).unwrap());
    let exporter = Daemon::start(rig.exporter_command("state", None).args(["--dcgm-url", &dcgm.url]));

    let of_speech = |scrape: &Scrape, metric| scrape.sum(metric, &[("tenant", "speech")]).unwrap();
    let first = exporter.wait_for(ACTIVE, &[("tenant", "speech"), ("basis", "sampled")], 0.0);
    let later = exporter.wait_for(HELD, &[("tenant", "speech"), ("basis", "measured")], of_speech(&first, HELD) + 0.3);
    let gain =
        |metric, basis| [&first, &later].map(|own| own.sum(metric, &[("tenant", "speech"), ("basis", basis)]).unwrap());
    let ([active_first, active], [held_first, held]) = (gain(ACTIVE, "sampled"), gain(HELD, "measured"));
    assert!(((active - active_first) / (held - held_first) - 0.6).abs() < 1e-6);
    let sm = |at: usize, basis| later.sum(ACTIVITY, &[("gpu_uuid", uuids[at]), ("unit", "sm"), ("basis", basis)]);
    assert_eq!([sm(0, "sampled"), sm(1, "sampled"), sm(1, "measured")], [Some(0.3), None, Some(0.4)]);
    // The whole A100's busy time is still the driver's own.
    assert_eq!(later.sum(ACTIVE, &[("gpu_uuid", uuids[0]), ("basis", "sampled")]), None);

    answer.lock().unwrap().0 = 500;
    eventually("the counters to expire", || {
        exporter.scrape().sum(ACTIVITY, &[("basis", "sampled")]).is_none().then_some(())
    });
    assert!(exporter.get("/health").1.contains("the source dcgm_exporter fails: http status: 500"));
}
