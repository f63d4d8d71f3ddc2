//! Works out from a `/proc/PID/cgroup` file which pod, job, container or service a process is in.
//!
//! A path is split into the names of its cgroups, and each kind of workload has a small module that recognises its own
//! names. Whoever owns a cgroup can make look-alikes below it, so the outermost match counts.

use std::cmp::Reverse;

use gpuledger_model::workload::{Attribute, Workload};
use gpuledger_node::input::placement::Placement;

use super::{container, lxc, nomad, pbs, systemd};
use crate::collect::{kubernetes, slurm};

/// No scheduler's name for a workload is longer, and a path is cut to this length.
const MAX_NAME_BYTES: usize = 250;

/// The cgroup of a PBS job or a Nomad task.
pub(super) struct JobCgroup {
    pub placement: Placement,
    /// How many names of the path make up the job's cgroup.
    pub depth: usize,
}

/// Returns the placement that a cgroup file shows.
pub fn locate(file: &str) -> Placement {
    deciding_path(file).map_or(Placement::Host, locate_path)
}

/// Returns the path that decides the placement. Under cgroup v1 a file has one path for each hierarchy. The path with
/// the most specific placement wins, and of those the longest.
pub fn deciding_path(file: &str) -> Option<&str> {
    file.lines().map(|line| path_in_line(line.trim())).min_by_key(|path| (locate_path(path), Reverse(path.len())))
}

/// A line is `id:controllers:path`, and the path may contain colons too.
fn path_in_line(line: &str) -> &str {
    if line.starts_with('/') { line } else { line.splitn(3, ':').nth(2).unwrap_or_default() }
}

fn names_in(path: &str) -> Vec<&str> {
    // From a private cgroup namespace, a path outside it begins with `..`.
    path.split('/').skip_while(|name| matches!(*name, "" | "..")).collect()
}

/// Users may make cgroups of any name under their slice, so nothing there is a pod, a job or a service.
fn is_in_user_slice(names: &[&str]) -> bool {
    names.first().is_some_and(|name| name.starts_with("user"))
}

fn locate_path(path: &str) -> Placement {
    let names = names_in(path);
    let container = names.iter().find_map(|name| container::id(name));
    if is_in_user_slice(&names) {
        let uid = names.get(1).and_then(|slice| slice.strip_prefix("user-")?.strip_suffix(".slice")?.parse().ok());
        return container.map_or(Placement::Host, |id| Placement::RootlessContainer { id, uid });
    }

    // Jobs, tasks and LXC containers come first, since their owners have made whatever is nested in them.
    let short_names = &names[..names.iter().take_while(|name| name.len() <= MAX_NAME_BYTES).count()];
    slurm::cgroup::job(short_names)
        .map(Placement::SlurmJob)
        .or_else(|| pbs_or_nomad(short_names).map(|found| found.placement))
        .or_else(|| lxc::container(short_names))
        .or_else(|| kubernetes::cgroup::pod(&names, path.starts_with("/..")))
        .or_else(|| container.map(Placement::Container))
        .or_else(|| systemd::service(&names))
        .unwrap_or(Placement::Host)
}

fn pbs_or_nomad(names: &[&str]) -> Option<JobCgroup> {
    pbs::job(names).or_else(|| nomad::task(names))
}

/// Gives the workload of the process with this cgroup file the path that tenant rules match.
///
/// The path stops at a job, a task, a container with an id or a user's slice. Anywhere else an operator may have
/// divided a cgroup among tenants, so the whole path is kept, and each cgroup there is a separate workload.
pub(super) fn add_path(mut workload: Workload, file: &str) -> Workload {
    let path = deciding_path(file).unwrap_or_default();
    let names = names_in(path);
    let depth_of =
        |matches: &dyn Fn(&str) -> bool| names.iter().position(|name| matches(name)).map_or(0, |position| position + 1);

    // The workload's id already stands for the first `depth_in_id` names, and the path keeps the first `kept_depth`.
    let mut depth_in_id = names.len();
    let mut kept_depth = names.len();
    match locate_path(path) {
        Placement::Pod { .. } | Placement::SlurmJob(_) => return workload,
        _ if is_in_user_slice(&names) => kept_depth = names.len().min(2),
        Placement::PbsJob(_) | Placement::NomadTask { .. } => {
            // A rule that names PBS's service matches its jobs.
            if let Some(Placement::Unit(unit)) = systemd::service(&names[..1]) {
                workload = workload.with(Attribute::Unit, unit);
            }
            kept_depth = pbs_or_nomad(&names).map_or(0, |found| found.depth);
        }
        Placement::Container(_) | Placement::RootlessContainer { .. } => {
            kept_depth = depth_of(&|name| container::id(name).is_some());
        }
        Placement::Lxc(container) => depth_in_id = depth_of(&|name| name.ends_with(&container)),
        Placement::Unit(unit) => depth_in_id = depth_of(&|name| name == unit),
        Placement::Host => depth_in_id = 0,
    }

    if depth_in_id < kept_depth {
        workload.id += &bounded_path(&names[depth_in_id..kept_depth]);
    }
    workload.with(Attribute::Cgroup, bounded_path(&names[..kept_depth]))
}

/// Joins the names into a short, printable path. An attribute that is too long is left out, so a workload could
/// otherwise escape a rule by a deep or odd path.
fn bounded_path(names: &[&str]) -> String {
    let mut path = format!("/{}", names.join("/")).replace(char::is_control, "?");
    path.truncate(path.floor_char_boundary(MAX_NAME_BYTES));
    path
}
