//! Recognises jobs of PBS Professional, OpenPBS and Torque in cgroup paths. They count only at the root, where no user
//! can make one.

use gpuledger_node::input::placement::Placement;

use super::cgroup::JobCgroup;

/// Finds the job in the components of a cgroup path.
pub(super) fn job(names: &[&str]) -> Option<JobCgroup> {
    let (id, depth) = match names {
        // `jobid` is cgroup v1's and `jobs` is v2's. A site can rename the service, whose name once was `pbspro`.
        [service, "jobid" | "jobs", id, ..] if service.starts_with("pbs") && service.ends_with(".service") => (*id, 3),
        ["pbspro.slice", slice, ..] => (slice.strip_prefix("pbspro-")?.strip_suffix(".slice")?, 2),
        ["pbspro" | "torque", id, ..] => (*id, 2),
        _ => return None,
    };
    // What follows the dot is the server's name. systemd escapes the brackets around the index of an array's job.
    let job = id.split('.').next()?.replace(r"\x5b", "[").replace(r"\x5d", "]");
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let well_formed = match job.split_once('[') {
        Some((number, index)) => is_number(number) && index.strip_suffix(']').is_some_and(is_number),
        None => is_number(&job),
    };
    well_formed.then_some(JobCgroup { placement: Placement::PbsJob(job), depth })
}
