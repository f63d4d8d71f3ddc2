//! Gathers a slice's processes and claims into workloads, leaving out the MPS server.

use std::sync::Arc;

use gpuledger_model::record::Owner;
use gpuledger_model::units::MIB;
use gpuledger_model::workload::Workload;

use crate::reading::{Memory, Process, ProcessId, Users};

/// More memory than the MPS server or the driver itself holds, so a sign of real work.
pub const OVERHEAD_BYTES: u64 = 256 * MIB;

pub(super) struct Occupant {
    pub owner: Arc<Owner>,
    pub processes: Vec<ProcessId>,
    pub memory_bytes: Option<u64>,
    pub sampled_activity: Option<f64>,
    pub under_mps: bool,
    /// Declared compute and memory, over all its claims.
    pub declared: Option<(f64, f64)>,
}

impl Occupant {
    fn new(owner: Arc<Owner>, under_mps: bool) -> Self {
        Self { owner, processes: Vec::new(), memory_bytes: None, sampled_activity: None, under_mps, declared: None }
    }

    /// Stands for work whose process the driver does not list.
    pub fn unseen(under_mps: bool) -> Self {
        let owner = Arc::new(Owner { workload: Workload::unknown(), tenant: None });
        Self { processes: vec![ProcessId { start_ticks: None, pid: 0 }], ..Self::new(owner, under_mps) }
    }
}

fn is_mps_server(process: &Process) -> bool {
    process.named_mps_server && process.memory_bytes <= Some(OVERHEAD_BYTES)
}

pub(super) fn has_mps_server(users: &Users) -> bool {
    users.processes.iter().flatten().any(is_mps_server)
}

/// Whether much of the used memory belongs to no listed process.
pub(super) fn has_unlisted_memory<'a>(memory: Option<Memory>, users: impl IntoIterator<Item = &'a Users>) -> bool {
    let listed: Option<u64> =
        users.into_iter().flat_map(|users| users.processes.iter().flatten()).map(|p| p.memory_bytes).sum();
    memory.zip(listed).is_some_and(|(memory, listed)| memory.used_bytes > listed + OVERHEAD_BYTES)
}

/// The slice's workloads, in an order that does not depend on the driver's.
pub(super) fn gather(users: &Users) -> Vec<Occupant> {
    let mut processes: Vec<&Process> = users.processes.iter().flatten().filter(|p| !is_mps_server(p)).collect();
    processes.sort_by_key(|process| process.id);
    // Some drivers show clients in the compute list alone. Beside a server they cannot be told from
    // other processes, and a client must never be weighed by its utilisation samples.
    let all_are_clients = has_mps_server(users) && !processes.iter().any(|process| process.in_mps_list);

    let mut occupants = Vec::new();
    for claim in &users.claims {
        let occupant = find_or_add(&mut occupants, &claim.owner);
        let (compute, memory) = occupant.declared.unwrap_or_default();
        occupant.declared = Some((compute + claim.compute, memory + claim.memory));
    }
    for process in processes {
        let occupant = find_or_add(&mut occupants, &process.owner);
        occupant.processes.push(process.id);
        occupant.memory_bytes = sum_known(occupant.memory_bytes, process.memory_bytes);
        occupant.sampled_activity = sum_known(occupant.sampled_activity, process.sampled_activity);
        occupant.under_mps |= process.in_mps_list || all_are_clients;
    }
    for occupant in &mut occupants {
        if occupant.processes.is_empty() {
            occupant.under_mps = has_mps_server(users);
            occupant.memory_bytes = users.processes.as_ref().map(|_| 0);
        }
        if occupant.under_mps {
            occupant.sampled_activity = None;
        }
    }
    occupants
}

fn find_or_add<'a>(occupants: &'a mut Vec<Occupant>, owner: &Arc<Owner>) -> &'a mut Occupant {
    let same = |occupant: &Occupant| {
        (occupant.owner.workload.kind, &occupant.owner.workload.id) == (owner.workload.kind, &owner.workload.id)
    };
    let index = occupants.iter().position(same).unwrap_or_else(|| {
        occupants.push(Occupant::new(owner.clone(), false));
        occupants.len() - 1
    });
    &mut occupants[index]
}

fn sum_known<T: std::ops::Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).reduce(|a, b| a + b)
}
