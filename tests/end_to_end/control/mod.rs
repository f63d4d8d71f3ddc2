//! Tests the control loop of the real exporter against the stand-in MPS control daemon.
//!
//! In every test `vision` is the protected tenant, and `speech` is the tenant that may be capped.

mod crashes;
mod daemons;
mod from_detection;
mod limited_jobs;
mod operator_commands;
mod replies;
mod restarts;

use gpuledger_mps_stand_in::{Limits, Misbehaviour};
use gpuledger_tests::{Daemon, MpsNode, eventually, run};
use serde_json::{Value, json};

const DEFAULT_PIPE: &str = "tmp/nvidia-mps";
const THREADS_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
/// An empty list, to compare with lists of variables or commands.
const NONE: [&str; 0] = [];

/// Returns the stage of the open action on the first cap.
fn stage(status: &Value) -> &Value {
    &status["caps"][0]["open"]["stage"]
}

/// Returns the recently finished actions, each as "step outcome".
fn recent_actions(status: &Value) -> Vec<String> {
    let describe =
        |action: &Value| format!("{} {}", action["step"].as_str().unwrap(), action["outcome"].as_str().unwrap());
    status["recent"].as_array().unwrap().iter().map(describe).collect()
}

/// Starts an exporter and a client of each tenant, and waits until it knows both. No slowdown has been measured yet.
fn start_both_tenants(mut node: MpsNode) -> (MpsNode, Daemon) {
    node.start_victim();
    let exporter = node.rig.start_exporter("state", None);
    node.start_aggressor();
    node.wait_for_clients();
    (node, exporter)
}

/// Caps `speech` at 30% with `control cap`, and returns the status that the command prints.
fn cap(node: &MpsNode, flags: &[&str]) -> Value {
    node.control(&[&["cap", "speech", "30", "--reason", "a test", "--json"], flags].concat()).json()
}

/// Sets how the daemon misbehaves on the commands that contain each text, in place of any earlier setting.
fn set_daemon_faults(node: &MpsNode, faults: &[(&str, Misbehaviour)]) {
    node.mps.with(|state| state.misbehaviours = faults.iter().map(|&(text, fault)| (text.to_owned(), fault)).collect());
}

/// Returns the limits of the first of the daemon's namespaces that has any.
#[track_caller]
fn first_limits(node: &MpsNode) -> Limits {
    let (_, limits) = node.limited_namespaces()[0];
    limits
}

/// Waits until the daemon has terminated a client.
#[track_caller]
fn wait_for_termination(node: &MpsNode) {
    eventually("the first termination", || node.mps.with(|state| state.terminated.first().copied()));
}

/// Returns the commands that the daemon has received which change something.
fn changes(node: &MpsNode) -> Vec<String> {
    node.mps.with(|state| state.changes().into_iter().map(str::to_owned).collect())
}

/// Builds a node with a v2 daemon whose server runs as the user of `speech`.
fn private_server() -> MpsNode {
    let node = MpsNode::new(false, "var/lib/kubelet/plugins/gpu.nvidia.com/mps/claim-1a2b3/pipe", "enforce");
    std::fs::write(node.rig.path(&format!("proc/{}/status", node.node.devices[0].jobs[0].pid)), "Uid:\t52002\n")
        .unwrap();
    node
}

/// Makes `speech` start in its own namespace, without the launcher, as an operator would set it up. Returns the
/// namespace's limits.
fn in_own_namespace(node: &mut MpsNode) -> Limits {
    let limits = Limits { percent: 90.0, memory_mib: Some(71_680), low_priority: false };
    node.mps.with(|state| state.server.namespaces.insert("speech".into(), limits));
    node.uses_launcher = false;
    node.pipe_directory = format!("{}/default/speech", node.pipe_directory);
    limits
}
