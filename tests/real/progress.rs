//! Runs the manual's training loop as a real user's process, beside a neighbour that floods the progress socket.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{Identity, Rig, node_with};

const WORK: &str = "gpuledger_tenant_reported_work_total";

#[test]
fn the_manuals_lines_report_for_their_own_user_while_a_neighbour_floods() {
    let mut rig = Rig::new(Identity::Real, "1s");
    let jobs = ["vision", "speech"].map(|tenant| rig.job(tenant, 1_000, 0.2)).into();
    rig.simulate(&node_with(vec![Device { jobs, ..Device::new(Model::H100, 1) }]));
    std::fs::set_permissions(rig.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let exporter = rig.start_exporter("state", None);
    let lines = include_str!("../../docs/guides/report-progress.md")
        .split("```python\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let lines = lines.replace("/run/gpuledger/progress.sock", rig.path("progress.sock").to_str().unwrap());
    // Each process exits when its input closes, however the test ends.
    let start = |uid, pause| {
        let surroundings = format!(
            "import itertools, os, threading, time\nthreading.Thread(target=lambda: (os.read(0, 1), os._exit(0))).start()\n\
             first_step, last_step, train_step, save_checkpoint = 1, 10**12, lambda: time.sleep({pause}), lambda: None\n"
        );
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", &(surroundings + &lines)]).uid(uid).current_dir("/").stdin(Stdio::piped()).spawn().unwrap()
    };
    let mut flood = start(52_002, 0.0);
    exporter.wait_for_metric("gpuledger_progress_messages_total", &[("outcome", "too_many")], 0.0);
    let mut trainer = start(52_001, 0.01);
    exporter.wait_for_metric(WORK, &[("tenant", "vision"), ("counted", "steps")], 200.0);
    let scrape = exporter.wait_for_metric(
        "gpuledger_tenant_reported_gpu_seconds_total",
        &[("tenant", "vision"), ("outcome", "productive")],
        0.5,
    );
    assert!(scrape.sum(WORK, &[("tenant", "speech")]) > scrape.sum(WORK, &[("tenant", "vision")]));
    assert!(flood.wait().unwrap().success() && trainer.wait().unwrap().success());
}
