//! Slurm jobs in cgroup paths. They count only at the root, where no user can make a look-alike.

use super::cgroup::Placement;

pub(super) fn job(names: &[&str]) -> Option<Placement> {
    let job = match *names {
        [root, user, job, ..] if (root == "slurm" || root.starts_with("slurm_")) && user.starts_with("uid_") => job,
        ["system.slice", scope, job, ..] if scope == "slurmstepd.scope" || scope.ends_with("_slurmstepd.scope") => job,
        _ => return None,
    };
    let numbered = job.strip_prefix("job_").filter(|number| number.parse::<u32>().is_ok());
    // From 26.05 the folder is named by an opaque id: `s` and 13 digits of base 32.
    let opaque = job.len() == 14
        && job.strip_prefix('s').is_some_and(|id| id.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_uppercase()));
    numbered.or(opaque.then_some(job)).map(|id| Placement::SlurmJob(id.to_owned()))
}
