//! The kubelet's folders of pod logs, `NAMESPACE_NAME_UID`. Its API gives no UIDs and a cgroup gives no
//! names, so without the API server these are all that joins the two.

use std::path::Path;

use super::pod::PodName;

/// With their UIDs, the oldest first. The folder is a fallback, so it may well be missing.
pub(super) fn pods(folder: &Path) -> Vec<(PodName, String)> {
    let pod = |entry: std::fs::DirEntry| {
        let file_name = entry.file_name();
        let [namespace, name, uid] = file_name.to_str()?.split('_').collect::<Vec<_>>()[..] else { return None };
        let modified = entry.metadata().and_then(|metadata| metadata.modified()).ok()?;
        Some((modified, PodName { namespace: namespace.to_owned(), name: name.to_owned() }, uid.to_owned()))
    };
    let mut pods: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(pod).collect();
    pods.sort();
    pods.into_iter().map(|(_, name, uid)| (name, uid)).collect()
}
