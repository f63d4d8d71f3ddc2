//! Recognises Slurm jobs in cgroup paths, and lists the jobs that have processes on this node. A job counts only at the
//! root, where no user can make a look-alike.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

fn is_v1_root(name: &str) -> bool {
    name == "slurm" || name.starts_with("slurm_")
}

fn is_v2_scope(name: &str) -> bool {
    name == "slurmstepd.scope" || name.ends_with("_slurmstepd.scope")
}

/// Slurm's `CgroupSlice` can name any slice. Only root can make a slice outside those of the users.
fn is_system_slice(name: &str) -> bool {
    name.ends_with(".slice") && !name.starts_with("user")
}

/// From 26.05 a job's folder is named by an opaque id: `s` and 13 digits of base 32.
pub(super) fn is_opaque_id(name: &str) -> bool {
    name.len() == 14
        && name
            .strip_prefix('s')
            .is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase()))
}

/// Returns the job's number from `job_N`, or its opaque id.
fn job_name(folder: &str) -> Option<String> {
    let numbered = folder.strip_prefix("job_").filter(|number| number.parse::<u32>().is_ok());
    numbered.or(is_opaque_id(folder).then_some(folder)).map(str::to_owned)
}

/// Finds the job's number or opaque id in the components of a cgroup path.
pub(in crate::collect) fn job(names: &[&str]) -> Option<String> {
    let slices = names.iter().take_while(|name| is_system_slice(name)).count();
    match (slices, &names[slices..]) {
        (0, [root, user, job, ..]) if is_v1_root(root) && user.starts_with("uid_") => job_name(job),
        (1.., [scope, job, ..]) if is_v2_scope(scope) => job_name(job),
        _ => None,
    }
}

/// Returns the sub-folders whose names are `wanted`. A folder that cannot be read has none.
fn subfolders(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(folder) else { return Vec::new() };
    entries
        .filter_map(Result::ok)
        .filter(|entry| entry.file_name().to_str().is_some_and(&wanted))
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

/// Returns slurmstepd's scopes in a slice and in the slices below it, under cgroup v2.
fn v2_scopes(slice: &Path) -> Vec<PathBuf> {
    let mut scopes = Vec::new();
    for path in subfolders(slice, |name| is_v2_scope(name) || (is_system_slice(name) && !name.starts_with("kube"))) {
        if path.extension().is_some_and(|extension| extension == "scope") {
            scopes.push(path);
        } else {
            scopes.extend(v2_scopes(&path));
        }
    }
    scopes
}

/// Whether a cgroup or one below it has a process, since Slurm can leave a job's cgroup behind. A cgroup whose files
/// cannot be read counts as populated.
fn is_populated(cgroup: &Path) -> bool {
    // Only cgroup v2 has this file.
    if let Ok(events) = std::fs::read_to_string(cgroup.join("cgroup.events")) {
        return events.contains("populated 1");
    }
    let is_empty = std::fs::read_to_string(cgroup.join("cgroup.procs")).is_ok_and(|pids| pids.is_empty());
    !is_empty || subfolders(cgroup, |_| true).iter().any(|child| is_populated(child))
}

/// Returns the jobs that have processes under `mount`, which is the host's /sys/fs/cgroup.
pub(super) fn jobs(mount: &Path) -> BTreeSet<String> {
    // Under v1 every job has a freezer, which is how Slurm tracks its processes.
    let v1_roots = subfolders(&mount.join("freezer"), is_v1_root);
    let v1_users = v1_roots.iter().flat_map(|root| subfolders(root, |name| name.starts_with("uid_")));
    let parents = v1_users.chain(v2_scopes(mount));

    let jobs = parents.flat_map(|parent| subfolders(&parent, |name| job_name(name).is_some()));
    jobs.filter(|path| is_populated(path)).filter_map(|path| job_name(path.file_name()?.to_str()?)).collect()
}
