//! Simulates a GPU on which `vision` trains and reports its steps, and on which `speech` can come and go.

use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node, Role};
use serde_json::Value;

use crate::{Daemon, Rig, eventually, node_with};

const STEPS_PER_SECOND: f64 = 1_000.0;

/// A node with one H100, on which a test can have a noisy neighbour slow a training job down.
pub struct NoisyNode {
    node: Node,
    role: Role,
    trainer: Trainer,
}

/// A thread that reports the training steps of `vision` to the progress socket, until this is dropped.
pub struct Trainer {
    /// The share of the full speed at which the steps advance.
    speed: Arc<Mutex<f64>>,
}

impl Trainer {
    pub fn start(rig: &Rig) -> Trainer {
        rig.stage_test_process("vision");
        let speed = Arc::new(Mutex::new(1.0));
        let weak_speed = Arc::downgrade(&speed);
        let path = rig.path("progress.sock");
        let socket = UnixDatagram::unbound().unwrap();
        socket.set_nonblocking(true).unwrap();

        std::thread::spawn(move || {
            let mut steps = 0.0;
            let mut last_report = Instant::now();
            while let Some(speed) = weak_speed.upgrade().map(|speed| *speed.lock().unwrap()) {
                let previous_report = std::mem::replace(&mut last_report, Instant::now());
                steps += STEPS_PER_SECOND * speed * previous_report.elapsed().as_secs_f64();
                // Like a real workload, the trainer carries on whether or not an exporter listens.
                let _ = socket.send_to(format!(r#"{{"work": {steps:.0}, "unit": "steps"}}"#).as_bytes(), &path);
                std::thread::sleep(Duration::from_millis(25));
            }
        });
        Trainer { speed }
    }

    pub fn set_speed(&self, speed: f64) {
        *self.speed.lock().unwrap() = speed;
    }
}

impl NoisyNode {
    /// Starts the victim. `role` says whether the two tenants share the GPU through MPS or by time-slicing.
    pub fn new(rig: &mut Rig, role: Role) -> NoisyNode {
        let mut jobs = vec![Job { role, ..rig.job("vision", 8_000, 0.5) }];
        if role == Role::MpsClient {
            jobs.push(rig.mps_server());
        }
        let node = node_with(vec![Device { jobs, ..Device::new(Model::H100, 1) }]);
        rig.simulate(&node);
        NoisyNode { node, role, trainer: Trainer::start(rig) }
    }

    /// Waits until the victim has a baseline, and then starts the aggressor. Together they ask for 1.5 GPUs, but the
    /// victim is slowed threefold.
    pub fn start_aggressor_after_baseline(&mut self, rig: &mut Rig, exporter: &Daemon) {
        exporter.wait_for_metric("gpuledger_tenant_reported_gpu_seconds_total", &[("outcome", "productive")], 8.0);
        self.node.devices[0].jobs.push(Job { role: self.role, ..rig.job("speech", 8_000, 1.0) });
        rig.simulate(&self.node);
        self.trainer.set_speed(1.0 / 3.0);
    }

    /// Takes the aggressor off the GPU, so that the victim runs at full speed again.
    pub fn stop_aggressor(&mut self, rig: &Rig) {
        self.node.devices[0].jobs.pop();
        rig.simulate(&self.node);
        self.trainer.set_speed(1.0);
    }

    /// Waits for the exporter to have a finding whose evidence is a measured slowdown, and returns it.
    pub fn wait_for_finding(exporter: &Daemon) -> Value {
        eventually("a measured finding", || {
            let findings: Vec<Value> = serde_json::from_str(&exporter.body("/findings")).unwrap();
            findings.into_iter().find(|finding| finding["evidence"] == "measured")
        })
    }
}
