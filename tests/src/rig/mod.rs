//! Sets up one node and its aggregator in a temporary folder, with real processes for the stand-in driver to list.

mod config;
mod processes;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command};

use chrono::Utc;
use gpuledger_nvml_stand_in::SCENARIO_VARIABLE;
use gpuledger_simulator::fleet::{Device, Node};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Daemon, Kubelet, program, run, stand_in_library};

/// The configured tenants. Each has the uid `FIRST_UID` plus its index here.
const TENANTS: [&str; 4] = ["vision", "speech", "search", "r&d \"lab\" \\ ü"];
const FIRST_UID: u32 = 52_001;

/// How the tests' processes come to belong to different users.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    /// The processes really run as those users, which takes root.
    Real,
    /// The exporter is given a copy of /proc in which only `status` and `cgroup` are made up.
    Staged,
}

/// A temporary folder that holds a node's configuration, its staged /proc and /sys, and the programs' data. The
/// processes that the rig starts are killed when it is dropped.
pub struct Rig {
    folder: TempDir,
    identity: Identity,
    processes: Vec<Child>,
}

/// Builds a simulated node with these devices, which booted a minute ago.
pub fn node_with(devices: Vec<Device>) -> Node {
    Node::new("node", Utc::now().timestamp_millis() - 60_000, devices)
}

/// Parses a decimal, which statements give as a JSON string.
#[track_caller]
pub fn decimal_value(value: &Value) -> f64 {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).parse().unwrap()
}

impl Rig {
    /// A tenant whose name needs escaping in every output format.
    pub const AWKWARD_TENANT: &str = TENANTS[3];

    /// Builds a rig whose exporter flushes every `flush`. Under its configuration a GPU-second costs 100.
    pub fn new(identity: Identity, flush: &str) -> Rig {
        assert!(identity == Identity::Staged || nix::unistd::geteuid().is_root(), "this test needs root");
        let rig = Rig { folder: TempDir::new().unwrap(), identity, processes: Vec::new() };
        rig.write_config(flush);
        fs::create_dir(rig.path("proc")).unwrap();
        fs::create_dir(rig.path("sys")).unwrap();
        symlink("/proc/sys", rig.path("proc/sys")).unwrap();
        rig
    }

    /// Returns the path of `name` in the rig's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a shell script of one line, and returns its path.
    ///
    /// Another process does the writing. A child that another thread forks would inherit the open file, and a file that
    /// is open for writing cannot be run.
    pub fn write_script(&self, name: &str, line: &str) -> PathBuf {
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        run(Command::new("/bin/sh").args(["-c", write]).arg(self.path(name)).arg(line)).succeeded();
        self.path(name)
    }

    /// Starts a stand-in kubelet on the socket that the configuration names.
    pub fn start_kubelet(&self) -> Kubelet {
        Kubelet::start(&self.path("kubelet/kubelet.sock"))
    }

    /// Puts an H100 in the staged sysfs, or binds the one that is there to another driver.
    pub fn stage_pci_gpu(&self, bus: u32, driver: &str, numa_node: u32, open: bool) {
        let folder = self.path(&format!("sys/bus/pci/devices/0000:{bus:02x}:00.0"));
        fs::create_dir_all(&folder).unwrap();
        let numa_node = numa_node.to_string();
        let enable = u32::from(open).to_string();
        let values = [
            ("vendor", "0x10de"),
            ("class", "0x030200"),
            ("device", "0x2330"),
            ("numa_node", &numa_node),
            ("enable", &enable),
        ];
        for (name, value) in values {
            fs::write(folder.join(name), format!("{value}\n")).unwrap();
        }
        symlink(format!("../../drivers/{driver}"), folder.join("new")).unwrap();
        fs::rename(folder.join("new"), folder.join("driver")).unwrap();
    }

    /// Gives the stand-in driver a new scenario, which takes effect within a few milliseconds.
    pub fn simulate(&self, node: &Node) {
        fs::write(self.path("node.new"), serde_json::json!(node).to_string()).unwrap();
        fs::rename(self.path("node.new"), self.path("node.json")).unwrap();
    }

    /// Points `command` at the stand-in driver and at the processes.
    pub fn on_simulated_host<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        if self.identity == Identity::Staged {
            command.arg("--proc-root").arg(self.path("proc"));
        }
        command.arg("--sys-root").arg(self.path("sys"));
        command.env(SCENARIO_VARIABLE, self.path("node.json")).arg("--nvml-library").arg(stand_in_library())
    }

    /// Starts an exporter whose state is in `state_dir`, and which delivers to the URL `aggregator` if there is one.
    pub fn start_exporter(&self, state_dir: &str, aggregator: Option<&str>) -> Daemon {
        Daemon::start(&mut self.exporter_command(state_dir, aggregator))
    }

    /// Builds the command that starts an exporter, so that a test can add flags or variables to it.
    pub fn exporter_command(&self, state_dir: &str, aggregator: Option<&str>) -> Command {
        let mut command = program("gpuledger-exporter");
        command.args(["--address", "127.0.0.1:0", "--config"]).arg(self.path("config.toml"));
        command.arg("--state-dir").arg(self.path(state_dir));
        if let Some(url) = aggregator {
            command.args(["--aggregator", url]);
        }
        self.on_simulated_host(&mut command);
        command
    }

    /// Builds a `gpuledger` command with the rig's data folder and configuration.
    pub fn gpuledger(&self, arguments: &[&str]) -> Command {
        let mut command = program("gpuledger");
        command.args(arguments).arg("--data").arg(self.path("data")).arg("--config").arg(self.path("config.toml"));
        command
    }

    /// Starts `gpuledger serve`.
    pub fn start_aggregator(&self) -> Daemon {
        Daemon::start(&mut self.gpuledger(&["serve", "--listen", "127.0.0.1:0"]))
    }

    /// Asserts that `verify` passes, and returns this month's statement.
    ///
    /// The statement is made with a flush interval of a day. Devices that have fallen silent are then not yet overdue,
    /// so its capacity is the time that was metered.
    pub fn statement(&self) -> Value {
        run(&mut self.gpuledger(&["verify"])).succeeded();

        let config = self.read_config();
        let lines: Vec<_> =
            config.lines().map(|line| if line.starts_with("flush") { "flush = '1day'" } else { line }).collect();
        let slow_flush_config = self.path("slow-flush.toml");
        fs::write(&slow_flush_config, lines.join("\n")).unwrap();

        let mut report = program("gpuledger");
        report.args(["report", "--format", "json", "--data"]).arg(self.path("data"));
        run(report.arg("--config").arg(slow_flush_config)).json()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
