//! The exporter finds its own way back from a driver that is reloaded, taken away or hung.

use chrono::Utc;
use gpuledger_simulator::catalogue::Model;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault, Links, Node};
use gpuledger_tests::{Daemon, Rig, eventually, number};

use crate::telemetry::xid;
use crate::{HELD, UNHELD, busy_node};

const ENERGY: &str = "gpuledger_tenant_energy_joules_total";
const REOPENINGS: &str = "gpuledger_driver_reopenings_total";

fn reload(rig: &Rig, node: &mut Node) {
    node.booted_ms = Utc::now().timestamp_millis();
    rig.simulate(node);
}

/// Waits for a second more of held time on the device.
#[track_caller]
fn is_metered(exporter: &Daemon, device: &Device) {
    let labels = [("gpu_uuid", &*device.uuid), ("basis", "measured")];
    exporter.wait_for(HELD, &labels, exporter.scrape().sum(HELD, &labels).unwrap_or(0.0) + 0.5);
}

#[test]
fn after_a_reload_metering_goes_on_and_no_tenants_counter_falls_or_jumps() {
    let (rig, mut node) = busy_node(2, "1s");
    rig.replace("series_expiry = '3s'", "series_expiry = '1h'");
    let aggregator = rig.serve();
    let exporter = rig.exporter("state", Some(&aggregator.url()));
    let mut last = exporter.wait_for(ENERGY, &[], 100.0);

    std::fs::remove_file(rig.path("node.json")).unwrap();
    let health = eventually("/health to fail", || Some(exporter.get("/health")).filter(|(status, _)| *status == 503));
    assert!(
        health.1.contains("the driver cannot be opened") && health.1.contains("has not been read for"),
        "{health:?}"
    );
    node.driver_version = "595.45.04".into();
    reload(&rig, &mut node);
    let mut with_gain = 0;
    eventually("energy to be booked again", || {
        let scrape = exporter.scrape();
        let [joules, seconds] =
            [ENERGY, HELD].map(|metric| scrape.sum(metric, &[]).unwrap() - last.sum(metric, &[]).unwrap());
        // The boards draw 349.5 W, and their counters move in steps.
        assert!(seconds >= 0.0 && (0.0..=360.0 * seconds + 20.0).contains(&joules), "{joules} J in {seconds} s");
        (with_gain, last) = (with_gain + u32::from(joules > 0.0), scrape);
        (with_gain > 4).then_some(())
    });
    assert!(last.sum(HELD, &[("basis", "bridged")]) > Some(2.0));
    assert_eq!(last.sum("gpuledger_exporter_info", &[("driver_version", "595.45.04")]), Some(1.0));
    assert_eq!((last.sum(REOPENINGS, &[]), exporter.get("/health").0), (Some(1.0), 200));

    node.devices[0].health.xids.push(xid(13, None));
    rig.simulate(&node);
    exporter.wait_for("gpuledger_device_xid_errors_total", &[], 0.0);
    exporter.stop();
    assert_eq!(number(&rig.statement()["fleet"]["unobserved_gpu_hours"]), 0.0);
}

#[test]
fn gpus_that_leave_or_join_the_driver_are_followed_by_uuid() {
    let (rig, mut node) = busy_node(3, "1s");
    let exporter = rig.exporter("state", None);
    node.devices.iter().for_each(|device| is_metered(&exporter, device));
    let first = node.devices.remove(0);
    rig.simulate(&node);
    exporter.wait_for(REOPENINGS, &[], 0.0);
    node.devices.iter().for_each(|device| is_metered(&exporter, device));
    node.devices.insert(0, first);
    node.devices.push(Device { jobs: node.devices[0].jobs.clone(), ..Device::new(Model::T4, 9) });
    rig.simulate(&node);
    node.devices.iter().for_each(|device| is_metered(&exporter, device));
    assert!(exporter.get("/health").1.starts_with("4 of 4 GPUs are being read"));
}

#[test]
fn a_gpu_that_returns_from_vfio_is_metered_without_a_restart() {
    let (rig, node) = busy_node(1, "1s");
    std::fs::remove_file(rig.path("node.json")).unwrap();
    rig.pci_gpu(0x1a, "vfio-pci", 0, false);
    let exporter = rig.exporter("state", None);
    exporter.wait_for(UNHELD, &[("state", "idle")], 0.0);
    rig.simulate(&node);
    rig.pci_gpu(0x1a, "nvidia", 0, true);
    is_metered(&exporter, &node.devices[0]);
    assert!(exporter.get("/health").1.starts_with("1 of 1 GPUs are being read"));
}

#[test]
fn a_nodes_only_gpu_stays_down_while_the_driver_is_opened_again_and_again() {
    let (rig, mut node) = busy_node(1, "1s");
    let exporter = rig.exporter("state", None);
    is_metered(&exporter, &node.devices[0]);
    node.devices[0].faults.push((Fault::Lost, ALWAYS));
    rig.simulate(&node);
    let down = exporter.wait_for(REOPENINGS, &[], 0.0).sum(UNHELD, &[("state", "down")]).unwrap();
    let scrape = exporter.wait_for(UNHELD, &[("state", "down")], down + 0.5);
    assert_eq!(
        ["lost", "read"].map(|state| scrape.sum("gpuledger_devices", &[("state", state)])),
        [Some(1.0), Some(0.0)]
    );
    assert!(
        exporter
            .get("/health")
            .1
            .starts_with(&format!("0 of 1 GPUs are being read\nwarning: {} is lost", node.devices[0].uuid))
    );
    node.devices[0].faults.clear();
    rig.simulate(&node);
    is_metered(&exporter, &node.devices[0]);
}

#[test]
fn threads_stay_bounded_while_a_gpu_hangs_and_the_driver_keeps_changing() {
    let (rig, mut node) = busy_node(2, "1s");
    let exporter = rig.exporter("state", None);
    is_metered(&exporter, &node.devices[0]);
    node.devices[0].faults.push((Fault::Hung, ALWAYS));
    for round in 0..4 {
        node.devices.resize(2 + usize::from(round % 2 == 0), Device::new(Model::T4, 9));
        rig.simulate(&node);
        exporter.wait_for(REOPENINGS, &[], round.into());
    }
    is_metered(&exporter, &node.devices[1]);
    assert_eq!(exporter.threads().iter().filter(|name| *name == "gpu-0").count(), 2);
    node.devices[0].faults.clear();
    rig.simulate(&node);
    is_metered(&exporter, &node.devices[0]);
    eventually("one thread to be left", || {
        (exporter.threads().iter().filter(|name| *name == "gpu-0").count() == 1).then_some(())
    });
}

#[test]
fn a_gpu_whose_events_hang_too_or_whose_link_leads_to_a_lost_one_costs_the_others_nothing() {
    // Whichever thread asks for the hung GPU's events first is the one that sticks: its own, or the listener.
    for listener_sticks in [false, true] {
        let (rig, mut node) = busy_node(2, "1s");
        (node.habits.events_hang, node.devices[1].links) = (!listener_sticks, Some(Links::Bridge { peer: 0 }));
        rig.simulate(&node);
        let exporter = rig.exporter("state", None);
        is_metered(&exporter, &node.devices[0]);
        node.devices[0].faults.push((Fault::Hung, ALWAYS));
        rig.simulate(&node);
        exporter.wait_for("gpuledger_devices", &[("state", "silent")], 0.0);
        if listener_sticks {
            node.habits.events_hang = true;
            rig.simulate(&node);
            eventually("the listener to be stuck", || exporter.threads().contains(&"xids".into()).then_some(()));
        }
        node.devices[1].health.xids.push(xid(48, None));
        rig.simulate(&node);
        exporter.wait_for("gpuledger_device_xid_errors_total", &[("xid", "48")], 0.0);

        node.devices[0].faults = vec![(Fault::Lost, ALWAYS)];
        rig.simulate(&node);
        exporter.wait_for("gpuledger_driver_faults_total", &[("reading", "nvlink")], 0.0);
        is_metered(&exporter, &node.devices[1]);
        assert_eq!(exporter.scrape().sum(UNHELD, &[("gpu_uuid", &node.devices[1].uuid), ("state", "down")]), None);
    }
}

#[test]
fn one_gpu_that_fails_from_the_start_is_named_in_health_and_never_has_the_driver_opened_again() {
    let (rig, mut node) = busy_node(2, "1s");
    node.devices[0].faults.push((Fault::Lost, ALWAYS));
    rig.simulate(&node);
    let exporter = rig.exporter("state", None);
    let scrape = exporter.wait_for(HELD, &[], 3.0);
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
fn scrapes_that_overlap_never_reach_the_driver() {
    let (rig, _) = busy_node(2, "1s");
    rig.replace("interval = '150ms'", "interval = '15min'");
    let tally = rig.path("tally");
    let exporter = Daemon::start(
        rig.exporter_command("state", None).arg("--dcgm").env(gpuledger_nvml_stand_in::TALLY_VARIABLE, &tally),
    );
    exporter.wait_for("gpuledger_device_up", &[], 1.0);
    let before = std::fs::read_to_string(&tally).unwrap();
    std::thread::scope(|scope| {
        (0..8).for_each(|_| {
            _ = scope.spawn(|| (0..10).for_each(|_| assert!(exporter.scrape().0.contains("DCGM_FI_DEV_GPU_TEMP{"))))
        });
    });
    assert!(before.contains("nvmlGpmSampleGet") && std::fs::read_to_string(&tally).unwrap() == before);
}
