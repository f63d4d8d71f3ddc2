//! Divides one slice among the workloads on it, by their weights.

use gpuledger_model::config::SharedWeight;
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::record::{Basis, Holder, Sharing, Slice};
use gpuledger_model::workload::{Attribute, WorkloadKind};

use super::occupant::{self, Occupant};
use super::{MemoryEvidence, Share, fixed_point};
use crate::input::reading::Users;

pub(super) struct Context {
    pub slice: Slice,
    pub capacity_bytes: Option<u64>,
    pub busy: Option<f64>,
    pub memory: MemoryEvidence,
    pub shared_weight: SharedWeight,
}

pub(super) fn divide(context: &Context, users: &Users) -> Vec<Share> {
    let occupants = occupant::gather(users, context.busy, context.memory);
    let may_lack_processes = occupant::may_lack_processes(users, context.memory);
    let mut weights = weigh(context, &occupants);
    let claimed = occupants.iter().any(|occupant| occupant.declared.is_some());
    if claimed || users.in_fractions || occupants.is_empty() {
        weights.push(fixed_point(1.0).saturating_sub(weights.iter().sum()));
    }
    let parts = apportion(context.slice.weight.0, &weights);

    // A fraction stays one, and keeps its price, while it has the slice to itself.
    let fraction = users.in_fractions && !claimed
        || occupants.iter().filter_map(declared).any(|ratio| context.slice.weight.scaled(ratio) < context.slice.weight);
    let alone = occupants.len() == 1 && !fraction;
    let all_sampled = occupants.iter().all(|occupant| occupant.recent_activity.is_some());
    let mut shares = Vec::with_capacity(parts.len());
    for (occupant, &parts) in occupants.into_iter().zip(&parts) {
        // What a workload does within a whole slice of its own does not change its price.
        let own_slice = alone && occupant.declared.is_some();
        let sharing = match (occupant.under_mps && !own_slice, alone, context.slice.id.is_empty()) {
            (true, ..) => Sharing::Mps,
            (false, false, _) => Sharing::TimeSlice,
            (false, true, true) => Sharing::Exclusive,
            (false, true, false) => Sharing::Mig,
        };
        let as_declared = declared(&occupant).is_some_and(|ratio| context.slice.weight.scaled(ratio).0 == parts);
        let basis = match (alone || as_declared, all_sampled) {
            _ if occupant.declared.is_some() && !occupant.confirmed && occupant.processes.is_empty() => {
                Basis::Estimated
            }
            _ if occupant.inferred || may_lack_processes && occupant.declared.is_none() => Basis::Estimated,
            (true, _) => Basis::Measured,
            (false, true) => Basis::Sampled,
            (false, false) => Basis::Estimated,
        };
        // A pod that is known only by its name cannot be told from a later one of that name.
        let workload = &occupant.owner.workload;
        let distinct = workload.kind != WorkloadKind::Pod || workload.get(Attribute::PodUid).is_some();
        shares.push(Share {
            memory_bytes: occupant.memory_bytes,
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

fn declared(occupant: &Occupant) -> Option<f64> {
    occupant.declared.map(|(compute, memory)| compute.max(memory))
}

fn weigh(context: &Context, occupants: &[Occupant]) -> Vec<u64> {
    // Where the capacity is unknown, memory can still rank the workloads if nothing else does.
    let only_memory = occupants.iter().all(|o| o.declared.is_none() && o.recent_activity.is_none());
    let capacity = context
        .capacity_bytes
        .or_else(|| only_memory.then(|| occupants.iter().filter_map(|o| o.memory_bytes).sum()))
        .filter(|&bytes| bytes > 0 && context.memory.weighs_processes);
    let weight = |occupant: &Occupant| {
        if context.shared_weight == SharedWeight::Declared && declared(occupant) > Some(0.0) {
            return declared(occupant);
        }
        let memory = occupant.memory_bytes.zip(capacity).map(|(bytes, capacity)| bytes as f64 / capacity as f64);
        [declared(occupant), memory, occupant.recent_activity].into_iter().flatten().reduce(f64::max)
    };
    // Unknown is not zero: a workload of which nothing is known weighs its neighbours' mean.
    let known: Vec<f64> = occupants.iter().filter_map(weight).collect();
    let mean = known.iter().sum::<f64>() / known.len().max(1) as f64;
    occupants.iter().map(|occupant| fixed_point(weight(occupant).unwrap_or(mean))).collect()
}
