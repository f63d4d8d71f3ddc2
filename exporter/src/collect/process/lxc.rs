//! Recognises containers of LXC, LXD, Incus and Proxmox in cgroup paths. They count only at the root, where no user can
//! make one.

use gpuledger_node::input::placement::Placement;

/// Finds the container in the components of a cgroup path.
pub(super) fn container(names: &[&str]) -> Option<Placement> {
    let name = match names {
        // Proxmox, and LXC before version 4, put the name in a cgroup of its own.
        ["lxc" | "lxc.payload", name, ..] => *name,
        [first, ..] => first.strip_prefix("lxc.payload.")?,
        [] => return None,
    };
    (!name.is_empty()).then(|| Placement::Lxc(name.to_owned()))
}
