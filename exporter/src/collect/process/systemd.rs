//! Recognises systemd's system services in cgroup paths.

use gpuledger_node::input::placement::Placement;

/// Finds the service in the components of a cgroup path. Only slices may be above it.
pub(super) fn service(names: &[&str]) -> Option<Placement> {
    let unit = names.iter().find(|name| !name.ends_with(".slice"))?;
    // A unit's name has at most 255 bytes; a cgroup's may have more.
    (unit.ends_with(".service") && unit.len() <= 255).then(|| Placement::Unit((*unit).to_owned()))
}
