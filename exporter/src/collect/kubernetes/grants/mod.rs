//! Turns what is known of the node's pods into a [`SchedulerView`]. It does no I/O.
//!
//! A pod can get a GPU in three ways: from a device plugin ([`plugins`]), through a DRA claim, or as a KAI or Run:ai
//! fraction of a GPU that a reservation pod holds for it.

mod plugins;

use std::collections::{HashMap, HashSet};

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};
use gpuledger_node::input::view::{Alias, Amount, Grant, SchedulerView, Target};

use self::plugins::PluginGrants;
use super::addons::vcluster;
use super::dra::holdings::Holdings;
use super::pod::{NamespacedName, Pod};
use super::state::{AdmittedPod, Holder, State};

/// A GPU, or a part of one, that was granted to a container of a pod.
pub(super) struct ContainerGrant<'a> {
    pub container: &'a str,
    pub target: Target,
    pub amount: Amount,
}

struct ViewBuilder<'a> {
    state: &'a State,
    config: &'a Config,
    holders: Vec<Holder<'a>>,
    /// The workloads of the last view. Most are unchanged, and a clone of one takes next to no memory.
    earlier: HashSet<&'a Workload>,
}

/// Builds the view of the node's pods and their grants. It shares unchanged workloads with the `earlier` view.
pub(super) fn view(state: &State, config: &Config, earlier: &SchedulerView) -> SchedulerView {
    let earlier = earlier.workloads.values().collect();
    let builder = ViewBuilder { state, config, holders: state.holders(), earlier };

    let mut view =
        SchedulerView { active: true, blind_since_ms: state.kubelet.down_since_ms(), ..SchedulerView::default() };
    builder.add_workloads(&mut view);
    let reserved = builder.add_device_grants(&mut view);
    builder.add_fractions(&mut view, &reserved);
    view
}

impl ViewBuilder<'_> {
    /// Whether the pod holds a GPU on behalf of fractions. Only its namespace decides, since a tenant can forge labels.
    fn is_reservation(&self, name: &NamespacedName) -> bool {
        self.config.kubernetes.reservation_namespaces.contains(&name.namespace)
    }

    fn pod_workload(&self, pod: &Pod) -> Workload {
        let queue = self.state.known.queues.get(&pod.uid);
        let mut workload = pod.workload.clone().with_known(Attribute::Queue, queue);
        if !self.config.kubernetes.vcluster_namespaces.iter().any(|glob| glob.matches(&pod.name.namespace)) {
            vcluster::remove_attributes(&mut workload);
        }
        self.with_namespace_labels(workload, &pod.name)
    }

    fn with_namespace_labels(&self, mut workload: Workload, name: &NamespacedName) -> Workload {
        if let Some(labels) = self.state.known.namespaces.get(&name.namespace) {
            workload.attributes.extend(labels.iter().cloned());
        }
        workload
    }

    fn container_workload(&self, name: &NamespacedName, uid: Option<&String>, container_name: &str) -> Workload {
        let pod = uid.and_then(|uid| self.state.known.pod(uid));
        let mut workload = match pod {
            Some(pod) => self.pod_workload(pod),
            None => self.with_namespace_labels(name.bare_workload(uid.map(String::as_str)), name),
        };
        workload.id = format!("{}/{container_name}", workload.id);

        let container = pod.and_then(|pod| pod.containers.iter().find(|container| container.name == container_name));
        let workload = workload
            .with(Attribute::Container, container_name)
            .with_known(Attribute::ContainerId, container.and_then(|container| container.id.as_ref()))
            .with_known(Attribute::Image, container.map(|container| &container.image));
        match self.earlier.get(&workload) {
            Some(&earlier) => earlier.clone(),
            None => workload,
        }
    }

    /// Adds every pod and container under the id that a process's cgroup has for it.
    fn add_workloads(&self, view: &mut SchedulerView) {
        for pod in self.state.known.all_pods() {
            let container_workload = |name| self.container_workload(&pod.name, Some(&pod.uid), name);
            for container in &pod.containers {
                if let Some(id) = &container.id {
                    view.workloads.insert(Alias::Container(id.clone()), container_workload(&container.name));
                }
            }

            // A container that is too new to be in the pod's status is found by the pod's UID.
            let fallback = match &pod.containers[..] {
                [only] => container_workload(&only.name),
                _ => self.pod_workload(pod),
            };
            view.workloads.insert(Alias::Pod(pod.uid.clone()), fallback);

            let may_be_scraped = pod.endpoint.request.is_some() || !self.config.scrapes.is_empty();
            if may_be_scraped && self.state.known.is_live(&pod.uid) {
                view.endpoints.insert(pod.uid.clone(), pod.endpoint.clone());
            }
            if self.is_reservation(&pod.name) {
                view.reservations.insert(pod.uid.clone());
            }
        }

        for (name, uid) in &self.state.log_folders {
            let workload = self.with_namespace_labels(name.bare_workload(Some(uid)), name);
            view.name_only_pods.insert(Alias::Pod(uid.clone()), workload);
            if self.is_reservation(name) {
                view.reservations.insert(uid.clone());
            }
        }
    }

    /// Adds what device plugins and DRA have granted. Returns what each reservation pod was given, by that pod's UID.
    fn add_device_grants(&self, view: &mut SchedulerView) -> HashMap<String, Target> {
        // A pod that the API server has not shown may have a fraction of any reserved GPU.
        let is_unknown = |pod: &AdmittedPod| pod.uid.as_ref().and_then(|uid| self.state.known.pod(uid)).is_none();
        let has_unknown_pod = self.state.api.down_since_ms().is_some() && self.state.admitted.values().any(is_unknown);

        let plugins = PluginGrants { known: &self.state.known, passthrough: &self.config.passthrough };
        let dra = Holdings::new(self.state, &self.holders);
        let mut reserved = HashMap::new();
        for holder in &self.holders {
            let &Holder { name, uid, pod, doubted_since_ms, .. } = holder;
            let grants = plugins.grants(holder).into_iter().chain(dra.grants(holder));
            for ContainerGrant { container, target, amount } in grants {
                if self.is_reservation(name) {
                    if has_unknown_pod || pod.is_none() {
                        view.withheld.push(target.clone());
                    }
                    if let Some(pod) = pod {
                        reserved.insert(pod.uid.clone(), target);
                    }
                } else {
                    let workload = self.container_workload(name, uid, container);
                    view.grants.push(Grant { workload, target, amount, unconfirmed_since_ms: doubted_since_ms });
                }
            }
        }
        reserved
    }

    /// Grants each KAI or Run:ai fraction on the GPUs of the reservation pods that share a group with its pod.
    fn add_fractions(&self, view: &mut SchedulerView, reserved: &HashMap<String, Target>) {
        let gpu_of_group = |group: &String| {
            let pods = self.holders.iter().filter_map(|holder| holder.pod);
            let mut reservations = pods.filter(|pod| self.is_reservation(&pod.name) && pod.gpu_groups.contains(group));
            reservations.find_map(|pod| reserved.get(&pod.uid).or(pod.reserved.as_ref()).cloned())
        };
        for &Holder { pod, doubted_since_ms, .. } in &self.holders {
            let Some(pod) = pod.filter(|pod| !self.is_reservation(&pod.name)) else { continue };
            let Some(fraction) = &pod.fraction else { continue };
            // Any pod can give itself a group. A group that no reservation has is not a claim, and excuses nothing.
            for target in pod.gpu_groups.iter().filter_map(gpu_of_group) {
                let workload = self.container_workload(&pod.name, Some(&pod.uid), &fraction.container);
                view.grants.push(Grant {
                    workload,
                    target,
                    amount: fraction.amount,
                    unconfirmed_since_ms: doubted_since_ms,
                });
            }
        }
    }
}
