//! Reads the labels and annotations of KAI Scheduler and Run:ai.
//!
//! A pod with a fraction of a GPU asks the kubelet for no GPU. Instead it shares a group label with a reservation pod,
//! which holds the GPU for it.

use std::collections::BTreeSet;

use gpuledger_node::input::view::{Amount, DeviceName, MemoryAmount, Target};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::collect::kubernetes::pod::{ApiPod, MAX_GPUS};

/// The part of a GPU that a pod asks for in its annotations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fraction {
    pub container: String,
    /// The pod gets this much of the GPU of each of its groups.
    pub amount: Amount,
}

/// Returns the pod's GPU groups. It has one for each GPU that it shares.
pub fn groups(pod: &ApiPod) -> BTreeSet<String> {
    let is_group = |key: &str| key == "runai-gpu-group" || key.starts_with("runai-gpu-group/");
    pod.labels().iter().filter(|(key, _)| is_group(key)).map(|(_, group)| group.clone()).take(MAX_GPUS).collect()
}

/// Returns the fraction that the pod asks for, if it asks for one.
pub fn fraction(pod: &ApiPod) -> Option<Fraction> {
    let annotation = |key| pod.annotations().get(key).map(|value| value.trim());
    let ratio = annotation("gpu-fraction").map(parse_ratio);
    let size = annotation("gpu-memory");
    if ratio.is_none() && size.is_none() {
        return None;
    }

    let memory = match (ratio, size.and_then(|text| text.parse().ok())) {
        (Some(ratio), _) if ratio > 0.0 => MemoryAmount::Ratio(ratio),
        (_, Some(mib)) => MemoryAmount::Mib(mib),
        // A size that cannot be read is still a claim, which then weighs what it is seen to use.
        _ => MemoryAmount::Ratio(0.0),
    };

    let container_name = annotation("gpu-fraction-container-name");
    let mut containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let named = containers.find(|container| Some(container.name.as_str()) == container_name);
    let container = named.or(pod.spec.containers.first())?;
    Some(Fraction { container: container.name.clone(), amount: Amount { compute: 0.0, memory } })
}

/// KAI accepts any number that Go does, including hexadecimal ones. A fraction that KAI accepted and that cannot be
/// read here counts as the whole GPU, since it would otherwise hold a GPU for free.
fn parse_ratio(text: &str) -> f64 {
    let number = text.parse().ok().or_else(|| hexf_parse::parse_hexf64(&text.to_ascii_lowercase(), true).ok());
    number.filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or(1.0)
}

/// Returns the GPU that a reservation pod says it has. Despite the annotation's name, it nearly always holds a UUID.
pub fn reserved_gpu(pod: &ApiPod) -> Option<Target> {
    let name = pod.annotations().get("run.ai/reserve_for_gpu_index")?.trim();
    Target::from_uuid(name).or_else(|| Some(Target::Device(DeviceName::Index(name.parse().ok()?))))
}

/// Returns the queue that the pod's labels name. The queue of its PodGroup overrides this, once that has been read.
pub fn queue(pod: &ApiPod) -> Option<&String> {
    let labels = pod.labels();
    // `project` is a common label, so it names a queue only on a pod that this scheduler has put in a PodGroup.
    let project = if pod_group(pod).is_some() { labels.get("project") } else { None };
    labels.get("kai.scheduler/queue").or(labels.get("runai/queue")).or(project)
}

/// Returns the name of the pod's PodGroup. The name goes into a URL's path, so it must be a valid object name.
pub fn pod_group(pod: &ApiPod) -> Option<&String> {
    let is_valid = |name: &&String| {
        name.len() <= 253
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    pod.annotations().get("pod-group-name").filter(is_valid)
}
