//! Combines what the kubelet and the API server say, either of which may be down. It does no I/O.
//!
//! [`State`] takes one [`Event`] at a time. [`known`] has the part of it that is saved across restarts, and [`holders`]
//! decides from it which pods still hold their grants.

mod holders;
pub(super) mod known;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use gpuledger_node::input::view::NEVER_MS;

use self::holders::GrantStatus;
pub(super) use self::holders::Holder;
use self::known::{KnownObjects, Labels};
use super::client::api::Change;
use super::client::kubelet::{ContainerResources, Devices, PodResources};
use super::client::lookup::{self, Lookup};
use super::dra::holdings::{ClaimUse, claims_of};
use super::dra::{self, resource_claim};
use super::pod::{NamespacedName, Pod};

/// An answer from one of the sources.
pub(super) enum Event {
    /// The kubelet's list of pods, or `None` if the poll failed.
    KubeletList(Option<Vec<PodResources>>),
    /// The devices that the kubelet can hand out.
    Allocatable(Vec<Devices>),
    /// The name and UID of each pod that has a log folder, the oldest first.
    LogFolders(Vec<(NamespacedName, String)>),
    Pods(Change<Pod>),
    Namespaces(Change<(String, Labels)>),
    Slices(Change<(String, dra::Devices)>),
    /// The object that a lookup asked for, or null if there is no such object.
    LookedUp(Lookup, serde_json::Value),
}

/// Whether a source answers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum SourceStatus {
    #[default]
    Untried,
    Up,
    Down {
        since_ms: i64,
    },
}

impl SourceStatus {
    /// Returns the uptime since which the source has not answered, or `None` if it is up.
    pub fn down_since_ms(self) -> Option<i64> {
        match self {
            SourceStatus::Untried => Some(NEVER_MS),
            SourceStatus::Up => None,
            SourceStatus::Down { since_ms } => Some(since_ms),
        }
    }

    fn update(&mut self, is_up: bool, now_ms: i64) {
        *self = if is_up {
            SourceStatus::Up
        } else {
            SourceStatus::Down { since_ms: self.down_since_ms().unwrap_or(now_ms) }
        };
    }
}

/// A pod that the kubelet has admitted.
#[derive(Clone, PartialEq)]
pub(super) struct AdmittedPod {
    /// This is updated only while the kubelet lists the pod, so that a later pod of the same name inherits nothing.
    pub uid: Option<String>,
    pub containers: Vec<ContainerResources>,
    /// The pod is in the kubelet's last answer.
    listed: bool,
    /// When the kubelet last answered, the pod had a device plugin's devices, and the API server showed it unfinished.
    ran_at_last_poll: bool,
}

/// Everything that the Kubernetes thread knows of the node's pods and of its sources.
#[derive(Default)]
pub(super) struct State {
    pub known: KnownObjects,
    pub admitted: BTreeMap<NamespacedName, AdmittedPod>,
    /// The name and UID of each pod that has a log folder. It is empty unless [`State::needs_log_folders`].
    pub log_folders: Vec<(NamespacedName, String)>,
    pub kubelet: SourceStatus,
    /// The status of the watch of pods, which stands for the API server as a whole.
    pub api: SourceStatus,
    pub namespaces: SourceStatus,
    pub slices: SourceStatus,
    last_list: Vec<PodResources>,
}

impl State {
    /// Starts from what was saved. Uptimes of an earlier boot mean nothing, so deleted pods count as deleted now.
    pub fn new(mut known: KnownObjects, now_ms: i64) -> State {
        for deleted_at_ms in known.deleted.values_mut() {
            *deleted_at_ms = now_ms;
        }
        State { known, ..State::default() }
    }

    /// Applies an event, and returns whether anything may have changed.
    pub fn apply(&mut self, event: Event, now_ms: i64) -> bool {
        let is_poll = matches!(event, Event::KubeletList(_));
        match event {
            Event::KubeletList(Some(pods)) if self.kubelet == SourceStatus::Up && pods == self.last_list => {
                if !self.update_running() {
                    return false;
                }
            }
            Event::KubeletList(pods) => {
                let pods = pods.filter(|pods| self.api == SourceStatus::Up || !self.is_kubelet_cut_off(pods));
                self.kubelet.update(pods.is_some(), now_ms);
                if let Some(pods) = pods {
                    self.admit(pods);
                }
            }
            Event::Allocatable(devices) => self.known.record_allocatable(&devices),
            Event::LogFolders(pods) if pods == self.log_folders => return false,
            Event::LogFolders(pods) => self.log_folders = pods,
            Event::Pods(change) => {
                self.api.update(!matches!(change, Change::Failed), now_ms);
                self.known.change_pods(change, now_ms);
            }
            Event::Namespaces(change) => {
                self.namespaces.update(!matches!(change, Change::Failed), now_ms);
                self.known.change_namespaces(change);
            }
            Event::Slices(change) => {
                self.slices.update(!matches!(change, Change::Failed), now_ms);
                let devices = self.claims().into_iter().flat_map(|claim| claim.devices(self));
                let claimed = devices.map(|allocated| allocated.device).collect();
                self.known.change_slices(change, &claimed);
            }
            Event::LookedUp(Lookup::PodGroup(group), object) => {
                let members = self.known.pods.values().filter(|pod| pod_group(pod).as_ref() == Some(&group));
                self.known.queues.extend(members.map(|pod| (pod.uid.clone(), lookup::queue(&object))));
            }
            Event::LookedUp(Lookup::Claim(claim), object) => self.record_claim(&claim, &object),
        }

        self.update_uids();
        self.prune(now_ms);
        if is_poll {
            self.update_running();
        }
        true
    }

    /// Returns the objects that have yet to be read.
    pub fn lookups(&self) -> BTreeSet<Lookup> {
        let without_queue = self.running_pods().filter(|pod| !self.known.queues.contains_key(&pod.uid));
        let pod_groups = without_queue.filter_map(pod_group).map(Lookup::PodGroup);
        let unallocated = self.claims().into_iter().filter(|claim| claim.allocation.is_none());
        pod_groups.chain(unallocated.map(|claim| Lookup::Claim(claim.name))).collect()
    }

    /// Returns the DRA claims that may be for GPUs, once for each pod that uses one.
    pub fn claims(&self) -> Vec<ClaimUse<'_>> {
        self.holders().iter().flat_map(|holder| claims_of(self, holder)).collect()
    }

    /// Whether the kubelet may have a pod that the API server does not show. Only the log folders can give its UID.
    pub fn needs_log_folders(&self) -> bool {
        self.api != SourceStatus::Up
            || self.admitted.values().any(|pod| pod.uid.as_ref().is_none_or(|uid| !self.known.is_live(uid)))
    }

    /// Returns the pods that were neither finished nor deleted when the API server last showed them.
    fn running_pods(&self) -> impl Iterator<Item = &Pod> {
        self.known.all_pods().filter(|pod| self.known.is_live(&pod.uid) && !pod.finished)
    }

    /// Sets each pod's `ran_at_last_poll`, and returns whether that changed for any pod.
    fn update_running(&mut self) -> bool {
        let both_up = self.kubelet == SourceStatus::Up && self.api == SourceStatus::Up;
        let mut changed = false;
        for admitted in self.admitted.values_mut() {
            let pod = admitted.uid.as_ref().and_then(|uid| self.known.pod(uid));
            let is_unfinished = pod.is_some_and(|pod| !pod.finished);
            let has_devices = admitted.containers.iter().any(|container| !container.devices.is_empty());
            let runs = both_up && admitted.listed && has_devices && is_unfinished;
            changed |= admitted.ran_at_last_poll != runs;
            admitted.ran_at_last_poll = runs;
        }
        changed
    }

    /// Stores a ResourceClaim's allocation for each pod that is waiting for it.
    fn record_claim(&mut self, name: &NamespacedName, object: &serde_json::Value) {
        let awaits_claim = |holder: &Holder| {
            claims_of(self, holder).iter().any(|claim| claim.name == *name && claim.allocation.is_none())
        };
        let uids: Vec<String> =
            self.holders().into_iter().filter(awaits_claim).filter_map(|holder| holder.uid.cloned()).collect();
        for uid in uids {
            let allocation = resource_claim::allocation(object, &uid);
            self.known.allocations.entry(uid).or_default().insert(name.name.clone(), allocation);
        }
        self.known.monitored.insert(name.to_string(), resource_claim::monitored_devices(object));
    }

    /// Whether the kubelet lists only static pods although others should be running. A kubelet that starts while the
    /// API server is down knows only its static pods, and the rest still run.
    fn is_kubelet_cut_off(&self, listed_pods: &[PodResources]) -> bool {
        let is_static = |listed: &PodResources| {
            self.running_pods()
                .any(|pod| pod.mirrored && pod.name.namespace == listed.namespace && pod.name.name == listed.name)
        };
        self.running_pods().any(|pod| !pod.mirrored) && listed_pods.iter().all(is_static)
    }

    /// Takes in a new list from the kubelet.
    fn admit(&mut self, pods: Vec<PodResources>) {
        for admitted in self.admitted.values_mut() {
            admitted.listed = false;
        }
        for pod in &pods {
            let name = NamespacedName { namespace: pod.namespace.clone(), name: pod.name.clone() };
            let new_pod = AdmittedPod { uid: None, containers: Vec::new(), listed: true, ran_at_last_poll: false };
            let admitted = self.admitted.entry(name).or_insert(new_pod);
            // A pod and its successor of the same name can both be listed, so only the first clears the containers.
            if !admitted.listed {
                admitted.listed = true;
                admitted.containers.clear();
            }
            admitted.containers.extend(pod.containers.iter().cloned());
        }

        // The kubelet gives a device to one pod at a time, so an unlisted pod whose device another has is gone.
        let granted: HashSet<_> = pods.iter().flat_map(|pod| device_ids(&pod.containers)).collect();
        self.admitted.retain(|_, pod| pod.listed || !device_ids(&pod.containers).any(|id| granted.contains(&id)));
        self.last_list = pods;
    }

    /// Finds the UID of each pod that the kubelet lists.
    fn update_uids(&mut self) {
        if self.kubelet != SourceStatus::Up {
            return;
        }
        let listed = self.admitted.iter().filter(|(_, pod)| pod.listed);
        let uids: Vec<_> = listed.map(|(name, pod)| (name.clone(), self.find_uid(name, pod.uid.as_ref()))).collect();
        for (name, uid) in uids {
            self.admitted.entry(name).and_modify(|pod| pod.uid = uid);
        }
    }

    /// Returns the UID of the pod with this name. A working API server is trusted most, then the newest log folder,
    /// then the `earlier` result, and last whatever the API server showed before.
    fn find_uid(&self, name: &NamespacedName, earlier: Option<&String>) -> Option<String> {
        let known_uids = || self.known.all_pods().filter(|pod| pod.name == *name).map(|pod| &pod.uid);
        let live = known_uids().find(|uid| self.known.is_live(uid));
        if live.is_some() && self.api == SourceStatus::Up {
            return live.cloned();
        }
        let logged = self.log_folders.iter().rfind(|(logged_name, _)| logged_name == name).map(|(_, uid)| uid);
        logged.or(earlier).or(live).or(known_uids().next()).cloned()
    }

    /// Forgets the pods that have released their grants, and what was kept only for them.
    fn prune(&mut self, now_ms: i64) {
        let released: Vec<NamespacedName> = self
            .admitted
            .iter()
            .filter(|(name, pod)| !pod.listed && self.grant_status(name, pod.uid.as_ref()) == GrantStatus::Released)
            .map(|(name, _)| name.clone())
            .collect();
        for name in released {
            self.admitted.remove(&name);
        }

        self.known.prune(|uid| self.admitted.values().any(|pod| pod.uid.as_ref() == Some(uid)), now_ms);
        if self.kubelet == SourceStatus::Up {
            let claims: HashSet<String> = self.claims().iter().map(|claim| claim.name.to_string()).collect();
            self.known.monitored.retain(|name, _| claims.contains(name));
        }
    }
}

/// Returns the resource and the id of each device that the containers have from device plugins.
fn device_ids(containers: &[ContainerResources]) -> impl Iterator<Item = (String, String)> {
    let all_devices = containers.iter().flat_map(|container| &container.devices);
    all_devices.flat_map(|devices| devices.ids.iter().map(|id| (devices.resource.clone(), id.clone())))
}

fn pod_group(pod: &Pod) -> Option<NamespacedName> {
    Some(NamespacedName { namespace: pod.name.namespace.clone(), name: pod.pod_group.clone()? })
}
