//! What the API server and the kubelet have said that stays true while they are away. It is saved, so that a
//! restart of the exporter meanwhile erases no owner.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::api::Change;
use super::device_id::{self, Token};
use super::dra;
use super::kubelet::Devices;
use super::pod::Pod;
use super::resource_claim::Allocated;

/// A deleted pod's processes may take this long to be seen for the first time.
const DELETED_KEPT_MS: i64 = 300_000;
/// However fast pods come and go. The oldest are forgotten first.
const MOST_DELETED: usize = 256;

/// A namespace's allowed labels, as attributes.
pub(super) type Labels = Vec<(String, String)>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Known {
    /// By UID. They are boxed, since about half of a map's places are empty.
    pub pods: BTreeMap<String, Box<Pod>>,
    pub namespaces: BTreeMap<String, Labels>,
    pub slices: BTreeMap<String, dra::Devices>,
    /// By the UID of a pod in the PodGroup.
    pub queues: BTreeMap<String, String>,
    /// By `NAMESPACE/CLAIM`: its DRA devices that are only monitored.
    pub monitored: BTreeMap<String, Vec<String>>,
    /// By a pod's UID and the name of its claim, since a claim that outlives its pod can be allocated anew. `None` is
    /// for a claim that was not the pod's yet when it was last read.
    pub allocations: BTreeMap<String, BTreeMap<String, Option<Vec<Allocated>>>>,
    /// By UUID: how many units of memory Volcano's device plugin has made of each GPU.
    pub memory_units: BTreeMap<String, u64>,
    /// How many replicas each device id was last seen to have. An unhealthy GPU's are not allocatable, and are still held.
    pub replicas: BTreeMap<String, usize>,
    /// One id of each resource, which shows what kind it is.
    pub samples: BTreeMap<String, String>,
    /// The UIDs of the deleted pods, with the uptime of that.
    pub deleted: BTreeMap<String, i64>,
}

impl Known {
    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        self.pods.get(uid).map(Box::as_ref)
    }

    pub fn all_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(Box::as_ref)
    }

    pub fn is_live(&self, uid: &str) -> bool {
        self.pods.contains_key(uid) && !self.deleted.contains_key(uid)
    }

    pub fn change_pods(&mut self, change: Change<Pod>, now_ms: i64) {
        let (pods, deleted) = match change {
            Change::All(pods) => {
                let missing =
                    self.pods.keys().filter(|uid| !pods.iter().any(|pod| pod.uid == **uid)).cloned().collect();
                (pods, missing)
            }
            Change::Put(pod) => (vec![*pod], Vec::new()),
            Change::Removed(pod) => (vec![Pod::clone(&pod)], vec![pod.uid]),
            Change::Failed => return,
        };
        for mut pod in pods {
            self.pods.get(&pod.uid).into_iter().for_each(|earlier| pod.undo_edits(earlier));
            if !deleted.contains(&pod.uid) {
                self.deleted.remove(&pod.uid);
            }
            self.pods.insert(pod.uid.clone(), Box::new(pod));
        }
        for uid in deleted {
            self.deleted.entry(uid).or_insert(now_ms);
        }
    }

    /// NVIDIA's driver withdraws its slices while it restarts, and the `claimed` devices stay what they were.
    pub fn change_slices(&mut self, change: Change<(String, dra::Devices)>, claimed: &BTreeSet<String>) {
        let kept = self.slices.values().flatten().filter(|(name, _)| claimed.contains(*name));
        let kept = kept.map(|(name, offered)| (name.clone(), offered.clone())).collect();
        change_map(&mut self.slices, change);
        // No slice has an empty name, and it sorts first, so that a slice's own entry overrides it.
        self.slices.insert(String::new(), kept);
    }

    pub fn change_namespaces(&mut self, change: Change<(String, Labels)>) {
        change_map(&mut self.namespaces, change);
        self.namespaces.retain(|_, labels| !labels.is_empty());
    }

    pub fn note_allocatable(&mut self, all: &[Devices]) {
        let mut replicas: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for devices in all {
            self.samples.extend(devices.ids.first().map(|id| (devices.resource.clone(), id.clone())));
            for (base, id) in devices.ids.iter().filter_map(|id| Some((device_id::replicated(id)?, id))) {
                replicas.entry(base).or_default().insert(id);
            }
        }
        self.replicas.extend(replicas.into_iter().map(|(base, ids)| (base.to_owned(), ids.len())));

        let mut memory_units: BTreeMap<&str, u64> = BTreeMap::new();
        for id in all.iter().flat_map(|devices| &devices.ids) {
            if let Some((uuid, Token::Memory)) = device_id::token(id) {
                *memory_units.entry(uuid).or_default() += 1;
            }
        }
        self.memory_units.extend(memory_units.into_iter().map(|(uuid, count)| (uuid.to_owned(), count)));
    }

    /// Forgets the pods that were deleted long ago, unless they are still `needed`.
    pub fn sweep(&mut self, needed: impl Fn(&String) -> bool, now_ms: i64) {
        let Known { pods, queues, allocations, deleted, .. } = self;
        let mut times: Vec<i64> = deleted.values().copied().collect();
        times.sort_unstable();
        let oldest_ms =
            times.iter().rev().nth(MOST_DELETED - 1).map_or(i64::MIN, |&at_ms| at_ms).max(now_ms - DELETED_KEPT_MS + 1);
        deleted.retain(|uid, at_ms| *at_ms >= oldest_ms || needed(uid) || pods.remove(uid).is_none());
        queues.retain(|uid, _| pods.contains_key(uid));
        allocations.retain(|uid, _| pods.contains_key(uid) || needed(uid));
    }
}

fn change_map<T>(map: &mut BTreeMap<String, T>, change: Change<(String, T)>) {
    match change {
        Change::All(all) => *map = all.into_iter().collect(),
        Change::Put(entry) => drop(map.insert(entry.0, entry.1)),
        Change::Removed(entry) => drop(map.remove(&entry.0)),
        Change::Failed => {}
    }
}
