//! Slurm jobs in cgroup paths. They count only at the root, where no user can make a look-alike.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

fn is_v1_root(name: &str) -> bool {
    name == "slurm" || name.starts_with("slurm_")
}

fn is_v2_scope(name: &str) -> bool {
    name == "slurmstepd.scope" || name.ends_with("_slurmstepd.scope")
}

/// `CgroupSlice` can name any. Only root can make a slice outside the users' own.
fn is_system_slice(name: &str) -> bool {
    name.ends_with(".slice") && !name.starts_with("user")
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

pub(in crate::collect) fn job(names: &[&str]) -> Option<String> {
    let slices = names.iter().take_while(|name| is_system_slice(name)).count();
    match (slices, &names[slices..]) {
        (0, [root, user, job, ..]) if is_v1_root(root) && user.starts_with("uid_") => job_name(job),
        (1.., [scope, job, ..]) if is_v2_scope(scope) => job_name(job),
        _ => None,
    }
}

fn below(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_name().to_str().is_some_and(&wanted));
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

fn scopes(slice: &Path) -> Vec<PathBuf> {
    let found = below(slice, |name| is_v2_scope(name) || (is_system_slice(name) && !name.starts_with("kube")));
    let scopes =
        |path: PathBuf| if path.extension().is_some_and(|own| own == "scope") { vec![path] } else { scopes(&path) };
    found.into_iter().flat_map(scopes).collect()
}

/// Slurm can leave a job's cgroup behind, so it must have a process in it, unless that cannot be told.
fn is_populated(cgroup: &Path) -> bool {
    let read = |name| std::fs::read_to_string(cgroup.join(name));
    match (read("cgroup.events"), || read("cgroup.procs")) {
        (Ok(events), _) => events.contains("populated 1"),
        (_, members) => {
            !members().is_ok_and(|own| own.is_empty()) || below(cgroup, |_| true).iter().any(|own| is_populated(own))
        }
    }
}

/// The jobs that have processes under `mount`, which is the host's /sys/fs/cgroup.
pub(super) fn jobs(mount: &Path) -> BTreeSet<String> {
    // Under v1 every job has a freezer, which is how Slurm tracks its processes.
    let users = below(&mount.join("freezer"), is_v1_root)
        .into_iter()
        .flat_map(|root| below(&root, |name| name.starts_with("uid_")));
    let jobs = users.chain(scopes(mount)).flat_map(|parent| below(&parent, |name| job_name(name).is_some()));
    jobs.filter(|path| is_populated(path)).filter_map(|path| job_name(path.file_name()?.to_str()?)).collect()
}
