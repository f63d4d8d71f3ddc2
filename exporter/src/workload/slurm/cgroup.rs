//! Slurm jobs in cgroup paths. They count only at the root, where no user can make a look-alike.

use std::collections::BTreeSet;
use std::path::Path;

fn is_v1_root(name: &str) -> bool {
    name == "slurm" || name.starts_with("slurm_")
}

fn is_v2_scope(name: &str) -> bool {
    name == "slurmstepd.scope" || name.ends_with("_slurmstepd.scope")
}

/// From 26.05 a job's folder is named by an opaque id: `s` and 13 digits of base 32.
pub(super) fn is_opaque_id(name: &str) -> bool {
    name.len() == 14
        && name.strip_prefix('s').is_some_and(|id| id.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_uppercase()))
}

fn job_name(folder: &str) -> Option<String> {
    let numbered = folder.strip_prefix("job_").filter(|number| number.parse::<u32>().is_ok());
    numbered.or(is_opaque_id(folder).then_some(folder)).map(str::to_owned)
}

pub(in crate::workload) fn job(names: &[&str]) -> Option<String> {
    match *names {
        [root, user, job, ..] if is_v1_root(root) && user.starts_with("uid_") => job_name(job),
        ["system.slice", scope, job, ..] if is_v2_scope(scope) => job_name(job),
        _ => None,
    }
}

/// The jobs that have a cgroup under `mount`, which is the host's /sys/fs/cgroup.
pub(super) fn jobs(mount: &Path) -> BTreeSet<String> {
    let below = |folder: &Path, wanted: fn(&str) -> bool| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_str().is_some_and(wanted)).map(|entry| entry.path())
    };
    // Under v1 every job has a freezer, which is how Slurm tracks its processes.
    let users =
        below(&mount.join("freezer"), is_v1_root).flat_map(|root| below(&root, |name| name.starts_with("uid_")));
    let parents = users.chain(below(&mount.join("system.slice"), is_v2_scope));
    parents
        .flat_map(|parent| below(&parent, |_| true))
        .filter_map(|path| job_name(path.file_name()?.to_str()?))
        .collect()
}
