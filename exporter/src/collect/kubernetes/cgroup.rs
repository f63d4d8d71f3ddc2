//! Recognises pods in cgroup paths, as the kubelet's cgroupfs and systemd drivers write them.

use gpuledger_node::input::placement::Placement;

use crate::collect::process::container;

/// The services below which a kubelet's pods can be. Any other service may have its subtree delegated to a user.
const RUNTIMES: [&str; 8] = ["containerd", "crio", "docker", "cri-docker", "kubelet", "k3s", "rke2", "snap."];

/// Finds the pod in the components of a cgroup path.
///
/// The outermost pod wins, since that pod has made whatever is nested in it. A path that is relative to a cgroup
/// namespace may begin below `kubepods`.
pub(in crate::collect) fn pod(names: &[&str], is_relative: bool) -> Option<Placement> {
    let start = match names.iter().position(|name| name.contains("kubepods")) {
        Some(position) => position,
        None if is_relative => 0,
        None => return None,
    };
    let (position, uid) = (start..names.len()).find_map(|position| Some((position, pod_uid(names[position])?)))?;

    let is_other_service =
        |name: &&str| name.ends_with(".service") && !RUNTIMES.iter().any(|runtime| name.starts_with(runtime));
    if names[..position].iter().any(is_other_service) {
        return None;
    }
    Some(Placement::Pod { uid, container_id: names[position..].iter().find_map(|name| container::id(name)) })
}

/// Reads the UID from `podUID`, `kubepods-QOS-podUID.slice` or `kubepods-QOS-podUID.slice:RUNTIME:ID`.
fn pod_uid(name: &str) -> Option<String> {
    let stem = name.split(['.', ':']).next()?;
    let escaped_uid = stem.strip_prefix("pod").or_else(|| stem.rsplit_once("-pod").map(|(_, uid)| uid))?;
    let uid = escaped_uid.replace('_', "-");

    let groups: Vec<usize> = uid.split('-').map(str::len).collect();
    // A static pod's UID is a hash, without dashes.
    let well_formed = groups == [8, 4, 4, 4, 12] || groups == [32];
    (well_formed && uid.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())).then_some(uid)
}
