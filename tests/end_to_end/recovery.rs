//! Tests that the exporter recovers by itself from a driver that is reloaded, removed or hung.

use chrono::Utc;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault, Links, Node};
use gpuledger_tests::{Daemon, Rig, decimal_value, eventually};

use crate::xids::xid;
use crate::{HELD, UNHELD, busy_node};

const ENERGY: &str = "gpuledger_tenant_energy_joules_total";
const REOPENINGS: &str = "gpuledger_driver_reopenings_total";

fn reload_driver(rig: &Rig, node: &mut Node) {
    node.booted_ms = Utc::now().timestamp_millis();
    rig.simulate(node);
}

/// Waits until the device has half a second more of measured held time.
#[track_caller]
fn wait_until_metered(exporter: &Daemon, device: &Device) {
    let labels = [("gpu_uuid", &*device.uuid), ("basis", "measured")];
    exporter.wait_for_metric(HELD, &labels, exporter.scrape().sum(HELD, &labels).unwrap_or(0.0) + 0.5);
}

/// Waits for more measured held time on each of the node's devices.
#[track_caller]
fn wait_until_all_metered(exporter: &Daemon, node: &Node) {
    for device in &node.devices {
        wait_until_metered(exporter, device);
    }
}

#[test]
fn after_a_driver_reload_metering_continues_and_no_tenants_counter_falls_or_jumps() {
    let (rig, mut node) = busy_node(2, "1s");
    rig.replace_in_config("series_expiry = '3s'", "series_expiry = '1h'");
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    let mut last = exporter.wait_for_metric(ENERGY, &[], 100.0);

    std::fs::remove_file(rig.path("node.json")).unwrap();
    let (_, health) =
        eventually("/health to fail", || Some(exporter.get("/health")).filter(|(status, _)| *status == 503));
    assert!(health.contains("the driver cannot be opened") && health.contains("has not been read for"), "{health}");

    node.driver_version = "595.45.04".into();
    reload_driver(&rig, &mut node);
    let mut scrapes_with_gain = 0;
    eventually("energy to be booked again", || {
        let scrape = exporter.scrape();
        let [joules, seconds] =
            [ENERGY, HELD].map(|metric| scrape.sum(metric, &[]).unwrap() - last.sum(metric, &[]).unwrap());
        // The boards draw 349.5 W, and their counters move in steps.
        assert!(seconds >= 0.0 && (0.0..=360.0 * seconds + 20.0).contains(&joules), "{joules} J in {seconds} s");
        if joules > 0.0 {
            scrapes_with_gain += 1;
        }
        last = scrape;
        (scrapes_with_gain > 4).then_some(())
    });
    assert!(last.sum(HELD, &[("basis", "bridged")]) > Some(2.0));
    assert_eq!(last.sum("gpuledger_exporter_info", &[("driver_version", "595.45.04")]), Some(1.0));
    assert_eq!((last.sum(REOPENINGS, &[]), exporter.status("/health")), (Some(1.0), 200));

    node.devices[0].health.xids.push(xid(13, None));
    rig.simulate(&node);
    exporter.wait_for_metric("gpuledger_device_xid_errors_total", &[], 0.0);
    exporter.stop();
    assert_eq!(decimal_value(&rig.statement()["fleet"]["unobserved_gpu_hours"]), 0.0);
}

#[test]
fn gpus_that_leave_or_join_the_driver_are_tracked_by_uuid() {
    let (rig, mut node) = busy_node(3, "1s");
    let exporter = rig.start_exporter("state", None);
    wait_until_all_metered(&exporter, &node);

    let first = node.devices.remove(0);
    rig.simulate(&node);
    exporter.wait_for_metric(REOPENINGS, &[], 0.0);
    wait_until_all_metered(&exporter, &node);

    node.devices.insert(0, first);
    node.devices.push(Device { jobs: node.devices[0].jobs.clone(), ..Device::new(Model::T4, 9) });
    rig.simulate(&node);
    wait_until_all_metered(&exporter, &node);
    assert!(exporter.body("/health").starts_with("4 of 4 GPUs are being read"));
}

#[test]
fn a_gpu_that_returns_from_vfio_is_metered_without_a_restart() {
    let (rig, node) = busy_node(1, "1s");
    std::fs::remove_file(rig.path("node.json")).unwrap();
    rig.stage_pci_gpu(0x1a, "vfio-pci", 0, false);
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric(UNHELD, &[("state", "idle")], 0.0);
    rig.simulate(&node);
    rig.stage_pci_gpu(0x1a, "nvidia", 0, true);
    wait_until_metered(&exporter, &node.devices[0]);
    assert!(exporter.body("/health").starts_with("1 of 1 GPUs are being read"));
}

#[test]
fn a_nodes_only_gpu_stays_down_while_the_driver_is_reopened_repeatedly() {
    let (rig, mut node) = busy_node(1, "1s");
    let exporter = rig.start_exporter("state", None);
    wait_until_metered(&exporter, &node.devices[0]);
    node.devices[0].faults.push((Fault::Lost, ALWAYS));
    rig.simulate(&node);
    let down = exporter.wait_for_metric(REOPENINGS, &[], 0.0).sum(UNHELD, &[("state", "down")]).unwrap();
    let scrape = exporter.wait_for_metric(UNHELD, &[("state", "down")], down + 0.5);
    assert_eq!(
        ["lost", "read"].map(|state| scrape.sum("gpuledger_devices", &[("state", state)])),
        [Some(1.0), Some(0.0)]
    );
    assert!(
        exporter
            .body("/health")
            .starts_with(&format!("0 of 1 GPUs are being read\nwarning: {} is lost", node.devices[0].uuid))
    );
    node.devices[0].faults.clear();
    rig.simulate(&node);
    wait_until_metered(&exporter, &node.devices[0]);
}

#[test]
fn threads_stay_bounded_while_a_gpu_hangs_and_the_driver_keeps_changing() {
    let (rig, mut node) = busy_node(2, "1s");
    let exporter = rig.start_exporter("state", None);
    wait_until_metered(&exporter, &node.devices[0]);
    node.devices[0].faults.push((Fault::Hung, ALWAYS));
    for round in 0..4 {
        node.devices.resize(2 + usize::from(round % 2 == 0), Device::new(Model::T4, 9));
        rig.simulate(&node);
        exporter.wait_for_metric(REOPENINGS, &[], round.into());
    }
    wait_until_metered(&exporter, &node.devices[1]);
    assert_eq!(exporter.thread_names().iter().filter(|name| *name == "gpu-0").count(), 2);
    node.devices[0].faults.clear();
    rig.simulate(&node);
    wait_until_metered(&exporter, &node.devices[0]);
    eventually("one thread to be left", || {
        (exporter.thread_names().iter().filter(|name| *name == "gpu-0").count() == 1).then_some(())
    });
}

#[test]
fn a_gpu_whose_events_hang_or_a_link_to_a_lost_gpu_does_not_disturb_the_other_gpus() {
    // The first thread to ask for the hung GPU's events gets stuck. That is either the GPU's sampler or the listener.
    for listener_gets_stuck in [false, true] {
        let (rig, mut node) = busy_node(2, "1s");
        node.quirks.events_hang = !listener_gets_stuck;
        node.devices[1].links = Some(Links::Bridge { peer: 0 });
        rig.simulate(&node);
        let exporter = rig.start_exporter("state", None);
        wait_until_metered(&exporter, &node.devices[0]);
        node.devices[0].faults.push((Fault::Hung, ALWAYS));
        rig.simulate(&node);
        exporter.wait_for_metric("gpuledger_devices", &[("state", "silent")], 0.0);
        if listener_gets_stuck {
            node.quirks.events_hang = true;
            rig.simulate(&node);
            eventually("the listener to be stuck", || exporter.thread_names().contains(&"xids".into()).then_some(()));
        }
        node.devices[1].health.xids.push(xid(48, None));
        rig.simulate(&node);
        exporter.wait_for_metric("gpuledger_device_xid_errors_total", &[("xid", "48")], 0.0);

        node.devices[0].faults = vec![(Fault::Lost, ALWAYS)];
        rig.simulate(&node);
        exporter.wait_for_metric("gpuledger_driver_faults_total", &[("reading", "nvlink")], 0.0);
        wait_until_metered(&exporter, &node.devices[1]);
        assert_eq!(exporter.scrape().sum(UNHELD, &[("gpu_uuid", &node.devices[1].uuid), ("state", "down")]), None);
    }
}

#[test]
fn one_gpu_that_fails_from_the_start_is_named_in_health_and_does_not_cause_the_driver_to_be_reopened() {
    let (rig, mut node) = busy_node(2, "1s");
    node.devices[0].faults.push((Fault::Lost, ALWAYS));
    rig.simulate(&node);
    let exporter = rig.start_exporter("state", None);
    let scrape = exporter.wait_for_metric(HELD, &[], 3.0);
    assert_eq!(
        [scrape.sum(REOPENINGS, &[]), scrape.sum("gpuledger_devices", &[("state", "silent")])],
        [Some(0.0), Some(1.0)]
    );
    let (status, text) = exporter.get("/health");
    assert!(
        status == 200
            && text.starts_with("1 of 2 GPUs are being read\nwarning: a GPU has not answered since the start"),
        "{text}"
    );
}

#[test]
fn concurrent_scrapes_never_call_the_driver() {
    let (rig, _) = busy_node(2, "1s");
    rig.replace_in_config("interval = '150ms'", "interval = '15min'");
    let call_counts = rig.path("tally");
    let exporter = Daemon::start(
        rig.exporter_command("state", None).arg("--dcgm").env(gpuledger_nvml_stand_in::TALLY_VARIABLE, &call_counts),
    );
    exporter.wait_for_metric("gpuledger_device_up", &[], 1.0);
    let before = std::fs::read_to_string(&call_counts).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..10 {
                    assert!(exporter.scrape().text().contains("DCGM_FI_DEV_GPU_TEMP{"));
                }
            });
        }
    });
    assert!(before.contains("nvmlGpmSampleGet") && std::fs::read_to_string(&call_counts).unwrap() == before);
}
