//! Divides a MIG device into its compute instances.

use gpuledger_model::config::{Meter, MigWeight};
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::record::Slice;

use super::{MemoryEvidence, Share, activity, fixed_point, slice};
use crate::input::reading::GpuInstance;

/// Returns the shares of all the compute instances. Capacity that none of them covers gets no share here.
pub(super) fn divide(
    compute_slices: u32,
    memory_slices: u32,
    instances: &[GpuInstance],
    settings: &Meter,
) -> Vec<Share> {
    let instance_weight = |instance: &GpuInstance| {
        let compute = f64::from(instance.compute_slices) / f64::from(compute_slices);
        let memory = instance.memory_slices.map_or(compute, |slices| f64::from(slices) / f64::from(memory_slices));
        match settings.mig_weight {
            MigWeight::Compute => compute,
            MigWeight::Memory => memory,
            MigWeight::Larger => compute.max(memory),
        }
    };
    // One weight for each compute instance, then one for the part of its GPU instance that none covers.
    let mut weights = Vec::new();
    for instance in instances {
        let mut slices: Vec<u32> = instance.compute_instances.iter().map(|compute| compute.compute_slices).collect();
        slices.push(instance.compute_slices.saturating_sub(slices.iter().sum()));
        let per_slice = instance_weight(instance) / f64::from(instance.compute_slices);
        weights.extend(slices.into_iter().map(|slices| fixed_point(per_slice * f64::from(slices))));
    }
    weights.push(fixed_point(1.0).saturating_sub(weights.iter().sum()));
    let mut parts = apportion(Parts::DEVICE.0, &weights).into_iter();

    let mut shares = Vec::new();
    for instance in instances {
        let parts: Vec<u64> = parts.by_ref().take(instance.compute_instances.len() + 1).collect();
        shares.extend(divide_instance(instance, &parts, settings));
    }
    shares
}

fn divide_instance(instance: &GpuInstance, parts: &[u64], settings: &Meter) -> Vec<Share> {
    let computes = &instance.compute_instances;
    let memory = MemoryEvidence::new(instance.memory, computes.iter().map(|compute| &compute.users));
    let each_measured = computes.iter().all(|compute| compute.activity.busy.is_some());
    let mut shares = Vec::new();
    for (compute, &parts) in computes.iter().zip(parts) {
        let id = format!("gi{}/ci{}", instance.id, compute.id).into();
        // A sibling's activity says nothing of this compute instance.
        let instance_busy = instance.activity.busy_now().filter(|&busy| computes.len() == 1 || busy == 0.0);
        let context = slice::Context {
            slice: Slice { id, profile: compute.profile.clone(), weight: Parts(parts) },
            capacity_bytes: instance.memory.map(|memory| memory.total_bytes),
            busy: compute.activity.busy.or(instance_busy),
            memory,
            shared_weight: settings.shared_weight,
        };
        let mut slice_shares = slice::divide(&context, &compute.users);
        if each_measured {
            activity::spread(&compute.activity, Parts(parts), &mut slice_shares);
        }
        shares.append(&mut slice_shares);
    }
    if !each_measured {
        activity::spread(&instance.activity, Parts(parts.iter().sum()), &mut shares);
    }
    shares
}
