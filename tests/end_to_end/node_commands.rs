//! Tests the commands that an operator runs on a node: `top`, `doctor`, `record` and `replay`.

use std::process::Command;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault, Job, Node, Role};
use gpuledger_tests::{Identity, Rig, Scrape, node_with, program, run};
use serde_json::Value;

use crate::busy_node;

/// Builds a node with a time-sliced A100 that two tenants share, and an H100 with MPS inside a MIG instance.
fn mixed_node() -> (Rig, Node) {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let shared = vec![rig.job("vision", 1_000, 0.2), rig.job(Rig::AWKWARD_TENANT, 3_000, 0.6)];
    let clients = [("speech", 1_000), ("search", 3_000)]
        .map(|(name, mib)| Job { role: Role::MpsClient, ..rig.job(name, mib, 0.4) });
    let sliced = Device {
        jobs: [&clients[..], &[rig.mps_server()]].concat(),
        ..Device::new(Model::H100, 1).with_mig(&[(1, "3g.40gb")])
    };
    let node = node_with(vec![Device { jobs: shared, ..Device::new(Model::A100, 0) }, sliced]);
    rig.simulate(&node);
    (rig, node)
}

/// Builds a `gpuledger-exporter` command that runs on the rig's simulated node, as `n1`.
fn node_command(rig: &Rig, arguments: &[&str]) -> Command {
    let mut command = program("gpuledger-exporter");
    rig.on_simulated_host(
        command
            .args(arguments)
            .arg("--config")
            .arg(rig.path("config.toml"))
            .args(["--node", "n1"])
            .current_dir(rig.path("")),
    );
    command
}

/// Builds a `gpuledger-exporter replay` command, which is given no driver and no /proc.
fn replay_command(rig: &Rig, arguments: &[&str]) -> Command {
    let mut command = program("gpuledger-exporter");
    command.arg("replay").args(arguments).current_dir(rig.path(""));
    command
}

/// Asserts that each of `wanted` begins some line of `text`. Runs of white space count as one space.
#[track_caller]
fn assert_has_lines(text: &str, wanted: &[&str]) {
    let lines: Vec<String> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(wanted.iter().find(|start| !lines.iter().any(|line| line.starts_with(**start))), None, "in\n{text}");
}

#[test]
fn top_shows_each_slices_tenants_beside_a_running_exporter() {
    let (rig, _) = mixed_node();
    let _exporter = rig.start_exporter("state", None);
    let text = run(&mut node_command(&rig, &["top", "-n", "4"])).succeeded();
    assert_eq!(text.matches("SIMULATED").count(), 4);
    let rows = [
        "n1: 2 of 2 GPUs are being read",
        "GPU 0 NVIDIA A100-SXM4-80GB GPU-00000000-5111-4000-8000-000000000000 332 W 62 C",
        "device vision time_slice 25% 20% 1000 MiB sampled user 52001",
        "device r&d \"lab\" \\ ü time_slice 75% 60% 3000 MiB sampled",
        "gi1/ci0 3g.40gb search mps 75% ~60% 3000 MiB estimated",
        "device (stranded) 57% - -",
    ];
    assert_has_lines(&text, &rows);
}

#[test]
fn doctor_says_what_each_gpu_can_measure_and_how_to_measure_more() {
    let (rig, _) = mixed_node();
    let text = run(&mut node_command(&rig, &["doctor", "--state-dir", "new"])).stdout;
    let rows = [
        "ok driver 590.48.01, with 2 GPUs",
        "no scheduler none is found",
        "ok state folder new can be written",
        "no activity counters it has no GPM, so SM, tensor and memory activity are unknown; give --dcgm-url",
        "ok activity counters they are measured through GPM",
        "ok MIG 3g.40gb",
        "no MPS NVML cannot measure",
        "no sensors it does not report retired pages, NVLink traffic, NVLink errors",
    ];
    assert_has_lines(&text, &rows);
    // The only check that may fail is the one that does so when the test itself runs in a container.
    assert!(
        text.lines().filter(|line| line.starts_with("  fail")).all(|line| line.contains("PID namespace")),
        "{text}"
    );
    assert!(!rig.path("new").exists());
}

#[test]
fn doctor_fails_and_names_what_is_missing() {
    let (rig, mut node) = busy_node(3, "1s");
    std::fs::remove_dir_all(rig.path(&format!("proc/{}", node.devices[0].jobs[0].pid))).unwrap();
    node.devices[1].faults.push((Fault::Hung, ALWAYS));
    node.devices[2].model = Model::A40;
    node.quirks.mps_listing = gpuledger_simulator::fleet::MpsListing::Refused;
    rig.simulate(&node);
    rig.set_config("kubernetes", "mode = 'on'");
    let outcome = run(&mut node_command(&rig, &["doctor", "--state-dir", "config.toml/state"]));
    let rows = [
        "fail processes /proc does not show 1 of 1",
        "fail device the driver does not answer for it",
        "warn privileges the driver refuses mps_processes; run as root",
        "fail kubelet",
        "fail state folder config.toml is not a folder",
    ];
    assert_has_lines(&outcome.stdout, &rows);
    assert!(!outcome.success && outcome.stderr.contains("cannot be metered in full"));

    std::fs::remove_file(rig.path("node.json")).unwrap();
    let report: Value = serde_json::from_str(&run(&mut node_command(&rig, &["doctor", "--json"])).stdout).unwrap();
    let first = &report["sections"][0]["checks"][0];
    assert!(first["verdict"] == "fail" && first["detail"].as_str().unwrap().contains("--nvml-library"), "{report}");
}

#[test]
fn doctor_fails_where_the_driver_hides_mps_clients() {
    let (rig, mut node) = mixed_node();
    node.quirks.mps_listing = gpuledger_simulator::fleet::MpsListing::ServerOnly;
    rig.simulate(&node);
    assert_has_lines(
        &run(&mut node_command(&rig, &["doctor", "--state-dir", "new"])).stdout,
        &["fail processes there is work that the driver lists no"],
    );
}

#[test]
fn a_recording_replays_without_its_node_to_the_same_figures_and_follows_changed_rules() {
    let (rig, mut node) = mixed_node();
    node.devices.push(Device::new(Model::T4, 2));
    node.devices[0].health.xids.push(gpuledger_simulator::fleet::health::Xid {
        at_ms: i64::MAX,
        code: 43,
        gpu_instance: None,
    });
    rig.simulate(&node);
    let kubelet = rig.start_kubelet();
    kubelet.admit("lab", "idler", &[&node.devices[2].uuid]);
    let recording = std::thread::scope(|scope| {
        let recording = scope.spawn(|| run(&mut node_command(&rig, &["record", "node.jsonl", "--duration", "3s"])));
        gpuledger_tests::eventually("readings", || {
            std::fs::read_to_string(rig.path("node.jsonl")).ok().filter(|text| text.matches("\"reading\"").count() > 6)
        });
        node.devices[0].health.xids[0] = crate::xids::xid(43, None);
        rig.simulate(&node);
        recording.join().unwrap()
    });
    assert!(recording.success, "{recording:?}");
    run(&mut node_command(&rig, &["record", "node.jsonl"])).failed_with(&["node.jsonl exists already"]);
    drop(kubelet);
    std::fs::remove_file(rig.path("node.json")).unwrap();

    let replayed = run(&mut replay_command(&rig, &["node.jsonl", "--format", "json"])).json();
    assert_eq!(replayed, run(&mut replay_command(&rig, &["node.jsonl", "--format", "json"])).json());
    let seconds = |replayed: &Value, key: &str, value: &str| -> f64 {
        let lines = replayed["usage"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|line| line[key] == value && line["basis"] != "bridged");
        lines.map(|line| line["gpu_seconds"].as_f64().unwrap()).sum()
    };
    let tenant_seconds = |tenant| seconds(&replayed, "tenant", tenant);
    assert!(
        (tenant_seconds("search") / tenant_seconds("speech") - 3.0).abs() < 1e-6
            && tenant_seconds("lab") > 1.0
            && replayed["simulated"] == true,
        "{replayed:#}"
    );
    assert!(
        replayed["findings"].as_array().unwrap().iter().any(|finding| finding["kind"] == "unclaimed_use"),
        "{replayed:#}"
    );
    let scrape = Scrape(run(&mut replay_command(&rig, &["node.jsonl", "--format", "metrics", "--dcgm"])).succeeded());
    assert_eq!(scrape.sum("gpuledger_tenant_xid_errors_total", &[("tenant", "vision")]), Some(1.0));
    assert_eq!(
        scrape.sum("DCGM_FI_DEV_POWER_USAGE", &[("gpu", "2"), ("pod", "idler"), ("Hostname", "n1")]),
        Some(10.0)
    );

    rig.replace_in_config("name = 'search'", "name = 'ads'");
    let renamed = run(&mut replay_command(&rig, &["node.jsonl", "--format", "json", "--config", "config.toml"])).json();
    assert_eq!(seconds(&renamed, "tenant", "ads"), tenant_seconds("search"));
}

#[test]
fn a_truncated_recording_replays_and_a_damaged_one_fails_with_its_line_number() {
    let (rig, _) = busy_node(1, "1s");
    run(&mut node_command(&rig, &["record", "node.gz", "--duration", "1s"])).succeeded();
    let packed = std::fs::read(rig.path("node.gz")).unwrap();
    let mut text = String::new();
    std::io::Read::read_to_string(&mut flate2::read::GzDecoder::new(&packed[..]), &mut text).unwrap();
    let play = |bytes: &[u8]| {
        std::fs::write(rig.path("edited"), bytes).unwrap();
        run(&mut replay_command(&rig, &["edited"]))
    };
    assert_eq!(
        play(&packed).succeeded(),
        play(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()).succeeded()
    );
    for cut in [&packed[..packed.len() - 20], &text.as_bytes()[..text.len() - 20]] {
        assert!(play(cut).succeeded().contains("vision"));
    }

    let line = format!("line {}: ", 1 + text.lines().position(|line| line.starts_with("{\"reading\"")).unwrap());
    play(text.replace("\"busy\":0.5", "\"busy\":50").as_bytes())
        .failed_with(&[&line, "a ratio is not between 0 and 1"]);
    play(text.replace("\"layout\"", "layout").as_bytes()).failed_with(&[&line, "column"]);
    play(text.replace("\"gpuledger_recording\":1", "\"gpuledger_recording\":2").as_bytes()).failed_with(&["upgrade"]);

    let hung = format!("{text}{{\"tick\":{}}}\n", 9 * 365 * 86_400_000_i64);
    std::fs::write(rig.path("hung"), hung).unwrap();
    assert!(
        text.contains("{\"tick\":")
            && run(&mut replay_command(&rig, &["hung", "--format", "metrics"])).stdout.contains("{state=\"silent\"} 1")
    );
    play(text.replace("\"device_count\":1", "\"device_count\":4000000000").as_bytes()).failed_with(&["that many GPUs"]);
    play(b"tenant,start\n").failed_with(&["edited: line 1: this is not a file that"]);
}
