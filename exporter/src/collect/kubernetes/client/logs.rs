//! Reads the names of the kubelet's pod log folders, which are `NAMESPACE_NAME_UID`.
//!
//! The kubelet's API gives no UIDs and a cgroup gives no names, so without the API server only these join the two.

use std::path::Path;

use crate::collect::kubernetes::pod::NamespacedName;

/// Returns the name and UID of each pod, the oldest first. The folder is only a fallback, so it may be missing.
pub fn pods(folder: &Path) -> Vec<(NamespacedName, String)> {
    let Ok(entries) = std::fs::read_dir(folder) else { return Vec::new() };
    let parse = |entry: std::fs::DirEntry| {
        let file_name = entry.file_name();
        let [namespace, name, uid] = file_name.to_str()?.split('_').collect::<Vec<_>>()[..] else { return None };
        let modified = entry.metadata().and_then(|metadata| metadata.modified()).ok()?;
        Some((modified, NamespacedName { namespace: namespace.to_owned(), name: name.to_owned() }, uid.to_owned()))
    };
    let mut pods: Vec<_> = entries.filter_map(Result::ok).filter_map(parse).collect();
    pods.sort();
    pods.into_iter().map(|(_, name, uid)| (name, uid)).collect()
}
