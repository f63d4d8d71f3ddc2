//! Single objects that are read once, for the pods that refer to them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::dra;
use super::pod::PodName;

const FIRST_WAIT_MS: i64 = 1_000;
const LONGEST_WAIT_MS: i64 = 60_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lookup {
    /// Has the queue of a KAI or Run:ai pod.
    PodGroup(PodName),
    /// Has a pod's DRA devices, how much of each it takes, and whether it only monitors them.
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

/// When each lookup that has yet to succeed is next due. The waits double, up to a minute.
#[derive(Default)]
pub(super) struct Schedule(BTreeMap<Lookup, Attempt>);

struct Attempt {
    due_ms: i64,
    wait_ms: i64,
}

impl Schedule {
    /// Those of the `wanted` lookups that are to be started now.
    pub fn take_due(&mut self, wanted: &BTreeSet<Lookup>, now_ms: i64) -> Vec<Lookup> {
        self.0.retain(|lookup, _| wanted.contains(lookup));
        let mut due = Vec::new();
        for lookup in wanted {
            let attempt = self.0.entry(lookup.clone()).or_insert(Attempt { due_ms: now_ms, wait_ms: FIRST_WAIT_MS });
            if now_ms >= attempt.due_ms {
                attempt.due_ms = now_ms + attempt.wait_ms;
                attempt.wait_ms = (2 * attempt.wait_ms).min(LONGEST_WAIT_MS);
                due.push(lookup.clone());
            }
        }
        due
    }
}
