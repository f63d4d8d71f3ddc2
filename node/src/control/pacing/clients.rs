//! The processes that have the shim, which are the ones that can be paced.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::usage::record::Owner;

use crate::control::CapKey;
use crate::control::input::{SliceId, tenant};
use crate::input::launches::LaunchReport;
use crate::input::reading::ProcessId;

/// A process whose shim is connected, on one slice.
#[derive(Clone, Debug, PartialEq)]
pub struct ShimClient {
    pub process: ProcessId,
    /// The device, as the process's reports name it.
    pub device: Arc<str>,
    pub slice_id: SliceId,
    pub owner: Arc<Owner>,
    /// Whether the process would obey an order.
    pub is_paceable: bool,
}

/// The node's list of those processes.
#[derive(Default)]
pub struct ShimClients {
    /// Each client is kept with the uptime of its last report.
    clients: BTreeMap<(ProcessId, Arc<str>), (ShimClient, i64)>,
    has_changed: bool,
}

impl ShimClient {
    /// Returns whether a pace with this key would hold the process.
    pub(super) fn is_under(&self, key: &CapKey) -> bool {
        self.is_paceable && self.slice_id == key.slice_id && tenant(&self.owner) == key.tenant
    }
}

impl ShimClients {
    pub fn note(&mut self, slice_id: SliceId, owner: &Arc<Owner>, report: &LaunchReport) {
        let LaunchReport { process, ref device, is_paceable, .. } = *report;
        let key = (process, device.clone());
        if report.is_last {
            self.has_changed |= self.clients.remove(&key).is_some();
            return;
        }
        let client = ShimClient { process, device: device.clone(), slice_id, owner: owner.clone(), is_paceable };
        let known = self.clients.insert(key, (client.clone(), report.uptime_ms));
        self.has_changed |= known.is_none_or(|(known, _)| known != client);
    }

    /// Forgets the clients that have not been reported since this uptime.
    pub fn forget_before(&mut self, uptime_ms: i64) {
        self.has_changed |= self.clients.extract_if(.., |_, (_, reported_ms)| *reported_ms < uptime_ms).count() > 0;
    }

    pub fn list(&self) -> Vec<ShimClient> {
        self.clients.values().map(|(client, _)| client.clone()).collect()
    }

    /// Returns the list if it has changed since the last call.
    pub fn take_change(&mut self) -> Option<Vec<ShimClient>> {
        std::mem::take(&mut self.has_changed).then(|| self.list())
    }
}
