//! Compares our exporter with nvitop-exporter and all-smi, on 8 GPUs with 32 processes.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use gpuledger_nvml_stand_in::{SCENARIO_VARIABLE, TALLY_VARIABLE};
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Links, Node};
use gpuledger_tests::{Identity, Rig, node_with, stand_in_library};

use crate::measure::{Exporter, WINDOW_S, measure};
use crate::{Targets, calls};

/// Starts nvitop-exporter with a fixed address. It would otherwise
/// connect a socket to a private address to learn its own.
const NVITOP: &str = "import nvitop_exporter.cli as c, nvitop_exporter.exporter as e; \
    c.get_ip_address = e.get_ip_address = lambda: '127.0.0.1'; c.main()";

fn start_all(rig: &Rig, node: &Node, tally: bool) -> Vec<Exporter> {
    let peers = PathBuf::from(std::env::var_os("GPULEDGER_PEERS").unwrap());
    let ours = |port: u16, more: &[&str]| {
        let mut command = rig.exporter_command(&format!("state-{port}-{tally}"), None);
        command.args(["--address", &format!("127.0.0.1:{port}")]).args(more);
        command
    };
    let mut nvitop = Command::new(peers.join("nvitop/bin/python"));
    nvitop.args(["-c", NVITOP, "--hostname", "n1", "--bind-address", "127.0.0.1", "--port", "9003", "--interval", "1"]);
    let mut all_smi = Command::new(peers.join("bin/all-smi"));
    all_smi.args(["api", "--port", "9004", "--interval", "1", "--processes"]).env("AWS_METADATA_CHECK_ENABLED", "0");
    all_smi.env("HOME", rig.path("")).env("PATH", format!("{}:/usr/bin:/bin", rig.path("").display()));
    let last = &node.devices[7];
    let pid = format!("pid=\"{}\"", last.jobs[3].pid);
    let uuid = format!("tenant=\"vision\",gpu_uuid=\"{}\"", last.uuid);
    let all = [
        ("gpuledger-exporter", ours(9001, &[]), &uuid),
        ("gpuledger-exporter --dcgm", ours(9002, &["--dcgm"]), &uuid),
        ("nvitop-exporter 1.7.2", nvitop, &pid),
        ("all-smi 0.22 --processes", all_smi, &pid),
    ];
    let start = |(port, (name, mut command, marker)): (u16, (_, Command, &String))| {
        command.env(SCENARIO_VARIABLE, rig.path("node.json")).env("LD_LIBRARY_PATH", rig.path(""));
        if tally {
            command.env(TALLY_VARIABLE, rig.path(name));
        }
        Exporter::start(name, &mut command, port, marker)
    };
    (9001..).zip(all).map(start).collect()
}

/// Measures all the exporters, prints a table of them, and checks ours against the targets.
pub fn compare(targets: &mut Targets) {
    let mut rig = Rig::new(Identity::Real, "60s");
    rig.use_default_timing();
    let device = |serial| {
        let jobs = ["vision", "speech", "search", Rig::AWKWARD_TENANT].map(|tenant| rig.job(tenant, 12_000, 0.2));
        Device { jobs: jobs.into(), links: Some(Links::Switch), ..Device::new(Model::H100, serial) }
    };
    let node = node_with((0..8).map(device).collect());
    rig.simulate(&node);
    for name in ["libnvidia-ml.so.1", "libnvidia-ml.so"] {
        std::os::unix::fs::symlink(stand_in_library(), rig.path(name)).unwrap();
    }
    // all-smi looks for GPUs with this before it loads the driver.
    rig.write_script("nvidia-smi", "[ \"$1\" = -L ] && echo 'GPU 0: simulated'");

    let figures = measure(&start_all(&rig, &node, false));
    // The tally slows the stand-in down, so it is kept in a run of its own.
    let exporters = start_all(&rig, &node, true);
    std::thread::sleep(Duration::from_secs(5));
    for exporter in &exporters {
        std::fs::write(rig.path(exporter.name), "").unwrap();
    }
    std::thread::sleep(Duration::from_secs(WINDOW_S.into()));
    let tallies: Vec<String> =
        exporters.iter().map(|exporter| std::fs::read_to_string(rig.path(exporter.name)).unwrap()).collect();

    println!("\n8 GPUs and 32 processes     CPU s/min  Resident MiB  Scrape ms  Series  Calls/s  untimed  Driver ms/s");
    for ((exporter, figures), tally) in exporters.iter().zip(&figures).zip(tallies) {
        let calls = calls::rates(&tally, WINDOW_S.into());
        print!(
            "{:<26} {:>10.3} {:>13.1} {:>10.2} {:>7}",
            exporter.name, figures.cpu_s_per_minute, figures.resident_mib, figures.scrape_ms, figures.series
        );
        println!(" {:>8.0} {:>8.0} {:>12.1}", calls.count, calls.untimed, calls.driver_ms);
    }
    let [ours, _, nvitop, all_smi] = &figures[..] else { unreachable!() };
    for (name, peer, [cpu, memory, scrape]) in
        [("nvitop-exporter", nvitop, [20.0, 2.0, 10.0]), ("all-smi", all_smi, [10.0, 1.0, 3.0])]
    {
        targets.at_most(&format!("CPU s/min, 1/{cpu} of {name}"), ours.cpu_s_per_minute, peer.cpu_s_per_minute / cpu);
        targets.at_most(&format!("resident MiB, 1/{memory} of {name}"), ours.resident_mib, peer.resident_mib / memory);
        targets.at_most(&format!("scrape ms, 1/{scrape} of {name}"), ours.scrape_ms, peer.scrape_ms / scrape);
    }
}
