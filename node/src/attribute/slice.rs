//! Divides one slice among the workloads on it, by their weights.

use gpuledger_model::config::SharedWeight;
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::record::{Basis, Holder, Sharing, Slice};
use gpuledger_model::workload::{Attribute, WorkloadKind};

use super::occupant::{self, Occupant};
use super::{MemoryEvidence, Share, fixed_point};
use crate::input::reading::SliceUsers;

/// What is known about a slice apart from its users.
pub(super) struct Context {
    pub slice: Slice,
    pub capacity_bytes: Option<u64>,
    pub busy: Option<f64>,
    pub memory: MemoryEvidence,
    pub shared_weight: SharedWeight,
}

/// Returns a share for each workload, and one for whatever part of the slice they leave.
pub(super) fn divide(context: &Context, users: &SliceUsers) -> Vec<Share> {
    let occupants = occupant::gather(users, context.busy, context.memory);
    let may_lack_processes = occupant::may_lack_processes(users, context.memory);
    let mut weights = weigh(context, &occupants);
    let claimed = occupants.iter().any(|occupant| occupant.declared.is_some());
    // Where a scheduler hands out fractions, the part that nobody holds has a weight too. Otherwise the workloads fill the slice.
    if claimed || users.in_fractions || occupants.is_empty() {
        weights.push(fixed_point(1.0).saturating_sub(weights.iter().sum()));
    }
    let parts = apportion(context.slice.weight.0, &weights);

    // A fraction stays one, and keeps its price, while it has the slice to itself.
    let declares_fraction =
        occupants.iter().filter_map(declared).any(|ratio| context.slice.weight.scaled(ratio) < context.slice.weight);
    let is_fraction = (users.in_fractions && !claimed) || declares_fraction;
    let alone = occupants.len() == 1 && !is_fraction;
    let all_sampled = occupants.iter().all(|occupant| occupant.recent_activity.is_some());
    let mut shares = Vec::with_capacity(parts.len());
    for (occupant, &parts) in occupants.into_iter().zip(&parts) {
        let sharing = sharing_mode(&occupant, &context.slice, alone);
        let as_declared = declared(&occupant).is_some_and(|ratio| context.slice.weight.scaled(ratio).0 == parts);
        let basis = if is_uncertain(&occupant, may_lack_processes) {
            Basis::Estimated
        } else if alone || as_declared {
            Basis::Measured
        } else if all_sampled {
            Basis::Sampled
        } else {
            Basis::Estimated
        };
        // A pod that is known only by its name cannot be told from a later one of that name.
        let workload = &occupant.owner.workload;
        let distinct = workload.kind != WorkloadKind::Pod || workload.get(Attribute::PodUid).is_some();
        let memory_share = memory_share(&occupant, context.capacity_bytes, context.memory);
        shares.push(Share {
            memory_bytes: occupant.memory_bytes,
            memory_share,
            processes: occupant.processes,
            claimed: occupant.confirmed && distinct,
            declared: occupant.declared,
            unclaimed: occupant.unclaimed,
            capacity_bytes: context.capacity_bytes,
            sampled_activity: occupant.sampled_activity,
            ..Share::new(Holder::Workload(occupant.owner, sharing), context.slice.clone(), Parts(parts), basis)
        });
    }
    if let Some(&rest) = parts.get(shares.len()).filter(|&&rest| rest > 0) {
        // Without the lists of processes and of claims nobody can say that the rest was free.
        let holder = if may_lack_processes || users.claims_unknown { Holder::Unobserved } else { Holder::Idle };
        shares.push(Share::unheld(holder, context.slice.clone(), Parts(rest)));
    }
    shares
}

fn sharing_mode(occupant: &Occupant, slice: &Slice, alone: bool) -> Sharing {
    // What a workload does within a whole slice that it was granted does not change its price.
    let was_granted_all = alone && occupant.declared.is_some();
    if occupant.under_mps && !was_granted_all {
        Sharing::Mps
    } else if !alone {
        Sharing::TimeSlice
    } else if slice.id.is_empty() {
        Sharing::Exclusive
    } else {
        Sharing::Mig
    }
}

/// Returns whether the occupant may not be there at all, or may have neighbours that nobody can see.
fn is_uncertain(occupant: &Occupant, may_lack_processes: bool) -> bool {
    let is_unconfirmed_claim = occupant.declared.is_some() && !occupant.confirmed && occupant.processes.is_empty();
    is_unconfirmed_claim || occupant.inferred || (may_lack_processes && occupant.declared.is_none())
}

/// Returns the larger of the occupant's declared compute and memory.
fn declared(occupant: &Occupant) -> Option<f64> {
    occupant.declared.map(|(compute, memory)| compute.max(memory))
}

fn memory_share(occupant: &Occupant, capacity_bytes: Option<u64>, memory: MemoryEvidence) -> Option<f64> {
    let capacity_bytes = capacity_bytes.filter(|&bytes| bytes > 0 && memory.weighs_processes)?;
    Some(occupant.memory_bytes? as f64 / capacity_bytes as f64)
}

/// Returns each occupant's weight: the largest of what it declared, its share of the memory, and its recent activity.
fn weigh(context: &Context, occupants: &[Occupant]) -> Vec<u64> {
    // Where the capacity is unknown, memory can still rank the workloads if nothing else does.
    let only_memory =
        occupants.iter().all(|occupant| occupant.declared.is_none() && occupant.recent_activity.is_none());
    let capacity = context
        .capacity_bytes
        .or_else(|| only_memory.then(|| occupants.iter().filter_map(|occupant| occupant.memory_bytes).sum()));
    let weight = |occupant: &Occupant| {
        if context.shared_weight == SharedWeight::Declared && declared(occupant) > Some(0.0) {
            return declared(occupant);
        }
        let memory = memory_share(occupant, capacity, context.memory);
        [declared(occupant), memory, occupant.recent_activity].into_iter().flatten().reduce(f64::max)
    };
    // Unknown is not zero: a workload of which nothing is known weighs the mean of its neighbours.
    let known: Vec<f64> = occupants.iter().filter_map(weight).collect();
    let mean = known.iter().sum::<f64>() / known.len().max(1) as f64;
    occupants.iter().map(|occupant| fixed_point(weight(occupant).unwrap_or(mean))).collect()
}
