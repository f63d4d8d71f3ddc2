//! Container ids in cgroup names.

/// Finds the id in `ID`, `docker-ID.scope`, `libpod-ID.scope`, `SLICE:cri-containerd:ID` and the like.
pub(super) fn id(name: &str) -> Option<String> {
    let id = name.strip_suffix(".scope").unwrap_or(name).rsplit(['-', ':']).next()?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.to_owned())
}
