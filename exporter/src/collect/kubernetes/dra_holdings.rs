//! Works out which pods hold how much of each DRA device. It does no I/O.
//!
//! The API server's claims come first, since they alone have amounts, and since the kubelet lists no claim before 1.34
//! unless a feature gate is on. The kubelet's list stands in for a claim that has not been read.

use std::collections::{BTreeMap, HashMap};

use gpuledger_model::config::Passthrough;
use gpuledger_node::input::view::{Amount, MemoryAmount, Target};

use super::device_id;
use super::dra::{self, Offered};
use super::kubelet::DraClaim;
use super::pod::PodName;
use super::resource_claim::Allocated;
use super::state::{Holder, Link, State};

const GATE_ADVICE: &str = "the kubelet lists DRA claims only with the feature gate \
    KubeletPodResourcesDynamicResources, which is off before Kubernetes 1.34";

/// One pod's use of one ResourceClaim that is, or may be, for GPUs.
pub(super) struct ClaimUse<'a> {
    pub name: PodName,
    container: &'a String,
    listed: Option<&'a DraClaim>,
    /// `None` until the API server has shown it.
    pub allocation: Option<&'a Vec<Allocated>>,
    /// The API server has said that the claim is not the pod's yet.
    is_pending: bool,
}

impl ClaimUse<'_> {
    /// Whether neither the API server nor the kubelet says which devices the claim has.
    fn is_unread(&self) -> bool {
        self.allocation.is_none() && self.listed.is_none() && !self.is_pending
    }

    pub fn devices(&self, state: &State) -> Vec<Allocated> {
        if let Some(allocation) = self.allocation {
            return allocation.clone();
        }
        let monitored = state.known.monitored.get(&self.name.to_string());
        let listed = self.listed.into_iter().flat_map(listed_devices);
        let held = listed.filter(|device| monitored.is_none_or(|devices| !devices.contains(device)));
        held.map(|device| Allocated { device, consumed: None }).collect()
    }
}

/// As `POOL/DEVICE`.
fn listed_devices(claim: &DraClaim) -> impl Iterator<Item = String> {
    let gpus = claim.devices.iter().filter(|device| device.driver == dra::DRIVER);
    gpus.map(|device| format!("{}/{}", device.pool, device.device))
}

/// Each of the pod's claims once, less those that the kubelet shows to be for other kinds of device.
pub(super) fn claims_of<'a>(state: &'a State, holder: &Holder<'a>) -> Vec<ClaimUse<'a>> {
    let mut found: BTreeMap<&String, (&String, Option<&DraClaim>)> = BTreeMap::new();
    for claim in holder.pod.iter().flat_map(|pod| &pod.resource_claims) {
        found.entry(&claim.name).or_insert((&claim.container, None));
    }
    for container in holder.containers {
        for claim in
            container.claims.iter().filter(|claim| claim.devices.iter().any(|device| !device.driver.is_empty()))
        {
            found.entry(&claim.name).or_insert((&container.name, None)).1.get_or_insert(claim);
        }
    }

    let answers = holder.uid.and_then(|uid| state.known.allocations.get(uid));
    // No container starts before all of its pod's claims are allocated.
    let has_started = holder.pod.is_some_and(|pod| pod.containers.iter().any(|container| container.id.is_some()));
    let claim_use = |(name, (container, listed)): (&String, _)| {
        let answer = answers.and_then(|answers| answers.get(name));
        ClaimUse {
            name: PodName { namespace: holder.name.namespace.clone(), name: name.clone() },
            container,
            listed,
            allocation: answer.and_then(Option::as_ref),
            is_pending: answer == Some(&None) && !has_started,
        }
    };
    let may_have_gpus = |claim: &ClaimUse| {
        claim.allocation.is_some() || claim.listed.is_none_or(|listed| listed_devices(listed).next().is_some())
    };
    found.into_iter().map(claim_use).filter(may_have_gpus).collect()
}

/// Says why pods may hold GPUs through DRA without being billed for that.
pub(super) fn problem(state: &State, passthrough: &Passthrough) -> Option<String> {
    let claims = state.claims();
    if let Some(claim) = claims.iter().find(|claim| claim.is_unread()).filter(|_| may_have_dra_gpus(state)) {
        return Some(format!("the ResourceClaim {} cannot be read from the API server, and {GATE_ADVICE}", claim.name));
    }
    // With no device plugin, DRA is the way in which pods get GPUs here.
    let has_plugin = || {
        let listed = state.admitted.values().flat_map(|pod| &pod.containers).flat_map(|container| &container.devices);
        let listed = listed.filter_map(|devices| Some((&devices.resource, devices.ids.first()?)));
        state
            .known
            .samples
            .iter()
            .chain(listed)
            .any(|(resource, id)| device_id::parse(resource, id, passthrough).is_some())
    };
    let has_unshown_pod = || state.holders().iter().any(|holder| holder.pod.is_none());
    let is_blind = state.api != Link::Up && claims.is_empty() && has_unshown_pod() && !has_plugin();
    is_blind
        .then(|| format!("no device plugin offers GPUs, the API server cannot be asked for claims, and {GATE_ADVICE}"))
}

fn may_have_dra_gpus(state: &State) -> bool {
    state.slices != Link::Up || state.known.slices.values().any(|devices| !devices.is_empty())
}

/// What pods hold in equal parts if several of them have it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Booking {
    Device(String),
    /// One result of a claim's allocation, by its position.
    Part(PodName, usize),
}

pub(super) struct Holdings<'a> {
    state: &'a State,
    offered: HashMap<&'a String, &'a Offered>,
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

    /// Each with the name of its container.
    pub fn of(&self, holder: &Holder<'a>) -> Vec<(&'a String, Target, Amount)> {
        let mut held = Vec::new();
        for claim in claims_of(self.state, holder) {
            if claim.is_unread() && may_have_dra_gpus(self.state) {
                let target = Target::Unknown(format!("the ResourceClaim {} has not been read", claim.name));
                held.push((claim.container, target, Amount::UNKNOWN));
            }
            for (booking, target, amount) in self.bookings(&claim) {
                let sharers = f64::from(self.sharers.get(&booking).copied().unwrap_or(1));
                let memory = match amount.memory {
                    MemoryAmount::Ratio(ratio) => MemoryAmount::Ratio(ratio / sharers),
                    other => other,
                };
                held.push((claim.container, target, Amount { compute: amount.compute / sharers, memory }));
            }
        }
        held
    }

    fn bookings(&self, claim: &ClaimUse) -> Vec<(Booking, Target, Amount)> {
        let booking = |(position, Allocated { device, consumed }): (usize, Allocated)| {
            let offered = self.offered.get(&device);
            let unknown = || Target::Unknown(format!("no ResourceSlice names {device}"));
            let target = offered.map_or_else(unknown, |offered| offered.target.clone());
            let part = Booking::Part(claim.name.clone(), position);
            match (consumed, offered) {
                (Some(consumed), Some(offered)) => (part, target, offered.share(&consumed)),
                (Some(_), None) => (part, target, Amount::UNKNOWN),
                (None, Some(offered)) if offered.divisible && claim.allocation.is_none() => {
                    (part, target, Amount::UNKNOWN)
                }
                (None, _) => (Booking::Device(device), target, Amount::WHOLE),
            }
        };
        claim.devices(self.state).into_iter().enumerate().map(booking).collect()
    }
}
