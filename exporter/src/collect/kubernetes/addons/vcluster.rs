//! Recognises the pods that vCluster has copied from a virtual cluster to the host cluster.

use gpuledger_model::workload::{Attribute, Workload};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use crate::collect::kubernetes::pod::ApiPod;

/// The attributes that [`describe`] can add.
pub const ATTRIBUTES: [Attribute; 3] = [Attribute::Vcluster, Attribute::VclusterNamespace, Attribute::VclusterPod];

/// Makes the workload a plain pod of its host namespace.
pub fn remove_attributes(workload: &mut Workload) {
    workload.attributes.retain(|key| ATTRIBUTES.iter().all(|attribute| attribute.key() != key));
}

fn vcluster_name(pod: &impl ResourceExt) -> Option<&String> {
    pod.labels().get("vcluster.loft.sh/managed-by").filter(|name| !name.is_empty())
}

fn annotation<'a>(pod: &'a impl ResourceExt, key: &str) -> Option<&'a String> {
    pod.annotations().get(&format!("vcluster.loft.sh/{key}"))
}

/// Adds to a pod's workload its virtual cluster, and its namespace and name inside that cluster.
///
/// Any pod can carry the label, so the virtual cluster's name includes the host's namespace. The names inside come from
/// the `object-*` annotations, because the syncer overwrites those and keeps a tenant's values in the others.
pub fn describe(pod: &ApiPod, workload: Workload) -> Workload {
    let (Some(name), Some(namespace)) = (vcluster_name(pod), &pod.metadata.namespace) else { return workload };
    let workload = workload.with(Attribute::Vcluster, format!("{namespace}/{name}"));

    let agrees = |key, actual: &Option<String>| annotation(pod, key).is_none_or(|value| Some(value) == actual.as_ref());
    if !agrees("object-host-namespace", &pod.metadata.namespace) || !agrees("object-host-name", &pod.metadata.name) {
        // The annotations were copied from another pod.
        return workload;
    }
    workload
        .with_known(Attribute::VclusterNamespace, annotation(pod, "object-namespace"))
        .with_known(Attribute::VclusterPod, annotation(pod, "object-name"))
}

/// Returns the pod's owners inside its virtual cluster, or `None` if it is not in one. On the host, the virtual cluster
/// itself owns the pod.
pub fn owners(pod: &impl ResourceExt) -> Option<Vec<OwnerReference>> {
    vcluster_name(pod)?;
    Some(annotation(pod, "owner-references").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
}
