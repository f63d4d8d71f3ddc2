//! Answers questions about the workloads that hold the node's GPUs.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use super::Node;
use crate::attribute::{Share, claims};
use crate::input::progress::Source;
use crate::input::view::Grant;

const UNNAMED_POD: &str = "a pod that uses a GPU cannot be named; see the [kubernetes] settings";
const UNNAMED_CONTAINER: &str =
    "a container that uses a GPU cannot be named; that takes root, and the folders in [containers]";

impl Node {
    fn holders(&self) -> impl Iterator<Item = (&Share, &Arc<Owner>)> {
        self.inventory.devices.values().flat_map(|device| device.holders())
    }

    /// Returns each workload that holds a GPU for a tenant, once.
    pub(super) fn tenant_workloads(&self) -> Vec<Arc<Owner>> {
        let mut owners: Vec<Arc<Owner>> =
            self.holders().map(|(_, owner)| owner).filter(|owner| owner.tenant.is_some()).cloned().collect();
        owners.sort_by(|a, b| (a.workload.kind, &a.workload.id).cmp(&(b.workload.kind, &b.workload.id)));
        owners.dedup_by(|a, b| a.workload.is_same(&b.workload));
        owners
    }

    /// Returns the holder that a progress message is about: the sender's own workload, or else its pod or its job.
    pub(super) fn holder_of<'a>(&'a self, source: Source, mut sender: &'a Workload) -> Option<Arc<Owner>> {
        // A process is known only as /proc shows it, and its scheduler may know it as a larger workload.
        if source != Source::Scrape
            && let Some((described, _)) = claims::describe(sender, &self.views)
        {
            sender = described;
        }

        let is_sender = |share: &Share, owner: &Owner| {
            let has_process = matches!(source, Source::Process(process) if share.processes.contains(&process));
            has_process || owner.workload.is_same(sender)
        };
        let is_in_same_pod_or_job = |owner: &Owner| {
            let agrees = |key| sender.get(key).is_some() && sender.get(key) == owner.workload.get(key);
            agrees(Attribute::PodUid) || agrees(Attribute::SlurmJob)
        };
        let exact = self.holders().find(|(share, owner)| is_sender(share, owner));
        let (_, owner) = exact.or_else(|| self.holders().find(|(_, owner)| is_in_same_pod_or_job(owner)))?;
        Some(owner.clone())
    }

    /// Returns the grants whose slice cannot be found on this node.
    pub(crate) fn unplaced_grants(&self) -> Vec<&Grant> {
        self.joiner.unplaced(&self.views, &self.inventory, &self.config)
    }

    /// Describes whatever keeps GPU time from being attributed to its workloads.
    pub fn attribution_problems(&self) -> Vec<String> {
        let has_unnamed = |kind, id, name| {
            let mut workloads = self.holders().map(|(_, owner)| &owner.workload);
            workloads
                .any(|workload| workload.kind == kind && workload.get(id).is_some() && workload.get(name).is_none())
        };

        let mut problems = Vec::new();
        if let Some(grant) = self.unplaced_grants().first() {
            problems.push(format!("{} was granted {grant}, which is not found here", grant.workload));
        }
        if has_unnamed(WorkloadKind::Pod, Attribute::PodUid, Attribute::Pod) {
            problems.push(UNNAMED_POD.to_owned());
        }
        if has_unnamed(WorkloadKind::Container, Attribute::ContainerId, Attribute::Container) {
            problems.push(UNNAMED_CONTAINER.to_owned());
        }
        problems
    }
}
