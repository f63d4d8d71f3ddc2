//! The tables about findings: when they are raised, which ones page, and which are accepted.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::host_list;
use crate::finding::{Accepted, Finding, Kind};
use crate::money::Percent;
use crate::text::MAX_TEXT_BYTES;
use crate::time::zone::Zone;
use crate::time::{DAY_MS, Timestamp};
use crate::values::{Glob, Moment, duration};

const MAX_EXPECTED_NODES: usize = 200_000;
const DEFAULT_THRESHOLDS: [Percent; 2] = [Percent::from_millionths(800_000), Percent::from_millionths(1_000_000)];

/// The settings of the `[findings]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Findings {
    /// How long a claim may be inactive before a finding is raised: 10 ms to 30 days.
    #[serde(deserialize_with = "duration::<10, { 30 * DAY_MS as u64 }, _>")]
    pub idle_after: Duration,
    /// The kinds that are marked to page someone, unless they are accepted.
    pub page: Vec<Kind>,
    /// The shares of a budget at which a finding is raised.
    #[serde(deserialize_with = "thresholds")]
    pub budget_thresholds: Vec<Percent>,
    /// The shares of a grant at which a finding is raised.
    #[serde(deserialize_with = "thresholds")]
    pub grant_thresholds: Vec<Percent>,
}

impl Default for Findings {
    fn default() -> Self {
        Self {
            idle_after: Duration::from_secs(3_600),
            page: Vec::new(),
            budget_thresholds: DEFAULT_THRESHOLDS.into(),
            grant_thresholds: DEFAULT_THRESHOLDS.into(),
        }
    }
}

fn thresholds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Percent>, D::Error> {
    let thresholds = Vec::<Percent>::deserialize(deserializer)?;
    let mut seen = BTreeSet::new();
    for threshold in &thresholds {
        if threshold.millionths() == 0 {
            return Err(D::Error::custom("a threshold must be above 0%"));
        }
        if !seen.insert(threshold.millionths()) {
            return Err(D::Error::custom(format!("the threshold {}% is listed twice", threshold.decimal())));
        }
    }
    Ok(thresholds)
}

/// The settings of the `[fleet]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fleet {
    /// The nodes that should report, each as its cluster and its name. `NODE` is in any cluster, and `CLUSTER/NODE` in
    /// one.
    #[serde(deserialize_with = "node_lists")]
    pub expected_nodes: BTreeSet<(Option<String>, String)>,
}

fn node_lists<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<(Option<String>, String)>, D::Error> {
    let mut nodes = BTreeSet::new();
    for text in Vec::<String>::deserialize(deserializer)? {
        let (cluster, list) = match text.rsplit_once('/') {
            Some((cluster, list)) => (Some(cluster), list.trim()),
            None => (None, text.trim()),
        };
        let names = match host_list::expand(list, MAX_EXPECTED_NODES.saturating_sub(nodes.len())) {
            Some(names) if !list.is_empty() => names,
            _ => {
                return Err(D::Error::custom(format!(
                    "{text:?} is not a list of nodes, or brings the total to more than {MAX_EXPECTED_NODES}; \
                     write \"gpu07\", or \"east/gpu[01-16]\""
                )));
            }
        };
        nodes.extend(names.into_iter().map(|name| (cluster.map(str::to_owned), name)));
    }
    Ok(nodes)
}

/// An `[[accept]]` entry. It covers the findings that match all its keys.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acceptance<Time = Timestamp> {
    kind: Kind,
    cluster: Option<Glob>,
    node: Option<Glob>,
    gpu_uuid: Option<Glob>,
    /// Every tenant of the finding must match one of these.
    tenants: Option<Vec<Glob>>,
    reason: String,
    until: Time,
}

impl Acceptance<Moment> {
    pub(super) fn resolve(&self, zone: &Zone) -> Result<Acceptance, String> {
        let Self { kind, cluster, node, gpu_uuid, tenants, reason, until } = self.clone();
        if reason.trim().is_empty() || reason.len() > MAX_TEXT_BYTES {
            return Err(format!("an acceptance needs a reason, of up to {MAX_TEXT_BYTES} bytes"));
        }
        Ok(Acceptance { kind, cluster, node, gpu_uuid, tenants, reason, until: until.in_zone(zone)? })
    }
}

impl Acceptance {
    /// Returns what to record in `finding`, if this entry covers it at the time `at`.
    pub(super) fn accept(&self, finding: &Finding, at: Timestamp) -> Option<Accepted> {
        let matches = |glob: &Option<Glob>, value: &Option<String>| {
            glob.as_ref().is_none_or(|glob| value.as_ref().is_some_and(|value| glob.matches(value)))
        };
        let tenants_match = self.tenants.as_ref().is_none_or(|globs| {
            !finding.tenants.is_empty()
                && finding.tenants.iter().all(|name| globs.iter().any(|glob| glob.matches(name)))
        });
        let covers = at < self.until
            && finding.kind == self.kind.name()
            && matches(&self.cluster, &finding.cluster)
            && matches(&self.node, &finding.node)
            && matches(&self.gpu_uuid, &finding.gpu_uuid)
            && tenants_match;
        covers.then(|| Accepted { reason: self.reason.clone(), until: self.until })
    }
}
