//! Single objects that are read once, for the pods that refer to them.

use serde_json::Value;

use super::dra;
use super::pod::PodName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lookup {
    /// Has the queue of a KAI or Run:ai pod.
    PodGroup(PodName),
    /// Says whether a DRA device was given for monitoring only, which the kubelet does not.
    Claim(PodName),
}

impl Lookup {
    pub const SOURCES: [&str; 2] = ["pod_groups", "resource_claims"];

    pub fn source(&self) -> &'static str {
        Self::SOURCES[usize::from(matches!(self, Lookup::Claim(_)))]
    }

    /// Its API group, the versions to try, its kind and its name.
    pub fn address(&self) -> (&'static str, &'static [&'static str], &'static str, &PodName) {
        match self {
            Lookup::PodGroup(name) => ("scheduling.run.ai", &["v2alpha2"], "PodGroup", name),
            Lookup::Claim(name) => ("resource.k8s.io", dra::VERSIONS, "ResourceClaim", name),
        }
    }
}

pub(super) fn queue(pod_group: &Value) -> String {
    pod_group["spec"]["queue"].as_str().unwrap_or_default().to_owned()
}

/// As `POOL/DEVICE`. Admin access keeps a device from nobody.
pub(super) fn monitored_devices(claim: &Value) -> Vec<String> {
    let results = claim["status"]["allocation"]["devices"]["results"].as_array().into_iter().flatten();
    let name = |result: &Value| Some(format!("{}/{}", result["pool"].as_str()?, result["device"].as_str()?));
    results.filter(|result| result["adminAccess"] == true).filter_map(name).collect()
}
