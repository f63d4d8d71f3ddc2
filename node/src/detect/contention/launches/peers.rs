//! The other processes that work on a GPU instance, as one process there sees them.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;

use super::holds::Holds;
use crate::input::reading::ProcessId;

/// Identifies a peer. One that runs another mix of kernels counts as another peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PeerKey {
    pub process: ProcessId,
    pub phase: u32,
}

/// A process with the shim that works in this window, or a whole workload without the shim that may do so.
#[derive(Clone)]
pub(super) struct Peer {
    pub key: PeerKey,
    pub owner: Arc<Owner>,
    pub gpu_instance: Option<u32>,
    /// How much it asks of the device, by its launches a second. This is unknown without the shim.
    pub launch_rate: Option<f64>,
    /// Whether it lacks the shim, and has just been seen to do more or less.
    pub has_changed: bool,
    pub holds: Holds,
    /// Whether the controller may probe it.
    pub may_be_probed: bool,
}

/// The peers of one other tenant, which are held together.
pub(super) struct Neighbour<'a> {
    pub keys: Vec<PeerKey>,
    /// The peer that launches most, which stands for all.
    pub busiest: &'a Peer,
}

impl Peer {
    /// Returns whether the peer belongs to the same tenant as `owner`, and so is never blamed.
    pub fn is_kin_of(&self, owner: &Owner) -> bool {
        self.owner.tenant.is_some() && self.owner.tenant == owner.tenant
    }
}

/// Groups the peers that belong to other tenants than `owner`.
pub(super) fn neighbours<'a>(peers: &[&'a Peer], owner: &Owner) -> Vec<Neighbour<'a>> {
    let mut neighbours: Vec<Neighbour> = Vec::new();
    for &peer in peers.iter().filter(|peer| !peer.is_kin_of(owner)) {
        match neighbours.iter_mut().find(|neighbour| peer.is_kin_of(&neighbour.busiest.owner)) {
            Some(neighbour) => {
                neighbour.keys.push(peer.key);
                if peer.launch_rate > neighbour.busiest.launch_rate {
                    neighbour.busiest = peer;
                }
            }
            None => neighbours.push(Neighbour { keys: vec![peer.key], busiest: peer }),
        }
    }
    neighbours
}
