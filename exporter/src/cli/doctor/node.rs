//! The doctor's checks of what all the node's GPUs depend on.

use std::path::Path;

use gpuledger_model::time::Timestamp;
use gpuledger_node::Node;
use gpuledger_node::input::driver::DriverState;
use nix::unistd::{AccessFlags, access};

use super::Verdict::{Fail, No, Ok, Warn};
use super::{Check, check};
use crate::collect::context::Context;
use crate::collect::process::Proc;
use crate::collect::{host, nvml};
use crate::enforce::mps::MpsInventory;
use crate::system::clock;
use crate::system::health::Status;

/// Checks the driver, the tenant rules, the schedulers and the MPS daemons of a node that has been sampled.
pub(super) fn checks(context: &Context, driver: &DriverState, node: &Node) -> Vec<Check> {
    let mut checks = vec![check_driver(driver), check_pid_namespace()];
    checks.push(match node.config().tenants.patterns().count() {
        0 => check(No, "tenant rules", "there are none, so tenants are namespaces, Slurm accounts and users"),
        _ => check(Ok, "tenant rules", "the configuration is valid"),
    });

    if !node.is_scheduled() {
        let detail = "none is found, so a GPU is held only while a process is on it; see [kubernetes] and [slurm]";
        checks.push(check(No, "scheduler", detail));
    }
    for (source, status) in context.health.statuses() {
        checks.push(check_source(source, status));
    }
    for problem in node.attribution_problems() {
        checks.push(check(Warn, "owners", problem));
    }
    checks.extend(check_mps_daemons(context, node));
    checks
}

fn check_driver(driver: &DriverState) -> Check {
    let version = driver.version.as_deref().unwrap_or("of unknown version");
    match (&driver.failure, driver.device_count) {
        (Some(cause), _) => check(Fail, "driver", cause),
        (None, 0) => check(No, "driver", "there is none; only GPUs that are bound to vfio are metered"),
        _ if nvml::garbles_processes(version) => check(
            Fail,
            "driver",
            format!("{version} scrambles process lists, so all time is unobserved; upgrade past 535.86"),
        ),
        (None, count) => check(Ok, "driver", format!("{version}, with {count} GPUs")),
    }
}

fn check_pid_namespace() -> Check {
    match host::in_host_pid_namespace() {
        Some(true) => check(Ok, "PID namespace", "the host's"),
        Some(false) => check(Fail, "PID namespace", host::OUTSIDE_HOST_PID_NAMESPACE),
        None => check(Warn, "PID namespace", "/proc does not say whether it is the host's, which it must be"),
    }
}

/// A source that tells who holds a GPU fails the check. One that only adds names gives a warning.
fn check_source(source: &'static str, status: Status) -> Check {
    let Some(cause) = status.failure else { return check(Ok, source, "answers") };
    match source {
        "kubelet" => check(Fail, source, format!("{cause}; this takes root, and the socket's folder mounted")),
        "slurm_records" | "job_mapping" => check(Fail, source, cause),
        "pods" | "namespaces" | "resource_slices" | "resource_claims" | "pod_groups" => {
            check(Warn, source, format!("{cause}; this takes the role in deploy/kubernetes/rbac.yaml"))
        }
        _ => check(Warn, source, cause),
    }
}

/// These checks never fail, since no daemon is needed for a bill.
fn check_mps_daemons(context: &Context, node: &Node) -> Vec<Check> {
    let devices = node.inventory().devices.values();
    let server_pids: Vec<u32> = devices.flat_map(|device| &device.mps.servers).copied().collect();
    let mut inventory = MpsInventory::default();
    inventory.refresh(&node.config().mps, &Proc::new(context.proc_root.clone()), &server_pids, clock::uptime_ms);

    let mut checks = Vec::new();
    for daemon in &inventory.daemons {
        let path = daemon.pipe.path.display();
        checks.push(match daemon.problem() {
            Some(fault) => check(Warn, "MPS daemon", format!("{path}: {fault}")),
            None => check(Ok, "MPS daemon", format!("{path} answers in {}", daemon.protocol.map_or("", Into::into))),
        });
    }
    if checks.is_empty() && !server_pids.is_empty() {
        let detail =
            "a server runs, and its daemon is not found, so no client can be restarted; set mps.pipe_directories";
        checks.push(check(Warn, "MPS daemon", detail));
    }
    checks
}

/// Checks that the wall clock gives a date that usage can be booked under.
pub(super) fn clock() -> Check {
    match Timestamp::PLAUSIBLE.contains(&clock::now().wall) {
        true => check(Ok, "clock", "is set"),
        false => check(Fail, "clock", "is not set, and no usage is booked until it is"),
    }
}

/// Checks that the folder can be written, or else created.
pub(super) fn state_folder(path: &Path) -> Check {
    let nearest = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    match (nearest.is_dir(), access(nearest, AccessFlags::W_OK | AccessFlags::X_OK)) {
        (true, Result::Ok(())) => check(Ok, "state folder", format!("{} can be written", path.display())),
        (true, Err(cause)) => {
            check(Fail, "state folder", format!("{}: {}; name another with --state-dir", path.display(), cause.desc()))
        }
        (false, _) => check(Fail, "state folder", format!("{} is not a folder", nearest.display())),
    }
}
