//! Tests what the metrics, `doctor` and a recording show of the CUDA shim in a node's processes.

use std::os::unix::fs::symlink;
use std::process::Command;

use gpuledger_tests::{Scrape, ShimNode, eventually, program, run, workload};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const PROCESSES: &str = "gpuledger_shim_processes";

fn node_command(node: &ShimNode, arguments: &[&str]) -> Command {
    let mut command = program("gpuledger-exporter");
    command.args(arguments).arg("--config").arg(node.rig.path("config.toml")).current_dir(node.rig.path(""));
    node.with_driver_variables(&mut command);
    node.rig.on_simulated_host(&mut command);
    command
}

/// Starts a program through the launcher, and lets the exporter see its maps.
fn start(node: &mut ShimNode, command: &Command) -> u32 {
    let pid = node.start_unlisted("speech", command);
    symlink(format!("/proc/{pid}/maps"), node.rig.path(&format!("proc/{pid}/maps"))).unwrap();
    node.wait_for_launches(pid, 1);
    node.list(pid, "speech", 0);
    pid
}

/// Builds a program that changes a variable after the launcher has set it.
fn with_variable(assignment: &str) -> Command {
    let trainer = workload("trainer");
    let mut command = Command::new("env");
    command.arg(assignment).arg(trainer.get_program()).args(trainer.get_args());
    command
}

#[test]
fn the_metrics_and_doctor_say_why_the_shim_does_not_work_in_each_process() {
    let mut node = ShimNode::new("dry-run");
    let plain = node.rig.job("vision", 1_000, 0.1);
    symlink(format!("/proc/{}/maps", plain.pid), node.rig.path(&format!("proc/{}/maps", plain.pid))).unwrap();
    node.list(plain.pid, "vision", 0);
    let exporter = node.start_exporter();
    let scrape = exporter.wait_for_metric("gpuledger_tenant_held_gpu_seconds_total", &[("tenant", "vision")], 0.0);
    assert_eq!(scrape.sum(PROCESSES, &[]), None);

    let driver = node.rig.path("driver");
    let [connected, on_two_gpus, unconnected, bypassed, failed] = [
        &workload("trainer"),
        &workload("trainer -g 2"),
        &with_variable("GPULEDGER_SHIM_SOCKET=missing.sock"),
        &with_variable(&format!("LD_LIBRARY_PATH={}", driver.display())),
        workload("trainer").env("LD_PRELOAD", driver.join("libcuda.so.1")),
    ]
    .map(|command| start(&mut node, command));
    let expected = [
        (plain.pid, "no_shim", "no shim is loaded"),
        (connected, "connected", "the shim is connected"),
        (on_two_gpus, "several_gpus", "the shim only observes"),
        (unconnected, "not_connected", "the shim is loaded and not connected"),
        (bypassed, "bypassed", "the driver was loaded without the shim"),
        (failed, "launcher_failed", "the launcher could not load the shim"),
    ];
    let scrape = eventually("one process in each state", || {
        let scrape = exporter.scrape();
        expected.iter().all(|(_, state, _)| scrape.sum(PROCESSES, &[("state", state)]) == Some(1.0)).then_some(scrape)
    });
    let starts =
        ["loaded", "bypassed"].map(|outcome| scrape.sum("gpuledger_shim_starts_total", &[("outcome", outcome)]));
    assert_eq!(starts, [Some(4.0), Some(1.0)]);

    let text = run(&mut node_command(&node, &["doctor", "--state-dir", "state"])).stdout;
    assert!(text.contains(&format!("it loads above {}/libcuda.so.1", driver.display())), "{text}");
    for (pid, _, sentence) in expected {
        assert!(text.contains(&format!("in process {pid}, {sentence}")), "{text}");
    }
    let text = run(&mut node_command(&node, &["doctor", "--state-dir", "other"])).stdout;
    assert!(text.contains("the shim is loaded in 3 of the processes, but whether it is connected"), "{text}");
    let mut files = std::fs::read_dir(node.rig.path("")).unwrap();
    assert!(!files.any(|file| file.unwrap().file_name().to_string_lossy().contains("doctor")));

    let record = ["record", "node.jsonl", "--state-dir", "state"];
    run(&mut node_command(&node, &record)).failed_with(&["stop its exporter first"]);
}

#[test]
fn a_recording_has_the_launches_and_a_replay_refuses_impossible_ones() {
    let mut node = ShimNode::new("dry-run");
    std::fs::create_dir(node.rig.path("state")).unwrap();
    let arguments = ["record", "node.jsonl", "--state-dir", "state", "--duration", "60s"];
    let mut recorder = node_command(&node, &arguments).spawn().unwrap();
    let file = node.rig.path("node.jsonl");
    let wait_for =
        |text: &str| eventually(text, || std::fs::read_to_string(&file).ok().filter(|all| all.contains(text)));
    let pid = node.start("speech", &workload("trainer"));
    wait_for("\"at_us\"");
    let launches = node.finish(pid);
    wait_for("\"is_last\":true");
    kill(Pid::from_raw(recorder.id() as i32), Signal::SIGTERM).unwrap();
    assert!(recorder.wait().unwrap().success());

    let replay = || run(program("gpuledger-exporter").arg("replay").arg(&file).args(["--format", "metrics"]));
    let scrape = Scrape(replay().succeeded());
    assert_eq!(scrape.sum(ShimNode::LAUNCHES, &[("tenant", "speech")]), Some(launches as f64));

    let recorded = std::fs::read_to_string(&file).unwrap();
    for (sound, impossible, cause) in [
        ("\"at_us\":", "\"at_us\":9", "its ticks are not in order"),
        ("\"holds\":[]", "\"holds\":[{\"start\":2,\"end\":1}]", "its holds are not in order"),
        ("\"mix\":[[", "\"mix\":[[0,2000000000000],[", "more launches than a process can make"),
    ] {
        std::fs::write(&file, recorded.replacen(sound, impossible, 1)).unwrap();
        replay().failed_with(&[cause]);
    }
}
