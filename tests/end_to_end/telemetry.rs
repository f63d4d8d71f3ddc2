//! Tests the devices' sensors, and the counters that are taken from a running dcgm-exporter.

use std::sync::{Arc, Mutex};

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::health::Health;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault, Job, Links};
use gpuledger_tests::{Daemon, MockServer, Scrape, eventually};

use crate::{HELD, busy_node};

pub const ACTIVITY: &str = "gpuledger_device_activity_ratio";
pub const ACTIVE: &str = "gpuledger_tenant_active_gpu_seconds_total";

/// Returns the health of a GPU that has had errors of every kind, with a distinct value in each counter.
pub fn worn_health() -> Health {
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

/// Checks a device's series. Each row has the metric's name after `gpuledger_device_`, at most one label, and the
/// expected value. Rates may be off by 10%.
#[track_caller]
fn assert_series(scrape: &Scrape, device: &Device, rows: &[(&str, &str, Option<f64>)]) {
    for &(metric, label, expected) in rows {
        let mut labels = vec![("gpu_uuid", &*device.uuid)];
        if let Some(label) = label.split_once('=') {
            labels.push(label);
        }
        let found = scrape.sum(&format!("gpuledger_device_{metric}"), &labels);
        let tolerance = if metric.ends_with("second") { 0.1 } else { 1e-9 };
        let near = match (found, expected) {
            (Some(found), Some(expected)) => (found - expected).abs() <= tolerance * expected,
            _ => found == expected,
        };
        assert!(near, "{:?}: {metric} {label} is {found:?}, not {expected:?}", device.model);
    }
}

#[test]
fn every_sensor_is_served_in_base_units_and_what_a_gpu_lacks_is_absent() {
    let (mut rig, mut node) = busy_node(3, "1s");
    for (device, model) in node.devices.iter_mut().zip([Model::H100, Model::A100, Model::T4]) {
        device.model = model;
        device.health = worn_health();
        device.links = (model != Model::T4).then_some(Links::Switch);
    }
    let jobs = vec![Job { slice: 1, ..rig.job("speech", 2_000, 0.6) }];
    node.devices.push(Device { jobs, ..Device::new(Model::H100, 3).with_mig(&[(1, "4g.40gb"), (2, "3g.40gb")]) });
    rig.simulate(&node);
    let exporter = rig.start_exporter("state", None);
    let [h100, a100, t4, sliced] = &node.devices[..] else { unreachable!() };
    for device in &node.devices {
        exporter.wait_for_metric("gpuledger_device_pcie_receive_bytes_per_second", &[("gpu_uuid", &device.uuid)], 0.0);
    }
    let scrape = exporter.scrape();
    let mib = 1_048_576.0;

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
        assert_series(&scrape, device, &rows.map(|(metric, label, value)| (metric, label, Some(value))));
        assert_series(&scrape, device, &[("vgpu_licensed", "", None), ("xid_errors_total", "", None)]);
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
        assert_series(&scrape, device, &rows.map(|(metric, label, value)| (metric, label, Some(value))));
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
    for (unit, ratio) in units {
        assert_series(&scrape, h100, &[("activity_ratio", &format!("unit={unit}"), Some(ratio))]);
    }
    assert_series(
        &scrape,
        h100,
        &[
            ("power_watts", "", Some(349.5)),
            ("power_limit_watts", "", Some(630.0)),
            ("memory_free_bytes", "", Some(80_080.0 * mib)),
        ],
    );
    assert_series(&scrape, a100, &[("activity_ratio", "", None), ("retired_pages_total", "", None)]);

    let lacking = [
        "activity_ratio",
        "nvlink_up",
        "nvlink_errors_total",
        "nvlink_receive_bytes_per_second",
        "remapped_rows_total",
    ];
    assert_series(&scrape, t4, &lacking.map(|metric| (metric, "", None)));
    assert_series(
        &scrape,
        t4,
        &[("temperature_celsius", "sensor=memory", None), ("retired_pages_total", "", Some(0.0))],
    );

    assert_series(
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
fn blank_sensor_values_are_dropped_and_counted() {
    let (rig, mut node) = busy_node(1, "1s");
    node.devices[0].model = Model::A100;
    node.devices[0].links = Some(Links::Switch);
    node.devices[0].faults.push((Fault::Garbage, ALWAYS));
    rig.simulate(&node);
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("--dcgm"));
    let scrape = exporter.wait_for_metric(HELD, &[], 0.2);
    let gone = [
        "clock_hertz",
        "temperature_celsius",
        "ecc_errors_total",
        "pcie_replays_total",
        "clock_event_active",
        "nvlink_errors_total",
    ];
    assert_series(&scrape, &node.devices[0], &gone.map(|metric| (metric, "", None)));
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

    let dcgm_lines = scrape.text().lines().filter(|line| line.starts_with("DCGM_"));
    let values = dcgm_lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    assert!(values.reduce(f64::max) == Some(80_441.0), "the free MiB should be the largest:\n{}", scrape.text());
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
    let line = |field, index: usize, more_labels, value| {
        format!("DCGM_FI_PROF_{field}{{gpu=\"{index}\",UUID=\"{}\"{more_labels}}} {value}\n", uuids[index])
    };
    let instance = ",GPU_I_PROFILE=\"2g.12gb\",GPU_I_ID=\"1\"";
    let lines =
        [line("SM_ACTIVE", 0, "", 0.3), line("SM_ACTIVE", 1, "", 0.9), line("GR_ENGINE_ACTIVE", 2, instance, 0.6)];
    let answer = Arc::new(Mutex::new((200, lines.concat())));
    let shared = answer.clone();
    let dcgm = MockServer::start(move |_| {
        let (status, page) = shared.lock().unwrap().clone();
        (status, page.into_bytes())
    });
    let exporter = Daemon::start(rig.exporter_command("state", None).args(["--dcgm-url", &dcgm.url]));

    let speech_sum = |scrape: &Scrape, metric| scrape.sum(metric, &[("tenant", "speech")]).unwrap();
    let first = exporter.wait_for_metric(ACTIVE, &[("tenant", "speech"), ("basis", "sampled")], 0.0);
    let later =
        exporter.wait_for_metric(HELD, &[("tenant", "speech"), ("basis", "measured")], speech_sum(&first, HELD) + 0.3);
    let gain = |metric, basis| {
        let labels = [("tenant", "speech"), ("basis", basis)];
        later.sum(metric, &labels).unwrap() - first.sum(metric, &labels).unwrap()
    };
    assert!((gain(ACTIVE, "sampled") / gain(HELD, "measured") - 0.6).abs() < 1e-6);
    let sm = |index: usize, basis| later.sum(ACTIVITY, &[("gpu_uuid", uuids[index]), ("unit", "sm"), ("basis", basis)]);
    assert_eq!([sm(0, "sampled"), sm(1, "sampled"), sm(1, "measured")], [Some(0.3), None, Some(0.4)]);
    // The busy time of the A100, which has no MIG instances, still comes from the driver.
    assert_eq!(later.sum(ACTIVE, &[("gpu_uuid", uuids[0]), ("basis", "sampled")]), None);

    *answer.lock().unwrap() = (500, lines.concat());
    eventually("the counters to expire", || {
        exporter.scrape().sum(ACTIVITY, &[("basis", "sampled")]).is_none().then_some(())
    });
    assert!(exporter.body("/health").contains("the source dcgm_exporter fails: http status: 500"));
}
