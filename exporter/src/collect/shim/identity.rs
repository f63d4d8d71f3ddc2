//! Finds out who is at the other end of a connection, from the kernel's credentials alone.

use std::collections::VecDeque;
use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::reading::{Process, ProcessId};
use nix::unistd::User;

const MAX_LAUNCHES: usize = 256;
/// Only a program that ends within moments of its first launch is gone before it can be looked up.
const MAX_LAUNCH_AGE_MS: i64 = 600_000;

/// The process behind a connection.
#[derive(Clone, Debug)]
pub struct Identity {
    pub process: ProcessId,
    pub owner: Arc<Owner>,
    /// The owner follows only from a user id, which a pod's author can choose.
    pub(super) is_guess: bool,
}

impl Identity {
    /// Returns the name under which its connections are limited: its pod, its container, or else its user.
    pub(super) fn account(&self) -> Arc<str> {
        let workload = &self.owner.workload;
        let attributes = [Attribute::PodUid, Attribute::ContainerId, Attribute::Uid];
        attributes.into_iter().find_map(|attribute| workload.get(attribute)).unwrap_or(&workload.id).into()
    }

    /// Returns `None` for a process that /proc does not show.
    pub(super) fn of_process(process: Process) -> Option<Identity> {
        let is_known = process.owner.workload.kind != WorkloadKind::Unknown;
        is_known.then_some(Identity { process: process.id, owner: process.owner, is_guess: false })
    }

    /// Takes the process for one that this user runs outside any job or container.
    pub(super) fn of_user(pid: u32, uid: u32) -> Identity {
        let name = User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
        Identity::guess(pid, describe(&Placement::Host, uid, &name))
    }

    fn guess(pid: u32, workload: Workload) -> Identity {
        let owner = Arc::new(Owner { workload, tenant: None });
        Identity { process: ProcessId { start_ticks: None, pid }, owner, is_guess: true }
    }
}

struct Launch {
    identity: Identity,
    uid: u32,
    at_ms: i64,
}

/// The latest commands that the launcher has started with the shim.
#[derive(Default)]
pub(super) struct Launches(VecDeque<Launch>);

impl Launches {
    pub fn add(&mut self, identity: Identity, uid: u32, at_ms: i64) {
        self.0.truncate(MAX_LAUNCHES - 1);
        self.0.push_front(Launch { identity, uid, at_ms });
    }

    /// Finds a process that has ended: it is one of the commands, or else a child of the only workload that its user
    /// has started any in.
    pub fn find(&self, pid: u32, uid: u32, now_ms: i64) -> Option<Identity> {
        let of_user = self.0.iter().filter(|launch| launch.uid == uid && now_ms - launch.at_ms <= MAX_LAUNCH_AGE_MS);
        let mut identities = of_user.map(|launch| &launch.identity);
        if let Some(identity) = identities.clone().find(|identity| identity.process.pid == pid) {
            return Some(identity.clone());
        }
        let workload = &identities.next()?.owner.workload;
        identities.all(|other| other.owner.workload.is_same(workload)).then(|| Identity::guess(pid, workload.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_has_ended_is_found_by_its_launch_or_by_its_users_only_workload() {
        let mut launches = Launches::default();
        for (pid, uid, job) in [(10, 1_000, "1"), (11, 1_000, "2"), (12, 2_000, "3")] {
            let owner = Arc::new(Owner { workload: Workload::new(WorkloadKind::SlurmJob, job), tenant: None });
            let process = ProcessId { start_ticks: Some(5), pid };
            launches.add(Identity { process, owner, is_guess: false }, uid, 0);
        }
        for (pid, uid, now_ms, expected) in [
            (10, 1_000, 0, Some(("1", false))),
            (99, 2_000, 0, Some(("3", true))),
            (10, 2_000, 0, Some(("3", true))),
            (99, 1_000, 0, None),
            (10, 3_000, 0, None),
            (10, 1_000, MAX_LAUNCH_AGE_MS + 1, None),
        ] {
            let found = launches.find(pid, uid, now_ms);
            let found = found.as_ref().map(|identity| (identity.owner.workload.id.as_str(), identity.is_guess));
            assert_eq!(found, expected, "process {pid} of user {uid}");
        }
    }
}
