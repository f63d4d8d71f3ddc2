//! What the inventory remembers about each daemon and each of its servers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuledger_model::workload::WorkloadKind;
use gpuledger_node::control::{DriverClient, SliceId};
use gpuledger_node::input::reading::ProcessId;

use super::{Attachment, MpsError, Pipe, Protocol};

/// A daemon, with what is known of it.
#[derive(Debug)]
pub struct DaemonRecord {
    pub pipe: Pipe,
    pub protocol: Option<Protocol>,
    /// Why the last query failed, if it did.
    pub error: Option<MpsError>,
    pub servers: BTreeMap<String, ServerRecord>,
    /// The clients that it lists and the driver has not shown, each with its host PID if that is known.
    pub unmatched_clients: Vec<(Attachment, Option<u32>)>,
    /// The daemon is not asked before this uptime.
    pub(super) backoff_until_ms: i64,
    /// How many queries in a row have timed out.
    pub(super) timeouts: u32,
}

impl DaemonRecord {
    pub(super) fn new(pipe: Pipe) -> DaemonRecord {
        DaemonRecord {
            pipe,
            protocol: None,
            error: None,
            servers: BTreeMap::new(),
            unmatched_clients: Vec::new(),
            backoff_until_ms: 0,
            timeouts: 0,
        }
    }

    /// Returns the reason why its clients are not all known, if they are not.
    pub fn problem(&self) -> Option<MpsError> {
        let starting = self.servers.iter().find(|(_, server)| server.clients_unknown);
        self.error.clone().or_else(|| starting.map(|(name, _)| MpsError::NotReady(name.clone())))
    }

    /// Whether a daemon seems to be there, and cannot be asked.
    pub fn is_failing(&self) -> bool {
        self.error.as_ref().is_some_and(|error| *error != MpsError::NoDaemon)
    }
}

/// An MPS server, with what is known of the clients that it has had.
#[derive(Debug, Default)]
pub struct ServerRecord {
    pub faulted: bool,
    /// Whether the server is not ready. What it last said of its clients then stays valid.
    pub clients_unknown: bool,
    /// This is `None` if the driver does not list the server.
    pub process: Option<ProcessId>,
    pub uid: Option<u32>,
    /// The slices on which it has had clients, each with its UUID.
    pub slices: BTreeMap<SliceId, Arc<str>>,
    /// The first two tenants of those clients, which is enough to tell whether it serves only one.
    pub tenants: BTreeSet<String>,
    pub has_had_non_pod_client: bool,
}

impl ServerRecord {
    pub(super) fn note_client(&mut self, client: &DriverClient) {
        self.slices.insert(client.slice_id.clone(), client.device.clone());
        if self.tenants.len() < 2 {
            self.tenants.insert(client.tenant().to_owned());
        }
        self.has_had_non_pod_client |= client.owner.workload.kind != WorkloadKind::Pod;
    }
}
