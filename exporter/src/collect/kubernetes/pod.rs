//! A pod as the API server has it, and the little of it that is kept.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::tags::AllowList;
use gpuledger_model::workload::{Attribute, Tag, Workload, WorkloadKind};
use gpuledger_node::input::endpoint::{Endpoint, PodRequest};
use gpuledger_node::input::view::Target;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::core::Object;
use serde::{Deserialize, Serialize};

use super::hami::{self, Scheduler};
use super::resource_claim::{self, ExtendedResourceClaim, PodClaim, Reference};
use super::{kai, kueue, quantity, vcluster};

/// No node has more. It bounds what one pod's own labels and annotations can make the exporter keep.
pub(super) const MOST_GPUS: usize = 64;

/// Leaves out the environment, the commands and the volumes, where secrets are.
pub(super) type ApiPod = Object<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub containers: Vec<ContainerSpec>,
    pub init_containers: Vec<ContainerSpec>,
    pub resource_claims: Vec<Reference>,
    host_network: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct ContainerSpec {
    pub name: String,
    image: String,
    pub resources: Resources,
    /// Set on an init container that is a sidecar.
    #[serde(rename = "restartPolicy")]
    restart_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    pub limits: BTreeMap<String, Quantity>,
    pub claims: Vec<Reference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    address: String,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    pub resource_claim_statuses: Vec<Reference>,
    pub extended_resource_claim_status: Option<ExtendedResourceClaim>,
}

#[derive(Clone, Debug, Deserialize)]
struct ContainerStatus {
    name: String,
    /// `RUNTIME://ID`
    #[serde(rename = "containerID")]
    id: Option<String>,
}

/// An object's namespace and name, which a later one can have again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct PodName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Pod {
    pub uid: String,
    pub name: PodName,
    /// The pod as a whole.
    pub workload: Workload,
    pub containers: Vec<Container>,
    /// It has succeeded or failed, and holds nothing any more.
    pub finished: bool,
    pub deleting: bool,
    /// It is a static pod, which its kubelet has from a file.
    pub mirrored: bool,
    pub pod_group: Option<String>,
    pub gpu_groups: BTreeSet<String>,
    pub fraction: Option<kai::Fraction>,
    pub reserved: Option<Target>,
    /// By HAMi's annotation. A pod's owner can write either annotation, so the kubelet's ids say which one counts.
    pub assignments: Vec<hami::Assignment>,
    #[serde(default)]
    pub volcano_assignments: Vec<hami::Assignment>,
    #[serde(default)]
    pub resource_claims: Vec<PodClaim>,
    /// Not saved, since by the next start the address may be another pod's.
    #[serde(skip)]
    pub endpoint: Endpoint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Container {
    pub name: String,
    pub id: Option<String>,
    pub image: String,
    /// The devices that a plain init container asks for, by resource. The kubelet does not list its grants.
    pub unlisted: BTreeMap<String, u64>,
}

impl std::fmt::Display for PodName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl PodName {
    /// The pod as a workload, with no more than its name and its UID.
    pub fn sketch(&self, uid: Option<&str>) -> Workload {
        let id = uid.map_or_else(|| self.to_string(), str::to_owned);
        Workload::new(WorkloadKind::Pod, id)
            .with(Attribute::Namespace, &self.namespace)
            .with(Attribute::Pod, &self.name)
            .with_known(Attribute::PodUid, uid)
    }
}

impl Pod {
    pub fn new(pod: &ApiPod, allowed: &AllowList) -> Pod {
        // The node knows a static pod by the hash of its file, and not by its mirror's UID.
        let hash = pod.annotations().get("kubernetes.io/config.mirror");
        let hash = hash.filter(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let mirrored = hash.filter(|_| pod.owner_references().iter().any(|owner| owner.kind == "Node"));
        let uid = mirrored.cloned().or(pod.uid()).unwrap_or_default();
        let name = PodName { namespace: pod.namespace().unwrap_or_default(), name: pod.name_any() };
        let mut workload = vcluster::describe(pod, name.sketch(Some(&uid)))
            .with_known(Attribute::Controller, controller(pod))
            .with_known(Attribute::Queue, kai::queue(pod).or(kueue::queue(pod)));
        workload.attributes.extend(allowed.keep(Tag::Label, pod.labels()));
        workload.attributes.extend(allowed.keep(Tag::Annotation, pod.annotations()));

        let status = pod.status.clone().unwrap_or_default();
        let container = |spec: &ContainerSpec| {
            let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
            let id = statuses.find(|own| own.name == spec.name).and_then(|own| own.id.as_ref()?.rsplit('/').next());
            let plain_init =
                spec.restart_policy.is_none() && pod.spec.init_containers.iter().any(|own| own.name == spec.name);
            let devices = spec.resources.limits.iter().filter(|(resource, _)| plain_init && resource.contains('/'));
            let unlisted = devices.filter_map(|(resource, count)| Some((resource.clone(), quantity::count(&count.0)?)));
            Container {
                name: spec.name.clone(),
                id: id.map(str::to_owned),
                image: spec.image.clone(),
                unlisted: unlisted.collect(),
            }
        };
        Pod {
            uid,
            name,
            workload,
            containers: pod.spec.containers.iter().chain(&pod.spec.init_containers).map(container).collect(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            deleting: pod.metadata.deletion_timestamp.is_some(),
            mirrored: mirrored.is_some(),
            pod_group: kai::pod_group(pod).cloned(),
            gpu_groups: kai::groups(pod),
            fraction: kai::fraction(pod),
            reserved: kai::reserved(pod),
            assignments: hami::assignments(pod, Scheduler::Hami),
            volcano_assignments: hami::assignments(pod, Scheduler::Volcano),
            resource_claims: resource_claim::of_pod(pod, &status),
            endpoint: Endpoint {
                address: status.address.parse().ok().filter(|_| !pod.spec.host_network && status.phase == "Running"),
                request: PodRequest::of(pod.annotations()),
            },
        }
    }

    /// Schedulers and vCluster write these before a pod is bound, so a later change is the tenant's own edit.
    pub fn undo_edits(&mut self, earlier: &Pod) {
        vcluster::forget(&mut self.workload);
        let inside = vcluster::ATTRIBUTES.iter().filter_map(|own| Some((own.key(), earlier.workload.get(*own)?)));
        self.workload.attributes.extend(inside);
        if earlier.fraction.is_some() && !earlier.gpu_groups.is_empty() {
            (self.fraction, self.gpu_groups) = (earlier.fraction.clone(), earlier.gpu_groups.clone());
        }
        hami::undo_edits(&mut self.assignments, &earlier.assignments);
        hami::undo_edits(&mut self.volcano_assignments, &earlier.volcano_assignments);
    }
}

/// A Deployment's ReplicaSet has its name and the template's hash, so naming it takes no right to read either.
fn controller(pod: &ApiPod) -> Option<String> {
    let owners = vcluster::owners(pod).unwrap_or_else(|| pod.owner_references().to_vec());
    let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first())?;
    let hash = pod.labels().get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    Some(match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) => format!("Deployment/{deployment}"),
        None => format!("{}/{}", owner.kind, owner.name),
    })
}
