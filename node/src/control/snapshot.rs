//! Copies of what the meter loop knows, made for the enforcement thread.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuledger_model::usage::record::{Holder, Owner, Sharing};
use gpuledger_model::workload::Workload;

use crate::attribute::Share;
use crate::attribute::claims::covers;
use crate::attribute::inventory::{DeviceState, Inventory};
use crate::control::{Client, ControlInput, ShimClient, SliceId};
use crate::detect::contention::{ContentionDetectors, Resident};
use crate::input::reading::ProcessId;
use crate::input::time::Now;
use crate::input::view::ViewSnapshot;

/// The length of `GPU-` or `MIG-`. A name must be longer than that to identify a slice.
const UUID_PREFIX_LENGTH: usize = 4;

/// An MPS client on one slice, as the driver shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct DriverClient {
    pub process: ProcessId,
    pub slice_id: SliceId,
    /// The UUID that CUDA has for the slice.
    pub device: Arc<str>,
    pub owner: Arc<Owner>,
}

impl DriverClient {
    /// Returns the name of the client's tenant, which is empty if it has none.
    pub fn tenant(&self) -> &str {
        self.owner.tenant.as_ref().map_or("", |tenant| &tenant.name)
    }
}

/// The node at the end of a window.
pub struct NodeSnapshot {
    /// The controller's input. The enforcement thread has yet to fill in the clients' limits.
    pub input: ControlInput,
    pub clients: Vec<DriverClient>,
    /// The process ids of the MPS servers.
    pub server_pids: Vec<u32>,
    /// Whether a scheduler hands out the node's GPUs.
    pub is_scheduled: bool,
}

/// Which workload may start on which slice, as of the last reading.
pub struct SliceAssignments {
    pub views: Vec<ViewSnapshot>,
    /// The node's slices, each with the UUID that CUDA has for it.
    pub slices: Vec<(SliceId, Arc<str>)>,
    /// The slices that a scheduler has granted, each with the holder of the claim.
    pub claims: Vec<(SliceId, Arc<Owner>)>,
}

fn slice_id(state: &DeviceState, share: &Share) -> SliceId {
    SliceId { gpu: state.device.uuid.clone(), slice: share.slice.id.clone() }
}

fn cuda_uuid(state: &DeviceState, share: &Share) -> Arc<str> {
    let mut instances = state.instances.iter().flatten();
    let instance = instances.find(|instance| Some((instance.gpu_instance, instance.id)) == share.instance_ids());
    instance.and_then(|instance| instance.uuid.as_deref()).unwrap_or(state.device.uuid.as_str()).into()
}

fn mps_clients(state: &DeviceState) -> Vec<DriverClient> {
    let mut clients = Vec::new();
    for (share, owner) in state.holders() {
        if !matches!(share.holder, Holder::Workload(_, Sharing::Mps)) {
            continue;
        }
        let device = cuda_uuid(state, share);
        for &process in share.processes.iter() {
            if process.pid != 0 && !state.mps.outsiders.contains(&process.pid) {
                clients.push(DriverClient {
                    process,
                    slice_id: slice_id(state, share),
                    device: device.clone(),
                    owner: owner.clone(),
                });
            }
        }
    }
    clients
}

impl NodeSnapshot {
    pub fn new(
        inventory: &Inventory,
        contention: &ContentionDetectors,
        views: &[ViewSnapshot],
        shim_clients: Vec<ShimClient>,
        now: Now,
    ) -> NodeSnapshot {
        let clients: Vec<DriverClient> = inventory.devices.values().flat_map(mps_clients).collect();

        let mut control_input =
            ControlInput { at: now.wall, uptime_ms: now.uptime_ms, shim_clients, ..ControlInput::default() };
        for (gpu, detector) in contention.detectors() {
            let clients_of = |resident: &Resident| {
                clients
                    .iter()
                    .filter(|client| {
                        client.slice_id.gpu == *gpu && client.slice_id.slice == resident.placement.slice.id
                    })
                    .filter(|client| client.owner.workload.is_same(&resident.owner.workload))
                    .map(|client| Client { process: client.process, threads_percent: None, reachable: false })
                    .collect()
            };
            control_input.add_device(gpu, detector, |uptime_ms| now.wall + (uptime_ms - now.uptime_ms), clients_of);
        }

        let server_pids: BTreeSet<u32> =
            inventory.devices.values().flat_map(|state| &state.mps.servers).copied().collect();
        NodeSnapshot {
            input: control_input,
            clients,
            server_pids: server_pids.into_iter().collect(),
            is_scheduled: views.iter().any(|snapshot| snapshot.view.active),
        }
    }
}

impl SliceAssignments {
    pub fn new(inventory: &Inventory, views: &[ViewSnapshot]) -> SliceAssignments {
        let mut assignments = SliceAssignments { views: views.to_vec(), slices: Vec::new(), claims: Vec::new() };
        for state in inventory.devices.values() {
            for share in state.shares.iter().filter(|share| share.holder != Holder::Stranded) {
                let id = slice_id(state, share);
                if share.declared.is_some()
                    && let Some(owner) = share.holder.owner()
                {
                    assignments.claims.push((id.clone(), owner.clone()));
                }
                if assignments.slices.iter().all(|(known, _)| *known != id) {
                    assignments.slices.push((id, cuda_uuid(state, share)));
                }
            }
        }
        assignments
    }

    /// Returns the slices that a scheduler has granted the workload, or else those that `visible` names by UUID.
    pub fn slices_of(&self, workload: &Workload, visible: &[String]) -> Vec<&(SliceId, Arc<str>)> {
        let is_granted = |id: &SliceId| {
            self.claims.iter().any(|(claimed, owner)| claimed == id && covers(&owner.workload, workload))
        };
        let granted: Vec<_> = self.slices.iter().filter(|(id, _)| is_granted(id)).collect();
        if !granted.is_empty() {
            return granted;
        }
        let is_named =
            |uuid: &str| visible.iter().any(|name| name.len() > UUID_PREFIX_LENGTH && uuid.starts_with(name));
        self.slices.iter().filter(|(_, uuid)| is_named(uuid)).collect()
    }
}
