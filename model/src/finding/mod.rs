//! A finding: one episode of something that an operator should know of, with what to do about it.

pub mod contention;
pub mod control;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use self::contention::Harm;
use self::control::Action;
use crate::config::Config;
use crate::ids::Digest;
use crate::time::{Timestamp, rfc3339};

/// A node has at most this many standing findings. Any more wait for room.
pub const MOST_STANDING: usize = 2_000;

/// In rising order.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, EnumString, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Contention,
    Throttle,
    StarvedInput,
    CoolingFault,
    SharedDevice,
    SharedMigDevice,
    SharedHost,
    SharedFabric,
    GuaranteeBroken,
    SplitFabric,
    SplitNuma,
    UnclaimedUse,
    UnplacedClaim,
    MemoryOverFraction,
    IdleClaim,
    OverQuota,
    OverBudget,
    BudgetForecast,
    OverFairShare,
    DriverDrift,
    FirmwareDrift,
    TopologyDrift,
    RulesDrift,
    NodeSilent,
    NodeMissing,
    GpuSilent,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// How grave it is at most, and what to do.
    pub fn grade(self) -> (Severity, &'static str) {
        use Severity::{Critical, High, Low, Medium};
        match self {
            Kind::Contention => (High, "Move one of the workloads to another GPU."),
            Kind::Throttle => (Medium, "`gpuledger-exporter control` on the node shows its caps, and takes them back."),
            Kind::StarvedInput => {
                (Medium, "Give the workload more CPU or faster storage: its GPU is waiting for its input.")
            }
            Kind::CoolingFault => (High, "Check the node's fans, airflow and inlet temperature."),
            Kind::SharedDevice => (
                Critical,
                "Move one tenant to a GPU of its own: nothing walls off load or faults between these workloads.",
            ),
            Kind::SharedMigDevice => (
                High,
                "Give each trust domain its own GPUs: MIG bounds performance, but is no confidentiality boundary.",
            ),
            Kind::SharedHost => {
                (Medium, "Give each trust domain its own nodes or VMs: these share a kernel and a GPU driver.")
            }
            Kind::SharedFabric => {
                (Low, "Partition the NVLink domain by trust domain, or schedule the tenants on separate ones.")
            }
            Kind::GuaranteeBroken => {
                (High, "Schedule the tenant on whole GPUs or MIG instances, or change its guarantee to soft.")
            }
            Kind::SplitFabric => {
                (Medium, "Place the workload in one NVLink domain: traffic between domains takes PCIe or the network.")
            }
            Kind::SplitNuma => {
                (Low, "Have the scheduler keep a workload's GPUs on one NUMA node, with its topology policy.")
            }
            Kind::UnclaimedUse => {
                (High, "Have the workload request the GPU, and keep it from devices that it was not granted.")
            }
            Kind::UnplacedClaim => (
                High,
                "Check the scheduler's list of the node's GPUs, and the exporter's /health: only use is billed meanwhile.",
            ),
            Kind::MemoryOverFraction => {
                (Medium, "Raise the workload's request, or cap its memory before a neighbour runs out.")
            }
            Kind::IdleClaim => (Low, "Ask the owner to release the GPU, which is billed for as long as it is held."),
            Kind::OverQuota => (Medium, "Stop some of the tenant's workloads, or raise its gpu_quota."),
            Kind::OverBudget => (High, "Stop some of the tenant's workloads, or raise its budget."),
            Kind::BudgetForecast => (Low, "Tell the tenant now, while it can still slow down, or raise its budget."),
            Kind::OverFairShare => {
                (Low, "If others are waiting, lower the tenant's priority in the scheduler, or raise its fair_share.")
            }
            Kind::DriverDrift => (Medium, "Install the driver that the other nodes of this kind have."),
            Kind::FirmwareDrift => (Low, "Flash the firmware that the other nodes of this kind have."),
            Kind::TopologyDrift => (
                Medium,
                "Look for a lost GPU or link, or a changed setting; if the node differs by design, set its node_kind.",
            ),
            Kind::RulesDrift => (Medium, "Give the node the current configuration, and send its exporter SIGHUP."),
            Kind::NodeSilent => (
                High,
                "Check the node's exporter and its way to the aggregator, or run `gpuledger nodes retire` if it is gone.",
            ),
            Kind::GpuSilent => {
                (High, "Check the GPU and its driver, or run `gpuledger nodes retire NODE --gpu UUID` if it is gone.")
            }
            Kind::NodeMissing => (High, "Start an exporter on the node, or take it out of fleet.expected_nodes."),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The same for each episode of one condition. With `start` it names the episode.
    pub id: String,
    /// Text, so that an aggregator keeps the kinds that only a newer exporter knows.
    pub kind: String,
    pub severity: Severity,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub gpu_uuid: Option<String>,
    pub tenants: BTreeSet<String>,
    pub workload: Option<String>,
    pub summary: String,
    pub advice: String,
    /// Of the kinds that are about a slowed workload.
    #[serde(flatten)]
    pub harm: Option<Harm>,
    /// Of a `throttle`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Box<Action>>,
    /// The evidence.
    pub details: BTreeMap<String, Value>,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    /// `None` while it stands.
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub end: Option<Timestamp>,
    pub accepted: Option<Accepted>,
    /// Whether someone should be woken for it.
    pub page: bool,
    pub simulated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub reason: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub until: Timestamp,
}

/// Where a finding holds. A finding about the whole fleet has none of these.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub cluster: Option<&'a str>,
    pub node: Option<&'a str>,
    pub gpu_uuid: Option<&'a str>,
}

impl Finding {
    /// `subject` tells it from others of its kind in its place.
    pub fn new(kind: Kind, place: Place, subject: &str, summary: String, start: Timestamp) -> Self {
        let identity = serde_json::json!([kind.name(), place.cluster, place.node, place.gpu_uuid, subject]);
        let (severity, advice) = kind.grade();
        Self {
            id: hex::encode(&Digest::of(identity.to_string().as_bytes()).0[..8]),
            kind: kind.name().to_owned(),
            severity,
            cluster: place.cluster.map(str::to_owned),
            node: place.node.map(str::to_owned),
            gpu_uuid: place.gpu_uuid.map(str::to_owned),
            tenants: BTreeSet::new(),
            workload: None,
            summary,
            advice: advice.to_owned(),
            harm: None,
            action: None,
            details: BTreeMap::new(),
            start,
            end: None,
            accepted: None,
            page: false,
            simulated: false,
        }
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.details.insert(name.to_owned(), serde_json::json!(value));
        self
    }

    /// Sets `accepted`, `page` and the cost by `config`. An acceptance that it has already stands until it expires.
    pub fn judge(&mut self, config: &Config, now: Timestamp) {
        let at = self.end.unwrap_or(now);
        let configured = config.accepted.iter().filter_map(|acceptance| acceptance.of(self, at)).collect::<Vec<_>>();
        let own = self.accepted.take().filter(|accepted| at < accepted.until);
        self.accepted = configured.into_iter().chain(own).max_by_key(|accepted| accepted.until);
        let pages = config.findings.page.iter().any(|kind| kind.name() == self.kind);
        self.page = pages && self.end.is_none() && self.accepted.is_none();
        if let Some(harm) = &mut self.harm {
            harm.price(config, self.cluster.as_deref().unwrap_or_default(), self.start);
        }
    }
}

/// Standing ones first, the gravest and then the oldest at the top.
pub fn sort(findings: &mut [Finding]) {
    findings.sort_by_cached_key(|own| (own.end.is_some(), std::cmp::Reverse(own.severity), own.start, own.id.clone()));
}
