//! Works out which pods hold how much of each DRA device. It does no I/O.
//!
//! The API server's claims come first, since they alone have amounts, and since the kubelet lists no claim before 1.34
//! unless a feature gate is on. The kubelet's list is used instead of a claim that has not been read.

use std::collections::{BTreeMap, HashMap};

use gpuledger_model::config::Passthrough;
use gpuledger_node::input::view::{Amount, MemoryAmount, Target};

use super::resource_claim::AllocatedDevice;
use super::{DRIVER, OfferedDevice};
use crate::collect::kubernetes::client::kubelet::DraClaim;
use crate::collect::kubernetes::device_id;
use crate::collect::kubernetes::grants::ContainerGrant;
use crate::collect::kubernetes::pod::NamespacedName;
use crate::collect::kubernetes::state::{Holder, SourceStatus, State};

const FEATURE_GATE_HINT: &str = "the kubelet lists DRA claims only with the feature gate \
    KubeletPodResourcesDynamicResources, which is off before Kubernetes 1.34";

/// One pod's use of one ResourceClaim that is, or may be, for GPUs.
pub struct ClaimUse<'a> {
    pub name: NamespacedName,
    container: &'a String,
    /// The claim as the kubelet lists it, if it does.
    listed: Option<&'a DraClaim>,
    /// The claim's devices according to the API server. It is `None` until the API server has shown them.
    pub allocation: Option<&'a Vec<AllocatedDevice>>,
    /// The API server has said that the claim is not allocated to this pod yet.
    is_pending: bool,
}

impl ClaimUse<'_> {
    /// Whether neither the API server nor the kubelet says which devices the claim has.
    fn is_unread(&self) -> bool {
        self.allocation.is_none() && self.listed.is_none() && !self.is_pending
    }

    /// Returns the devices that the claim keeps from others, which leaves out those that it only monitors.
    pub fn devices(&self, state: &State) -> Vec<AllocatedDevice> {
        if let Some(allocation) = self.allocation {
            return allocation.clone();
        }
        let Some(listed) = self.listed else { return Vec::new() };
        let monitored = state.known.monitored.get(&self.name.to_string());
        let held = listed_gpus(listed).filter(|device| monitored.is_none_or(|devices| !devices.contains(device)));
        held.map(|device| AllocatedDevice { device, consumed: None }).collect()
    }
}

/// Returns the GPUs that the kubelet lists for a claim, each as `POOL/DEVICE`.
fn listed_gpus(claim: &DraClaim) -> impl Iterator<Item = String> {
    let gpus = claim.devices.iter().filter(|device| device.driver == DRIVER);
    gpus.map(|device| format!("{}/{}", device.pool, device.device))
}

/// Returns each of the pod's claims once, except those that the kubelet shows to be for other kinds of device.
pub fn claims_of<'a>(state: &'a State, holder: &Holder<'a>) -> Vec<ClaimUse<'a>> {
    // By the claim's name, this holds its first container and what the kubelet lists for it.
    let mut found: BTreeMap<&String, (&String, Option<&DraClaim>)> = BTreeMap::new();
    if let Some(pod) = holder.pod {
        for claim in &pod.resource_claims {
            found.entry(&claim.name).or_insert((&claim.container, None));
        }
    }
    for container in holder.containers {
        for claim in &container.claims {
            if claim.devices.iter().any(|device| !device.driver.is_empty()) {
                let (_, listed) = found.entry(&claim.name).or_insert((&container.name, None));
                listed.get_or_insert(claim);
            }
        }
    }

    let answers = holder.uid.and_then(|uid| state.known.allocations.get(uid));
    // No container starts before all of its pod's claims are allocated.
    let has_started = holder.pod.is_some_and(|pod| pod.containers.iter().any(|container| container.id.is_some()));
    let mut claims = Vec::new();
    for (name, (container, listed)) in found {
        let answer = answers.and_then(|answers| answers.get(name));
        let allocation = answer.and_then(Option::as_ref);
        let may_have_gpus = allocation.is_some() || listed.is_none_or(|listed| listed_gpus(listed).next().is_some());
        if may_have_gpus {
            claims.push(ClaimUse {
                name: NamespacedName { namespace: holder.name.namespace.clone(), name: name.clone() },
                container,
                listed,
                allocation,
                is_pending: answer == Some(&None) && !has_started,
            });
        }
    }
    claims
}

/// Returns the reason why pods may hold GPUs through DRA without being billed for them, if there is one.
pub fn problem(state: &State, passthrough: &Passthrough) -> Option<String> {
    let claims = state.claims();
    if let Some(claim) = claims.iter().find(|claim| claim.is_unread())
        && may_have_dra_gpus(state)
    {
        let name = &claim.name;
        return Some(format!("the ResourceClaim {name} cannot be read from the API server, and {FEATURE_GATE_HINT}"));
    }

    // On a node with no device plugin, DRA is the only way for pods to get GPUs.
    let cannot_see_claims = state.api != SourceStatus::Up
        && claims.is_empty()
        && state.holders().iter().any(|holder| holder.pod.is_none())
        && !has_gpu_plugin(state, passthrough);
    cannot_see_claims.then(|| {
        format!("no device plugin offers GPUs, the API server cannot be asked for claims, and {FEATURE_GATE_HINT}")
    })
}

/// Whether a device plugin offers GPUs on this node, or has granted one.
fn has_gpu_plugin(state: &State, passthrough: &Passthrough) -> bool {
    let containers = state.admitted.values().flat_map(|pod| &pod.containers);
    let granted = containers.flat_map(|container| &container.devices);
    let granted_ids = granted.filter_map(|devices| Some((&devices.resource, devices.ids.first()?)));
    let mut ids = state.known.sample_ids.iter().chain(granted_ids);
    ids.any(|(resource, id)| device_id::parse(resource, id, passthrough).is_some())
}

/// It is false only if the API server shows that no ResourceSlice of this node offers a GPU.
fn may_have_dra_gpus(state: &State) -> bool {
    state.slices != SourceStatus::Up || state.known.slices.values().any(|devices| !devices.is_empty())
}

/// Something that a claim books. If several pods have the same booking, they hold it in equal parts.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Booking {
    /// All of the device `POOL/DEVICE`.
    Device(String),
    /// One result of a claim's allocation, by its position.
    Part(NamespacedName, usize),
}

/// The DRA devices of the node, and how many pods share each booking of them.
pub struct Holdings<'a> {
    state: &'a State,
    offered: HashMap<&'a String, &'a OfferedDevice>,
    sharers: HashMap<Booking, u32>,
}

impl<'a> Holdings<'a> {
    pub fn new(state: &'a State, holders: &[Holder<'a>]) -> Self {
        let offered = state.known.slices.values().flatten().collect();
        let mut holdings = Holdings { state, offered, sharers: HashMap::new() };
        for claim in holders.iter().flat_map(|holder| claims_of(state, holder)) {
            for (booking, ..) in holdings.bookings(&claim) {
                *holdings.sharers.entry(booking).or_default() += 1;
            }
        }
        holdings
    }

    /// Returns what the pod holds through DRA.
    pub fn grants(&self, holder: &Holder<'a>) -> Vec<ContainerGrant<'a>> {
        let mut held = Vec::new();
        for claim in claims_of(self.state, holder) {
            if claim.is_unread() && may_have_dra_gpus(self.state) {
                let target = Target::Unknown(format!("the ResourceClaim {} has not been read", claim.name));
                held.push(ContainerGrant { container: claim.container, target, amount: Amount::UNKNOWN });
            }
            for (booking, target, amount) in self.bookings(&claim) {
                let sharers = f64::from(self.sharers.get(&booking).copied().unwrap_or(1));
                let memory = match amount.memory {
                    MemoryAmount::Ratio(ratio) => MemoryAmount::Ratio(ratio / sharers),
                    other => other,
                };
                let amount = Amount { compute: amount.compute / sharers, memory };
                held.push(ContainerGrant { container: claim.container, target, amount });
            }
        }
        held
    }

    /// Returns what the claim books of each of its devices, before that is divided among pods.
    fn bookings(&self, claim: &ClaimUse) -> Vec<(Booking, Target, Amount)> {
        let booking = |(position, AllocatedDevice { device, consumed }): (usize, AllocatedDevice)| {
            let offered = self.offered.get(&device);
            let unknown = || Target::Unknown(format!("no ResourceSlice names {device}"));
            let target = offered.map_or_else(unknown, |offered| offered.target.clone());
            let part = Booking::Part(claim.name.clone(), position);
            match (consumed, offered) {
                (Some(consumed), Some(offered)) => (part, target, offered.share(&consumed)),
                (Some(_), None) => (part, target, Amount::UNKNOWN),
                // The kubelet's list has no amounts, and the claim may be for only a part of this device.
                (None, Some(offered)) if offered.divisible && claim.allocation.is_none() => {
                    (part, target, Amount::UNKNOWN)
                }
                (None, _) => (Booking::Device(device), target, Amount::WHOLE),
            }
        };
        claim.devices(self.state).into_iter().enumerate().map(booking).collect()
    }
}
