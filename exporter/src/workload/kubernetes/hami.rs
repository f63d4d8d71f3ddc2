//! HAMi, whose scheduler writes each container's GPUs into the pod's annotations.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::pod::{ApiPod, ContainerSpec, MOST_GPUS, whole_number};
use crate::workload::view::{Amount, MemoryAmount, Target};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Assignment {
    pub container: String,
    pub target: Target,
    pub amount: Amount,
    /// Named only once the instance has been made, and anyone can write it where there is no MIG.
    pub mig_uuid: Option<String>,
}

impl Assignment {
    pub fn grant(&self) -> (Target, Amount) {
        match (self.target.clone(), self.mig_uuid.clone()) {
            (Target::Device(device), Some(uuid)) => (Target::DeviceOrMig { device, uuid }, self.amount),
            (target, _) => (target, self.amount),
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

pub(super) fn assignments(pod: &ApiPod) -> Vec<Assignment> {
    let Some(allocated) = pod.annotations().get("hami.io/vgpu-devices-allocated") else { return Vec::new() };
    let instances = pod.annotations().get("hami.io/vgpu-mig-allocations");
    let instances: Vec<MigAllocation> = instances.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let entries: Vec<&str> = allocated.split_terminator(';').collect();
    // Init containers come first, in the versions that have entries for them.
    let init = if entries.len() > pod.spec.containers.len() { &pod.spec.init_containers[..] } else { &[] };

    let mut assignments = Vec::new();
    for (index, (container, entry)) in init.iter().chain(&pod.spec.containers).zip(entries).enumerate() {
        for (place, device) in entry.split_terminator(':').take(MOST_GPUS).enumerate() {
            let instance = instances.iter().find(|own| (own.container_index, own.device_index) == (index, place));
            let mig_uuid =
                instance.map(|own| own.mig_uuid.clone()).filter(|uuid| uuid.starts_with("MIG-") && uuid.len() < 128);
            let unread = || (Target::Unknown("HAMi's annotation names none".to_owned()), Amount::ratio(0.0));
            let (target, amount) = share(device, container).unwrap_or_else(unread);
            assignments.push(Assignment { container: container.name.clone(), target, amount, mig_uuid });
        }
    }
    assignments
}

/// From `UUID,TYPE,MIB,PERCENT`. The pod's owner can edit that but not the limits, so they are its floor.
fn share(device: &str, container: &ContainerSpec) -> Option<(Target, Amount)> {
    let [uuid, _, mib, percent, ..] = device.split(',').collect::<Vec<_>>()[..] else { return None };
    let limit = |name: &str| container.resources.limits.iter().find(|(key, _)| key.ends_with(name));
    let floor = |name| limit(name).and_then(|(_, quantity)| whole_number(&quantity.0)).unwrap_or(0);
    let (mib, percent) = (mib.parse::<u64>().ok()?.max(floor("/gpumem")), percent.parse::<u64>().ok()?);
    let percent = percent.max(floor("/gpucores")).min(100);
    let memory = match (floor("/gpumem"), floor("/gpumem-percentage")) {
        (0, 0) if percent > 0 => MemoryAmount::FilledInMib(mib),
        (0, of_memory @ 1..) => MemoryAmount::Ratio(of_memory.min(100) as f64 / 100.0),
        _ => MemoryAmount::Mib(mib),
    };
    Some((Target::from_uuid(uuid)?, Amount { compute: percent as f64 / 100.0, memory }))
}
