//! Pods in cgroup paths, as the kubelet's cgroupfs and systemd drivers write them.

use gpuledger_node::input::placement::Placement;

use crate::collect::process::container;

/// The services below which a kubelet's pods can be. Any other may have its subtree delegated to a user.
const RUNTIMES: [&str; 8] = ["containerd", "crio", "docker", "cri-docker", "kubelet", "k3s", "rke2", "snap."];

/// The outermost pod wins, since whatever is nested in it is that pod's doing. A `relative` path may
/// begin below `kubepods`.
pub(in crate::collect) fn pod(names: &[&str], relative: bool) -> Option<Placement> {
    let first = names.iter().position(|name| name.contains("kubepods")).or(relative.then_some(0))?;
    let foreign = |name: &&str| name.ends_with(".service") && !RUNTIMES.iter().any(|runtime| name.starts_with(runtime));
    let (at, uid) = (first..names.len()).find_map(|at| Some((at, pod_uid(names[at])?)))?;
    if names[..at].iter().any(foreign) {
        return None;
    }
    Some(Placement::Pod { uid, container_id: names[at..].iter().find_map(|name| container::id(name)) })
}

/// From `podUID`, `kubepods-QOS-podUID.slice` or `kubepods-QOS-podUID.slice:RUNTIME:ID`.
fn pod_uid(name: &str) -> Option<String> {
    let stem = name.split(['.', ':']).next()?;
    let uid = stem.strip_prefix("pod").or_else(|| Some(stem.rsplit_once("-pod")?.1))?.replace('_', "-");
    let groups: Vec<usize> = uid.split('-').map(str::len).collect();
    // A static pod's is a hash, without dashes.
    let well_formed = groups == [8, 4, 4, 4, 12] || groups == [32];
    (well_formed && uid.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())).then_some(uid)
}
