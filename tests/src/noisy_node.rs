//! A GPU on which `vision` trains and reports its steps, and on which `speech` can come and go.

use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gpuledger_simulator::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node, Role};
use serde_json::Value;

use crate::{Daemon, Rig, eventually, node_of};

const STEPS_A_SECOND: f64 = 1_000.0;

pub struct NoisyNode {
    node: Node,
    role: Role,
    trainer: Trainer,
}

/// Reports `vision`'s steps, at a share of their full speed, until it is dropped.
pub struct Trainer(Arc<Mutex<f64>>);

impl Trainer {
    pub fn start(rig: &Rig) -> Trainer {
        rig.pose_as("vision");
        let (speed, path) = (Arc::new(Mutex::new(1.0)), rig.path("progress.sock"));
        let (alive, socket) = (Arc::downgrade(&speed), UnixDatagram::unbound().unwrap());
        socket.set_nonblocking(true).unwrap();
        std::thread::spawn(move || {
            let (mut steps, mut last) = (0.0, Instant::now());
            while let Some(speed) = alive.upgrade().map(|own| *own.lock().unwrap()) {
                steps += STEPS_A_SECOND * speed * std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
                // Like a real workload, it goes on whether or not an exporter listens.
                let _ = socket.send_to(format!(r#"{{"work": {steps:.0}, "unit": "steps"}}"#).as_bytes(), &path);
                std::thread::sleep(Duration::from_millis(25));
            }
        });
        Trainer(speed)
    }

    pub fn set_speed(&self, speed: f64) {
        *self.0.lock().unwrap() = speed;
    }
}

impl NoisyNode {
    pub fn new(rig: &mut Rig, role: Role) -> NoisyNode {
        let mut jobs = vec![Job { role, ..rig.job("vision", 8_000, 0.5) }];
        jobs.extend((role == Role::MpsClient).then(|| rig.mps_server()));
        let node = node_of(vec![Device { jobs, ..Device::new(Model::H100, 1) }]);
        rig.simulate(&node);
        NoisyNode { node, role, trainer: Trainer::start(rig) }
    }

    /// Once the victim has a baseline. Together they ask for 1.5 GPUs, but the victim is slowed threefold.
    pub fn crowd(&mut self, rig: &mut Rig, exporter: &Daemon) {
        exporter.wait_for("gpuledger_tenant_reported_gpu_seconds_total", &[("outcome", "productive")], 8.0);
        self.node.devices[0].jobs.push(Job { role: self.role, ..rig.job("speech", 8_000, 1.0) });
        rig.simulate(&self.node);
        self.trainer.set_speed(1.0 / 3.0);
    }

    pub fn relieve(&mut self, rig: &Rig) {
        self.node.devices[0].jobs.pop();
        rig.simulate(&self.node);
        self.trainer.set_speed(1.0);
    }

    /// Waits for the exporter's finding that the victim's harm is measured.
    pub fn finding(exporter: &Daemon) -> Value {
        eventually("a measured finding", || {
            let all: Vec<Value> = serde_json::from_str(&exporter.get("/findings").1).unwrap();
            all.into_iter().find(|own| own["evidence"] == "measured")
        })
    }
}
