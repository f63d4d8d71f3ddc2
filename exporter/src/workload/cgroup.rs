//! Reads a `/proc/PID/cgroup` file.

use super::{container, kubernetes, slurm, systemd};

/// Where a process runs. The variants are in order of precedence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    Pod {
        uid: String,
        container_id: Option<String>,
    },
    SlurmJob(String),
    Container(String),
    /// With the user whose slice it is in.
    RootlessContainer {
        id: String,
        uid: Option<u32>,
    },
    Unit(String),
    Host,
}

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

fn locate_path(path: &str) -> Placement {
    // From a private cgroup namespace, a path outside it begins with `..`.
    let relative = path.starts_with("/..");
    let names: Vec<&str> = path.split('/').skip_while(|name| matches!(*name, "" | "..")).collect();
    let container = names.iter().find_map(|name| container::id(name));
    // Users may make cgroups of any name under their own slice, so nothing there is a pod, a job or a service.
    if names.first().is_some_and(|name| name.starts_with("user")) {
        let uid = names.get(1).and_then(|slice| slice.strip_prefix("user-")?.strip_suffix(".slice")?.parse().ok());
        return container.map_or(Placement::Host, |id| Placement::RootlessContainer { id, uid });
    }
    slurm::cgroup::job(&names)
        .map(Placement::SlurmJob)
        .or_else(|| kubernetes::cgroup::pod(&names, relative))
        .or_else(|| container.map(Placement::Container))
        .or_else(|| systemd::service(&names))
        .unwrap_or(Placement::Host)
}
