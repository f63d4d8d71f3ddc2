//! Turns what is known of the node's pods into a [`View`]. It does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};
use gpuledger_node::input::view::{Alias, Amount, DeviceName, Grant, Target, View};

use super::device_id::{self, DeviceId, Token};
use super::dra_holdings::Holdings;
use super::hami::Scheduler;
use super::kubelet::ContainerResources;
use super::pod::{MOST_GPUS, Pod, PodName};
use super::state::{Admitted, Holder, State};
use super::vcluster;

struct Builder<'a> {
    state: &'a State,
    config: &'a Config,
    holders: Vec<Holder<'a>>,
    /// The last view's. A copy of one takes next to no memory, and most are as they were.
    earlier: HashSet<&'a Workload>,
}

pub(super) fn view(state: &State, config: &Config, earlier: &View) -> View {
    let builder = Builder { state, config, holders: state.holders(), earlier: earlier.workloads.values().collect() };
    let mut view = View { active: true, blind_since_ms: state.kubelet.down_since_ms(), ..View::default() };
    builder.name_workloads(&mut view);
    let reserved = builder.add_device_grants(&mut view);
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

    /// Adds what device plugins and DRA have granted. Returns what each reservation pod was given, by that pod's UID.
    fn add_device_grants(&self, view: &mut View) -> HashMap<String, Target> {
        let pod_of = |admitted: &Admitted| admitted.uid.as_ref().and_then(|uid| self.state.known.pod(uid));
        // A pod that the API server has not shown may have a fraction of any reserved GPU.
        let unshown =
            self.state.api.down_since_ms().is_some() && self.state.admitted.values().any(|own| pod_of(own).is_none());
        let dra = Holdings::new(self.state, &self.holders);
        let mut reserved = HashMap::new();
        for holder in &self.holders {
            let &Holder { name, uid, pod, containers, doubted_since_ms, .. } = holder;
            let mut seen = HashSet::new();
            let listed = containers.iter().map(|container| (&container.name, self.granted(container, pod, &mut seen)));
            let unlisted =
                pod.filter(|_| holder.is_admitted).into_iter().flat_map(|pod| self.unlisted(pod, containers));
            let by_plugins = listed.chain(unlisted).flat_map(|(container, granted)| {
                granted.into_iter().map(move |(target, amount)| (container, target, amount))
            });
            for (container, target, amount) in by_plugins.chain(dra.of(holder)) {
                if self.is_reservation(name) {
                    view.withheld.extend(Some(target.clone()).filter(|_| unshown || pod.is_none()));
                    reserved.extend(pod.map(|pod| (pod.uid.clone(), target)));
                } else {
                    let workload = self.container_workload(name, uid, container);
                    view.grants.push(Grant { workload, target, amount, doubted_since_ms });
                }
            }
        }
        reserved
    }

    fn replica(&self, id: &str) -> Amount {
        let count = device_id::replicated(id).and_then(|base| self.state.known.replicas.get(base));
        count.map_or(Amount::UNKNOWN, |&count| Amount::ratio(1.0 / count as f64))
    }

    /// The containers of one pod can share a device, and one on several NUMA nodes is listed for each. The pod
    /// holds it once, so it is left out if its resource and id are among those `seen`.
    fn granted<'a>(
        &self,
        container: &'a ContainerResources,
        pod: Option<&Pod>,
        seen: &mut HashSet<(&'a String, &'a String)>,
    ) -> Vec<(Target, Amount)> {
        let mut granted = Vec::new();
        let mut scheduler = None;
        let mut shares = 0;
        // Such a plugin may have an id for each MiB, so one id stands for all of its resource.
        let mut unknown = BTreeMap::new();
        for devices in &container.devices {
            for id in devices.ids.iter().filter(|id| seen.insert((&devices.resource, id))) {
                match device_id::parse(&devices.resource, id, &self.config.passthrough) {
                    Some(DeviceId::Whole(target)) => granted.push((target, Amount::WHOLE)),
                    Some(DeviceId::Replica(target)) => granted.push((target, self.replica(id))),
                    Some(DeviceId::Token(token)) => {
                        scheduler = Some(self.scheduler_of(&devices.resource));
                        shares += usize::from(token == Token::Share);
                    }
                    Some(DeviceId::Unknown) => {
                        let lowest = unknown.entry(&devices.resource).or_insert(id);
                        *lowest = id.min(*lowest);
                    }
                    None => {}
                }
            }
        }
        // An annotation counts only where the kubelet's ids are tokens, so it never shrinks a whole device.
        if let Some(scheduler) = scheduler {
            let assigned = pod.map(|pod| self.assigned(pod, &container.name, scheduler)).unwrap_or_default();
            if assigned.len() < shares.max(1) {
                let cause = match pod {
                    Some(_) => format!("{} does not name it", scheduler.annotation()),
                    None => "the API server has not shown the pod".to_owned(),
                };
                granted.push((Target::Unknown(cause), Amount::UNKNOWN));
            }
            granted.extend(assigned);
        }
        granted.extend(unknown.into_iter().map(|(resource, id)| not_understood(resource, id)));
        granted
    }

    /// The scheduler that hands out this resource's tokens. Its name can be changed, but only Volcano has memory tokens.
    fn scheduler_of(&self, resource: &str) -> Scheduler {
        let is_renamed = !resource.starts_with("nvidia.com/") && !self.state.known.memory_units.is_empty();
        if resource.starts_with("volcano.sh/") || is_renamed { Scheduler::Volcano } else { Scheduler::Hami }
    }

    fn assigned(&self, pod: &Pod, container: &str, scheduler: Scheduler) -> Vec<(Target, Amount)> {
        let (assignments, memory_units) = match scheduler {
            Scheduler::Hami => (&pod.assignments, &BTreeMap::new()),
            Scheduler::Volcano => (&pod.volcano_assignments, &self.state.known.memory_units),
        };
        let assignments = assignments.iter().filter(|assignment| assignment.container == container);
        assignments.map(|assignment| assignment.grant(memory_units)).collect()
    }

    /// A pod keeps for its whole life the devices that an init container has beyond those of its other containers.
    fn unlisted<'a>(
        &self,
        pod: &'a Pod,
        containers: &[ContainerResources],
    ) -> Vec<(&'a String, Vec<(Target, Amount)>)> {
        let surplus = |(resource, id): (&String, &String)| {
            let asked = pod.containers.iter().filter_map(|own| Some((own.unlisted.get(resource)?, &own.name)));
            let (asked, container) = asked.rev().max_by_key(|(count, _)| **count)?;
            let devices = containers.iter().flat_map(|own| &own.devices).filter(|own| own.resource == *resource);
            let listed = devices.flat_map(|own| &own.ids).collect::<HashSet<_>>().len() as u64;
            let somewhere =
                |amount| (listed..*asked).take(MOST_GPUS).map(|number| (Target::WhereItRuns(number), amount)).collect();
            let granted = match device_id::parse(resource, id, &self.config.passthrough)? {
                DeviceId::Whole(Target::Device(DeviceName::Pci(_) | DeviceName::IommuGroup(_))) => Vec::new(),
                DeviceId::Whole(_) => somewhere(Amount::WHOLE),
                DeviceId::Replica(_) => somewhere(self.replica(id)),
                DeviceId::Token(Token::Share) => self
                    .assigned(pod, container, self.scheduler_of(resource))
                    .into_iter()
                    .skip(listed as usize)
                    .collect(),
                DeviceId::Unknown if listed == 0 && *asked > 0 => vec![not_understood(resource, id)],
                DeviceId::Token(_) | DeviceId::Unknown => Vec::new(),
            };
            Some((container, granted))
        };
        self.state.known.samples.iter().filter_map(surplus).collect()
    }

    fn add_fractions(&self, view: &mut View, reserved: &HashMap<String, Target>) {
        let pods: Vec<(&Pod, Option<i64>)> =
            self.holders.iter().filter_map(|holder| Some((holder.pod?, holder.doubted_since_ms))).collect();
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
}

fn not_understood(resource: &str, id: &str) -> (Target, Amount) {
    (Target::Unknown(format!("the id {id:.80} of {resource} is not understood")), Amount::UNKNOWN)
}
