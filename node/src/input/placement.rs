//! Where a process runs, as its cgroup shows it, and which workload that makes it a part of.

use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

/// Where a process runs. The variants are in order of precedence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    Pod {
        uid: String,
        container_id: Option<String>,
    },
    SlurmJob(String),
    PbsJob(String),
    NomadTask {
        allocation: String,
        task: String,
    },
    /// A container of LXC, LXD or Incus, by its name.
    Lxc(String),
    Container(String),
    /// A container that a user runs without root. `uid` is the user whose systemd slice it is in.
    RootlessContainer {
        id: String,
        uid: Option<u32>,
    },
    Unit(String),
    Host,
}

/// Returns the workload of a process that `uid` runs in `placement`.
pub fn describe(placement: &Placement, uid: u32, user: &str) -> Workload {
    let workload = match placement {
        // A pod's author picks its uid, so that says nothing of who pays.
        Placement::Pod { uid: pod_uid, container_id } => {
            let id =
                container_id.as_ref().map_or_else(|| pod_uid.clone(), |container| format!("{pod_uid}/{container}"));
            let pod = Workload::new(WorkloadKind::Pod, id).with(Attribute::PodUid, pod_uid);
            return pod.with_known(Attribute::ContainerId, container_id.as_ref());
        }
        Placement::SlurmJob(job) => Workload::new(WorkloadKind::SlurmJob, job).with(Attribute::SlurmJob, job),
        Placement::PbsJob(job) => {
            Workload::new(WorkloadKind::PbsJob, format!("{job}/{uid}")).with(Attribute::PbsJob, job)
        }
        Placement::NomadTask { allocation, task } => {
            Workload::new(WorkloadKind::NomadTask, format!("{allocation}/{task}/{uid}"))
                .with(Attribute::NomadAllocation, allocation)
                .with(Attribute::NomadTask, task)
        }
        Placement::Lxc(name) => {
            Workload::new(WorkloadKind::Container, format!("lxc/{name}/{uid}")).with(Attribute::Container, name)
        }
        Placement::Container(id) => {
            Workload::new(WorkloadKind::Container, format!("{id}/{uid}")).with(Attribute::ContainerId, id)
        }
        // Its user could have made that cgroup under any name, so no rule may match the id.
        Placement::RootlessContainer { id, .. } => Workload::new(WorkloadKind::Container, format!("{id}/{uid}")),
        Placement::Unit(unit) => Workload::new(WorkloadKind::Unit, format!("{unit}/{uid}")).with(Attribute::Unit, unit),
        Placement::Host => Workload::new(WorkloadKind::User, uid.to_string()),
    };
    workload.with(Attribute::Uid, uid.to_string()).with(Attribute::User, user)
}
