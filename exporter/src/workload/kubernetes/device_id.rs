//! The spellings of device plugins' ids.

use gpuledger_model::config::Passthrough;

use crate::workload::view::{DeviceName, Target};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum DeviceId {
    Whole(Target),
    /// One of several that time-slicing or MPS makes of the target.
    Replica(Target),
    /// HAMi's ids are tokens: its scheduler picks the GPU, and names it in an annotation.
    Hami,
}

/// `None` for a device that is no GPU.
pub(super) fn parse(resource: &str, id: &str, passthrough: &Passthrough) -> Option<DeviceId> {
    if let Some(base) = replicated(id) {
        return slice(base).map(DeviceId::Replica);
    }
    let is_token = |(uuid, number): (&str, &str)| uuid.len() == "GPU-".len() + 36 && number.parse::<u32>().is_ok();
    if id.starts_with("GPU-") && id.rsplit_once('-').is_some_and(is_token) {
        return Some(DeviceId::Hami);
    }
    // Network cards have numbers for ids too, so a number counts only in a resource that is known for GPUs.
    let group = id.parse().ok().filter(|_| passthrough.resources.iter().any(|glob| glob.matches(resource)));
    let bound = group.map(DeviceName::IommuGroup).or_else(|| crate::pci::address(id).map(DeviceName::Pci));
    slice(id).or(bound.map(Target::Device)).map(DeviceId::Whole)
}

/// The id of what `id` is a replica of, if it is one.
pub(super) fn replicated(id: &str) -> Option<&str> {
    let (base, number) = id.rsplit_once("::").or_else(|| id.rsplit_once("/vgpu"))?;
    number.parse::<u32>().ok().map(|_| base)
}

/// A UUID, or GKE's `nvidia0` and `nvidia0/gi2`.
fn slice(id: &str) -> Option<Target> {
    let Some(numbers) = id.strip_prefix("nvidia") else { return Target::from_uuid(id).filter(|_| !id.contains(':')) };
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
    use super::DeviceId::{Hami, Replica, Whole};
    use super::*;

    #[test]
    fn every_spelling_names_its_slice_and_other_devices_name_none() {
        const UUID: &str = "GPU-0a1b2c3d-1111-4222-8333-123456789012";
        let (gpu, mig) = (|| DeviceName::Uuid(UUID.into()), || Target::Mig("MIG-77".into()));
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
            ("nvidia.com/gpu", format!("{UUID}-9"), Some(Hami)),
            ("a.io/b", "0000:3B:00.0".into(), Some(Whole(Target::Device(DeviceName::Pci("0000:3b:00.0".into()))))),
            ("nvidia.com/GH100_H100", "41".into(), Some(Whole(Target::Device(DeviceName::IommuGroup(41))))),
            ("nvidia.com/rdma_shared", "41".into(), None),
            ("nvidia.com/gpu", "nvidiactl".into(), None),
            ("devices.kubevirt.io/kvm", "kvm7".into(), None),
        ] {
            assert_eq!(parse(resource, &id, &Passthrough::default()), expected, "{id}");
        }
    }
}
