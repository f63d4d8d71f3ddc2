//! Reads the DRA claims that a pod names, and what the API server says was allocated to each.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Capacity, DRIVER, parse_capacity};
use crate::collect::kubernetes::pod::{self, ApiPod, ContainerSpec};

/// An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`, or of a container's `claims`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    /// The pod's own name for the claim.
    name: String,
    /// The name of the ResourceClaim. The spec lacks it if the claim is made from a template.
    resource_claim_name: Option<String>,
    /// Up to Kubernetes 1.30, the spec has the claim's name nested in this field.
    source: Option<Box<Reference>>,
}

/// The claim that the scheduler makes for limits such as `nvidia.com/gpu`, where DRA serves those.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtendedResourceClaim {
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
pub struct PodClaim {
    pub name: String,
    /// The first container that refers to it. A claim that none refers to is allocated all the same, and goes to the
    /// pod's first container.
    pub container: String,
}

/// Returns the claims that the pod's spec and status name.
pub fn pod_claims(pod: &ApiPod, status: &pod::Status) -> Vec<PodClaim> {
    let mut claims = Vec::new();
    let mut add_claim = |name: &String, uses_claim: &dyn Fn(&ContainerSpec) -> bool| {
        let mut containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
        if let Some(container) = containers.find(|container| uses_claim(container)).or(pod.spec.containers.first()) {
            claims.push(PodClaim { name: name.clone(), container: container.name.clone() });
        }
    };

    for reference in pod.spec.resource_claims.iter().chain(&status.resource_claim_statuses) {
        let source = reference.source.as_deref().unwrap_or(reference);
        if let Some(name) = &source.resource_claim_name {
            add_claim(name, &|container| container.resources.claims.iter().any(|used| used.name == reference.name));
        }
    }
    if let Some(extended) = &status.extended_resource_claim_status {
        add_claim(&extended.resource_claim_name, &|container| {
            extended.request_mappings.iter().any(|mapping| mapping.container_name == container.name)
        });
    }
    claims
}

/// A GPU or a MIG device that a claim keeps from others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocatedDevice {
    /// This has the form `POOL/DEVICE`.
    pub device: String,
    /// What the claim takes of a device that several claims can have.
    pub consumed: Option<Capacity>,
}

/// Returns the GPUs that a ResourceClaim holds for a pod. Returns `None` while the claim is not allocated, or is
/// reserved only for other pods.
pub fn allocation(claim: &Value, pod_uid: &str) -> Option<Vec<AllocatedDevice>> {
    let consumers = elements(&claim["status"]["reservedFor"]);
    let is_other_pod =
        |consumer: &Value| consumer["resource"] == "pods" && consumer["uid"].as_str().is_some_and(|uid| uid != pod_uid);
    if claim["status"]["allocation"].is_null() || (!consumers.is_empty() && consumers.iter().all(is_other_pod)) {
        return None;
    }

    let held = results(claim).filter(|result| result["driver"] == DRIVER && result["adminAccess"] != true);
    let allocated = |result: &Value| {
        let consumed = result["consumedCapacity"].as_object().map(|amounts| parse_capacity(amounts.iter()));
        let consumed = consumed.or_else(|| result["shareID"].is_string().then(Capacity::new));
        Some(AllocatedDevice { device: device_name(result)?, consumed })
    };
    Some(held.filter_map(allocated).collect())
}

/// Returns the devices, as `POOL/DEVICE`, to which a claim has admin access. Such access keeps a device from nobody.
pub fn monitored_devices(claim: &Value) -> Vec<String> {
    results(claim).filter(|result| result["adminAccess"] == true).filter_map(device_name).collect()
}

fn results(claim: &Value) -> impl Iterator<Item = &Value> {
    elements(&claim["status"]["allocation"]["devices"]["results"]).iter()
}

/// Returns the elements of a JSON array, or none if the value is missing.
fn elements(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn device_name(result: &Value) -> Option<String> {
    Some(format!("{}/{}", result["pool"].as_str()?, result["device"].as_str()?))
}
