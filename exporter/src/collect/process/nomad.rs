//! Nomad's tasks in cgroup paths. They count only at the root, where no user can make one.

use gpuledger_node::input::placement::Placement;
use uuid::fmt::Hyphenated;

/// The cgroups by which Nomad parts the tasks that have reserved cores from the others.
const PARTITIONS: [&str; 5] = ["share.slice", "reserve.slice", "share", "reserve", "reserved"];

/// The task, and how many of `names` make up its cgroup.
pub(super) fn task(names: &[&str]) -> Option<(Placement, usize)> {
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
    Some((Placement::NomadTask { allocation: allocation.to_owned(), task: task.to_owned() }, position + 1))
}
