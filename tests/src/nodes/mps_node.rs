//! Simulates a GPU under MPS, with a stand-in control daemon.
//!
//! The victim is `vision`, which is protected and reports its training steps. The aggressor is `speech`, which is
//! best-effort. It slows the victim down unless its clients' limits prevent that.

use std::fs;
use std::process::Command;

use gpuledger_mps_stand_in::{Daemon as Mps, Limits};
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node, Role};
use serde_json::Value;

use super::noisy_node::Trainer;
use crate::{CommandOutput, Daemon, Identity, Rig, eventually, node_with, program, run};

/// A running MPS client of `speech`, with the limits under which it started.
pub struct MpsClient {
    pub pid: u32,
    pub limits: Limits,
}

/// A node with one H100 under MPS, on which a test starts and ends the clients of two tenants.
pub struct MpsNode {
    pub rig: Rig,
    pub mps: Mps,
    pub node: Node,
    /// The running clients of `speech`.
    pub clients: Vec<MpsClient>,
    /// Whether new clients of `speech` start through the launcher.
    pub uses_launcher: bool,
    /// The pipe directory that new clients of `speech` are given.
    pub pipe_directory: String,
    trainer: Option<Trainer>,
}

impl MpsNode {
    /// Builds a node whose controller is in `mode` and has short waits. `pipe` is the daemon's pipe directory, relative
    /// to the rig's folder, which stands for the host's root. `v3` selects the daemon's command syntax.
    pub fn new(v3: bool, pipe: &str, mode: &str) -> MpsNode {
        MpsNode::with_identity(Identity::Staged, v3, pipe, mode)
    }

    /// Works like [`Self::new`], with a choice of how processes get their users.
    pub fn with_identity(identity: Identity, v3: bool, pipe: &str, mode: &str) -> MpsNode {
        let mut rig = Rig::new(identity, "1s");
        rig.replace_in_config("name = 'vision'", "name = 'vision'\npriority = 'protected'");
        rig.replace_in_config("name = 'speech'", "name = 'speech'\npriority = 'best-effort'\nrestartable = true");
        let hook = rig.write_script("hook", r#"echo "$GPULEDGER_PIDS" >>"$0.asked""#);
        let waits = "harm_for = '1s'\nwarm_up = '1s'\nverify_for = '3s'\ncool_down = '1s'\nrelax_after = '1h'";
        rig.set_config("control", &format!("mode = '{mode}'\nrestart_hook = {hook:?}\n{waits}"));

        let server = rig.mps_server();
        let mps = Mps::start(&rig.path(pipe), v3, server.pid);
        let pipe = rig.path(pipe).display().to_string();
        let node = node_with(vec![Device { jobs: vec![server], ..Device::new(Model::H100, 1) }]);
        rig.simulate(&node);
        MpsNode { rig, mps, node, clients: Vec::new(), uses_launcher: true, pipe_directory: pipe, trainer: None }
    }

    /// Starts a client of `vision` that reports its steps, and returns its process id.
    pub fn start_victim(&mut self) -> u32 {
        let job = Job { role: Role::MpsClient, ..self.rig.job("vision", 8_000, 0.5) };
        let pid = job.pid;
        self.mps.attach(pid, &self.node.devices[0].uuid, |_| None);
        self.node.devices[0].jobs.push(job);
        self.trainer = Some(Trainer::start(&self.rig));
        self.rig.simulate(&self.node);
        pid
    }

    /// Returns the CUDA variables that the launcher would give a process of the tenant at this moment.
    pub fn launcher_variables(&mut self, tenant: &str) -> Vec<String> {
        let pid = self.spawn(tenant, true);
        let pipe_variable = format!("CUDA_MPS_PIPE_DIRECTORY={}", self.pipe_directory);
        let mut variables = environment(pid);
        variables.retain(|variable| variable.starts_with("CUDA_") && *variable != pipe_variable);
        variables.sort();
        self.rig.end_process(pid);
        variables
    }

    fn spawn(&mut self, tenant: &str, uses_launcher: bool) -> u32 {
        let mut command = program("gpuledger-exporter");
        command.args(["run", "--state-dir"]).arg(self.rig.path("state")).arg("--");
        let mut wrapper = Vec::new();
        if uses_launcher {
            wrapper.push(command.get_program());
            wrapper.extend(command.get_args());
        }
        self.rig.spawn_through(&wrapper, tenant, &[("CUDA_MPS_PIPE_DIRECTORY", &self.pipe_directory)])
    }

    /// Starts a client of `speech`, and returns the limits that apply to it.
    pub fn start_aggressor(&mut self) -> Limits {
        let pid = self.spawn("speech", self.uses_launcher);
        self.attach(pid)
    }

    /// Makes the process a client of `speech`, and returns the limits that its environment and the daemon give it.
    pub fn attach(&mut self, pid: u32) -> Limits {
        let variables = environment(pid);
        let variable = |name: &str| {
            variables.iter().find_map(|assignment| Some(assignment.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        let limits = self.mps.attach(pid, &self.node.devices[0].uuid, variable);
        self.clients.push(MpsClient { pid, limits });
        self.node.devices[0].jobs.push(Job { role: Role::MpsClient, ..Job::new(pid, "speech", 8_000, 1.0) });
        self.update_simulation();
        limits
    }

    /// Ends a client of `speech`.
    pub fn end_client(&mut self, pid: u32) {
        self.clients.retain(|client| client.pid != pid);
        self.node.devices[0].jobs.retain(|job| job.pid != pid);
        self.update_simulation();
        self.mps.detach(pid);
        self.rig.end_process(pid);
    }

    /// Updates the driver's scenario and the victim's speed. The victim runs at a third of its speed while the clients
    /// of `speech` may together use over half of the GPU's threads.
    fn update_simulation(&self) {
        let is_harmful = self.clients.iter().map(|client| client.limits.percent).sum::<f64>() > 50.0;
        if let Some(trainer) = &self.trainer {
            trainer.set_speed(if is_harmful { 1.0 / 3.0 } else { 1.0 });
        }
        self.rig.simulate(&self.node);
    }

    /// Waits until the victim has a baseline, and then starts the aggressor.
    pub fn start_aggressor_after_baseline(&mut self, exporter: &Daemon) {
        exporter.wait_for_metric("gpuledger_tenant_reported_gpu_seconds_total", &[("outcome", "productive")], 8.0);
        self.start_aggressor();
    }

    /// Returns the process ids that the restart hook has been asked to restart.
    pub fn restart_requests(&self) -> Vec<u32> {
        let text = fs::read_to_string(self.rig.path("hook.asked")).unwrap_or_default();
        text.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Waits for the restart hook to be called for every client of `speech`, and then replaces them as a scheduler
    /// would. Returns the limits of the new clients.
    pub fn complete_restart(&mut self) -> Vec<Limits> {
        let old: Vec<u32> = self.clients.iter().map(|client| client.pid).collect();
        eventually("the hook", || old.iter().all(|pid| self.restart_requests().contains(pid)).then_some(()));
        assert!(
            self.mps.with(|state| old.iter().all(|pid| state.terminated.contains(pid))),
            "a live client was restarted"
        );

        for &pid in &old {
            self.end_client(pid);
        }
        old.iter().map(|_| self.start_aggressor()).collect()
    }

    /// Builds a `gpuledger-exporter control` command for this node.
    pub fn control_command(&self, arguments: &[&str]) -> Command {
        let mut command = program("gpuledger-exporter");
        command.arg("control").args(arguments).arg("--state-dir").arg(self.rig.path("state"));
        command
    }

    /// Runs `gpuledger-exporter control` on this node.
    pub fn control(&self, arguments: &[&str]) -> CommandOutput {
        run(&mut self.control_command(arguments))
    }

    /// Polls the controller's status, and returns the first one that meets the condition.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.control(&["--json"]).json()).filter(&condition))
    }

    /// Waits until the exporter has found every client on its MPS server, and returns the controller's status.
    pub fn wait_for_clients(&self) -> Value {
        let pids: Vec<u32> = self.mps.with(|state| state.clients.iter().map(|client| client.pid).collect());
        self.wait_for_status("the clients", |status| {
            let clients = status["clients"].as_array().unwrap();
            let is_found = |pid: u32| clients.iter().any(|client| client["pid"] == pid && client["scope"].is_object());
            clients.len() == pids.len() && pids.iter().all(|&pid| is_found(pid))
        })
    }

    /// Returns the name and the limits of each of the daemon's namespaces that limits anything.
    pub fn limited_namespaces(&self) -> Vec<(String, Limits)> {
        let namespaces = self.mps.with(|state| state.server.namespaces.clone());
        namespaces.into_iter().filter(|(_, limits)| *limits != Limits::NONE).collect()
    }
}

/// Returns a process's environment as `NAME=VALUE` strings.
fn environment(pid: u32) -> Vec<String> {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/environ")).unwrap()).split('\0').map(str::to_owned).collect()
}
