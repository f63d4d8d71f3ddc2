//! Containers of LXC, LXD, Incus and Proxmox in cgroup paths. They count only at the root, where no user can make one.

use gpuledger_node::input::placement::Placement;

pub(super) fn container(names: &[&str]) -> Option<Placement> {
    let name = match names {
        // Before LXC 4, and on Proxmox.
        ["lxc" | "lxc.payload", name, ..] => *name,
        [first, ..] => first.strip_prefix("lxc.payload.")?,
        [] => return None,
    };
    (!name.is_empty()).then(|| Placement::Lxc(name.to_owned()))
}
