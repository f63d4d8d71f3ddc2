//! KAI Scheduler and Run:ai. A pod with a fraction asks the kubelet for no GPU: it shares a group label
//! with a reservation pod, which holds the GPU for it.

use std::collections::BTreeSet;

use gpuledger_node::input::view::{Amount, DeviceName, MemoryAmount, Target};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::pod::{ApiPod, MOST_GPUS};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fraction {
    pub container: String,
    /// Of each group's GPU.
    pub amount: Amount,
}

/// One for each GPU.
pub(super) fn groups(pod: &ApiPod) -> BTreeSet<String> {
    let is_group = |key: &str| key == "runai-gpu-group" || key.starts_with("runai-gpu-group/");
    pod.labels().iter().filter(|(key, _)| is_group(key)).map(|(_, group)| group.clone()).take(MOST_GPUS).collect()
}

pub(super) fn fraction(pod: &ApiPod) -> Option<Fraction> {
    let annotation = |key| pod.annotations().get(key).map(|value| value.trim());
    let ratio = annotation("gpu-fraction").map(ratio);
    let mib = annotation("gpu-memory").map(|text| text.parse().ok());
    if ratio.is_none() && mib.is_none() {
        return None;
    }
    // A size that cannot be read is still a claim, which then weighs what it is seen to use.
    let by_size = mib.flatten().map(MemoryAmount::Mib);
    let memory = ratio.filter(|&ratio| ratio > 0.0).map(MemoryAmount::Ratio).or(by_size);
    let mut all = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let named = all.find(|container| Some(container.name.as_str()) == annotation("gpu-fraction-container-name"));
    Some(Fraction {
        container: named.or(pod.spec.containers.first())?.name.clone(),
        amount: Amount { compute: 0.0, memory: memory.unwrap_or(MemoryAmount::Ratio(0.0)) },
    })
}

/// KAI takes any number that Go does, hexadecimal ones too. One that it took and that cannot be read here must
/// not be a way to hold a GPU for nothing, so that is all of it.
fn ratio(text: &str) -> f64 {
    let number = text.parse().ok().or_else(|| hexf_parse::parse_hexf64(&text.to_ascii_lowercase(), true).ok());
    number.filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or(1.0)
}

/// The GPU that a reservation pod says it has. Whatever the key's name, it is nearly always a UUID.
pub(super) fn reserved(pod: &ApiPod) -> Option<Target> {
    let name = pod.annotations().get("run.ai/reserve_for_gpu_index")?.trim();
    Target::from_uuid(name).or_else(|| Some(Target::Device(DeviceName::Index(name.parse().ok()?))))
}

/// The queue by the pod's own labels. Its PodGroup has the last word.
pub(super) fn queue(pod: &ApiPod) -> Option<&String> {
    let project = pod.labels().get("project").filter(|_| pod_group(pod).is_some());
    pod.labels().get("kai.scheduler/queue").or(pod.labels().get("runai/queue")).or(project)
}

pub(super) fn pod_group(pod: &ApiPod) -> Option<&String> {
    // The name goes into a URL's path.
    let is_name = |name: &&String| {
        name.len() <= 253
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    pod.annotations().get("pod-group-name").filter(is_name)
}
