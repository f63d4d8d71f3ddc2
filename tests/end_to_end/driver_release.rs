//! Tests the exporter without its driver: when `without-driver` releases it, and when a container loses its devices.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault};
use gpuledger_tests::{Daemon, Identity, Rig, decimal_value, eventually, node_with, program, run};

use crate::{HELD, busy_node};

fn without_driver(rig: &Rig, script: &str) -> Command {
    let mut command = program("gpuledger-exporter");
    command.arg("without-driver").arg("--state-dir").arg(rig.path("state")).args(["--", "/bin/sh", "-c", script]);
    command
}

/// Starts a command under `without-driver`, and returns once it is running. The command ends when its input is closed.
fn start_maintenance(rig: &Rig) -> Child {
    let mut command = without_driver(rig, "echo started; read line; exit 7");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "started\n");
    child
}

/// The stand-in driver keeps its scenario file open, just as the real library keeps the device files open.
fn has_driver_open(exporter: &Daemon) -> bool {
    exporter.open_files().iter().any(|file| file.to_string_lossy().contains("node.json"))
}

#[test]
fn while_the_driver_is_released_claims_are_billed_and_processes_are_bridged() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let unclaimed = Device { jobs: vec![rig.job("vision", 1_000, 0.5)], ..Device::new(Model::T4, 3) };
    let mut node = node_with(vec![Device::new(Model::T4, 1), Device::new(Model::T4, 2), unclaimed]);
    let kubelet = rig.start_kubelet();
    kubelet.admit("throughout", "p1", &[&node.devices[0].uuid]);
    rig.simulate(&node);
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric(HELD, &[("tenant", "throughout")], 0.0);
    exporter.wait_for_metric(HELD, &[("tenant", "vision")], 0.0);
    assert!(has_driver_open(&exporter));

    let mut maintenance = start_maintenance(&rig);
    assert!(!has_driver_open(&exporter));
    kubelet.admit("meanwhile", "p2", &[&node.devices[1].uuid]);
    exporter.wait_for_metric(HELD, &[("tenant", "meanwhile")], 2.5);
    assert!(exporter.body("/health").contains("the driver is released"));
    node.booted_ms += 1_000;
    node.driver_version = "595.45.04".into();
    rig.simulate(&node);
    assert!(!has_driver_open(&exporter));

    assert_eq!(maintenance.wait().unwrap().code(), Some(7));
    exporter.wait_for_metric(HELD, &[("tenant", "vision"), ("basis", "bridged")], 2.0);
    eventually("all GPUs to be read", || exporter.body("/health").starts_with("3 of 3").then_some(()));
    assert!(exporter.stop().contains("with driver 595.45.04"));

    // Each GPU was metered for the same time, to within its first and its last sample.
    let statement = rig.statement();
    let metered = decimal_value(&statement["fleet"]["capacity_gpu_hours"]) * 3_600.0 / 3.0;
    for tenant in statement["tenants"].as_array().unwrap() {
        let seconds = decimal_value(&tenant["gpu_hours"]) * 3_600.0;
        assert!(tenant["tenant"] == "meanwhile" || (seconds - metered).abs() < 0.3, "{tenant:#} of {metered}");
    }
}

#[test]
fn a_release_ends_when_its_command_is_killed_and_an_exporter_that_starts_meanwhile_waits_for_that() {
    let (rig, _) = busy_node(1, "1s");
    run(&mut without_driver(&rig, "true")).failed_with(&["no exporter has used this folder"]);
    rig.start_exporter("state", None).stop();

    let mut maintenance = start_maintenance(&rig);
    let waiting = "waiting for `without-driver`";
    let exporter = Daemon::start_announced(&mut rig.exporter_command("state", None), waiting);
    assert!(!has_driver_open(&exporter));
    maintenance.kill().unwrap();
    maintenance.wait().unwrap();
    eventually("the driver to be opened", || has_driver_open(&exporter).then_some(()));
}

#[test]
fn an_exporter_whose_container_has_lost_its_devices_exits_and_its_successor_bridges_the_time() {
    let (rig, mut node) = busy_node(2, "1s");
    rig.set_config("meter", "exit_after = '3s'");
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric(HELD, &[], 0.5);
    node.quirks.devices_revoked = true;
    rig.simulate(&node);
    let (code, log) = exporter.wait_for_exit();
    assert!(code == Some(1) && log.contains("only when it is replaced"), "{code:?}: {log}");

    node.quirks.devices_revoked = false;
    rig.simulate(&node);
    rig.start_exporter("state", None).wait_for_metric(HELD, &[("basis", "bridged")], 2.0 * 3.0);
}

#[test]
fn the_exporter_does_not_exit_when_a_restart_would_not_help() {
    for is_unloaded in [false, true] {
        let (rig, mut node) = busy_node(1, "1s");
        rig.set_config("meter", "exit_after = '3s'");
        std::fs::create_dir_all(rig.path("sys/module/nvidia")).unwrap();
        let exporter = rig.start_exporter("state", None);
        exporter.wait_for_metric(HELD, &[], 0.0);
        if is_unloaded {
            std::fs::remove_dir(rig.path("sys/module/nvidia")).unwrap();
            std::fs::remove_file(rig.path("node.json")).unwrap();
        } else {
            node.devices[0].faults.push((Fault::Lost, ALWAYS));
            rig.simulate(&node);
        }
        exporter.wait_for_metric("gpuledger_device_sample_age_seconds", &[], 5.0);
        exporter.stop();
    }
}
