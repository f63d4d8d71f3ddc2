//! Turns the device ids that device plugins have granted into GPUs and parts of GPUs.

use std::collections::{BTreeMap, HashSet};

use gpuledger_model::config::Passthrough;
use gpuledger_node::input::view::{Amount, DeviceName, Target};

use super::ContainerGrant;
use crate::collect::kubernetes::addons::hami::Scheduler;
use crate::collect::kubernetes::client::kubelet::ContainerResources;
use crate::collect::kubernetes::device_id::{self, DeviceId, Token};
use crate::collect::kubernetes::pod::{MAX_GPUS, Pod};
use crate::collect::kubernetes::state::Holder;
use crate::collect::kubernetes::state::known::KnownObjects;

/// Interprets device ids with what is known of the node's device plugins.
pub(super) struct PluginGrants<'a> {
    pub known: &'a KnownObjects,
    pub passthrough: &'a Passthrough,
}

impl PluginGrants<'_> {
    /// Returns what device plugins have granted to the containers of a pod.
    pub fn grants<'a>(&self, holder: &Holder<'a>) -> Vec<ContainerGrant<'a>> {
        let mut grants = Vec::new();
        let mut seen = HashSet::new();
        for container in holder.containers {
            for (target, amount) in self.listed_grants(container, holder.pod, &mut seen) {
                grants.push(ContainerGrant { container: &container.name, target, amount });
            }
        }

        if let Some(pod) = holder.pod
            && holder.is_admitted
        {
            for (resource, sample_id) in &self.known.sample_ids {
                grants.extend(self.init_container_grants(pod, holder.containers, resource, sample_id));
            }
        }
        grants
    }

    /// Returns what the kubelet lists for one container.
    ///
    /// The containers of one pod can share a device, and a device on several NUMA nodes is listed for each of them. The
    /// pod holds it once, so a device is skipped if its resource and id are already in `seen`.
    fn listed_grants<'a>(
        &self,
        container: &'a ContainerResources,
        pod: Option<&Pod>,
        seen: &mut HashSet<(&'a String, &'a String)>,
    ) -> Vec<(Target, Amount)> {
        let mut granted = Vec::new();
        let mut token_scheduler = None;
        let mut share_tokens = 0;
        // A plugin whose ids are not understood may have one for each MiB, so its lowest id stands for all of them.
        let mut unknown_ids = BTreeMap::new();
        for devices in &container.devices {
            for id in &devices.ids {
                if !seen.insert((&devices.resource, id)) {
                    continue;
                }
                match device_id::parse(&devices.resource, id, self.passthrough) {
                    Some(DeviceId::Whole(target)) => granted.push((target, Amount::WHOLE)),
                    Some(DeviceId::Replica(target)) => granted.push((target, self.replica_amount(id))),
                    Some(DeviceId::Token(token)) => {
                        token_scheduler = Some(self.scheduler_for(&devices.resource));
                        share_tokens += usize::from(token == Token::Share);
                    }
                    Some(DeviceId::Unknown) => {
                        let lowest = unknown_ids.entry(&devices.resource).or_insert(id);
                        *lowest = id.min(*lowest);
                    }
                    None => {}
                }
            }
        }

        // An annotation counts only where the kubelet's ids are tokens, so it never shrinks a whole device.
        if let Some(scheduler) = token_scheduler {
            let assigned = pod.map(|pod| self.assigned(pod, &container.name, scheduler)).unwrap_or_default();
            if assigned.len() < share_tokens.max(1) {
                let cause = match pod {
                    Some(_) => format!("{} does not name it", scheduler.annotation()),
                    None => "the API server has not shown the pod".to_owned(),
                };
                granted.push((Target::Unknown(cause), Amount::UNKNOWN));
            }
            granted.extend(assigned);
        }
        granted.extend(unknown_ids.into_iter().map(|(resource, id)| not_understood(resource, id)));
        granted
    }

    /// Returns the devices of one resource that an init container has beyond those of the pod's other containers. The
    /// kubelet does not list them, but the pod keeps them for its whole life.
    fn init_container_grants<'a>(
        &self,
        pod: &'a Pod,
        listed_containers: &[ContainerResources],
        resource: &str,
        sample_id: &str,
    ) -> Vec<ContainerGrant<'a>> {
        // Init containers run one after another, so the largest request counts, and the first of equal ones.
        let requests = pod.containers.iter().filter_map(|container| {
            let count = container.unlisted.get(resource)?;
            Some((*count, container.name.as_str()))
        });
        let Some((requested, container)) = requests.rev().max_by_key(|(count, _)| *count) else { return Vec::new() };

        let listed_ids: HashSet<&String> = listed_containers
            .iter()
            .flat_map(|container| &container.devices)
            .filter(|devices| devices.resource == resource)
            .flat_map(|devices| &devices.ids)
            .collect();
        let listed = listed_ids.len() as u64;

        let where_it_runs =
            |amount| (listed..requested).take(MAX_GPUS).map(|number| (Target::WhereItRuns(number), amount)).collect();
        let granted: Vec<(Target, Amount)> = match device_id::parse(resource, sample_id, self.passthrough) {
            Some(DeviceId::Whole(Target::Device(DeviceName::Pci(_) | DeviceName::IommuGroup(_)))) => Vec::new(),
            Some(DeviceId::Whole(_)) => where_it_runs(Amount::WHOLE),
            Some(DeviceId::Replica(_)) => where_it_runs(self.replica_amount(sample_id)),
            Some(DeviceId::Token(Token::Share)) => {
                let assigned = self.assigned(pod, container, self.scheduler_for(resource));
                assigned.into_iter().skip(listed_ids.len()).collect()
            }
            Some(DeviceId::Unknown) if listed == 0 && requested > 0 => vec![not_understood(resource, sample_id)],
            Some(DeviceId::Token(_) | DeviceId::Unknown) | None => Vec::new(),
        };
        granted.into_iter().map(|(target, amount)| ContainerGrant { container, target, amount }).collect()
    }

    /// Returns the part of its device that one replica stands for.
    fn replica_amount(&self, id: &str) -> Amount {
        let count = device_id::replica_base(id).and_then(|base| self.known.replicas.get(base));
        count.map_or(Amount::UNKNOWN, |&count| Amount::ratio(1.0 / count as f64))
    }

    /// Returns the scheduler that hands out a resource's tokens. An operator can rename the resource, but only Volcano
    /// has memory tokens.
    fn scheduler_for(&self, resource: &str) -> Scheduler {
        let is_renamed = !resource.starts_with("nvidia.com/") && !self.known.memory_units.is_empty();
        if resource.starts_with("volcano.sh/") || is_renamed { Scheduler::Volcano } else { Scheduler::Hami }
    }

    /// Returns what the scheduler's annotation assigns to a container.
    fn assigned(&self, pod: &Pod, container: &str, scheduler: Scheduler) -> Vec<(Target, Amount)> {
        let (assignments, memory_units) = match scheduler {
            Scheduler::Hami => (&pod.hami_assignments, &BTreeMap::new()),
            Scheduler::Volcano => (&pod.volcano_assignments, &self.known.memory_units),
        };
        let assignments = assignments.iter().filter(|assignment| assignment.container == container);
        assignments.map(|assignment| assignment.grant(memory_units)).collect()
    }
}

fn not_understood(resource: &str, id: &str) -> (Target, Amount) {
    (Target::Unknown(format!("the id {id:.80} of {resource} is not understood")), Amount::UNKNOWN)
}
