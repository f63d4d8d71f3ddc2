//! Turns what is known of the node's pods into a [`View`]. It does no I/O.

use std::collections::{HashMap, HashSet};

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};

use super::device_id::{self, DeviceId};
use super::kubelet::ContainerResources;
use super::pod::{MOST_GPUS, Pod, PodName};
use super::state::{Admitted, Standing, State};
use super::vcluster;
use crate::workload::view::{Alias, Amount, DeviceName, Grant, Target, View};

struct Builder<'a> {
    state: &'a State,
    config: &'a Config,
    dra: HashMap<&'a String, &'a Target>,
    /// How many pods have each DRA device. Those that share a claim hold it in equal parts.
    sharers: HashMap<String, u32>,
    /// The last view's. A copy of one takes next to no memory, and most are as they were.
    earlier: HashSet<&'a Workload>,
}

pub(super) fn view(state: &State, config: &Config, earlier: &View) -> View {
    let dra = state.known.slices.values().flatten().collect();
    let earlier = earlier.workloads.values().collect();
    let mut builder = Builder { state, config, dra, sharers: HashMap::new(), earlier };
    for (name, pod) in &state.admitted {
        let holds = state.standing(name, pod.uid.as_ref()) != Standing::Released;
        for device in pod
            .containers
            .iter()
            .filter(|_| holds)
            .flat_map(|own| state.held_dra_devices(name, own))
            .collect::<HashSet<_>>()
        {
            *builder.sharers.entry(device).or_default() += 1;
        }
    }
    let mut view = View { active: true, blind_since_ms: state.kubelet.down_since_ms(), ..View::default() };
    builder.name_workloads(&mut view);
    let reserved = builder.add_kubelet_grants(&mut view);
    builder.add_fractions(&mut view, &reserved);
    view
}

impl Builder<'_> {
    fn is_reservation(&self, name: &PodName) -> bool {
        self.config.kubernetes.reservation_namespaces.contains(&name.namespace)
    }

    fn pod_workload(&self, pod: &Pod) -> Workload {
        let queue = self.state.known.queues.get(&pod.uid);
        let mut workload = pod.workload.clone().with_known(Attribute::Queue, queue);
        if !self.config.kubernetes.vcluster_namespaces.iter().any(|glob| glob.matches(&pod.name.namespace)) {
            vcluster::forget(&mut workload);
        }
        self.with_namespace_labels(workload, &pod.name)
    }

    fn with_namespace_labels(&self, mut workload: Workload, name: &PodName) -> Workload {
        workload.attributes.extend(self.state.known.namespaces.get(&name.namespace).into_iter().flatten().cloned());
        workload
    }

    fn container_workload(&self, name: &PodName, uid: Option<&String>, container: &str) -> Workload {
        let pod = uid.and_then(|uid| self.state.known.pod(uid));
        let mut workload = match pod {
            Some(pod) => self.pod_workload(pod),
            None => self.with_namespace_labels(name.sketch(uid.map(String::as_str)), name),
        };
        workload.id = format!("{}/{container}", workload.id);
        let known = pod.and_then(|pod| pod.containers.iter().find(|own| own.name == container));
        let workload = workload
            .with(Attribute::Container, container)
            .with_known(Attribute::ContainerId, known.and_then(|known| known.id.as_ref()))
            .with_known(Attribute::Image, known.map(|known| &known.image));
        let earlier = self.earlier.get(&workload);
        earlier.map_or(workload, |&earlier| earlier.clone())
    }

    fn name_workloads(&self, view: &mut View) {
        for pod in self.state.known.all_pods() {
            let container = |name| self.container_workload(&pod.name, Some(&pod.uid), name);
            for own in &pod.containers {
                view.workloads.extend(own.id.clone().map(|id| (Alias::Container(id), container(&own.name))));
            }
            // For a container that is too new to be in the pod's status.
            let whole = if let [only] = &pod.containers[..] { container(&only.name) } else { self.pod_workload(pod) };
            view.workloads.insert(Alias::Pod(pod.uid.clone()), whole);
            let wanted = pod.endpoint.request.is_some() || !self.config.scrapes.is_empty();
            if wanted && self.state.known.is_live(&pod.uid) {
                view.endpoints.insert(pod.uid.clone(), pod.endpoint.clone());
            }
        }
        for (name, uid) in &self.state.logged {
            view.sketches.insert(Alias::Pod(uid.clone()), self.with_namespace_labels(name.sketch(Some(uid)), name));
        }
        let known = self.state.known.all_pods().map(|pod| (&pod.name, &pod.uid));
        let all = known.chain(self.state.logged.iter().map(|(name, uid)| (name, uid)));
        view.reservations = all.filter(|(name, _)| self.is_reservation(name)).map(|(_, uid)| uid.clone()).collect();
    }

    /// Returns what the kubelet gave each reservation pod, by that pod's UID.
    fn add_kubelet_grants(&self, view: &mut View) -> HashMap<String, Target> {
        let pod_of = |admitted: &Admitted| admitted.uid.as_ref().and_then(|uid| self.state.known.pod(uid));
        // A pod that the API server has not shown may have a fraction of any reserved GPU.
        let unshown =
            self.state.api.down_since_ms().is_some() && self.state.admitted.values().any(|own| pod_of(own).is_none());
        let mut reserved = HashMap::new();
        for (name, admitted) in &self.state.admitted {
            let Standing::Holds { doubted_since_ms } = self.state.standing(name, admitted.uid.as_ref()) else {
                continue;
            };
            let (pod, mut seen) = (pod_of(admitted), HashSet::new());
            let listed = admitted.containers.iter().map(|own| (&own.name, self.granted(name, own, pod, &mut seen)));
            let unlisted = pod.into_iter().flat_map(|pod| self.unlisted(pod, admitted));
            for (container, granted) in listed.chain(unlisted) {
                for (target, amount) in granted {
                    if self.is_reservation(name) {
                        view.withheld.extend(Some(target.clone()).filter(|_| unshown || pod.is_none()));
                        reserved.extend(pod.map(|pod| (pod.uid.clone(), target)));
                    } else {
                        let workload = self.container_workload(name, admitted.uid.as_ref(), container);
                        view.grants.push(Grant { workload, target, amount, doubted_since_ms });
                    }
                }
            }
        }
        reserved
    }

    fn replica(&self, id: &str) -> Amount {
        let count = device_id::replicated(id).and_then(|base| self.state.known.replicas.get(base));
        Amount::ratio(count.map_or(0.0, |&count| 1.0 / count as f64))
    }

    /// The containers of one pod can share a device, and one on several NUMA nodes is listed for each. The pod
    /// holds it once, so it is left out if it is among those `seen`.
    fn granted(
        &self,
        name: &PodName,
        container: &ContainerResources,
        pod: Option<&Pod>,
        seen: &mut HashSet<String>,
    ) -> Vec<(Target, Amount)> {
        let (mut granted, mut by_hami) = (Vec::new(), false);
        for devices in &container.devices {
            for id in devices.ids.iter().filter(|id| seen.insert(format!("{}={id}", devices.resource))) {
                match device_id::parse(&devices.resource, id, &self.config.passthrough) {
                    Some(DeviceId::Whole(target)) => granted.push((target, Amount::WHOLE)),
                    Some(DeviceId::Replica(target)) => granted.push((target, self.replica(id))),
                    Some(DeviceId::Hami) => by_hami = true,
                    None => {}
                }
            }
        }
        // An annotation counts only where the kubelet's ids are HAMi's, so it never shrinks a whole device.
        if by_hami {
            let own = pod.map(|pod| assigned(pod, &container.name)).unwrap_or_default();
            let unread = (Target::Unknown("HAMi's annotation cannot be read".to_owned()), Amount::ratio(0.0));
            granted.extend(if own.is_empty() { vec![unread] } else { own });
        }
        for device in self.state.held_dra_devices(name, container).into_iter().filter(|own| seen.insert(own.clone())) {
            let share = 1.0 / f64::from(self.sharers.get(&device).copied().unwrap_or(1));
            let unknown = || Target::Unknown(format!("no ResourceSlice names {device}"));
            granted.push((self.dra.get(&device).map_or_else(unknown, |&target| target.clone()), Amount::ratio(share)));
        }
        granted
    }

    /// A pod keeps for its whole life the devices that an init container has beyond those of its other containers.
    fn unlisted<'a>(&self, pod: &'a Pod, admitted: &Admitted) -> Vec<(&'a String, Vec<(Target, Amount)>)> {
        let surplus = |(resource, id): (&String, &String)| {
            let asked = pod.containers.iter().filter_map(|own| Some((own.unlisted.get(resource)?, &own.name)));
            let (asked, container) = asked.rev().max_by_key(|(count, _)| **count)?;
            let devices =
                admitted.containers.iter().flat_map(|own| &own.devices).filter(|own| own.resource == *resource);
            let listed = devices.flat_map(|own| &own.ids).collect::<HashSet<_>>().len() as u64;
            let somewhere =
                |amount| (listed..*asked).take(MOST_GPUS).map(|number| (Target::WhereItRuns(number), amount)).collect();
            let granted = match device_id::parse(resource, id, &self.config.passthrough)? {
                DeviceId::Whole(Target::Device(DeviceName::Pci(_) | DeviceName::IommuGroup(_))) => Vec::new(),
                DeviceId::Whole(_) => somewhere(Amount::WHOLE),
                DeviceId::Replica(_) => somewhere(self.replica(id)),
                DeviceId::Hami => assigned(pod, container).into_iter().skip(listed as usize).collect(),
            };
            Some((container, granted))
        };
        self.state.known.samples.iter().filter_map(surplus).collect()
    }

    fn add_fractions(&self, view: &mut View, reserved: &HashMap<String, Target>) {
        let holding = |pod| self.holding(pod).map(|doubted_since_ms| (pod, doubted_since_ms));
        let pods: Vec<(&Pod, Option<i64>)> = self.state.known.all_pods().filter_map(holding).collect();
        let gpu_of = |group: &String| {
            let mut keepers =
                pods.iter().filter(|(pod, _)| self.is_reservation(&pod.name) && pod.gpu_groups.contains(group));
            keepers.find_map(|(pod, _)| reserved.get(&pod.uid).or(pod.reserved.as_ref()).cloned())
        };
        for &(pod, doubted_since_ms) in pods.iter().filter(|(pod, _)| !self.is_reservation(&pod.name)) {
            let Some(fraction) = &pod.fraction else { continue };
            // Any pod can give itself a group. One that no reservation has is no claim, and excuses nothing.
            for target in pod.gpu_groups.iter().filter_map(gpu_of) {
                let workload = self.container_workload(&pod.name, Some(&pod.uid), &fraction.container);
                view.grants.push(Grant { workload, target, amount: fraction.amount, doubted_since_ms });
            }
        }
    }

    fn holding(&self, pod: &Pod) -> Option<Option<i64>> {
        match self.state.standing(&pod.name, Some(&pod.uid)) {
            Standing::Holds { doubted_since_ms } => Some(doubted_since_ms),
            Standing::Released => None,
        }
    }
}

fn assigned(pod: &Pod, container: &str) -> Vec<(Target, Amount)> {
    pod.assignments.iter().filter(|own| own.container == container).map(|own| own.grant()).collect()
}
