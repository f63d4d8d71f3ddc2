//! A recording has the workloads' progress and their host figures, so it replays a slowdown as it was measured.

use std::process::Command;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Role};
use gpuledger_tests::{Daemon, Identity, NoisyNode, Rig, Trainer, eventually, node_with, program, run};
use serde_json::{Value, json};

/// The victim runs alone for this many windows first, which gives it a baseline.
const WINDOWS_ALONE: usize = 16;

fn record(rig: &Rig, duration: &str) -> Command {
    let mut command = program("gpuledger-exporter");
    command.arg("record").arg(rig.path("node.jsonl")).args(["--duration", duration]);
    rig.on_simulated_host(command.arg("--config").arg(rig.path("config.toml")));
    command
}

fn replay(rig: &Rig) -> Value {
    run(program("gpuledger-exporter").arg("replay").arg(rig.path("node.jsonl")).args(["--format", "json"])).json()
}

/// Returns how many inputs of this kind have been recorded so far.
fn recorded(rig: &Rig, kind: &str) -> usize {
    let prefix = format!("{{\"{kind}\":");
    let text = std::fs::read_to_string(rig.path("node.jsonl")).unwrap();
    text.lines().filter(|line| line.starts_with(&prefix)).count()
}

fn measured_finding(replayed: &Value) -> Option<&Value> {
    replayed["findings"].as_array().unwrap().iter().find(|finding| finding["evidence"] == "measured")
}

#[test]
fn a_recorded_noisy_neighbour_replays_as_a_measured_finding() {
    let mut rig = Rig::new(Identity::Staged, "1h");
    let victim = rig.job("vision", 8_000, 0.5);
    let mut node = node_with(vec![Device { jobs: vec![victim], ..Device::new(Model::H100, 1) }]);
    rig.simulate(&node);
    let trainer = Trainer::start(&rig);
    let recorder = Daemon::start_announced(&mut record(&rig, "1h"), "recording to ");
    // Host figures are read once a window.
    eventually("a baseline", || (recorded(&rig, "host") >= WINDOWS_ALONE).then_some(()));

    node.devices[0].jobs.push(rig.job("speech", 8_000, 1.0));
    rig.simulate(&node);
    trainer.set_speed(1.0 / 3.0);
    eventually("a measured finding", || measured_finding(&replay(&rig)).cloned());
    let log = recorder.stop();

    let replayed = replay(&rig);
    let finding = measured_finding(&replayed).unwrap();
    let named = ["kind", "victim", "aggressor", "resource"].map(|key| &finding[key]);
    assert_eq!(json!(named), json!(["contention", "vision", "speech", "gpu_time"]));
    assert!((2.0..4.5).contains(&finding["slowdown"].as_f64().unwrap()), "{finding}");
    assert!(log.contains(finding["id"].as_str().unwrap()), "the recording node raised other findings: {log}");
    assert!(recorded(&rig, "host") < recorded(&rig, "reading"));
}

#[test]
fn beside_the_service_a_recording_leaves_it_the_progress_socket_and_says_so() {
    let mut rig = Rig::new(Identity::Staged, "1h");
    let _node = NoisyNode::new(&mut rig, Role::Plain);
    let exporter = rig.start_exporter("state", None);

    let outcome = run(&mut record(&rig, "2s"));
    assert!(outcome.success && outcome.stderr.contains("are not recorded"), "{outcome:?}");
    assert_eq!(recorded(&rig, "progress"), 0);
    assert!(recorded(&rig, "host") > 0);

    let taken = [("source", "socket"), ("outcome", "taken")];
    let so_far = exporter.scrape().sum("gpuledger_progress_messages_total", &taken).unwrap();
    exporter.wait_for_metric("gpuledger_progress_messages_total", &taken, so_far + 10.0);
}
