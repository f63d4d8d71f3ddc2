//! Reads a `/proc/PID/cgroup` file.

use gpuledger_model::workload::{Attribute, Workload};
use gpuledger_node::input::placement::Placement;

use super::{container, lxc, nomad, pbs, systemd};
use crate::collect::{kubernetes, slurm};

/// No scheduler's name for a workload is longer, and a path is cut to this length.
const MAX_NAME_BYTES: usize = 250;

/// Under cgroup v1 a file has one path for each hierarchy, and the most telling one wins.
pub fn locate(file: &str) -> Placement {
    telling_path(file).map_or(Placement::Host, locate_path)
}

/// The path that decides.
pub fn telling_path(file: &str) -> Option<&str> {
    file.lines().map(|line| path_of(line.trim())).min_by_key(|path| (locate_path(path), std::cmp::Reverse(path.len())))
}

/// A line is `id:controllers:path`, and the path may hold colons too.
fn path_of(line: &str) -> &str {
    if line.starts_with('/') { line } else { line.splitn(3, ':').nth(2).unwrap_or_default() }
}

fn names_in(path: &str) -> Vec<&str> {
    // From a private cgroup namespace, a path outside it begins with `..`.
    path.split('/').skip_while(|name| matches!(*name, "" | "..")).collect()
}

/// Users may make cgroups of any name under their own slice, so nothing there is a pod, a job or a service.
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
    // These come first, since whatever is nested in one of them is its owner's doing.
    let outermost = &names[..names.iter().take_while(|name| name.len() <= MAX_NAME_BYTES).count()];
    slurm::cgroup::job(outermost)
        .map(Placement::SlurmJob)
        .or_else(|| pbs::job(outermost).or_else(|| nomad::task(outermost)).map(|(placement, _)| placement))
        .or_else(|| lxc::container(outermost))
        .or_else(|| kubernetes::cgroup::pod(&names, path.starts_with("/..")))
        .or_else(|| container.map(Placement::Container))
        .or_else(|| systemd::service(&names))
        .unwrap_or(Placement::Host)
}

/// Gives the workload of the process with this cgroup file the path that tenant rules match.
///
/// The path stops at a job, a task, a container with an id or a user's slice. Anywhere else an operator may have
/// divided a cgroup among tenants, so the path is whole, and each cgroup there is a workload of its own.
pub(super) fn add_path(mut workload: Workload, file: &str) -> Workload {
    let path = telling_path(file).unwrap_or_default();
    let names = names_in(path);
    let depth_of = |is_it: &dyn Fn(&str) -> bool| names.iter().position(|name| is_it(name)).map_or(0, |at| at + 1);
    // How many of the names the workload's id stands for already, and how many are kept.
    let (named, kept) = match locate_path(path) {
        Placement::Pod { .. } | Placement::SlurmJob(_) => return workload,
        _ if is_in_user_slice(&names) => (names.len(), names.len().min(2)),
        Placement::PbsJob(_) | Placement::NomadTask { .. } => {
            // A rule that names PBS's service matches its jobs.
            if let Some(Placement::Unit(unit)) = systemd::service(&names[..1]) {
                workload = workload.with(Attribute::Unit, unit);
            }
            (names.len(), pbs::job(&names).or_else(|| nomad::task(&names)).map_or(0, |(_, depth)| depth))
        }
        Placement::Container(_) | Placement::RootlessContainer { .. } => {
            (names.len(), depth_of(&|name| container::id(name).is_some()))
        }
        Placement::Lxc(container) => (depth_of(&|name| name.ends_with(&container)), names.len()),
        Placement::Unit(unit) => (depth_of(&|name| name == unit), names.len()),
        Placement::Host => (0, names.len()),
    };
    if named < kept {
        workload.id += &bounded_path(&names[named..kept]);
    }
    workload.with(Attribute::Cgroup, bounded_path(&names[..kept]))
}

/// An attribute that is too long is left out, so a workload could otherwise escape a rule by a deep or odd path.
fn bounded_path(names: &[&str]) -> String {
    let mut path = format!("/{}", names.join("/")).replace(char::is_control, "?");
    path.truncate(path.floor_char_boundary(MAX_NAME_BYTES));
    path
}
