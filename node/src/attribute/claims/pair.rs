//! Pairs a slice's processes with its claims, so that no workload is weighed twice under two names.

use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::attribute::is_mps_server;
use crate::input::reading::{Claim, Process, Users};

fn same(attribute: Attribute, a: &Workload, b: &Workload) -> bool {
    a.get(attribute).is_some() && a.get(attribute) == b.get(attribute)
}

fn is_unscheduled(workload: &Workload) -> bool {
    use WorkloadKind::{Container, NomadTask, PbsJob, Unit, User};
    matches!(workload.kind, User | Unit | Container | PbsJob | NomadTask)
}

/// Whether a grant to `claimant` is for a process of `runner` as well.
pub fn covers(claimant: &Workload, runner: &Workload) -> bool {
    match claimant.kind {
        _ if claimant.is(runner) => true,
        // An init container, a sidecar, or a container that is too new to be in the pod's status.
        WorkloadKind::Pod if claimant.get(Attribute::PodUid).is_some() => same(Attribute::PodUid, claimant, runner),
        WorkloadKind::Pod => same(Attribute::Namespace, claimant, runner) && same(Attribute::Pod, claimant, runner),
        // The job's user has logged in beside it, or Slurm keeps no cgroups.
        _ => {
            same(Attribute::SlurmJob, claimant, runner)
                || (is_unscheduled(runner) && same(Attribute::Uid, claimant, runner))
        }
    }
}

pub(super) fn runs(claimant: &Workload, users: &Users) -> bool {
    users.processes.iter().flatten().any(|process| covers(claimant, &process.owner.workload))
}

/// Whether `runner` could be `claimant`, because too little is known of them to tell.
fn could_be(claimant: &Workload, runner: &Workload) -> bool {
    let opaque = || runner.kind == WorkloadKind::SlurmJob && runner.name().parse::<u32>().is_err();
    match claimant.kind {
        _ if runner.kind == WorkloadKind::Unknown => true,
        WorkloadKind::Pod => {
            claimant.get(Attribute::PodUid).is_none()
                && runner.kind == WorkloadKind::Pod
                && runner.get(Attribute::Pod).is_none()
        }
        _ => claimant.get(Attribute::Uid).is_none() && (is_unscheduled(runner) || opaque()),
    }
}

/// A process that shows who the user of a mapped job is, where nothing else has.
pub(super) fn witness<'a>(job: &Workload, processes: &'a [Process], alone: bool) -> Option<&'a Workload> {
    let runners = || processes.iter().filter(|own| !is_mps_server(own)).map(|own| &own.owner.workload);
    let likely = || runners().filter(|runner| alone && runner.get(Attribute::Uid).is_some() && could_be(job, runner));
    let one_user = likely().next().filter(|first| likely().all(|other| same(Attribute::Uid, first, other)));
    runners().find(|runner| covers(job, runner)).or(one_user)
}

/// Gives each process that is a claimant's that claim's owner.
pub(super) fn pair(processes: &mut Vec<Process>, claims: &[Claim]) {
    let find = |process: &Process, fits: fn(&Workload, &Workload) -> bool| {
        claims.iter().find(|claim| fits(&claim.owner.workload, &process.owner.workload))
    };
    let sole = claims.first().filter(|first| claims.iter().all(|claim| claim.owner.workload.is(&first.owner.workload)));
    // Beside a fraction, a process that cannot be seen may as well be anyone's.
    let whole = claims.iter().map(|claim| claim.compute.max(claim.memory)).sum::<f64>() >= 1.0;
    for process in processes.iter_mut().filter(|process| !is_mps_server(process)) {
        let likely = whole || process.owner.workload.kind != WorkloadKind::Unknown;
        let claim = find(process, Workload::is).or_else(|| find(process, covers));
        if let Some(claim) = claim.or(sole.filter(|_| likely && find(process, could_be).is_some())) {
            process.owner = claim.owner.clone();
        }
    }
    // If none can be told from another, the slice's work is that of the claimants together.
    let untold = |process: &Process| find(process, Workload::is).is_none() && find(process, could_be).is_some();
    if processes.iter().all(|process| is_mps_server(process) || untold(process)) {
        processes.retain(is_mps_server);
    }
}
