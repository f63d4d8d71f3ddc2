//! HAMi, and Volcano's vGPU, which grew out of it. Each scheduler writes a container's GPUs into an annotation of the
//! pod: `UUID,TYPE,MEMORY,PERCENT` for each GPU, with `:` after a GPU and `;` between containers.

use std::collections::BTreeMap;

use gpuledger_node::input::view::{Amount, DeviceName, MemoryAmount, Target};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::pod::{ApiPod, ContainerSpec, MOST_GPUS};
use super::{device_id, quantity};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheduler {
    Hami,
    Volcano,
}

impl Scheduler {
    pub fn annotation(self) -> &'static str {
        match self {
            Scheduler::Hami => "hami.io/vgpu-devices-allocated",
            Scheduler::Volcano => "volcano.sh/vgpu-ids-new",
        }
    }

    /// How the names of a container's limits end: for memory, for a percentage of memory, and for compute.
    fn limit_names(self) -> [&'static str; 3] {
        match self {
            Scheduler::Hami => ["/gpumem", "/gpumem-percentage", "/gpucores"],
            Scheduler::Volcano => ["/vgpu-memory", "/vgpu-memory-percentage", "/vgpu-cores"],
        }
    }
}

/// One GPU of one container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Assignment {
    pub container: String,
    pub target: Target,
    pub amount: Amount,
    /// Named only once the instance has been made, and anyone can write it where there is no MIG.
    pub mig_uuid: Option<String>,
}

impl Assignment {
    /// Volcano counts memory in units that its operator chooses. `memory_units` is how many each GPU has, by UUID.
    pub fn grant(&self, memory_units: &BTreeMap<String, u64>) -> (Target, Amount) {
        let mut amount = self.amount;
        if let Target::Device(DeviceName::Uuid(uuid)) = &self.target
            && let MemoryAmount::Mib(units) | MemoryAmount::FilledInMib(units) = amount.memory
            && let Some(&total) = memory_units.get(uuid)
            && (1..=total).contains(&units)
        {
            amount.memory = MemoryAmount::Ratio(units as f64 / total as f64);
        }
        match (self.target.clone(), self.mig_uuid.clone()) {
            (Target::Device(device), Some(uuid)) => (Target::DeviceOrMig { device, uuid }, amount),
            (target, _) => (target, amount),
        }
    }

    fn names_a_gpu(&self) -> bool {
        match &self.target {
            Target::Device(DeviceName::Uuid(id)) => DeviceName::from_uuid(id).is_some(),
            target => !matches!(target, Target::Unknown(_)),
        }
    }
}

/// Keeps what was first read of a pod's GPUs, since a later change is its owner's edit.
pub(super) fn undo_edits(assignments: &mut Vec<Assignment>, earlier: &[Assignment]) {
    if earlier.iter().any(Assignment::names_a_gpu) {
        let later = std::mem::replace(assignments, earlier.to_vec());
        for (kept, later) in assignments.iter_mut().zip(later) {
            kept.mig_uuid = kept.mig_uuid.take().or(later.mig_uuid);
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MigAllocation {
    container_index: usize,
    device_index: usize,
    #[serde(rename = "migUUID", default)]
    mig_uuid: String,
}

/// The part of the annotation for one container that has GPUs.
struct Entry<'a> {
    /// Among all the entries, also the empty ones.
    index: usize,
    devices: Vec<&'a str>,
}

pub(super) fn assignments(pod: &ApiPod, scheduler: Scheduler) -> Vec<Assignment> {
    let Some(annotation) = pod.annotations().get(scheduler.annotation()) else { return Vec::new() };
    let instances = pod.annotations().get("hami.io/vgpu-mig-allocations").filter(|_| scheduler == Scheduler::Hami);
    let instances: Vec<MigAllocation> = instances.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();

    let mut assignments = Vec::new();
    for (container, entry) in entries_by_container(pod, annotation) {
        for (place, device) in entry.devices.into_iter().enumerate() {
            let is_this = |found: &&MigAllocation| (found.container_index, found.device_index) == (entry.index, place);
            let mig_uuid = instances.iter().find(is_this).map(|instance| instance.mig_uuid.clone());
            let mig_uuid = mig_uuid.filter(|uuid| uuid.starts_with("MIG-") && uuid.len() < 128);
            let unread = || (Target::Unknown(format!("{} cannot be read", scheduler.annotation())), Amount::UNKNOWN);
            let (target, amount) = share(device, container, scheduler).unwrap_or_else(unread);
            assignments.push(Assignment { container: container.name.clone(), target, amount, mig_uuid });
        }
    }
    assignments
}

/// For a container with no GPU, Volcano writes no entry, and HAMi an empty one, `,,0,0:` or none, by its release.
/// So the entries go in order to the containers that ask for a GPU, and by position only if those cannot be told.
fn entries_by_container<'a>(pod: &'a ApiPod, annotation: &'a str) -> Vec<(&'a ContainerSpec, Entry<'a>)> {
    let texts: Vec<&str> = annotation.split_terminator(';').collect();
    let entry = |(index, text): (usize, &&'a str)| {
        let devices = text.split(':').filter(|device| !device.is_empty() && !device.starts_with(','));
        Entry { index, devices: devices.take(MOST_GPUS).collect() }
    };
    let entries: Vec<Entry> = texts.iter().enumerate().map(entry).filter(|entry| !entry.devices.is_empty()).collect();

    // Init containers come first, in the releases that have entries for them.
    let all: Vec<&ContainerSpec> = pod.spec.init_containers.iter().chain(&pod.spec.containers).collect();
    let regular = &all[pod.spec.init_containers.len()..];
    for containers in [&all[..], regular] {
        let asks = |container: &&ContainerSpec| {
            let mut limits = container.resources.limits.iter();
            limits.any(|(name, amount)| device_id::is_gpu_resource(name) && quantity::count(&amount.0) != Some(0))
        };
        let asking: Vec<&ContainerSpec> = containers.iter().copied().filter(asks).collect();
        if asking.len() == entries.len() {
            return asking.into_iter().zip(entries).collect();
        }
    }
    let containers = if texts.len() > regular.len() { &all[..] } else { regular };
    entries.into_iter().filter_map(|entry| Some((*containers.get(entry.index)?, entry))).collect()
}

/// The pod's owner can edit the annotation but not the limits, so they are its floor.
fn share(device: &str, container: &ContainerSpec, scheduler: Scheduler) -> Option<(Target, Amount)> {
    let [id, _, memory, percent, ..] = device.split(',').collect::<Vec<_>>()[..] else { return None };
    if let Some(instance) = dynamic_mig_instance(id) {
        return Some((instance, Amount::WHOLE));
    }
    let [memory_limit, percentage_limit, compute_limit] = scheduler.limit_names().map(|suffix| {
        let limit = container.resources.limits.iter().find(|(name, _)| name.ends_with(suffix));
        limit.and_then(|(_, amount)| quantity::count(&amount.0)).unwrap_or(0)
    });
    let ratio = |percent: u64| percent.min(100) as f64 / 100.0;
    let booked = memory.parse::<u64>().ok()?;
    // Given both limits, HAMi goes by the size and Volcano by the percentage.
    let memory = if percentage_limit > 0 && (memory_limit == 0 || scheduler == Scheduler::Volcano) {
        MemoryAmount::Ratio(ratio(percentage_limit))
    } else if memory_limit > 0 {
        MemoryAmount::Mib(booked.max(memory_limit))
    } else if booked == 0 && scheduler == Scheduler::Hami {
        // HAMi books some memory for every pod, and all of it by default, so this zero is the owner's edit.
        MemoryAmount::Ratio(1.0)
    } else {
        MemoryAmount::FilledInMib(booked)
    };
    let compute = ratio(percent.parse::<u64>().ok()?.max(compute_limit));
    Some((Target::from_uuid(id)?, Amount { compute, memory }))
}

/// From `GPU-<uuid>[TEMPLATE-POSITION]`. Both device plugins give the container the MIG device with that index.
fn dynamic_mig_instance(id: &str) -> Option<Target> {
    let (uuid, place) = id.strip_suffix(']')?.split_once('[')?;
    let (_template, position) = place.rsplit_once('-')?;
    Some(Target::MigIndex { device: DeviceName::from_uuid(uuid)?, index: position.parse().ok()? })
}
