//! What the books know and the keeper needs, copied out for it.

use std::sync::Arc;

use gpuledger_model::usage::record::{Holder, Owner, Sharing};
use gpuledger_model::workload::Workload;

use crate::attribute::Share;
use crate::attribute::inventory::{DeviceState, Inventory};
use crate::control::{Client, Scene, Spot};
use crate::detect::contention::{Contention, Resident};
use crate::input::reading::ProcessId;
use crate::input::time::Now;
use crate::input::view::Snapshot;

/// An MPS client on one slice, as the driver shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub process: ProcessId,
    pub spot: Spot,
    /// The UUID that CUDA has for the slice.
    pub device: Arc<str>,
    pub owner: Arc<Owner>,
}

impl Seen {
    /// Empty where it has none.
    pub fn tenant(&self) -> &str {
        self.owner.tenant.as_ref().map_or("", |tenant| &tenant.name)
    }
}

/// The node at the end of a window.
pub struct NodeSnapshot {
    /// As yet without its clients' limits.
    pub scene: Scene,
    pub clients: Vec<Seen>,
    pub server_pids: Vec<u32>,
    /// A scheduler hands out the node's GPUs.
    pub is_scheduled: bool,
}

/// Who may start where, as of the last reading.
pub struct SliceAssignments {
    pub views: Vec<Snapshot>,
    /// Each with the UUID that CUDA has for it.
    pub slices: Vec<(Spot, Arc<str>)>,
    pub claims: Vec<(Spot, Arc<Owner>)>,
}

fn spot(state: &DeviceState, share: &Share) -> Spot {
    Spot { gpu: state.device.uuid.clone(), slice: share.slice.id.clone() }
}

fn cuda_uuid(state: &DeviceState, share: &Share) -> Arc<str> {
    let instance =
        state.instances.iter().flatten().find(|own| Some((own.gpu_instance, own.id)) == share.instance_ids());
    instance.and_then(|own| own.uuid.as_deref()).unwrap_or(state.device.uuid.as_str()).into()
}

fn clients(state: &DeviceState) -> impl Iterator<Item = Seen> {
    state.holders().filter(|own| matches!(own.0.holder, Holder::Workload(_, Sharing::Mps))).flat_map(
        move |(share, owner)| {
            let processes =
                share.processes.iter().filter(|own| own.pid != 0 && !state.mps.outsiders.contains(&own.pid));
            let (spot, device) = (spot(state, share), cuda_uuid(state, share));
            processes.map(move |&process| Seen {
                process,
                spot: spot.clone(),
                device: device.clone(),
                owner: owner.clone(),
            })
        },
    )
}

impl NodeSnapshot {
    pub fn new(inventory: &Inventory, contention: &Contention, views: &[Snapshot], now: Now) -> NodeSnapshot {
        let all = Vec::from_iter(inventory.devices.values().flat_map(clients));
        let mut scene = Scene { at: now.wall, ..Scene::default() };
        for (gpu, detector) in contention.detectors() {
            let of = |resident: &Resident| {
                let here = all.iter().filter(|own| own.spot.gpu == *gpu && own.spot.slice == resident.seat.slice.id);
                let own = here.filter(|own| own.owner.workload.is(&resident.owner.workload));
                own.map(|own| Client { process: own.process, threads_percent: None, reachable: false }).collect()
            };
            scene.add(gpu, detector, |uptime_ms| now.wall + (uptime_ms - now.uptime_ms), of);
        }
        let server_pids = inventory.devices.values().flat_map(|own| &own.mps.servers).copied();
        let server_pids = std::collections::BTreeSet::from_iter(server_pids).into_iter().collect();
        NodeSnapshot { scene, clients: all, server_pids, is_scheduled: views.iter().any(|own| own.view.active) }
    }
}

impl SliceAssignments {
    pub fn new(inventory: &Inventory, views: &[Snapshot]) -> SliceAssignments {
        let mut lodging = SliceAssignments { views: views.to_vec(), slices: Vec::new(), claims: Vec::new() };
        for state in inventory.devices.values() {
            for share in state.shares.iter().filter(|own| own.holder != Holder::Stranded) {
                let spot = spot(state, share);
                lodging.claims.extend(
                    share.holder.owner().filter(|_| share.declared.is_some()).map(|own| (spot.clone(), own.clone())),
                );
                if lodging.slices.iter().all(|own| own.0 != spot) {
                    lodging.slices.push((spot, cuda_uuid(state, share)));
                }
            }
        }
        lodging
    }

    /// The slices that a scheduler has granted it, or else those that `visible` names by UUID. Empty if neither says.
    pub fn slices_of(&self, workload: &Workload, visible: &[String]) -> Vec<&(Spot, Arc<str>)> {
        let is_granted = |spot: &Spot| {
            self.claims.iter().any(|own| own.0 == *spot && crate::attribute::claims::covers(&own.1.workload, workload))
        };
        let granted = Vec::from_iter(self.slices.iter().filter(|own| is_granted(&own.0)));
        let is_named = |uuid: &str| visible.iter().any(|name| name.len() > 4 && uuid.starts_with(name));
        if granted.is_empty() { self.slices.iter().filter(|own| is_named(&own.1)).collect() } else { granted }
    }
}
