//! Gathers a slice's processes and claims into workloads, leaving out the MPS server.

use std::sync::Arc;

use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::Owner;

use super::MemoryEvidence;
use crate::input::reading::{Process, ProcessId, SliceUsers};

/// Neither the MPS server nor the driver itself holds more memory than this, so more is a sign of real work.
pub const OVERHEAD_BYTES: u64 = 256 * MIB;

/// One workload on a slice, with the sum of its processes and claims.
pub(super) struct Occupant {
    pub owner: Arc<Owner>,
    pub processes: Vec<ProcessId>,
    pub memory_bytes: Option<u64>,
    pub sampled_activity: Option<f64>,
    pub recent_activity: Option<f64>,
    pub under_mps: bool,
    /// The compute and the memory that its claims declare together.
    pub declared: Option<(f64, f64)>,
    /// Whether its scheduler confirms one of its claims now.
    pub confirmed: bool,
    pub unclaimed: bool,
    /// The driver does not list the workload, and it is only inferred from the slice's memory and activity.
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

/// Returns whether a process is the MPS server. One that only bears its name, and holds much memory, is a workload.
pub fn is_mps_server(process: &Process) -> bool {
    process.named_mps_server && process.memory_bytes <= Some(OVERHEAD_BYTES)
}

fn recent_activity(process: &Process) -> Option<f64> {
    process.recent_activity.or(process.sampled_activity)
}

fn has_mps_server(users: &SliceUsers) -> bool {
    users.processes.iter().flatten().any(is_mps_server)
}

fn workload_processes(users: &SliceUsers) -> impl Iterator<Item = &Process> {
    users.processes.iter().flatten().filter(|process| !is_mps_server(process))
}

/// Returns whether more memory is in use than the listed processes and the driver explain, if that can be told.
fn has_unlisted_memory(users: &SliceUsers, memory: MemoryEvidence) -> Option<bool> {
    let allowance_bytes = OVERHEAD_BYTES * (workload_processes(users).count() as u64 + 1);
    memory.unlisted_bytes.map(|bytes| bytes > allowance_bytes)
}

/// Returns whether the list may lack a process, and the memory in use does not rule that out.
pub(super) fn may_lack_processes(users: &SliceUsers, memory: MemoryEvidence) -> bool {
    users.processes.is_none() || users.list_may_be_partial && has_unlisted_memory(users, memory) != Some(false)
}

/// Returns an occupant for work that the driver does not list, as when it shows only the MPS server or hides another
/// PID namespace. One sign of such work is not enough: activity lingers for a sample after an exit, a server outlives
/// its clients, and memory can be managed, or slow to be released.
fn infer_unlisted(users: &SliceUsers, busy: Option<f64>, memory: MemoryEvidence) -> Option<Occupant> {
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

/// Returns the slice's workloads, in an order that does not depend on the driver's.
pub(super) fn gather(users: &SliceUsers, busy: Option<f64>, memory: MemoryEvidence) -> Vec<Occupant> {
    let mut occupants = listed(users);
    match infer_unlisted(users, busy, memory) {
        // With no process listed at all, the slice's work is taken to be that of whoever claimed it.
        Some(_) if !occupants.is_empty() && occupants.iter().all(|occupant| occupant.processes.is_empty()) => {
            for occupant in &mut occupants {
                occupant.processes = vec![ProcessId::UNSEEN];
                occupant.memory_bytes = None;
            }
        }
        inferred => occupants.extend(inferred),
    }
    occupants
}

/// Returns whether the slice's processes are all MPS clients, although the driver marks none of them as one.
///
/// A driver may show clients in the compute list alone, with their load on the server, on one of them or nowhere. Load
/// on several processes means time-slicing, beside an idle server or a process that bears its name.
fn are_unmarked_clients(users: &SliceUsers) -> bool {
    let ran = |process: &Process| recent_activity(process) > Some(0.0);
    let server_ran = users.processes.iter().flatten().any(|process| is_mps_server(process) && ran(process));
    has_mps_server(users)
        && !workload_processes(users).any(|process| process.mps_client)
        && (server_ran || workload_processes(users).filter(|process| ran(process)).count() < 2)
}

/// Returns the workloads that have a claim or a listed process.
fn listed(users: &SliceUsers) -> Vec<Occupant> {
    let mut processes: Vec<&Process> = workload_processes(users).collect();
    processes.sort_by_key(|process| process.id);
    let all_are_clients = are_unmarked_clients(users);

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
            // The driver's samples say nothing about a single MPS client.
            occupant.sampled_activity = None;
            occupant.recent_activity = None;
        }
    }
    occupants
}

fn find_or_add<'a>(occupants: &'a mut Vec<Occupant>, owner: &Arc<Owner>) -> &'a mut Occupant {
    let same = |occupant: &Occupant| occupant.owner.workload.is_same(&owner.workload);
    let index = occupants.iter().position(same).unwrap_or_else(|| {
        occupants.push(Occupant::new(owner.clone(), false));
        occupants.len() - 1
    });
    &mut occupants[index]
}

fn sum_known<T: std::ops::Add<Output = T>>(first: Option<T>, second: Option<T>) -> Option<T> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first + second),
        (first, second) => first.or(second),
    }
}
