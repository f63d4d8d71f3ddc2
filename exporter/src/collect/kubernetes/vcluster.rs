//! Pods that a virtual cluster has copied to the host.

use gpuledger_model::workload::{Attribute, Workload};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::pod::ApiPod;

pub(super) const ATTRIBUTES: [Attribute; 3] =
    [Attribute::Vcluster, Attribute::VclusterNamespace, Attribute::VclusterPod];

/// Makes it a plain pod of its host namespace.
pub(super) fn forget(workload: &mut Workload) {
    workload.attributes.retain(|key| ATTRIBUTES.iter().all(|own| own.key() != key));
}

fn name(pod: &impl ResourceExt) -> Option<&String> {
    pod.labels().get("vcluster.loft.sh/managed-by").filter(|name| !name.is_empty())
}

fn annotation<'a>(pod: &'a impl ResourceExt, key: &str) -> Option<&'a String> {
    pod.annotations().get(&format!("vcluster.loft.sh/{key}"))
}

/// Any pod can carry the label, so the virtual cluster's name has the host's namespace in it. The
/// names inside come from the `object-*` annotations, which the syncer overwrites; it lets a tenant's
/// own values stand in the others.
pub(super) fn describe(pod: &ApiPod, workload: Workload) -> Workload {
    let (Some(name), Some(namespace)) = (name(pod), &pod.metadata.namespace) else { return workload };
    let workload = workload.with(Attribute::Vcluster, format!("{namespace}/{name}"));
    let agrees = |key, own: &Option<String>| annotation(pod, key).is_none_or(|value| Some(value) == own.as_ref());
    if !agrees("object-host-namespace", &pod.metadata.namespace) || !agrees("object-host-name", &pod.metadata.name) {
        // They were copied from another pod.
        return workload;
    }
    workload
        .with_known(Attribute::VclusterNamespace, annotation(pod, "object-namespace"))
        .with_known(Attribute::VclusterPod, annotation(pod, "object-name"))
}

/// The pod's owners inside its virtual cluster. On the host it is the virtual cluster's own.
pub(super) fn owners(pod: &impl ResourceExt) -> Option<Vec<OwnerReference>> {
    name(pod)?;
    Some(annotation(pod, "owner-references").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
}
