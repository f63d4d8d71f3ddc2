//! Weighs what the kubelet and the API server say, either of which may be away. It does no I/O.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::api::Change;
use super::dra;
use super::kubelet::{ContainerResources, Devices, PodResources};
use super::pod::{Pod, PodName};
use crate::workload::view::NEVER_MS;

/// A deleted pod's processes may take this long to be seen for the first time.
const DELETED_KEPT_MS: i64 = 300_000;

/// A namespace's allowed labels, as attributes.
pub(super) type Labels = Vec<(String, String)>;

pub(super) enum Event {
    Listed(Option<Vec<PodResources>>),
    Allocatable(Vec<Devices>),
    Logged(Vec<(PodName, String)>),
    Pods(Change<Pod>),
    Namespaces(Change<(String, Labels)>),
    Slices(Change<(String, dra::Devices)>),
    Queue(PodName, Option<String>),
}

/// What the API server has said. It is saved, so that a restart while that is away erases no owner.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Known {
    /// By UID.
    pub pods: BTreeMap<String, Pod>,
    pub namespaces: BTreeMap<String, Labels>,
    pub slices: BTreeMap<String, dra::Devices>,
    /// By the UID of a pod in the PodGroup.
    pub queues: BTreeMap<String, String>,
    /// The UIDs of the deleted pods, with the uptime of that.
    deleted: BTreeMap<String, i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Link {
    #[default]
    Untried,
    Up,
    Down {
        since_ms: i64,
    },
}

impl Link {
    pub fn down_since_ms(self) -> Option<i64> {
        match self {
            Link::Untried => Some(NEVER_MS),
            Link::Up => None,
            Link::Down { since_ms } => Some(since_ms),
        }
    }

    fn update(&mut self, up: bool, now_ms: i64) {
        *self = if up { Link::Up } else { Link::Down { since_ms: self.down_since_ms().unwrap_or(now_ms) } };
    }
}

/// A pod that the kubelet has admitted.
#[derive(Clone, PartialEq)]
pub(super) struct Admitted {
    /// Settled while the kubelet lists the pod, so that a later pod of its name inherits nothing.
    pub uid: Option<String>,
    pub containers: Vec<ContainerResources>,
    /// It is in the kubelet's last answer.
    listed: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub known: Known,
    pub admitted: BTreeMap<PodName, Admitted>,
    pub allocatable: Vec<Devices>,
    pub logged: Vec<(PodName, String)>,
    pub kubelet: Link,
    pub api: Link,
    pub namespaces: Link,
    pub slices: Link,
    last_list: Vec<PodResources>,
}

/// Whether a pod still holds what it was granted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Holds { doubted_since_ms: Option<i64> },
    Released,
}

impl State {
    /// Uptimes of an earlier boot mean nothing, so what was deleted is taken as deleted now.
    pub fn new(mut known: Known, now_ms: i64) -> State {
        known.deleted.values_mut().for_each(|at_ms| *at_ms = now_ms);
        State { known, ..State::default() }
    }

    /// Returns whether anything may have changed.
    pub fn apply(&mut self, event: Event, now_ms: i64) -> bool {
        match event {
            Event::Listed(Some(pods)) if self.kubelet == Link::Up && pods == self.last_list => return false,
            Event::Logged(pods) if pods == self.logged => return false,
            Event::Listed(pods) => {
                self.kubelet.update(pods.is_some(), now_ms);
                pods.into_iter().for_each(|pods| self.admit(pods));
            }
            Event::Allocatable(devices) => self.allocatable = devices,
            Event::Logged(pods) => self.logged = pods,
            Event::Pods(change) => self.change_pods(change, now_ms),
            Event::Namespaces(change) => {
                change_map(&mut self.known.namespaces, &mut self.namespaces, change, now_ms);
                self.known.namespaces.retain(|_, labels| !labels.is_empty());
            }
            Event::Slices(change) => {
                // NVIDIA's driver withdraws its slices while it restarts, and the claims stand meanwhile.
                let earlier = self.known.slices.clone();
                change_map(&mut self.known.slices, &mut self.slices, change, now_ms);
                self.keep_claimed_devices(earlier);
            }
            Event::Queue(group, queue) => {
                let members = self.known.pods.values().filter(|pod| pod_group(pod).as_ref() == Some(&group));
                self.known.queues.extend(members.map(|pod| (pod.uid.clone(), queue.clone().unwrap_or_default())));
            }
        }
        self.reconcile(now_ms);
        true
    }

    /// The PodGroups whose queue has yet to be read.
    pub fn unread_groups(&self) -> impl Iterator<Item = PodName> {
        let unread = |pod: &&Pod| !pod.finished && self.is_live(&pod.uid) && !self.known.queues.contains_key(&pod.uid);
        self.known.pods.values().filter(unread).filter_map(pod_group)
    }

    /// The DRA devices that the kubelet has handed out, as `POOL/DEVICE`.
    pub fn dra_devices(&self) -> impl Iterator<Item = String> {
        self.admitted.values().flat_map(|pod| &pod.containers).flat_map(dra_devices)
    }

    /// Whether the kubelet has a pod that the API server does not show.
    pub fn lacks_names(&self) -> bool {
        self.api != Link::Up || self.admitted.values().any(|pod| pod.uid.as_ref().is_none_or(|uid| !self.is_live(uid)))
    }

    pub fn standing(&self, name: &PodName, uid: Option<&String>) -> Standing {
        let pod = uid.and_then(|uid| self.known.pods.get(uid));
        let listed = self.admitted.get(name).is_some_and(|own| own.listed && own.uid.as_ref() == uid);
        let (kubelet_up, confirmed) = (self.kubelet == Link::Up, Standing::Holds { doubted_since_ms: None });
        match pod {
            // Before 1.34 the kubelet goes on listing a finished pod's devices.
            Some(pod) if pod.finished => Standing::Released,
            _ if kubelet_up && listed => confirmed,
            Some(pod) if !self.is_live(&pod.uid) || (kubelet_up && pod.deleting) => Standing::Released,
            // A kubelet that has just started lists nothing for a while, and a grant lasts as long as its pod.
            Some(_) if self.api == Link::Up => confirmed,
            _ if kubelet_up => Standing::Released,
            _ => Standing::Holds {
                doubted_since_ms: self.kubelet.down_since_ms().max(pod.and(self.api.down_since_ms())),
            },
        }
    }

    fn is_live(&self, uid: &str) -> bool {
        self.known.pods.contains_key(uid) && !self.known.deleted.contains_key(uid)
    }

    fn admit(&mut self, pods: Vec<PodResources>) {
        self.admitted.values_mut().for_each(|pod| pod.listed = false);
        for pod in &pods {
            let name = PodName { namespace: pod.namespace.clone(), name: pod.name.clone() };
            let own = self.admitted.entry(name).or_insert(Admitted { uid: None, containers: Vec::new(), listed: true });
            // A pod and its successor of the same name can both be listed.
            if !std::mem::replace(&mut own.listed, true) {
                own.containers.clear();
            }
            own.containers.extend(pod.containers.iter().cloned());
        }
        // The kubelet gives a device to one pod at a time.
        let ids = |containers: &[ContainerResources]| {
            let devices = containers.iter().flat_map(|container| &container.devices);
            devices.flat_map(|own| own.ids.iter().map(|id| (own.resource.clone(), id.clone()))).collect::<Vec<_>>()
        };
        let given: HashSet<_> = pods.iter().flat_map(|pod| ids(&pod.containers)).collect();
        self.admitted.retain(|_, pod| pod.listed || !ids(&pod.containers).iter().any(|id| given.contains(id)));
        self.last_list = pods;
    }

    fn change_pods(&mut self, change: Change<Pod>, now_ms: i64) {
        self.api.update(!matches!(change, Change::Failed), now_ms);
        let (pods, deleted) = match change {
            Change::All(pods) => {
                let missing = self.known.pods.keys().filter(|uid| !pods.iter().any(|pod| pod.uid == **uid));
                let missing = missing.cloned().collect();
                (pods, missing)
            }
            Change::Put(pod) => (vec![*pod], Vec::new()),
            Change::Removed(pod) => (vec![Pod::clone(&pod)], vec![pod.uid]),
            Change::Failed => return,
        };
        for mut pod in pods {
            self.known.pods.get(&pod.uid).into_iter().for_each(|earlier| pod.keep_fractions_of(earlier));
            self.known.deleted.remove(&pod.uid);
            self.known.pods.insert(pod.uid.clone(), pod);
        }
        for uid in deleted {
            self.known.deleted.entry(uid).or_insert(now_ms);
        }
    }

    fn keep_claimed_devices(&mut self, earlier: BTreeMap<String, dra::Devices>) {
        let claimed: Vec<String> = self.dra_devices().collect();
        let kept = earlier.into_values().flatten().filter(|(name, _)| claimed.contains(name)).collect();
        // No slice has an empty name, and it sorts first, so that a slice's own entry overrides it.
        self.known.slices.insert(String::new(), kept);
    }

    fn uid_of(&self, name: &PodName, earlier: Option<&String>) -> Option<String> {
        let named = || self.known.pods.values().filter(|pod| pod.name == *name).map(|pod| &pod.uid);
        let live = named().find(|uid| self.is_live(uid));
        let logged = self.logged.iter().rfind(|(own, _)| own == name).map(|(_, uid)| uid);
        live.filter(|_| self.api == Link::Up).or(logged).or(earlier).or(live).or(named().next()).cloned()
    }

    fn reconcile(&mut self, now_ms: i64) {
        let fresh = self.admitted.iter().filter(|(_, pod)| pod.listed && self.kubelet == Link::Up);
        let uids: Vec<_> = fresh.map(|(name, pod)| (name.clone(), self.uid_of(name, pod.uid.as_ref()))).collect();
        for (name, uid) in uids {
            self.admitted.entry(name).and_modify(|pod| pod.uid = uid);
        }
        let over = |(name, pod): &(&PodName, &Admitted)| {
            !pod.listed && self.standing(name, pod.uid.as_ref()) == Standing::Released
        };
        for name in self.admitted.iter().filter(over).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.admitted.remove(&name);
        }

        let Known { pods, queues, deleted, .. } = &mut self.known;
        deleted.retain(|uid, at_ms| {
            let needed = self.admitted.values().any(|pod| pod.uid.as_ref() == Some(uid));
            needed || now_ms - *at_ms < DELETED_KEPT_MS || pods.remove(uid).is_none()
        });
        queues.retain(|uid, _| pods.contains_key(uid));
    }
}

fn pod_group(pod: &Pod) -> Option<PodName> {
    Some(PodName { namespace: pod.name.namespace.clone(), name: pod.pod_group.clone()? })
}

pub(super) fn dra_devices(container: &ContainerResources) -> impl Iterator<Item = String> {
    let devices = container.claims.iter().flat_map(|claim| &claim.devices).filter(|own| own.driver == dra::DRIVER);
    devices.map(|own| format!("{}/{}", own.pool, own.device))
}

fn change_map<T>(map: &mut BTreeMap<String, T>, link: &mut Link, change: Change<(String, T)>, now_ms: i64) {
    link.update(!matches!(change, Change::Failed), now_ms);
    match change {
        Change::All(all) => *map = all.into_iter().collect(),
        Change::Put(entry) => drop(map.insert(entry.0, entry.1)),
        Change::Removed(entry) => drop(map.remove(&entry.0)),
        Change::Failed => {}
    }
}
