//! Keeps the node's devices as their latest readings show them: their layout, their NVLink domains and their holders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::record::{Measure, Owner};
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::{DeviceFacts, DeviceReport, Holding, LOCAL_FABRIC};
use gpuledger_model::workload::WorkloadKind;

use crate::attribute::{Share, is_mps_server};
use crate::input::reading::{ComputeInstance, Layout, Reading};
use crate::input::telemetry::Xid;

/// The latest state of every device on the node.
#[derive(Default)]
pub struct Inventory {
    pub devices: BTreeMap<GpuUuid, DeviceState>,
    instances_seen: u64,
    /// This goes up whenever the devices' reports may have changed.
    pub revision: u64,
}

/// One device, as of its latest reading.
pub struct DeviceState {
    pub device: Device,
    pub facts: Arc<DeviceFacts>,
    pub read_at_ms: i64,
    pub lost: bool,
    /// The name of its NVLink domain.
    pub fabric_domain: Option<String>,
    /// Its MIG compute instances, or `None` with MIG off.
    pub instances: Option<Vec<Instance>>,
    pub shares: Vec<Share>,
    pub mps: MpsRoles,
    /// The last shares before the present ones that had any holder.
    earlier_shares: Vec<Share>,
    /// The uptime of the reading that replaced those.
    earlier_shares_until_ms: i64,
    /// How long each claim has been inactive, by slice id and workload id.
    pub inactivity: BTreeMap<(Arc<str>, String), Inactivity>,
}

/// The processes of a device that are not MPS clients, which the shares alone do not show.
#[derive(Default)]
pub struct MpsRoles {
    /// The ids of the MPS servers.
    pub servers: Vec<u32>,
    /// The ids of the processes that share a slice with listed clients, and are not clients themselves.
    pub outsiders: Vec<u32>,
}

impl MpsRoles {
    fn from_layout(layout: &Layout) -> MpsRoles {
        let mut roles = MpsRoles::default();
        for processes in layout.users().into_iter().filter_map(|users| users.processes.as_ref()) {
            let has_clients = processes.iter().any(|process| process.mps_client);
            for process in processes {
                if is_mps_server(process) {
                    roles.servers.push(process.id.pid);
                }
                if has_clients && !process.mps_client {
                    roles.outsiders.push(process.id.pid);
                }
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
    /// This number tells an instance from one that is made again in its place, with the same UUID and ids.
    pub serial: u64,
}

/// How long a claim has been inactive.
#[derive(Clone, Copy)]
pub struct Inactivity {
    pub since_ms: i64,
    pub ever_active: bool,
}

/// Returns whether the new device is in the old one's slot.
pub fn takes_place_of(new: &DeviceFacts, old: &DeviceFacts) -> bool {
    match new.pci_address.as_ref().zip(old.pci_address.as_ref()) {
        Some((new, old)) => new == old,
        None => new.index.is_some() && new.index == old.index,
    }
}

impl Inventory {
    /// Takes in all of a reading but its users.
    pub fn note_layout(&mut self, reading: &Reading) {
        let reported_part = |inventory: &Self| {
            let state = inventory.devices.get(&reading.device.uuid)?;
            Some((state.facts.clone(), state.lost, state.instances.is_some()))
        };
        let before = reported_part(self);
        self.replace_layout(reading);
        if before != reported_part(self) {
            let domains: Vec<_> = self.devices.values().map(|state| self.fabric_domain(state)).collect();
            for (state, domain) in self.devices.values_mut().zip(domains) {
                state.fabric_domain = domain;
            }
            self.revision += 1;
        }
    }

    fn replace_layout(&mut self, reading: &Reading) {
        // A card that has been replaced is dropped, so that no index or address names two devices.
        self.devices
            .retain(|uuid, state| *uuid == reading.device.uuid || !takes_place_of(&reading.facts, &state.facts));
        // Indexes move up when a GPU leaves the driver.
        for other in self.devices.values_mut().filter(|state| state.device.uuid != reading.device.uuid) {
            if other.facts.index.is_some() && other.facts.index == reading.facts.index {
                Arc::make_mut(&mut other.facts).index = None;
            }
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
            earlier_shares: Vec::new(),
            earlier_shares_until_ms: 0,
            inactivity: BTreeMap::new(),
        });
        state.facts = reading.facts.clone();
        state.read_at_ms = reading.uptime_ms;
        state.lost = reading.board.is_none();
        let Some(board) = &reading.board else { return };
        state.mps = MpsRoles::from_layout(&board.layout);

        let earlier_instances = state.instances.take().unwrap_or_default();
        let Layout::Mig { instances: gpu_instances, .. } = &board.layout else { return };
        let instances = state.instances.insert(Vec::new());
        for gpu_instance in gpu_instances {
            for compute in &gpu_instance.compute_instances {
                let earlier = earlier_instances.iter().find(|earlier| earlier.is_same_as(gpu_instance.id, compute));
                self.instances_seen += 1;
                instances.push(Instance {
                    gpu_instance: gpu_instance.id,
                    id: compute.id,
                    index: compute.index,
                    uuid: compute.uuid.clone().or_else(|| earlier?.uuid.clone()),
                    profile: compute.profile.clone(),
                    compute_slices: compute.compute_slices,
                    serial: earlier.map_or(self.instances_seen, |earlier| earlier.serial),
                });
            }
        }
    }

    /// Takes in how the device of the last reading was divided.
    pub fn note_shares(&mut self, uuid: &GpuUuid, shares: &[Share]) {
        let Some(state) = self.devices.get_mut(uuid) else { return };
        let inactivity = |share: &Share| {
            // Only a claim can be inactive.
            share.declared?;
            let key = (share.slice.id.clone(), share.holder.owner()?.workload.id.clone());
            // Unknown activity does not count as none, but a claim that is known to have no process is inactive.
            let has_no_process = share.processes.is_empty() && share.memory_bytes == Some(0);
            let is_inactive = !state.facts.is_passed_through()
                && share.activity.amount(Measure::Active).map_or(has_no_process, |active| active == 0);
            let inactivity = match state.inactivity.get(&key) {
                Some(&ongoing) if is_inactive => ongoing,
                _ => Inactivity { since_ms: state.read_at_ms, ever_active: !is_inactive },
            };
            Some((key, inactivity))
        };
        state.inactivity = shares.iter().filter_map(inactivity).collect();
        let replaced = std::mem::replace(&mut state.shares, shares.to_vec());
        if replaced.iter().any(|share| share.holder.owner().is_some()) {
            state.earlier_shares = replaced;
            state.earlier_shares_until_ms = state.read_at_ms;
        }
    }

    /// Returns the owners that hold the XID's slice, or held it at `since_ms` or later, since the error may have ended their work.
    pub fn owners_hit(&self, xid: &Xid, since_ms: i64) -> Vec<&Arc<Owner>> {
        let Some(state) = self.devices.get(&xid.gpu) else { return Vec::new() };
        let recent_shares = if state.earlier_shares_until_ms >= since_ms { &state.earlier_shares[..] } else { &[] };
        let shares = state.shares.iter().chain(recent_shares);
        let is_hit = |share: &&Share| {
            share.instance_ids().is_none_or(|(id, compute_id)| {
                xid.gpu_instance.is_none_or(|hit| hit == id) && xid.compute_instance.is_none_or(|hit| hit == compute_id)
            })
        };
        shares.filter(is_hit).filter_map(|share| share.holder.owner()).collect()
    }

    /// Returns the devices that were read at `since_ms` or later.
    pub fn current(&self, since_ms: i64) -> impl Iterator<Item = &DeviceState> + Clone {
        self.devices.values().filter(move |state| state.read_at_ms >= since_ms)
    }

    /// A fabric that can reach beyond the node has a name of its own. Otherwise the GPUs that NVLink joins,
    /// directly or through switches, are named after the lowest address among them.
    fn fabric_domain(&self, device: &DeviceState) -> Option<String> {
        if device.facts.fabric.is_some() || device.facts.link_peers.is_empty() {
            return device.facts.fabric.clone();
        }
        fn ends(facts: &DeviceFacts) -> impl Iterator<Item = &String> {
            facts.pci_address.iter().chain(&facts.link_peers)
        }
        let mut reached = BTreeSet::new();
        let mut members = BTreeSet::new();
        let mut next = Some(device);
        while let Some(state) = next {
            members.insert(&state.device.uuid);
            reached.extend(ends(&state.facts));
            let mut outsiders = self.devices.values().filter(|other| !members.contains(&other.device.uuid));
            next = outsiders.find(|other| ends(&other.facts).any(|end| reached.contains(end)));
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

    /// Returns what each identified workload holds, with each device once.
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

impl Instance {
    fn is_same_as(&self, gpu_instance: u32, compute: &ComputeInstance) -> bool {
        let uuids_agree = self.uuid.as_ref().zip(compute.uuid.as_ref()).is_none_or(|(before, now)| before == now);
        self.gpu_instance == gpu_instance
            && self.id == compute.id
            && self.compute_slices == compute.compute_slices
            && uuids_agree
    }
}

impl DeviceState {
    pub fn holders(&self) -> impl Iterator<Item = (&Share, &Arc<Owner>)> {
        self.shares.iter().filter_map(|share| Some((share, share.holder.owner()?)))
    }
}
