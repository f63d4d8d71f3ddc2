//! Reads a `/proc/PID/cgroup` file.

use super::{container, kubernetes, slurm, systemd};

/// Where a process runs. The variants are in order of precedence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    Pod { uid: String, container_id: Option<String> },
    SlurmJob(String),
    Container(String),
    RootlessContainer(String),
    Unit(String),
    Host,
}

/// Under cgroup v1 a file has one path for each hierarchy, and the most telling one wins.
pub fn locate(file: &str) -> Placement {
    file.lines().map(|line| locate_path(path_of(line.trim()))).min().unwrap_or(Placement::Host)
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
        return container.map_or(Placement::Host, Placement::RootlessContainer);
    }
    slurm::job(&names)
        .or_else(|| kubernetes::pod(&names, relative))
        .or_else(|| container.map(Placement::Container))
        .or_else(|| systemd::service(&names))
        .unwrap_or(Placement::Host)
}
