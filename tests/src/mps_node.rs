//! A GPU under MPS with a stand-in daemon. `vision` is protected and reports its steps. `speech` is best-effort, and
//! slows it by as much as its clients' limits let it.

use std::fs;
use std::process::Command;

use gpuledger_mps_stand_in::{Daemon as Mps, Limits};
use gpuledger_simulator::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node, Role};
use serde_json::Value;

use crate::noisy_node::Trainer;
use crate::{Daemon, Identity, Outcome, Rig, eventually, node_of, program, run};

pub struct MpsNode {
    pub rig: Rig,
    pub mps: Mps,
    pub node: Node,
    /// `speech`'s.
    pub clients: Vec<(u32, Limits)>,
    /// Whether they start through the launcher, and in which pipe directory.
    pub launched: bool,
    pub pipe: String,
    trainer: Option<Trainer>,
}

impl MpsNode {
    /// `pipe` is below the rig's folder, which stands for the host's root. The waits are short.
    pub fn new(v3: bool, pipe: &str, mode: &str) -> MpsNode {
        MpsNode::with(Identity::Staged, v3, pipe, mode)
    }

    pub fn with(identity: Identity, v3: bool, pipe: &str, mode: &str) -> MpsNode {
        let mut rig = Rig::new(identity, "1s");
        rig.replace("name = 'vision'", "name = 'vision'\npriority = 'protected'");
        rig.replace("name = 'speech'", "name = 'speech'\npriority = 'best-effort'\nrestartable = true");
        let hook = rig.script("hook", r#"echo "$GPULEDGER_PIDS" >>"$0.asked""#);
        let waits = "harm_for = '1s'\nwarm_up = '1s'\nverify_for = '3s'\ncool_down = '1s'\nrelax_after = '1h'";
        rig.set("control", &format!("mode = '{mode}'\nrestart_hook = {hook:?}\n{waits}"));
        let server = rig.mps_server();
        let (mps, pipe) = (Mps::start(&rig.path(pipe), v3, server.pid), rig.path(pipe).display().to_string());
        let node = node_of(vec![Device { jobs: vec![server], ..Device::new(Model::H100, 1) }]);
        rig.simulate(&node);
        MpsNode { rig, mps, node, clients: Vec::new(), launched: true, pipe, trainer: None }
    }

    pub fn start_victim(&mut self) -> u32 {
        let job = Job { role: Role::MpsClient, ..self.rig.job("vision", 8_000, 0.5) };
        let pid = job.pid;
        self.mps.attach(pid, &self.node.devices[0].uuid, |_| None);
        self.node.devices[0].jobs.push(job);
        self.trainer = Some(Trainer::start(&self.rig));
        self.rig.simulate(&self.node);
        pid
    }

    /// The CUDA variables that the launcher gives a process of the tenant's now.
    pub fn offered(&mut self, tenant: &str) -> Vec<String> {
        let pid = self.spawn(tenant, true);
        let mut all = Vec::from_iter(environment(pid).into_iter().filter(|own| own.starts_with("CUDA_")));
        all.retain(|own| *own != format!("CUDA_MPS_PIPE_DIRECTORY={}", self.pipe));
        all.sort();
        self.rig.end(pid);
        all
    }

    fn spawn(&mut self, tenant: &str, launched: bool) -> u32 {
        let mut command = program("gpuledger-exporter");
        command.args(["run", "--state-dir"]).arg(self.rig.path("state")).arg("--");
        let wrapper =
            Vec::from_iter([command.get_program()].into_iter().chain(command.get_args()).filter(|_| launched));
        self.rig.spawn_through(&wrapper, tenant, &[("CUDA_MPS_PIPE_DIRECTORY", &self.pipe)])
    }

    pub fn start_aggressor(&mut self) -> Limits {
        let pid = self.spawn("speech", self.launched);
        self.attach(pid)
    }

    /// The process becomes a client of `speech`'s, under the limits that its environment and the daemon give it.
    pub fn attach(&mut self, pid: u32) -> Limits {
        let all = environment(pid);
        let variable =
            |name: &str| all.iter().find_map(|own| Some(own.strip_prefix(name)?.strip_prefix('=')?.to_owned()));
        let limits = self.mps.attach(pid, &self.node.devices[0].uuid, variable);
        self.clients.push((pid, limits));
        self.node.devices[0].jobs.push(Job { role: Role::MpsClient, ..Job::new(pid, "speech", 8_000, 1.0) });
        self.apply();
        limits
    }

    pub fn end(&mut self, pid: u32) {
        self.clients.retain(|own| own.0 != pid);
        self.node.devices[0].jobs.retain(|own| own.pid != pid);
        self.apply();
        self.mps.detach(pid);
        self.rig.end(pid);
    }

    /// Half the threads do no harm.
    fn apply(&self) {
        let is_harmful = self.clients.iter().map(|own| own.1.percent).sum::<f64>() > 50.0;
        self.trainer.iter().for_each(|own| own.set_speed(if is_harmful { 1.0 / 3.0 } else { 1.0 }));
        self.rig.simulate(&self.node);
    }

    /// The aggressor comes once the victim has a baseline.
    pub fn crowd(&mut self, exporter: &Daemon) {
        exporter.wait_for("gpuledger_tenant_reported_gpu_seconds_total", &[("outcome", "productive")], 8.0);
        self.start_aggressor();
    }

    /// The PIDs that the hook has been asked to restart.
    pub fn asked(&self) -> Vec<u32> {
        let text = fs::read_to_string(self.rig.path("hook.asked")).unwrap_or_default();
        text.split_whitespace().map(|own| own.parse().unwrap()).collect()
    }

    /// Waits for the hook to be called, and does what it stands for. Returns the successors' limits.
    pub fn be_restarted(&mut self) -> Vec<Limits> {
        let old = Vec::from_iter(self.clients.iter().map(|own| own.0));
        eventually("the hook", || old.iter().all(|pid| self.asked().contains(pid)).then_some(()));
        assert!(
            self.mps.with(|state| old.iter().all(|pid| state.terminated.contains(pid))),
            "a live client was restarted"
        );
        old.iter().for_each(|&pid| self.end(pid));
        old.iter().map(|_| self.start_aggressor()).collect()
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = program("gpuledger-exporter");
        command.arg("control").args(words).arg("--state-dir").arg(self.rig.path("state"));
        command
    }

    pub fn control(&self, words: &[&str]) -> Outcome {
        run(&mut self.command(words))
    }

    /// The first status for which `holds`.
    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.control(&["--json"]).json()).filter(&holds))
    }

    /// Until the exporter has found every client on its server.
    pub fn wait_for_clients(&self) -> Value {
        let pids = self.mps.with(|state| Vec::from_iter(state.clients.iter().map(|own| own.pid)));
        self.wait_for("the clients", |status| {
            let all = status["clients"].as_array().unwrap();
            all.len() == pids.len()
                && pids.iter().all(|&pid| all.iter().any(|own| own["pid"] == pid && own["scope"].is_object()))
        })
    }

    /// The daemon's namespaces that limit anything.
    pub fn limited(&self) -> Vec<(String, Limits)> {
        self.mps.with(|state| state.server.namespaces.clone().into_iter().filter(|own| own.1 != Limits::NONE).collect())
    }
}

fn environment(pid: u32) -> Vec<String> {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/environ")).unwrap()).split('\0').map(str::to_owned).collect()
}
