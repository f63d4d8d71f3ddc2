//! Gathers a slice's processes and claims into workloads, leaving out the MPS server.

use std::sync::Arc;

use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::Owner;

use super::MemoryEvidence;
use crate::input::reading::{Process, ProcessId, Users};

/// More memory than the MPS server or the driver itself holds, so a sign of real work.
pub const OVERHEAD_BYTES: u64 = 256 * MIB;

pub(super) struct Occupant {
    pub owner: Arc<Owner>,
    pub processes: Vec<ProcessId>,
    pub memory_bytes: Option<u64>,
    pub sampled_activity: Option<f64>,
    pub recent_activity: Option<f64>,
    pub under_mps: bool,
    /// Declared compute and memory, over all its claims.
    pub declared: Option<(f64, f64)>,
    /// Its scheduler shows a claim of its now.
    pub confirmed: bool,
    pub unclaimed: bool,
    /// The driver does not list it, and only signs show that it is there.
    pub inferred: bool,
}

impl Occupant {
    fn new(owner: Arc<Owner>, under_mps: bool) -> Self {
        Self {
            owner,
            processes: Vec::new(),
            memory_bytes: None,
            sampled_activity: None,
            recent_activity: None,
            under_mps,
            declared: None,
            confirmed: false,
            unclaimed: false,
            inferred: false,
        }
    }
}

pub fn is_mps_server(process: &Process) -> bool {
    process.named_mps_server && process.memory_bytes <= Some(OVERHEAD_BYTES)
}

fn recent_activity(process: &Process) -> Option<f64> {
    process.recent_activity.or(process.sampled_activity)
}

fn has_mps_server(users: &Users) -> bool {
    users.processes.iter().flatten().any(is_mps_server)
}

fn workload_processes(users: &Users) -> impl Iterator<Item = &Process> {
    users.processes.iter().flatten().filter(|process| !is_mps_server(process))
}

/// Whether more memory is in use than the listed processes and the driver explain. `None` where that cannot be told.
fn has_unlisted_memory(users: &Users, memory: MemoryEvidence) -> Option<bool> {
    let allowance_bytes = OVERHEAD_BYTES * (workload_processes(users).count() as u64 + 1);
    memory.unlisted_bytes.map(|bytes| bytes > allowance_bytes)
}

/// Whether the list may lack a process, and the memory in use does not rule that out.
pub(super) fn may_lack_processes(users: &Users, memory: MemoryEvidence) -> bool {
    users.processes.is_none() || users.list_may_be_partial && has_unlisted_memory(users, memory) != Some(false)
}

/// Stands for work that the driver does not list, as when it shows only the MPS server or hides another
/// PID namespace. One sign of that is not enough: activity lingers for a sample after an exit, a
/// server outlives its clients, and memory can be managed, or slow to be released.
fn unseen(users: &Users, busy: Option<f64>, memory: MemoryEvidence) -> Option<Occupant> {
    users.processes.as_ref()?;
    let has_server = has_mps_server(users);
    let has_memory = has_unlisted_memory(users, memory);
    let mut unexplained = busy;
    let found = if workload_processes(users).next().is_some() {
        // Taking a share from a listed workload needs firm evidence, which only its samples can give.
        let sampled = |process: &Process| process.sampled_activity.filter(|_| !process.mps_client);
        let explained: f64 = workload_processes(users).map(sampled).sum::<Option<f64>>()?;
        unexplained = Some((busy? - explained).max(0.0));
        users.has_unlisted_activity && has_memory != Some(false)
    } else if has_server {
        has_memory == Some(true) || busy > Some(0.0)
    } else {
        has_memory.map_or(users.has_unlisted_activity, |has_memory| has_memory && busy != Some(0.0))
    };
    let sampled_activity = unexplained.filter(|_| !has_server);
    found.then(|| Occupant {
        processes: vec![ProcessId::UNSEEN],
        memory_bytes: memory.unlisted_bytes.filter(|_| has_memory == Some(true)),
        sampled_activity,
        recent_activity: sampled_activity,
        inferred: true,
        ..Occupant::new(Arc::new(Owner::unknown()), has_server)
    })
}

/// The slice's workloads, in an order that does not depend on the driver's.
pub(super) fn gather(users: &Users, busy: Option<f64>, memory: MemoryEvidence) -> Vec<Occupant> {
    let mut occupants = listed(users);
    match unseen(users, busy, memory) {
        // With no process listed at all, the slice's work is taken for that of whoever claimed it.
        Some(_) if !occupants.is_empty() && occupants.iter().all(|occupant| occupant.processes.is_empty()) => {
            for occupant in &mut occupants {
                (occupant.processes, occupant.memory_bytes) = (vec![ProcessId::UNSEEN], None);
            }
        }
        unseen => occupants.extend(unseen),
    }
    occupants
}

fn listed(users: &Users) -> Vec<Occupant> {
    let mut processes: Vec<&Process> = workload_processes(users).collect();
    processes.sort_by_key(|process| process.id);
    // A driver may show clients in the compute list alone, with their load on the server, on one of them
    // or nowhere. Load on several is time-slicing, beside an idle server or a process with its name.
    let ran = |server| {
        users
            .processes
            .iter()
            .flatten()
            .filter(|p| is_mps_server(p) == server && recent_activity(p) > Some(0.0))
            .count()
    };
    let all_are_clients = has_mps_server(users)
        && !processes.iter().any(|process| process.mps_client)
        && (ran(true) > 0 || ran(false) < 2);

    let mut occupants = Vec::new();
    for claim in &users.claims {
        let occupant = find_or_add(&mut occupants, &claim.owner);
        let (compute, memory) = occupant.declared.unwrap_or_default();
        occupant.declared = Some((compute + claim.compute, memory + claim.memory));
        occupant.confirmed |= claim.confirmed;
    }
    for process in processes {
        let occupant = find_or_add(&mut occupants, &process.owner);
        occupant.processes.push(process.id);
        occupant.memory_bytes = sum_known(occupant.memory_bytes, process.memory_bytes);
        occupant.sampled_activity = sum_known(occupant.sampled_activity, process.sampled_activity);
        occupant.recent_activity = sum_known(occupant.recent_activity, recent_activity(process));
        occupant.under_mps |= process.mps_client || all_are_clients;
        occupant.unclaimed |= process.unclaimed;
    }
    for occupant in &mut occupants {
        if occupant.processes.is_empty() {
            occupant.under_mps = has_mps_server(users);
            occupant.memory_bytes = users.processes.as_ref().map(|_| 0);
        }
        if occupant.under_mps {
            (occupant.sampled_activity, occupant.recent_activity) = (None, None);
        }
    }
    occupants
}

fn find_or_add<'a>(occupants: &'a mut Vec<Occupant>, owner: &Arc<Owner>) -> &'a mut Occupant {
    let same = |occupant: &Occupant| occupant.owner.workload.is(&owner.workload);
    let index = occupants.iter().position(same).unwrap_or_else(|| {
        occupants.push(Occupant::new(owner.clone(), false));
        occupants.len() - 1
    });
    &mut occupants[index]
}

fn sum_known<T: std::ops::Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).reduce(|a, b| a + b)
}
