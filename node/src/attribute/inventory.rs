//! The node as its latest readings show it. It is pure: every time comes in as an argument.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::record::{Measure, Owner};
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::{DeviceFacts, DeviceReport, Holding, LOCAL_FABRIC};
use gpuledger_model::workload::WorkloadKind;

use crate::attribute::{Share, is_mps_server};
use crate::input::reading::{Layout, Reading};
use crate::input::telemetry::Xid;

#[derive(Default)]
pub struct Inventory {
    pub devices: BTreeMap<GpuUuid, DeviceState>,
    instances_seen: u64,
    /// Goes up whenever the devices' reports may have changed.
    pub revision: u64,
}

pub struct DeviceState {
    pub device: Device,
    pub facts: Arc<DeviceFacts>,
    pub read_at_ms: i64,
    pub lost: bool,
    /// The NVLink domain.
    pub fabric_domain: Option<String>,
    /// `None` with MIG off.
    pub instances: Option<Vec<Instance>>,
    pub shares: Vec<Share>,
    pub mps: MpsRoles,
    /// The last shares before these that had any holder, and the uptime of the reading that replaced them.
    earlier: (Vec<Share>, i64),
    /// By slice id and workload id.
    pub rests: BTreeMap<(Arc<str>, String), Rest>,
}

/// The PIDs that the shares do not tell from MPS clients, or leave out.
#[derive(Default)]
pub struct MpsRoles {
    pub servers: Vec<u32>,
    /// They are beside clients that the driver lists, and are none themselves.
    pub outsiders: Vec<u32>,
}

impl MpsRoles {
    fn of(layout: &Layout) -> MpsRoles {
        let mut roles = MpsRoles::default();
        for all in layout.users().into_iter().flat_map(|users| &users.processes) {
            roles.servers.extend(all.iter().filter(|own| is_mps_server(own)).map(|own| own.id.pid));
            if all.iter().any(|own| own.mps_client) {
                roles.outsiders.extend(all.iter().filter(|own| !own.mps_client).map(|own| own.id.pid));
            }
        }
        roles
    }
}

/// A MIG compute instance.
#[derive(Clone)]
pub struct Instance {
    pub gpu_instance: u32,
    pub id: u32,
    pub index: Option<u32>,
    pub uuid: Option<String>,
    pub profile: Arc<str>,
    compute_slices: u32,
    /// An instance that is made again in the same place has the same UUID and may have the same ids, but not this.
    pub serial: u64,
}

/// How long a claim has done nothing.
#[derive(Clone, Copy)]
pub struct Rest {
    pub since_ms: i64,
    pub ever_active: bool,
}

/// Whether a device is in another's slot.
pub fn takes_place_of(new: &DeviceFacts, old: &DeviceFacts) -> bool {
    match new.pci_address.as_ref().zip(old.pci_address.as_ref()) {
        Some((new, old)) => new == old,
        None => new.index.is_some() && new.index == old.index,
    }
}

impl Inventory {
    /// Takes in all of a reading but its users.
    pub fn note_layout(&mut self, reading: &Reading) {
        let outline = |all: &Self| {
            all.devices.get(&reading.device.uuid).map(|own| (own.facts.clone(), own.lost, own.instances.is_some()))
        };
        let before = outline(self);
        self.replace_layout(reading);
        if before != outline(self) {
            let domains: Vec<_> = self.devices.values().map(|state| self.fabric_domain(state)).collect();
            self.devices.values_mut().zip(domains).for_each(|(state, domain)| state.fabric_domain = domain);
            self.revision += 1;
        }
    }

    fn replace_layout(&mut self, reading: &Reading) {
        // A card that replaces another must not be named by the same index or address as that.
        self.devices.retain(|uuid, own| *uuid == reading.device.uuid || !takes_place_of(&reading.facts, &own.facts));
        // Indexes move up when a GPU leaves the driver.
        let others = self.devices.values_mut().filter(|own| own.device.uuid != reading.device.uuid);
        for other in others.filter(|own| own.facts.index.is_some() && own.facts.index == reading.facts.index) {
            Arc::make_mut(&mut other.facts).index = None;
        }
        let state = self.devices.entry(reading.device.uuid.clone()).or_insert_with(|| DeviceState {
            device: reading.device.clone(),
            facts: Arc::default(),
            read_at_ms: 0,
            lost: false,
            fabric_domain: None,
            instances: None,
            shares: Vec::new(),
            mps: MpsRoles::default(),
            earlier: (Vec::new(), 0),
            rests: BTreeMap::new(),
        });
        (state.facts, state.read_at_ms, state.lost) =
            (reading.facts.clone(), reading.uptime_ms, reading.board.is_none());
        let Some(board) = &reading.board else { return };
        state.mps = MpsRoles::of(&board.layout);
        let earlier = state.instances.take().unwrap_or_default();
        let Layout::Mig { instances, .. } = &board.layout else { return };
        let computes = instances.iter().flat_map(|own| own.compute_instances.iter().map(|compute| (own.id, compute)));
        let instance = |(gpu_instance, compute): (u32, &crate::input::reading::ComputeInstance)| {
            let same = earlier.iter().find(|own| {
                (own.gpu_instance, own.id, own.compute_slices) == (gpu_instance, compute.id, compute.compute_slices)
                    && own.uuid.as_ref().zip(compute.uuid.as_ref()).is_none_or(|(before, now)| before == now)
            });
            self.instances_seen += 1;
            Instance {
                gpu_instance,
                id: compute.id,
                index: compute.index,
                uuid: compute.uuid.clone().or_else(|| same?.uuid.clone()),
                profile: compute.profile.clone(),
                compute_slices: compute.compute_slices,
                serial: same.map_or(self.instances_seen, |same| same.serial),
            }
        };
        state.instances = Some(computes.map(instance).collect());
    }

    /// Takes in how the device of the last reading was divided.
    pub fn note_shares(&mut self, uuid: &GpuUuid, shares: &[Share]) {
        let Some(state) = self.devices.get_mut(uuid) else { return };
        let rest = |share: &Share| {
            let key = (share.slice.id.clone(), share.declared.and(share.holder.owner())?.workload.id.clone());
            // Unknown activity is not idleness, but a claim that is known to have no process is idle.
            let no_process = share.processes.is_empty() && share.memory_bytes == Some(0);
            let idle = !state.facts.is_passed_through()
                && share.activity.amount(Measure::Active).map_or(no_process, |active| active == 0);
            let fresh = Rest { since_ms: state.read_at_ms, ever_active: !idle };
            let rest = state.rests.get(&key).filter(|_| idle).copied().unwrap_or(fresh);
            Some((key, rest))
        };
        state.rests = shares.iter().filter_map(rest).collect();
        let replaced = std::mem::replace(&mut state.shares, shares.to_vec());
        if replaced.iter().any(|share| share.holder.owner().is_some()) {
            state.earlier = (replaced, state.read_at_ms);
        }
    }

    /// Those that held the XID's slice, or held it until `since_ms`: the error may have ended their work.
    pub fn owners_hit(&self, xid: &Xid, since_ms: i64) -> Vec<&Arc<Owner>> {
        let Some(state) = self.devices.get(&xid.gpu) else { return Vec::new() };
        let shares = state.shares.iter().chain(state.earlier.0.iter().filter(|_| state.earlier.1 >= since_ms));
        let is_hit = |share: &&Share| {
            share.instance_ids().is_none_or(|(id, compute_id)| {
                xid.gpu_instance.is_none_or(|hit| hit == id) && xid.compute_instance.is_none_or(|hit| hit == compute_id)
            })
        };
        shares.filter(is_hit).filter_map(|share| share.holder.owner()).collect()
    }

    /// The devices that were read at `since_ms` or later.
    pub fn current(&self, since_ms: i64) -> impl Iterator<Item = &DeviceState> + Clone {
        self.devices.values().filter(move |state| state.read_at_ms >= since_ms)
    }

    /// A fabric that can reach beyond the node has a name of its own. Otherwise the GPUs that NVLink joins,
    /// directly or through switches, are named after the lowest address among them.
    fn fabric_domain(&self, of: &DeviceState) -> Option<String> {
        if of.facts.fabric.is_some() || of.facts.link_peers.is_empty() {
            return of.facts.fabric.clone();
        }
        fn ends(facts: &DeviceFacts) -> impl Iterator<Item = &String> {
            facts.pci_address.iter().chain(&facts.link_peers)
        }
        let (mut reached, mut members): (BTreeSet<&String>, BTreeSet<&GpuUuid>) = Default::default();
        let mut next = Some(of);
        while let Some(state) = next {
            members.insert(&state.device.uuid);
            reached.extend(ends(&state.facts));
            let joined = |own: &&DeviceState| ends(&own.facts).any(|end| reached.contains(end));
            next = self.devices.values().filter(|own| !members.contains(&own.device.uuid)).find(joined);
        }
        let lowest = members.iter().filter_map(|uuid| self.devices[*uuid].facts.pci_address.as_deref()).min();
        Some(format!("{LOCAL_FABRIC}{}", lowest.unwrap_or_default()))
    }

    pub fn device_reports(&self) -> Vec<DeviceReport> {
        let report = |state: &DeviceState| DeviceReport {
            uuid: state.device.uuid.clone(),
            model: state.device.model.to_string(),
            mig: state.instances.is_some(),
            lost: state.lost,
            fabric_domain: state.fabric_domain.clone(),
            facts: DeviceFacts::clone(&state.facts),
        };
        self.devices.values().map(report).collect()
    }

    /// What each workload that can be seen holds, with each device once.
    pub fn holdings(&self, since_ms: i64) -> Vec<Holding> {
        let mut holdings: BTreeMap<_, Holding> = BTreeMap::new();
        for state in self.current(since_ms) {
            for (share, owner) in state.holders().filter(|(_, owner)| owner.workload.kind != WorkloadKind::Unknown) {
                let new = || Holding { owner: Owner::clone(owner), gpus: Vec::new() };
                let gpus = &mut holdings.entry((owner.workload.kind, &owner.workload.id)).or_insert_with(new).gpus;
                match gpus.last_mut().filter(|(uuid, _)| *uuid == state.device.uuid) {
                    Some((_, parts)) => parts.0 += share.parts.0,
                    None => gpus.push((state.device.uuid.clone(), share.parts)),
                }
            }
        }
        holdings.into_values().collect()
    }
}

impl DeviceState {
    pub fn holders(&self) -> impl Iterator<Item = (&Share, &Arc<Owner>)> {
        self.shares.iter().filter_map(|share| Some((share, share.holder.owner()?)))
    }
}
