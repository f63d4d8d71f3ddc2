//! Reads the grants of HAMi, and of Volcano's vGPU, which grew out of it.
//!
//! Each scheduler writes a container's GPUs into an annotation of the pod: `UUID,TYPE,MEMORY,PERCENT` for each GPU,
//! with `:` after a GPU and `;` between containers.

use std::collections::BTreeMap;

use gpuledger_node::input::view::{Amount, DeviceName, MemoryAmount, Target};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::collect::kubernetes::pod::{ApiPod, ContainerSpec, MAX_GPUS};
use crate::collect::kubernetes::{device_id, quantity};

/// The scheduler that wrote an annotation.
#[derive(Clone, Copy, PartialEq)]
pub enum Scheduler {
    Hami,
    Volcano,
}

impl Scheduler {
    /// Returns the key of the annotation in which this scheduler writes its assignments.
    pub fn annotation(self) -> &'static str {
        match self {
            Scheduler::Hami => "hami.io/vgpu-devices-allocated",
            Scheduler::Volcano => "volcano.sh/vgpu-ids-new",
        }
    }

    /// Reads a container's limits. An operator can change a resource's domain, so only the end of its name is matched.
    fn limits(self, container: &ContainerSpec) -> Limits {
        let limit = |suffix: &str| {
            let found = container.resources.limits.iter().find(|(name, _)| name.ends_with(suffix));
            found.and_then(|(_, Quantity(amount))| quantity::count(amount)).unwrap_or(0)
        };
        match self {
            Scheduler::Hami => Limits {
                memory: limit("/gpumem"),
                memory_percent: limit("/gpumem-percentage"),
                compute_percent: limit("/gpucores"),
            },
            Scheduler::Volcano => Limits {
                memory: limit("/vgpu-memory"),
                memory_percent: limit("/vgpu-memory-percentage"),
                compute_percent: limit("/vgpu-cores"),
            },
        }
    }
}

/// What a container's resource limits ask of each of its GPUs. A limit that is not set is 0.
struct Limits {
    memory: u64,
    memory_percent: u64,
    compute_percent: u64,
}

/// What the scheduler has assigned of one GPU to one container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub container: String,
    pub target: Target,
    pub amount: Amount,
    /// HAMi names the MIG instance only once it has been made. Anyone can write one for a GPU that has no MIG.
    pub mig_uuid: Option<String>,
}

impl Assignment {
    /// Returns the slice and the amount that are granted.
    ///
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

/// Keeps the assignments that were first read for a pod, since a later change is its owner's edit. Only the UUID of a
/// MIG instance can be added later.
pub fn undo_edits(assignments: &mut Vec<Assignment>, earlier: &[Assignment]) {
    if earlier.iter().any(Assignment::names_a_gpu) {
        let later = std::mem::replace(assignments, earlier.to_vec());
        for (kept, later) in assignments.iter_mut().zip(later) {
            kept.mig_uuid = kept.mig_uuid.take().or(later.mig_uuid);
        }
    }
}

/// An element of the annotation `hami.io/vgpu-mig-allocations`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MigAllocation {
    container_index: usize,
    device_index: usize,
    #[serde(rename = "migUUID", default)]
    mig_uuid: String,
}

/// The part of the annotation for one container that has GPUs.
struct ContainerEntry<'a> {
    /// The entry's position among all the entries, including the empty ones.
    index: usize,
    devices: Vec<&'a str>,
}

/// Reads the scheduler's annotation of a pod. A GPU whose text cannot be parsed becomes an unknown target.
pub fn assignments(pod: &ApiPod, scheduler: Scheduler) -> Vec<Assignment> {
    let Some(annotation) = pod.annotations().get(scheduler.annotation()) else { return Vec::new() };
    let instances: Vec<MigAllocation> = match pod.annotations().get("hami.io/vgpu-mig-allocations") {
        Some(json) if scheduler == Scheduler::Hami => serde_json::from_str(json).unwrap_or_default(),
        _ => Vec::new(),
    };
    let unreadable = || (Target::Unknown(format!("{} cannot be read", scheduler.annotation())), Amount::UNKNOWN);

    let mut assignments = Vec::new();
    for (container, entry) in entries_by_container(pod, annotation) {
        for (device_index, device) in entry.devices.into_iter().enumerate() {
            let mig_uuid = instances
                .iter()
                .find(|instance| instance.container_index == entry.index && instance.device_index == device_index)
                .map(|instance| instance.mig_uuid.clone())
                .filter(|uuid| uuid.starts_with("MIG-") && uuid.len() < 128);
            let (target, amount) = parse_device(device, container, scheduler).unwrap_or_else(unreadable);
            assignments.push(Assignment { container: container.name.clone(), target, amount, mig_uuid });
        }
    }
    assignments
}

/// Pairs each entry of the annotation with its container.
///
/// For a container with no GPU, Volcano writes no entry. HAMi writes an empty one, `,,0,0:` or none, depending on its
/// release. So the entries go in order to the containers that ask for a GPU, and by position only if the two differ in
/// number.
fn entries_by_container<'a>(pod: &'a ApiPod, annotation: &'a str) -> Vec<(&'a ContainerSpec, ContainerEntry<'a>)> {
    let texts: Vec<&str> = annotation.split_terminator(';').collect();
    let mut entries = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let devices = text.split(':').filter(|device| !device.is_empty() && !device.starts_with(','));
        let devices: Vec<&str> = devices.take(MAX_GPUS).collect();
        if !devices.is_empty() {
            entries.push(ContainerEntry { index, devices });
        }
    }

    // Init containers come first, in the releases that have entries for them.
    let all: Vec<&ContainerSpec> = pod.spec.init_containers.iter().chain(&pod.spec.containers).collect();
    let regular = &all[pod.spec.init_containers.len()..];
    for containers in [&all[..], regular] {
        let asking: Vec<_> = containers.iter().copied().filter(|container| asks_for_gpu(container)).collect();
        if asking.len() == entries.len() {
            return asking.into_iter().zip(entries).collect();
        }
    }

    let containers = if texts.len() > regular.len() { &all[..] } else { regular };
    entries.into_iter().filter_map(|entry| Some((*containers.get(entry.index)?, entry))).collect()
}

fn asks_for_gpu(container: &ContainerSpec) -> bool {
    let mut limits = container.resources.limits.iter();
    limits.any(|(name, Quantity(amount))| device_id::is_gpu_resource(name) && quantity::count(amount) != Some(0))
}

/// Parses `UUID,TYPE,MEMORY,PERCENT`. The pod's owner can edit the annotation but not the container's limits, so the
/// amount is never less than those.
fn parse_device(device: &str, container: &ContainerSpec, scheduler: Scheduler) -> Option<(Target, Amount)> {
    let [id, _, memory, percent, ..] = device.split(',').collect::<Vec<_>>()[..] else { return None };
    if let Some(instance) = dynamic_mig_instance(id) {
        return Some((instance, Amount::WHOLE));
    }

    let limits = scheduler.limits(container);
    let ratio = |percent: u64| percent.min(100) as f64 / 100.0;
    let booked = memory.parse::<u64>().ok()?;
    // Given both limits, HAMi goes by the size and Volcano by the percentage.
    let memory = if limits.memory_percent > 0 && (limits.memory == 0 || scheduler == Scheduler::Volcano) {
        MemoryAmount::Ratio(ratio(limits.memory_percent))
    } else if limits.memory > 0 {
        MemoryAmount::Mib(booked.max(limits.memory))
    } else if booked == 0 && scheduler == Scheduler::Hami {
        // HAMi books some memory for every pod, and all of it by default, so this zero is the owner's edit.
        MemoryAmount::Ratio(1.0)
    } else {
        MemoryAmount::FilledInMib(booked)
    };
    let compute = ratio(percent.parse::<u64>().ok()?.max(limits.compute_percent));
    Some((Target::from_uuid(id)?, Amount { compute, memory }))
}

/// Parses `GPU-<uuid>[TEMPLATE-POSITION]`. Both device plugins give the container the MIG device with that index.
fn dynamic_mig_instance(id: &str) -> Option<Target> {
    let (uuid, suffix) = id.strip_suffix(']')?.split_once('[')?;
    let (_template, position) = suffix.rsplit_once('-')?;
    Some(Target::MigIndex { device: DeviceName::from_uuid(uuid)?, index: position.parse().ok()? })
}
