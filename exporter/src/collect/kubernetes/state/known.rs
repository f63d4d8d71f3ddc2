//! Keeps the answers of the API server and the kubelet that stay true while they cannot be reached.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::collect::kubernetes::client::api::Change;
use crate::collect::kubernetes::client::kubelet::Devices;
use crate::collect::kubernetes::device_id::{self, Token};
use crate::collect::kubernetes::dra;
use crate::collect::kubernetes::dra::resource_claim::AllocatedDevice;
use crate::collect::kubernetes::pod::Pod;

/// A deleted pod is remembered for this long, since its processes may take this long to be seen for the first time.
const DELETED_RETENTION_MS: i64 = 300_000;
/// This bounds the deleted pods that are remembered, however fast pods come and go. The oldest are forgotten first.
const MAX_DELETED_PODS: usize = 256;

/// A namespace's allowed labels, as attributes.
pub type Labels = Vec<(String, String)>;

/// The pods of the node and the objects that they refer to. This is saved in a state file, so that workloads keep their
/// tenants if the exporter restarts during an outage.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KnownObjects {
    /// The pods, by UID. They are boxed, since about half of a map's slots are empty.
    pub pods: BTreeMap<String, Box<Pod>>,
    /// The labels of each namespace that has an allowed one.
    pub namespaces: BTreeMap<String, Labels>,
    /// The devices of each ResourceSlice, by the slice's name.
    pub slices: BTreeMap<String, dra::Devices>,
    /// The queue of each pod's PodGroup, by the pod's UID.
    pub queues: BTreeMap<String, String>,
    /// The DRA devices that a claim only monitors, by `NAMESPACE/CLAIM`.
    pub monitored: BTreeMap<String, Vec<String>>,
    /// The devices of each claim, by a pod's UID and then the claim's name, since a claim that outlives its pod can be
    /// allocated anew. `None` means that the claim was not allocated to the pod yet when it was last read.
    pub allocations: BTreeMap<String, BTreeMap<String, Option<Vec<AllocatedDevice>>>>,
    /// How many units of memory Volcano's device plugin has made of each GPU, by UUID.
    pub memory_units: BTreeMap<String, u64>,
    /// How many replicas each device id was last seen to have. This is remembered because an unhealthy GPU's replicas
    /// are not allocatable, and are still held.
    pub replicas: BTreeMap<String, usize>,
    /// One device id of each extended resource, which shows what kind of device the resource hands out.
    #[serde(rename = "samples")]
    pub sample_ids: BTreeMap<String, String>,
    /// The uptime at which each pod was seen to be deleted, by UID.
    pub deleted: BTreeMap<String, i64>,
}

impl KnownObjects {
    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        self.pods.get(uid).map(Box::as_ref)
    }

    pub fn all_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(Box::as_ref)
    }

    /// Whether the API server has shown the pod, and has not deleted it.
    pub fn is_live(&self, uid: &str) -> bool {
        self.pods.contains_key(uid) && !self.deleted.contains_key(uid)
    }

    /// Applies a change to the pods. A deleted pod is only marked here, and [`Self::prune`] forgets it later.
    pub fn change_pods(&mut self, change: Change<Pod>, now_ms: i64) {
        match change {
            Change::All(pods) => {
                for uid in self.pods.keys() {
                    if !pods.iter().any(|pod| pod.uid == *uid) {
                        self.deleted.entry(uid.clone()).or_insert(now_ms);
                    }
                }
                for pod in pods {
                    self.deleted.remove(&pod.uid);
                    self.store_pod(Box::new(pod));
                }
            }
            Change::Put(pod) => {
                self.deleted.remove(&pod.uid);
                self.store_pod(pod);
            }
            Change::Removed(pod) => {
                self.deleted.entry(pod.uid.clone()).or_insert(now_ms);
                self.store_pod(pod);
            }
            Change::Failed => {}
        }
    }

    fn store_pod(&mut self, mut pod: Box<Pod>) {
        if let Some(earlier) = self.pods.get(&pod.uid) {
            pod.undo_edits(earlier);
        }
        self.pods.insert(pod.uid.clone(), pod);
    }

    /// Applies a change to the ResourceSlices. NVIDIA's driver withdraws its slices while it restarts, so the `claimed`
    /// devices are remembered even if their slice goes.
    pub fn change_slices(&mut self, change: Change<(String, dra::Devices)>, claimed: &BTreeSet<String>) {
        let kept = self.slices.values().flatten().filter(|(name, _)| claimed.contains(*name));
        let kept = kept.map(|(name, offered)| (name.clone(), offered.clone())).collect();
        change_map(&mut self.slices, change);
        // No real slice has an empty name. It sorts first, so a real slice's entry for a device overrides this one.
        self.slices.insert(String::new(), kept);
    }

    pub fn change_namespaces(&mut self, change: Change<(String, Labels)>) {
        change_map(&mut self.namespaces, change);
        self.namespaces.retain(|_, labels| !labels.is_empty());
    }

    /// Learns from the kubelet's allocatable devices how the device plugins have divided each GPU.
    pub fn record_allocatable(&mut self, allocatable: &[Devices]) {
        let mut replicas: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        let mut memory_units: BTreeMap<&str, u64> = BTreeMap::new();
        for devices in allocatable {
            if let Some(id) = devices.ids.first() {
                self.sample_ids.insert(devices.resource.clone(), id.clone());
            }
            for id in &devices.ids {
                if let Some(base) = device_id::replica_base(id) {
                    replicas.entry(base).or_default().insert(id);
                }
                if let Some((uuid, Token::Memory)) = device_id::parse_token(id) {
                    *memory_units.entry(uuid).or_default() += 1;
                }
            }
        }
        self.replicas.extend(replicas.into_iter().map(|(base, ids)| (base.to_owned(), ids.len())));
        self.memory_units.extend(memory_units.into_iter().map(|(uuid, count)| (uuid.to_owned(), count)));
    }

    /// Forgets the pods that were deleted long ago, except those for whose UID `is_needed` returns true.
    pub fn prune(&mut self, is_needed: impl Fn(&String) -> bool, now_ms: i64) {
        let KnownObjects { pods, queues, allocations, deleted, .. } = self;
        let mut deletion_times: Vec<i64> = deleted.values().copied().collect();
        deletion_times.sort_unstable();
        let oldest_by_count_ms = deletion_times.iter().rev().nth(MAX_DELETED_PODS - 1).copied().unwrap_or(i64::MIN);
        let oldest_kept_ms = oldest_by_count_ms.max(now_ms - DELETED_RETENTION_MS + 1);

        deleted.retain(|uid, deleted_at_ms| {
            if *deleted_at_ms >= oldest_kept_ms || is_needed(uid) {
                return true;
            }
            // The mark of deletion goes together with its pod.
            pods.remove(uid).is_none()
        });
        queues.retain(|uid, _| pods.contains_key(uid));
        allocations.retain(|uid, _| pods.contains_key(uid) || is_needed(uid));
    }
}

/// Applies a change to a map of objects by name.
fn change_map<T>(map: &mut BTreeMap<String, T>, change: Change<(String, T)>) {
    match change {
        Change::All(objects) => *map = objects.into_iter().collect(),
        Change::Put(object) => {
            let (name, value) = *object;
            map.insert(name, value);
        }
        Change::Removed(object) => {
            let (name, _) = *object;
            map.remove(&name);
        }
        Change::Failed => {}
    }
}
