//! HAMi, whose scheduler writes each container's GPUs into the pod's annotations.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::pod::{ApiPod, ContainerSpec};
use crate::workload::view::{Amount, MemoryAmount, Target};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Assignment {
    pub container: String,
    pub target: Target,
    pub amount: Amount,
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
        for (place, device) in entry.split_terminator(':').enumerate() {
            let instance = instances.iter().find(|own| (own.container_index, own.device_index) == (index, place));
            let (target, amount) = match instance {
                Some(instance) => Target::from_uuid(&instance.mig_uuid).zip(Some(Amount::WHOLE)),
                None => share(device, container),
            }
            .unwrap_or_else(|| (Target::Unknown("HAMi's annotation names none".to_owned()), Amount::ratio(0.0)));
            assignments.push(Assignment { container: container.name.clone(), target, amount });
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
    let asked_for_memory = percent == 0 || limit("/gpumem").or(limit("/gpumem-percentage")).is_some();
    let memory = if asked_for_memory { MemoryAmount::Mib(mib) } else { MemoryAmount::FilledInMib(mib) };
    Some((Target::from_uuid(uuid)?, Amount { compute: percent as f64 / 100.0, memory }))
}

/// The API server writes 8000 as `8k`.
fn whole_number(quantity: &str) -> Option<u64> {
    let (digits, factor) = quantity.strip_suffix('k').map_or((quantity, 1), |digits| (digits, 1_000));
    digits.parse::<u64>().ok()?.checked_mul(factor)
}
