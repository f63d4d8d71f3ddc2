//! Weighs what the kubelet and the API server say, either of which may be away. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use gpuledger_node::input::view::NEVER_MS;

use super::api::Change;
use super::dra_holdings::{self, ClaimUse};
use super::known::{Known, Labels};
use super::kubelet::{ContainerResources, Devices, PodResources};
use super::lookup::{self, Lookup};
use super::pod::{Pod, PodName};
use super::{dra, resource_claim};

pub(super) enum Event {
    Listed(Option<Vec<PodResources>>),
    Allocatable(Vec<Devices>),
    Logged(Vec<(PodName, String)>),
    Pods(Change<Pod>),
    Namespaces(Change<(String, Labels)>),
    Slices(Change<(String, dra::Devices)>),
    LookedUp(Lookup, serde_json::Value),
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
    /// When the kubelet last answered, it had a device plugin's devices, and the API server showed it unfinished.
    ran_at_last_poll: bool,
}

/// A pod that holds whatever it was granted, as the kubelet, the API server or both show it.
pub(super) struct Holder<'a> {
    pub name: &'a PodName,
    pub uid: Option<&'a String>,
    pub pod: Option<&'a Pod>,
    /// Empty unless the kubelet has admitted the pod.
    pub containers: &'a [ContainerResources],
    pub is_admitted: bool,
    pub doubted_since_ms: Option<i64>,
}

#[derive(Default)]
pub(super) struct State {
    pub known: Known,
    pub admitted: BTreeMap<PodName, Admitted>,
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
        let is_poll = matches!(event, Event::Listed(_));
        match event {
            Event::Listed(Some(pods)) if self.kubelet == Link::Up && pods == self.last_list => {
                if !self.note_running() {
                    return false;
                }
            }
            Event::Logged(pods) if pods == self.logged => return false,
            Event::Listed(pods) => {
                let pods = pods.filter(|pods| self.api == Link::Up || !self.is_cut_off(pods));
                self.kubelet.update(pods.is_some(), now_ms);
                pods.into_iter().for_each(|pods| self.admit(pods));
            }
            Event::Allocatable(devices) => self.known.note_allocatable(&devices),
            Event::Logged(pods) => self.logged = pods,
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
            Event::LookedUp(Lookup::Claim(claim), object) => self.note_claim(&claim, &object),
        }
        self.reconcile(now_ms);
        if is_poll {
            self.note_running();
        }
        true
    }

    /// Returns whether that is news of any pod.
    fn note_running(&mut self) -> bool {
        let both_up = self.kubelet == Link::Up && self.api == Link::Up;
        let mut changed = false;
        for admitted in self.admitted.values_mut() {
            let is_unfinished =
                admitted.uid.as_ref().and_then(|uid| self.known.pod(uid)).is_some_and(|pod| !pod.finished);
            let has_devices = admitted.containers.iter().any(|container| !container.devices.is_empty());
            let runs = both_up && admitted.listed && has_devices && is_unfinished;
            changed |= std::mem::replace(&mut admitted.ran_at_last_poll, runs) != runs;
        }
        changed
    }

    /// The objects that have yet to be read.
    pub fn lookups(&self) -> BTreeSet<Lookup> {
        let known = &self.known;
        let unread = |pod: &&Pod| !pod.finished && known.is_live(&pod.uid) && !known.queues.contains_key(&pod.uid);
        let claims = self.claims().into_iter().filter(|claim| claim.allocation.is_none()).map(|claim| claim.name);
        known
            .all_pods()
            .filter(unread)
            .filter_map(pod_group)
            .map(Lookup::PodGroup)
            .chain(claims.map(Lookup::Claim))
            .collect()
    }

    pub fn holders(&self) -> Vec<Holder<'_>> {
        let admitted = self.admitted.iter().map(|(name, admitted)| (name, admitted.uid.as_ref(), Some(admitted)));
        let is_admitted =
            |pod: &Pod| self.admitted.get(&pod.name).is_some_and(|found| found.uid.as_ref() == Some(&pod.uid));
        let others = self.known.all_pods().filter(|pod| !is_admitted(pod)).map(|pod| (&pod.name, Some(&pod.uid), None));
        let mut holders = Vec::new();
        for (name, uid, admitted) in admitted.chain(others) {
            if let Standing::Holds { doubted_since_ms } = self.standing(name, uid) {
                holders.push(Holder {
                    name,
                    uid,
                    pod: uid.and_then(|uid| self.known.pod(uid)),
                    containers: admitted.map_or(&[], |admitted| &admitted.containers),
                    is_admitted: admitted.is_some(),
                    doubted_since_ms,
                });
            }
        }
        holders
    }

    /// The DRA claims that may be for GPUs, once for each pod that uses one.
    pub fn claims(&self) -> Vec<ClaimUse<'_>> {
        self.holders().iter().flat_map(|holder| dra_holdings::claims_of(self, holder)).collect()
    }

    fn note_claim(&mut self, name: &PodName, object: &serde_json::Value) {
        let awaits = |holder: &Holder| {
            dra_holdings::claims_of(self, holder).iter().any(|claim| claim.name == *name && claim.allocation.is_none())
        };
        let uids: Vec<String> =
            self.holders().into_iter().filter(awaits).filter_map(|holder| holder.uid.cloned()).collect();
        for uid in uids {
            let allocation = resource_claim::allocation(object, &uid);
            self.known.allocations.entry(uid).or_default().insert(name.name.clone(), allocation);
        }
        self.known.monitored.insert(name.to_string(), resource_claim::monitored_devices(object));
    }

    /// A kubelet that starts while the API server is away knows only its static pods, though the rest still run.
    fn is_cut_off(&self, listed: &[PodResources]) -> bool {
        let running = || self.known.all_pods().filter(|pod| self.known.is_live(&pod.uid) && !pod.finished);
        let is_static = |own: &PodResources| {
            running().any(|pod| pod.mirrored && (&pod.name.namespace, &pod.name.name) == (&own.namespace, &own.name))
        };
        running().any(|pod| !pod.mirrored) && listed.iter().all(is_static)
    }

    /// Whether the kubelet has a pod that the API server does not show.
    pub fn lacks_names(&self) -> bool {
        self.api != Link::Up
            || self.admitted.values().any(|pod| pod.uid.as_ref().is_none_or(|uid| !self.known.is_live(uid)))
    }

    pub fn standing(&self, name: &PodName, uid: Option<&String>) -> Standing {
        let pod = uid.and_then(|uid| self.known.pod(uid));
        let admitted = self.admitted.get(name).filter(|admitted| admitted.uid.as_ref() == uid);
        let listed = admitted.is_some_and(|admitted| admitted.listed);
        let (kubelet_up, confirmed) = (self.kubelet == Link::Up, Standing::Holds { doubted_since_ms: None });
        match pod {
            // A poll has shown the grant, so a poll shows the release too. The watch is sooner, and would shorten every claim.
            Some(pod) if pod.finished && admitted.is_some_and(|admitted| admitted.ran_at_last_poll) => confirmed,
            // Before 1.34 the kubelet goes on listing a finished pod's devices.
            Some(pod) if pod.finished => Standing::Released,
            _ if kubelet_up && listed => confirmed,
            Some(pod) if !self.known.is_live(&pod.uid) || (kubelet_up && pod.deleting) => Standing::Released,
            // A kubelet that has just started lists nothing for a while, and a grant lasts as long as its pod.
            Some(pod) if self.api == Link::Up && !pod.deleting => confirmed,
            // Only its kubelet can finish a pod's deletion, so without that the API server shows it for ever.
            Some(pod) if pod.deleting => Standing::Holds { doubted_since_ms: self.kubelet.down_since_ms() },
            _ if kubelet_up => Standing::Released,
            _ => Standing::Holds {
                doubted_since_ms: self.kubelet.down_since_ms().max(pod.and(self.api.down_since_ms())),
            },
        }
    }

    fn admit(&mut self, pods: Vec<PodResources>) {
        self.admitted.values_mut().for_each(|pod| pod.listed = false);
        for pod in &pods {
            let name = PodName { namespace: pod.namespace.clone(), name: pod.name.clone() };
            let unknown = Admitted { uid: None, containers: Vec::new(), listed: true, ran_at_last_poll: false };
            let own = self.admitted.entry(name).or_insert(unknown);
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

    fn uid_of(&self, name: &PodName, earlier: Option<&String>) -> Option<String> {
        let named = || self.known.all_pods().filter(|pod| pod.name == *name).map(|pod| &pod.uid);
        let live = named().find(|uid| self.known.is_live(uid));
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

        self.known.sweep(|uid| self.admitted.values().any(|pod| pod.uid.as_ref() == Some(uid)), now_ms);
        if self.kubelet == Link::Up {
            let claims: HashSet<String> = self.claims().iter().map(|claim| claim.name.to_string()).collect();
            self.known.monitored.retain(|name, _| claims.contains(name));
        }
    }
}

fn pod_group(pod: &Pod) -> Option<PodName> {
    Some(PodName { namespace: pod.name.namespace.clone(), name: pod.pod_group.clone()? })
}
