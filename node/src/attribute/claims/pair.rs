//! Pairs a slice's processes with its claims, so that no workload is weighed twice under two names.
//!
//! A *claimant* is a workload as its scheduler describes it. A *runner* is the workload of a process, as /proc shows it.

use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::attribute::is_mps_server;
use crate::input::reading::{Claim, Process, SliceUsers};

fn same(attribute: Attribute, first: &Workload, second: &Workload) -> bool {
    first.get(attribute).is_some() && first.get(attribute) == second.get(attribute)
}

fn is_unscheduled(workload: &Workload) -> bool {
    use WorkloadKind::{Container, NomadTask, PbsJob, Unit, User};
    matches!(workload.kind, User | Unit | Container | PbsJob | NomadTask)
}

/// Returns whether a grant to `claimant` is for the processes of `runner` as well.
pub fn covers(claimant: &Workload, runner: &Workload) -> bool {
    match claimant.kind {
        _ if claimant.is_same(runner) => true,
        // The runner may be an init container, a sidecar, or a container that is too new to be in the pod's status.
        WorkloadKind::Pod if claimant.get(Attribute::PodUid).is_some() => same(Attribute::PodUid, claimant, runner),
        WorkloadKind::Pod => same(Attribute::Namespace, claimant, runner) && same(Attribute::Pod, claimant, runner),
        // The job's user has logged in beside it, or Slurm keeps no cgroups.
        _ => {
            same(Attribute::SlurmJob, claimant, runner)
                || (is_unscheduled(runner) && same(Attribute::Uid, claimant, runner))
        }
    }
}

/// Returns whether the slice has a process that a grant to `claimant` covers.
pub(super) fn runs_on(claimant: &Workload, users: &SliceUsers) -> bool {
    users.processes.iter().flatten().any(|process| covers(claimant, &process.owner.workload))
}

/// Returns whether `runner` could be `claimant`, because too little is known of them to tell.
fn could_be(claimant: &Workload, runner: &Workload) -> bool {
    let has_opaque_job_id = || runner.kind == WorkloadKind::SlurmJob && runner.name().parse::<u32>().is_err();
    match claimant.kind {
        _ if runner.kind == WorkloadKind::Unknown => true,
        WorkloadKind::Pod => {
            claimant.get(Attribute::PodUid).is_none()
                && runner.kind == WorkloadKind::Pod
                && runner.get(Attribute::Pod).is_none()
        }
        _ => claimant.get(Attribute::Uid).is_none() && (is_unscheduled(runner) || has_opaque_job_id()),
    }
}

/// Returns the runner that shows who a job's user is. That is one that the job covers or, if the job has the slice's
/// only grant, the one user whose processes could be the job's.
pub(super) fn find_runner<'a>(job: &Workload, processes: &'a [Process], is_only_grant: bool) -> Option<&'a Workload> {
    let runners = || processes.iter().filter(|process| !is_mps_server(process)).map(|process| &process.owner.workload);
    let covered = runners().find(|runner| covers(job, runner));
    if covered.is_some() || !is_only_grant {
        return covered;
    }
    let mut candidates = runners().filter(|runner| runner.get(Attribute::Uid).is_some() && could_be(job, runner));
    let first = candidates.next()?;
    candidates.all(|other| same(Attribute::Uid, first, other)).then_some(first)
}

/// Gives each process that belongs to a claimant the owner of that claim.
pub(super) fn assign_owners(processes: &mut Vec<Process>, claims: &[Claim]) {
    let find_claim = |process: &Process, matches: fn(&Workload, &Workload) -> bool| {
        claims.iter().find(|claim| matches(&claim.owner.workload, &process.owner.workload))
    };
    let sole_claimant =
        claims.first().filter(|first| claims.iter().all(|claim| claim.owner.workload.is_same(&first.owner.workload)));
    let is_wholly_claimed = claims.iter().map(|claim| claim.compute.max(claim.memory)).sum::<f64>() >= 1.0;

    for process in processes.iter_mut().filter(|process| !is_mps_server(process)) {
        let mut claim = find_claim(process, Workload::is_same).or_else(|| find_claim(process, covers));
        // Beside a claim on only a fraction, a process that /proc does not show could be anyone's.
        let can_be_presumed = is_wholly_claimed || process.owner.workload.kind != WorkloadKind::Unknown;
        if claim.is_none() && can_be_presumed && find_claim(process, could_be).is_some() {
            claim = sole_claimant;
        }
        if let Some(claim) = claim {
            process.owner = claim.owner.clone();
        }
    }

    // If no process can be told from another, the slice's work is that of all the claimants together.
    let is_ambiguous =
        |process: &Process| find_claim(process, Workload::is_same).is_none() && find_claim(process, could_be).is_some();
    if processes.iter().all(|process| is_mps_server(process) || is_ambiguous(process)) {
        processes.retain(is_mps_server);
    }
}
