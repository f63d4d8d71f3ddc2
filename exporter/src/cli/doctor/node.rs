//! The doctor's checks of what all the node's GPUs depend on.

use std::path::Path;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use nix::unistd::{AccessFlags, access};

use super::Verdict::{Fail, No, Ok, Warn};
use super::{Check, check};
use crate::collect::context::Context;
use crate::collect::process::Proc;
use crate::collect::{host, nvml};
use crate::daemon::pipeline::Pipeline;
use crate::enforce::mps::Census;
use crate::system::clock;

pub(super) fn checks(context: &Context, pipeline: &Pipeline, config: &Config) -> Vec<Check> {
    let driver = pipeline.metrics.driver();
    let version = driver.version.as_deref().unwrap_or("of unknown version");
    let mut checks = vec![match (&driver.failure, driver.device_count) {
        (Some(cause), _) => check(Fail, "driver", cause),
        (None, 0) => check(No, "driver", "there is none; only GPUs that are bound to vfio are metered"),
        _ if nvml::garbles_processes(version) => check(
            Fail,
            "driver",
            format!("{version} scrambles process lists, so all time is unobserved; upgrade past 535.86"),
        ),
        (None, count) => check(Ok, "driver", format!("{version}, with {count} GPUs")),
    }];
    checks.push(match host::in_host_pid_namespace() {
        Some(true) => check(Ok, "PID namespace", "the host's"),
        Some(false) => check(Fail, "PID namespace", host::OUTSIDE_HOST_PID_NAMESPACE),
        None => check(Warn, "PID namespace", "/proc does not say whether it is the host's, which it must be"),
    });
    checks.push(match config.tenants.patterns().count() {
        0 => check(No, "tenant rules", "there are none, so tenants are namespaces, Slurm accounts and users"),
        _ => check(Ok, "tenant rules", "the configuration is valid"),
    });

    let statuses = context.health.statuses();
    if !pipeline.views.iter().any(|own| own.view.active) {
        let detail = "none is found, so a GPU is held only while a process is on it; see [kubernetes] and [slurm]";
        checks.push(check(No, "scheduler", detail));
    }
    checks.extend(statuses.into_iter().map(|(source, status)| match (status.failure, source) {
        (None, _) => check(Ok, source, "answers"),
        (Some(cause), "kubelet") => {
            check(Fail, source, format!("{cause}; this takes root, and the socket's folder mounted"))
        }
        (Some(cause), "slurm_records" | "job_mapping") => check(Fail, source, cause),
        (Some(cause), "pods" | "namespaces" | "resource_slices" | "resource_claims" | "pod_groups") => {
            check(Warn, source, format!("{cause}; this takes the role in deploy/kubernetes/rbac.yaml"))
        }
        (Some(cause), _) => check(Warn, source, cause),
    }));
    checks
        .extend(pipeline.oversight.problems(&pipeline.views, config).into_iter().map(|own| check(Warn, "owners", own)));
    checks.extend(mps(context, pipeline, config));
    checks
}

/// No daemon is needed for a bill.
fn mps(context: &Context, pipeline: &Pipeline, config: &Config) -> Vec<Check> {
    let servers = Vec::from_iter(pipeline.oversight.inventory.devices.values().flat_map(|own| own.mps.servers.clone()));
    let mut census = Census::default();
    census.survey(&config.mps, &Proc::new(context.proc_root.clone()), &servers, clock::uptime_ms);
    let daemons = census.posts.iter().map(|post| match (post.doubt(), post.pipe.path.display()) {
        (Some(fault), path) => check(Warn, "MPS daemon", format!("{path}: {fault}")),
        (None, path) => check(Ok, "MPS daemon", format!("{path} answers in {}", post.protocol.map_or("", Into::into))),
    });
    let unfound = "a server runs, and its daemon is not found, so no client can be restarted; set mps.pipe_directories";
    daemons
        .chain((census.posts.is_empty() && !servers.is_empty()).then(|| check(Warn, "MPS daemon", unfound)))
        .collect()
}

pub(super) fn clock() -> Check {
    match Timestamp::PLAUSIBLE.contains(&clock::now().wall) {
        true => check(Ok, "clock", "is set"),
        false => check(Fail, "clock", "is not set, and no usage is booked until it is"),
    }
}

pub(super) fn state_folder(path: &Path) -> Check {
    let nearest = path.ancestors().find(|own| own.exists()).unwrap_or(Path::new("."));
    match (nearest.is_dir(), access(nearest, AccessFlags::W_OK | AccessFlags::X_OK)) {
        (true, Result::Ok(())) => check(Ok, "state folder", format!("{} can be written", path.display())),
        (true, Err(cause)) => {
            check(Fail, "state folder", format!("{}: {}; name another with --state-dir", path.display(), cause.desc()))
        }
        (false, _) => check(Fail, "state folder", format!("{} is not a folder", nearest.display())),
    }
}
