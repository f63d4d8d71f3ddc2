//! Dynamic resource allocation. A claim names a device within a pool, and NVIDIA's driver says in
//! its ResourceSlices which GPU that is, and how much of it there is to share.

use std::collections::BTreeMap;

use gpuledger_node::input::view::{Amount, DeviceName, MemoryAmount, Target};
use kube::core::{NotUsed, Object};
use serde::{Deserialize, Serialize};

use super::quantity;

pub(super) const DRIVER: &str = "gpu.nvidia.com";
/// Of `resource.k8s.io`, in the order to try.
pub(super) const VERSIONS: &[&str] = &["v1", "v1beta2", "v1beta1"];

pub(super) type ApiSlice = Object<Spec, NotUsed>;

/// By `POOL/DEVICE`.
pub(super) type Devices = BTreeMap<String, Offered>;

/// Amounts of a device's capacities, such as `memory` in bytes and `shares`, by name.
pub(super) type Capacity = BTreeMap<String, f64>;

/// A device of a ResourceSlice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Offered {
    #[serde(flatten)]
    pub target: Target,
    /// Separate claims can each take a part of its capacity.
    #[serde(default)]
    pub divisible: bool,
    #[serde(default)]
    pub capacity: Capacity,
}

impl Offered {
    /// The part of the device that a claim keeps from others. Whichever capacity runs out first decides that.
    pub fn share(&self, consumed: &Capacity) -> Amount {
        let (mut compute, mut memory) = (0.0_f64, 0.0);
        for (name, &amount) in consumed.iter().filter(|(_, amount)| **amount > 0.0) {
            let Some(total) = self.capacity.get(name).filter(|total| **total > 0.0) else { return Amount::UNKNOWN };
            match name.as_str() {
                "memory" => memory = amount / total,
                _ => compute = compute.max(amount / total),
            }
        }
        match compute.max(memory) {
            1.0.. => Amount::WHOLE,
            // Where sharing is unlimited, a claim that asks for nothing books nothing.
            0.0 => Amount { compute, memory: MemoryAmount::Mib(0) },
            _ => Amount { compute, memory: MemoryAmount::Ratio(memory) },
        }
    }
}

/// Reads a map of quantities. The API server has checked their notation.
pub(super) fn capacity<'a>(amounts: impl Iterator<Item = (&'a String, &'a serde_json::Value)>) -> Capacity {
    let read = |amount: &serde_json::Value| amount.as_f64().or_else(|| quantity::parse(amount.as_str()?));
    amounts.filter_map(|(name, amount)| Some((without_domain(name).to_owned(), read(amount)?))).collect()
}

/// The name of an attribute or a capacity may have its domain in front.
fn without_domain(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, name)| name)
}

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
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: String,
    attributes: BTreeMap<String, Value>,
    capacity: BTreeMap<String, serde_json::Value>,
    allow_multiple_allocations: Option<bool>,
    /// Where `v1beta1` has all but the name.
    basic: Option<Box<Device>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Value {
    string: Option<String>,
}

pub(super) fn devices(slice: &ApiSlice) -> Devices {
    let named = |device: &Device| {
        let facts = device.basic.as_deref().unwrap_or(device);
        let offered = Offered {
            target: target(&device.name, facts)?,
            divisible: facts.allow_multiple_allocations == Some(true),
            capacity: capacity(facts.capacity.iter().map(|(name, capacity)| (name, &capacity["value"]))),
        };
        Some((format!("{}/{}", slice.spec.pool.name, device.name), offered))
    };
    slice.spec.devices.iter().flatten().filter_map(named).collect()
}

fn target(name: &str, device: &Device) -> Option<Target> {
    let get = |name: &str| {
        let mut named = device.attributes.iter().filter(|(key, _)| without_domain(key) == name);
        named.find_map(|(_, value)| value.string.as_deref())
    };
    let by_address = || Some(Target::Device(DeviceName::Pci(crate::collect::pci::address(get("pciBusID")?)?)));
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
