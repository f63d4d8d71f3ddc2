//! Dynamic resource allocation. The kubelet names a device within a pool, and NVIDIA's driver says in
//! its ResourceSlices which GPU that is.

use std::collections::BTreeMap;

use kube::core::{NotUsed, Object};
use serde::Deserialize;

use crate::workload::view::{DeviceName, Target};

pub(super) const DRIVER: &str = "gpu.nvidia.com";
/// Of `resource.k8s.io`, in the order to try.
pub(super) const VERSIONS: &[&str] = &["v1", "v1beta2", "v1beta1"];

pub(super) type ApiSlice = Object<Spec, NotUsed>;

/// By `POOL/DEVICE`.
pub(super) type Devices = BTreeMap<String, Target>;

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Spec {
    pool: Pool,
    devices: Option<Vec<Device>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Pool {
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Device {
    name: String,
    attributes: BTreeMap<String, Value>,
    /// Where `v1beta1` has the attributes.
    basic: Option<Box<Device>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Value {
    string: Option<String>,
}

pub(super) fn devices(slice: &ApiSlice) -> Devices {
    let named = |device: &Device| {
        Some((
            format!("{}/{}", slice.spec.pool.name, device.name),
            target(&device.name, device.basic.as_deref().unwrap_or(device))?,
        ))
    };
    slice.spec.devices.iter().flatten().filter_map(named).collect()
}

fn target(name: &str, device: &Device) -> Option<Target> {
    // A name may have its domain in front.
    let get = |name: &str| {
        let mut named = device.attributes.iter().filter(|(key, _)| key.rsplit('/').next() == Some(name));
        named.find_map(|(_, value)| value.string.as_deref())
    };
    let by_address = || Some(Target::Device(DeviceName::Pci(crate::pci::address(get("pciBusID")?)?)));
    let by_uuid = || Target::from_uuid(get("uuid")?);
    match get("parentUUID") {
        // An instance that is made on demand has no UUID in the slice.
        Some(parent) => by_uuid().or_else(|| {
            Some(Target::Profile {
                device: DeviceName::Uuid(parent.to_owned()),
                profile: get("profile")?.to_owned(),
                name: name.to_owned(),
            })
        }),
        None if get("type") == Some("vfio") => by_address(),
        None => by_uuid().or_else(by_address),
    }
}
