//! Describes the single objects that are read once for the pods that refer to them, and schedules the retries.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::collect::kubernetes::dra;
use crate::collect::kubernetes::pod::NamespacedName;

const MIN_RETRY_INTERVAL_MS: i64 = 1_000;
const MAX_RETRY_INTERVAL_MS: i64 = 60_000;

/// An object that has to be read from the API server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookup {
    /// A PodGroup has the queue of a KAI or Run:ai pod.
    PodGroup(NamespacedName),
    /// A ResourceClaim has a pod's DRA devices, how much of each it takes, and whether it only monitors them.
    Claim(NamespacedName),
}

/// Where the API server keeps an object.
pub struct ObjectAddress<'a> {
    pub group: &'static str,
    /// The API versions to try, in order.
    pub versions: &'static [&'static str],
    pub kind: &'static str,
    pub name: &'a NamespacedName,
}

impl Lookup {
    /// Every name that [`Self::source`] returns.
    pub const SOURCES: [&str; 2] = ["pod_groups", "resource_claims"];

    /// Returns the name under which `/health` reports this kind of lookup.
    pub fn source(&self) -> &'static str {
        let [pod_groups, resource_claims] = Self::SOURCES;
        match self {
            Lookup::PodGroup(_) => pod_groups,
            Lookup::Claim(_) => resource_claims,
        }
    }

    pub fn address(&self) -> ObjectAddress<'_> {
        match self {
            Lookup::PodGroup(name) => {
                ObjectAddress { group: "scheduling.run.ai", versions: &["v2alpha2"], kind: "PodGroup", name }
            }
            Lookup::Claim(name) => {
                ObjectAddress { group: "resource.k8s.io", versions: dra::VERSIONS, kind: "ResourceClaim", name }
            }
        }
    }
}

/// Returns the queue that a PodGroup names. It is empty if the PodGroup has none, or does not exist.
pub fn queue(pod_group: &Value) -> String {
    pod_group["spec"]["queue"].as_str().unwrap_or_default().to_owned()
}

/// Remembers when each lookup that has yet to succeed is next due. The waits double, up to a minute.
#[derive(Default)]
pub struct LookupSchedule {
    attempts: BTreeMap<Lookup, Attempt>,
}

struct Attempt {
    due_ms: i64,
    wait_ms: i64,
}

impl LookupSchedule {
    /// Returns those of the `wanted` lookups that are to be started now, and schedules their next attempt.
    pub fn take_due(&mut self, wanted: &BTreeSet<Lookup>, now_ms: i64) -> Vec<Lookup> {
        self.attempts.retain(|lookup, _| wanted.contains(lookup));
        let mut due = Vec::new();
        for lookup in wanted {
            let first_attempt = Attempt { due_ms: now_ms, wait_ms: MIN_RETRY_INTERVAL_MS };
            let attempt = self.attempts.entry(lookup.clone()).or_insert(first_attempt);
            if now_ms >= attempt.due_ms {
                attempt.due_ms = now_ms + attempt.wait_ms;
                attempt.wait_ms = (2 * attempt.wait_ms).min(MAX_RETRY_INTERVAL_MS);
                due.push(lookup.clone());
            }
        }
        due
    }
}
