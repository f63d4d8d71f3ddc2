//! The DRA claims that a pod names, and what the API server says was allocated to each.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::dra::{self, Capacity};
use super::pod::{self, ApiPod, ContainerSpec};

/// An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`, or of a container's `claims`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reference {
    /// The pod's own name for the claim.
    name: String,
    /// Missing in the spec where the claim is made from a template.
    resource_claim_name: Option<String>,
    /// Where the spec has the claim's name, up to Kubernetes 1.30.
    source: Option<Box<Reference>>,
}

/// The claim that the scheduler makes for limits such as `nvidia.com/gpu`, where DRA serves those.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExtendedResourceClaim {
    resource_claim_name: String,
    request_mappings: Vec<RequestMapping>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestMapping {
    container_name: String,
}

/// A ResourceClaim that a pod uses, which may be for any kind of device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PodClaim {
    pub name: String,
    /// The first container that refers to it. A claim that none refers to is allocated all the same, and goes to the
    /// pod's first container.
    pub container: String,
}

pub(super) fn of_pod(pod: &ApiPod, status: &pod::Status) -> Vec<PodClaim> {
    let claim = |name: &String, is_user: &dyn Fn(&ContainerSpec) -> bool| {
        let mut containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
        let container = containers.find(|container| is_user(container)).or(pod.spec.containers.first())?;
        Some(PodClaim { name: name.clone(), container: container.name.clone() })
    };
    let mut claims = Vec::new();
    for reference in pod.spec.resource_claims.iter().chain(&status.resource_claim_statuses) {
        let refers =
            |container: &ContainerSpec| container.resources.claims.iter().any(|used| used.name == reference.name);
        let source = reference.source.as_deref().unwrap_or(reference);
        claims.extend(source.resource_claim_name.as_ref().and_then(|name| claim(name, &refers)));
    }
    if let Some(extended) = &status.extended_resource_claim_status {
        let is_mapped = |container: &ContainerSpec| {
            extended.request_mappings.iter().any(|mapping| mapping.container_name == container.name)
        };
        claims.extend(claim(&extended.resource_claim_name, &is_mapped));
    }
    claims
}

/// A GPU or a MIG device that a claim keeps from others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Allocated {
    /// `POOL/DEVICE`
    pub device: String,
    /// What the claim takes of a device that several claims can have.
    pub consumed: Option<Capacity>,
}

/// `None` while the claim is not allocated, or is reserved for other pods alone.
pub(super) fn allocation(claim: &Value, pod_uid: &str) -> Option<Vec<Allocated>> {
    let consumers = claim["status"]["reservedFor"].as_array().map_or(&[][..], Vec::as_slice);
    let is_other_pod =
        |consumer: &Value| consumer["resource"] == "pods" && consumer["uid"].as_str().is_some_and(|uid| uid != pod_uid);
    if claim["status"]["allocation"].is_null() || (!consumers.is_empty() && consumers.iter().all(is_other_pod)) {
        return None;
    }
    let held = results(claim).filter(|result| result["driver"] == dra::DRIVER && result["adminAccess"] != true);
    let allocated = |result: &Value| {
        let consumed = result["consumedCapacity"].as_object().map(|amounts| dra::capacity(amounts.iter()));
        let consumed = consumed.or_else(|| result["shareID"].is_string().then(Capacity::new));
        Some(Allocated { device: device_name(result)?, consumed })
    };
    Some(held.filter_map(allocated).collect())
}

/// As `POOL/DEVICE`. Admin access keeps a device from nobody.
pub(super) fn monitored_devices(claim: &Value) -> Vec<String> {
    results(claim).filter(|result| result["adminAccess"] == true).filter_map(device_name).collect()
}

fn results(claim: &Value) -> impl Iterator<Item = &Value> {
    claim["status"]["allocation"]["devices"]["results"].as_array().into_iter().flatten()
}

fn device_name(result: &Value) -> Option<String> {
    Some(format!("{}/{}", result["pool"].as_str()?, result["device"].as_str()?))
}
