//! Parses the device ids that the kubelet reports. Each device plugin has its own way to spell a GPU, a MIG instance or
//! a part of one.

use gpuledger_model::config::Passthrough;
use gpuledger_node::input::view::{DeviceName, Target};

use crate::collect::pci;

/// What a device plugin's id stands for.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum DeviceId {
    Whole(Target),
    /// One of the replicas into which time-slicing or MPS divides the target.
    Replica(Target),
    /// HAMi's and Volcano's ids are tokens: the scheduler picks the GPU, and names it in an annotation.
    Token(Token),
    /// It stands for a GPU or for some part of one, in a spelling that is not known here.
    Unknown,
}

/// What one token counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token {
    /// `GPU-<uuid>-N`: a share of one GPU.
    Share,
    /// Volcano's `GPU-<uuid>-memory-N`: one MiB, or as many as its `gpuMemoryFactor`.
    Memory,
    /// Volcano's `GPU-<uuid>-core-N`: one percent of the compute.
    Core,
}

/// Parses an id of the extended resource `resource`. Returns `None` for a device that is not a GPU.
pub(super) fn parse(resource: &str, id: &str, passthrough: &Passthrough) -> Option<DeviceId> {
    if let Some((_, token)) = parse_token(id) {
        return Some(DeviceId::Token(token));
    }
    if let Some(target) = replica_base(id).and_then(parse_slice) {
        return Some(DeviceId::Replica(target));
    }
    if let Some(target) = parse_slice(id) {
        return Some(DeviceId::Whole(target));
    }

    // Network cards have numbers for ids too, so a number counts only in a resource that is known for GPUs.
    let is_passed_through = || passthrough.resources.iter().any(|glob| glob.matches(resource));
    if let Ok(group) = id.parse()
        && is_passed_through()
    {
        return Some(DeviceId::Whole(Target::Device(DeviceName::IommuGroup(group))));
    }
    if let Some(address) = pci::address(id) {
        return Some(DeviceId::Whole(Target::Device(DeviceName::Pci(address))));
    }

    let is_gpu =
        id.starts_with("GPU-") || id.starts_with("MIG-") || is_certainly_gpu_resource(resource) || is_passed_through();
    is_gpu.then_some(DeviceId::Unknown)
}

/// A stricter test than [`is_gpu_resource`], for a resource whose ids are not understood. Networks and RDMA devices
/// often have "gpu" in their names too.
fn is_certainly_gpu_resource(resource: &str) -> bool {
    const DOMAINS: [&str; 5] = ["nvidia.com", "volcano.sh", "hami.io", "aliyun.com", "tencent.com"];
    let Some((domain, name)) = resource.split_once('/') else { return false };
    is_gpu_resource(resource) && (name == "gpu" || DOMAINS.contains(&domain) && !name.contains("rdma"))
}

/// Whether a resource's name suggests that it hands out NVIDIA's GPUs, or parts of them.
pub(super) fn is_gpu_resource(resource: &str) -> bool {
    let Some((domain, name)) = resource.split_once('/') else { return false };
    let is_other_vendor = ["amd.com", "intel.com"].iter().any(|vendor| domain.ends_with(vendor));
    !is_other_vendor && (name.contains("gpu") || name.contains("cuda") || name.starts_with("mig-"))
}

/// Splits a token's id into a GPU's UUID and the kind of token. That GPU added the token to the node's capacity, and
/// need not be the GPU that the token's holder was given.
pub(super) fn parse_token(id: &str) -> Option<(&str, Token)> {
    let (uuid, suffix) = id.split_at_checked("GPU-".len() + uuid::fmt::Hyphenated::LENGTH)?;
    let (kind, number) = suffix.rsplit_once('-')?;
    let token = match kind {
        "" => Token::Share,
        "-memory" => Token::Memory,
        "-core" => Token::Core,
        _ => return None,
    };
    (uuid.starts_with("GPU-") && number.parse::<u32>().is_ok()).then_some((uuid, token))
}

/// Returns the id of the device that `id` is a replica of, or `None` if `id` is not a replica.
pub(super) fn replica_base(id: &str) -> Option<&str> {
    let (base, number) = id.rsplit_once("::").or_else(|| id.rsplit_once("/vgpu"))?;
    number.parse::<u32>().is_ok().then_some(base)
}

/// Parses a UUID, or GKE's `nvidia0` and `nvidia0/gi2`.
fn parse_slice(id: &str) -> Option<Target> {
    let Some(numbers) = id.strip_prefix("nvidia") else { return Target::from_uuid(id) };
    Some(match numbers.split_once("/gi") {
        None => Target::Device(DeviceName::Minor(numbers.parse().ok()?)),
        Some((minor, gpu_instance)) => Target::Instance {
            device: DeviceName::Minor(minor.parse().ok()?),
            gpu_instance: gpu_instance.parse().ok()?,
            compute_instance: None,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::DeviceId::{Replica, Unknown, Whole};
    use super::*;

    #[test]
    fn every_spelling_names_its_slice_and_other_devices_name_none() {
        const UUID: &str = "GPU-0a1b2c3d-1111-4222-8333-123456789012";
        let gpu = || DeviceName::Uuid(UUID.into());
        let mig = || Target::Mig("MIG-77".into());
        let instance = |device, compute_instance| Target::Instance { device, gpu_instance: 2, compute_instance };
        for (resource, id, expected) in [
            ("nvidia.com/gpu", UUID.to_owned(), Some(Whole(Target::Device(gpu())))),
            ("example.com/renamed", format!("{UUID}::3"), Some(Replica(Target::Device(gpu())))),
            ("nvidia.com/mig-1g.10gb", "MIG-77".into(), Some(Whole(mig()))),
            ("nvidia.com/gpu.shared", "MIG-77::0".into(), Some(Replica(mig()))),
            ("nvidia.com/gpu", format!("MIG-{UUID}/2/1"), Some(Whole(instance(gpu(), Some(1))))),
            ("nvidia.com/gpu", format!("MIG-{UUID}/2/1::4"), Some(Replica(instance(gpu(), Some(1))))),
            ("nvidia.com/gpu", "nvidia10".into(), Some(Whole(Target::Device(DeviceName::Minor(10))))),
            ("nvidia.com/gpu", "nvidia0/vgpu1".into(), Some(Replica(Target::Device(DeviceName::Minor(0))))),
            ("nvidia.com/gpu", "nvidia1/gi2".into(), Some(Whole(instance(DeviceName::Minor(1), None)))),
            ("nvidia.com/gpu", "nvidia1/gi2/vgpu7".into(), Some(Replica(instance(DeviceName::Minor(1), None)))),
            ("nvidia.com/gpu", format!("{UUID}-9"), Some(DeviceId::Token(Token::Share))),
            ("volcano.sh/vgpu-memory", format!("{UUID}-memory-81558"), Some(DeviceId::Token(Token::Memory))),
            ("volcano.sh/vgpu-cores", format!("{UUID}-core-0"), Some(DeviceId::Token(Token::Core))),
            ("aliyun.com/gpu-mem", format!("{UUID}-_-3"), Some(Unknown)),
            ("example.com/part", format!("{UUID}::half"), Some(Unknown)),
            ("example.com/part", format!("{UUID}-0::1"), Some(Unknown)),
            ("example.com/part", format!("{}-2", UUID.replace("GPU", "MIG")), Some(Unknown)),
            ("volcano.sh/gpu-memory", "0-1023".into(), Some(Unknown)),
            ("nvidia.com/gpu", "3".into(), Some(Unknown)),
            ("nvidia.com/GRID_T4-1Q", UUID.replace("GPU-", ""), Some(Unknown)),
            ("amd.com/gpu", "amdgpu_xcp_1".into(), None),
            ("a.io/b", "0000:3B:00.0".into(), Some(Whole(Target::Device(DeviceName::Pci("0000:3b:00.0".into()))))),
            ("nvidia.com/GH100_H100", "41".into(), Some(Whole(Target::Device(DeviceName::IommuGroup(41))))),
            ("nvidia.com/rdma_shared", "41".into(), None),
            ("nvidia.com/gpu", "nvidiactl".into(), Some(Unknown)),
            ("rdma/gpu_rdma_a", "0".into(), None),
            ("networking.gke.io.networks/gpu-net1", "net1".into(), None),
            ("example.com/gpu", "card7".into(), Some(Unknown)),
            ("devices.kubevirt.io/kvm", "kvm7".into(), None),
        ] {
            assert_eq!(parse(resource, &id, &Passthrough::default()), expected, "{id}");
        }
    }
}
