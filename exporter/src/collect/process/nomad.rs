//! Recognises Nomad's tasks in cgroup paths. They count only at the root, where no user can make one.

use gpuledger_node::input::placement::Placement;
use uuid::fmt::Hyphenated;

use super::cgroup::JobCgroup;

/// The cgroups in which Nomad separates the tasks that have reserved cores from the others.
const PARTITIONS: [&str; 5] = ["share.slice", "reserve.slice", "share", "reserve", "reserved"];

/// Finds the task in the components of a cgroup path. Its cgroup is named `ALLOCATION.TASK`.
pub(super) fn task(names: &[&str]) -> Option<JobCgroup> {
    let position = if PARTITIONS.contains(names.get(1)?) { 2 } else { 1 };
    let name = match (names[0], *names.get(position)?) {
        ("nomad.slice", name) => name.strip_suffix(".scope")?,
        ("nomad", name) => name,
        _ => return None,
    };
    let (allocation, rest) = name.split_at_checked(Hyphenated::LENGTH)?;
    allocation.parse::<Hyphenated>().ok()?;
    // Before Nomad 1.7, the cpuset of a task with reserved cores has a dash here.
    let task = rest.strip_prefix(['.', '-']).filter(|task| !task.is_empty())?;
    let placement = Placement::NomadTask { allocation: allocation.to_owned(), task: task.to_owned() };
    Some(JobCgroup { placement, depth: position + 1 })
}
