//! Dynamic resource allocation (DRA), through which pods get GPUs without a device plugin.
//!
//! A pod refers to a ResourceClaim, and the claim's allocation names devices within a pool. NVIDIA's driver says in its
//! ResourceSlices which GPU each device is, and how much of it there is to share. This file reads the ResourceSlices,
//! [`resource_claim`] reads the claims, and [`holdings`] joins the two.

pub(super) mod holdings;
pub(super) mod resource_claim;

use std::collections::BTreeMap;

use gpuledger_node::input::view::{Amount, DeviceName, MemoryAmount, Target};
use kube::core::{NotUsed, Object};
use serde::{Deserialize, Serialize};

use super::quantity;
use crate::collect::pci;

/// The name of NVIDIA's DRA driver.
pub(super) const DRIVER: &str = "gpu.nvidia.com";
/// The versions of the API group `resource.k8s.io`, in the order to try.
pub(super) const VERSIONS: &[&str] = &["v1", "v1beta2", "v1beta1"];

/// A ResourceSlice as the API server sends it.
pub(super) type ApiSlice = Object<Spec, NotUsed>;

/// The devices of a ResourceSlice, by `POOL/DEVICE`.
pub(super) type Devices = BTreeMap<String, OfferedDevice>;

/// Amounts of a device's capacities, such as `memory` in bytes and `shares`, by name.
pub(super) type Capacity = BTreeMap<String, f64>;

/// A device of a ResourceSlice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct OfferedDevice {
    #[serde(flatten)]
    pub target: Target,
    /// Separate claims can each take a part of its capacity.
    #[serde(default)]
    pub divisible: bool,
    #[serde(default)]
    pub capacity: Capacity,
}

impl OfferedDevice {
    /// Returns the part of the device that a claim keeps from others. The capacity that runs out first decides it.
    pub fn share(&self, consumed: &Capacity) -> Amount {
        let mut compute = 0.0_f64;
        let mut memory = 0.0;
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
pub(super) fn parse_capacity<'a>(amounts: impl Iterator<Item = (&'a String, &'a serde_json::Value)>) -> Capacity {
    let read = |amount: &serde_json::Value| amount.as_f64().or_else(|| quantity::parse(amount.as_str()?));
    amounts.filter_map(|(name, amount)| Some((without_domain(name).to_owned(), read(amount)?))).collect()
}

/// Removes the domain that the name of an attribute or a capacity may have in front.
fn without_domain(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, name)| name)
}

/// The fields of a ResourceSlice's `spec` that the exporter uses.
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
    attributes: BTreeMap<String, AttributeValue>,
    capacity: BTreeMap<String, serde_json::Value>,
    allow_multiple_allocations: Option<bool>,
    /// In `v1beta1`, every field but the name is nested in this one.
    basic: Option<Box<Device>>,
}

#[derive(Clone, Debug, Deserialize)]
struct AttributeValue {
    string: Option<String>,
}

/// Returns the GPUs and MIG instances that a ResourceSlice offers. A device that names neither is left out.
pub(super) fn devices(slice: &ApiSlice) -> Devices {
    let mut devices = Devices::new();
    for device in slice.spec.devices.as_deref().unwrap_or_default() {
        let details = device.basic.as_deref().unwrap_or(device);
        let Some(target) = target(&device.name, details) else { continue };
        let offered = OfferedDevice {
            target,
            divisible: details.allow_multiple_allocations == Some(true),
            capacity: parse_capacity(details.capacity.iter().map(|(name, capacity)| (name, &capacity["value"]))),
        };
        devices.insert(format!("{}/{}", slice.spec.pool.name, device.name), offered);
    }
    devices
}

/// Works out from a device's attributes which GPU or MIG instance it is.
fn target(name: &str, device: &Device) -> Option<Target> {
    let attribute = |name: &str| {
        let mut matching = device.attributes.iter().filter(|(key, _)| without_domain(key) == name);
        matching.find_map(|(_, value)| value.string.as_deref())
    };
    let by_address = || Some(Target::Device(DeviceName::Pci(pci::address(attribute("pciBusID")?)?)));
    let by_uuid = || Target::from_uuid(attribute("uuid")?);
    match attribute("parentUUID") {
        // An instance that is made on demand has no UUID in the slice.
        Some(parent) => by_uuid().or_else(|| {
            Some(Target::Profile {
                device: DeviceName::Uuid(parent.to_owned()),
                profile: attribute("profile")?.to_owned(),
                name: name.to_owned(),
            })
        }),
        None if attribute("type") == Some("vfio") => by_address(),
        None => by_uuid().or_else(by_address),
    }
}
