//! Parses a pod as the API server sends it, and keeps the small part of it that the exporter needs.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::tags::AllowList;
use gpuledger_model::workload::{Attribute, Tag, Workload, WorkloadKind};
use gpuledger_node::input::endpoint::{Endpoint, PodRequest};
use gpuledger_node::input::view::Target;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::core::Object;
use serde::{Deserialize, Serialize};

use super::addons::hami::{self, Scheduler};
use super::addons::{kai, kueue, vcluster};
use super::dra::resource_claim::{self, ExtendedResourceClaim, PodClaim, Reference};
use super::quantity;

/// No node has more GPUs. This bounds what one pod's labels and annotations can make the exporter keep.
pub(super) const MAX_GPUS: usize = 64;

/// A pod as the API server sends it. It leaves out the environment, the commands and the volumes, where secrets are.
pub(super) type ApiPod = Object<Spec, Status>;

/// The fields of a pod's `spec` that the exporter uses.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub containers: Vec<ContainerSpec>,
    pub init_containers: Vec<ContainerSpec>,
    pub resource_claims: Vec<Reference>,
    host_network: bool,
}

/// A container or an init container in a pod's `spec`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct ContainerSpec {
    pub name: String,
    image: String,
    pub resources: Resources,
    /// This is set on an init container that is a sidecar.
    #[serde(rename = "restartPolicy")]
    restart_policy: Option<String>,
}

/// The limits and the DRA claims of a container.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    pub limits: BTreeMap<String, Quantity>,
    pub claims: Vec<Reference>,
}

/// The fields of a pod's `status` that the exporter uses.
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
    /// This has the form `RUNTIME://ID`.
    #[serde(rename = "containerID")]
    id: Option<String>,
}

/// An object's namespace and name. A later object can have the same ones again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

/// What the exporter keeps of a pod. It is saved in the state file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Pod {
    pub uid: String,
    pub name: NamespacedName,
    /// The workload of the pod as a whole. Each container's workload adds to it.
    pub workload: Workload,
    pub containers: Vec<Container>,
    /// The pod has succeeded or failed, and holds nothing any more.
    pub finished: bool,
    /// The pod's deletion has been requested, and its kubelet has yet to finish it.
    pub deleting: bool,
    /// The pod is a static one, which its kubelet reads from a file and mirrors to the API server.
    pub mirrored: bool,
    /// The name of the pod's KAI or Run:ai PodGroup.
    pub pod_group: Option<String>,
    /// The KAI or Run:ai groups that tie a pod with a fraction to its reservation pods.
    pub gpu_groups: BTreeSet<String>,
    pub fraction: Option<kai::Fraction>,
    /// The GPU that the pod says it has, if it is a reservation pod.
    pub reserved: Option<Target>,
    /// A pod's owner can write HAMi's annotation or Volcano's, so the kubelet's ids decide which of the two counts.
    #[serde(rename = "assignments")]
    pub hami_assignments: Vec<hami::Assignment>,
    #[serde(default)]
    pub volcano_assignments: Vec<hami::Assignment>,
    #[serde(default)]
    pub resource_claims: Vec<PodClaim>,
    /// Where to scrape the pod's progress. This is not saved, since by the next start another pod may have the address.
    #[serde(skip)]
    pub endpoint: Endpoint,
}

/// What the exporter keeps of a container or an init container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Container {
    pub name: String,
    /// The runtime's id, once the container has been created.
    pub id: Option<String>,
    pub image: String,
    /// The devices that a plain init container asks for, by resource. The kubelet does not list its grants.
    pub unlisted: BTreeMap<String, u64>,
}

impl std::fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl NamespacedName {
    /// Returns the workload of a pod of which only the name and perhaps the UID are known.
    pub fn bare_workload(&self, uid: Option<&str>) -> Workload {
        let id = uid.map_or_else(|| self.to_string(), str::to_owned);
        Workload::new(WorkloadKind::Pod, id)
            .with(Attribute::Namespace, &self.namespace)
            .with(Attribute::Pod, &self.name)
            .with_known(Attribute::PodUid, uid)
    }
}

impl Pod {
    /// Takes what the exporter needs from a pod. Of its labels and annotations, only the `allowed` ones are kept.
    pub fn new(pod: &ApiPod, allowed: &AllowList) -> Pod {
        let static_hash = static_pod_hash(pod);
        let uid = static_hash.cloned().or(pod.uid()).unwrap_or_default();
        let name = NamespacedName { namespace: pod.namespace().unwrap_or_default(), name: pod.name_any() };

        let mut workload = vcluster::describe(pod, name.bare_workload(Some(&uid)))
            .with_known(Attribute::Controller, controller(pod))
            .with_known(Attribute::Queue, kai::queue(pod).or(kueue::queue(pod)));
        workload.attributes.extend(allowed.keep(Tag::Label, pod.labels()));
        workload.attributes.extend(allowed.keep(Tag::Annotation, pod.annotations()));

        let status = pod.status.clone().unwrap_or_default();
        let container_specs = pod.spec.containers.iter().chain(&pod.spec.init_containers);
        let has_pod_address = !pod.spec.host_network && status.phase == "Running";
        Pod {
            uid,
            name,
            workload,
            containers: container_specs.map(|spec| Container::new(spec, pod, &status)).collect(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            deleting: pod.metadata.deletion_timestamp.is_some(),
            mirrored: static_hash.is_some(),
            pod_group: kai::pod_group(pod).cloned(),
            gpu_groups: kai::groups(pod),
            fraction: kai::fraction(pod),
            reserved: kai::reserved_gpu(pod),
            hami_assignments: hami::assignments(pod, Scheduler::Hami),
            volcano_assignments: hami::assignments(pod, Scheduler::Volcano),
            resource_claims: resource_claim::pod_claims(pod, &status),
            endpoint: Endpoint {
                address: if has_pod_address { status.address.parse().ok() } else { None },
                request: PodRequest::from_annotations(pod.annotations()),
            },
        }
    }

    /// Restores the virtual cluster, the fraction and the assignments from an earlier version of the pod. Schedulers
    /// and vCluster write these before a pod is bound, so a later change is the tenant's edit.
    pub fn undo_edits(&mut self, earlier: &Pod) {
        vcluster::remove_attributes(&mut self.workload);
        let earlier_attributes = vcluster::ATTRIBUTES.iter().filter_map(|&attribute| {
            let value = earlier.workload.get(attribute)?;
            Some((attribute.key(), value))
        });
        self.workload.attributes.extend(earlier_attributes);

        if earlier.fraction.is_some() && !earlier.gpu_groups.is_empty() {
            self.fraction = earlier.fraction.clone();
            self.gpu_groups = earlier.gpu_groups.clone();
        }
        hami::undo_edits(&mut self.hami_assignments, &earlier.hami_assignments);
        hami::undo_edits(&mut self.volcano_assignments, &earlier.volcano_assignments);
    }
}

impl Container {
    fn new(spec: &ContainerSpec, pod: &ApiPod, pod_status: &Status) -> Container {
        let mut statuses = pod_status.container_statuses.iter().chain(&pod_status.init_container_statuses);
        let status = statuses.find(|status| status.name == spec.name);
        let id = status.and_then(|status| status.id.as_ref()?.rsplit('/').next());

        let mut unlisted = BTreeMap::new();
        let is_init = pod.spec.init_containers.iter().any(|container| container.name == spec.name);
        if is_init && spec.restart_policy.is_none() {
            for (resource, Quantity(amount)) in &spec.resources.limits {
                // Only an extended resource has a domain in its name.
                if resource.contains('/')
                    && let Some(count) = quantity::count(amount)
                {
                    unlisted.insert(resource.clone(), count);
                }
            }
        }
        Container { name: spec.name.clone(), id: id.map(str::to_owned), image: spec.image.clone(), unlisted }
    }
}

/// Returns the hash of a static pod's file. The node knows such a pod by that hash, and not by its mirror's UID.
fn static_pod_hash(pod: &ApiPod) -> Option<&String> {
    let hash = pod.annotations().get("kubernetes.io/config.mirror")?;
    let is_hash = hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_owned_by_node = pod.owner_references().iter().any(|owner| owner.kind == "Node");
    (is_hash && is_owned_by_node).then_some(hash)
}

/// Returns the pod's controller as `KIND/NAME`.
///
/// A Deployment's ReplicaSet is named after the Deployment and the template's hash, so naming the Deployment needs no
/// permission to read either object.
fn controller(pod: &ApiPod) -> Option<String> {
    let owners = vcluster::owners(pod).unwrap_or_else(|| pod.owner_references().to_vec());
    let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first())?;
    if owner.kind == "ReplicaSet"
        && let Some(hash) = pod.labels().get("pod-template-hash")
        && let Some(deployment) = owner.name.strip_suffix(hash).and_then(|name| name.strip_suffix('-'))
    {
        return Some(format!("Deployment/{deployment}"));
    }
    Some(format!("{}/{}", owner.kind, owner.name))
}
