//! What a finding about a slowed workload says, beyond what every finding does.

use std::sync::Arc;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::finding::Severity;
use crate::usage::record::{Sharing, Slice};

/// How strong the evidence for a slowdown is, from the weakest to the strongest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Evidence {
    /// The device's counters show a loaded resource.
    Pressure,
    /// A change suggests a slowdown, but nothing has measured one.
    Suspected,
    /// The victim's own progress shows the slowdown.
    Measured,
    /// The victim also recovered when the cause went away.
    Confirmed,
}

impl Evidence {
    pub fn severity(self) -> Severity {
        match self {
            Evidence::Pressure => Severity::Low,
            Evidence::Suspected => Severity::Medium,
            Evidence::Measured | Evidence::Confirmed => Severity::High,
        }
    }
}

/// The resource that a slowed workload is short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Resource {
    Sm,
    GpuTime,
    MemoryBandwidth,
    MemoryCapacity,
    Pcie,
    Nvlink,
    Power,
    Thermal,
    Cpu,
    Io,
    /// No counter shows the cause, or it is a resource that only a newer exporter knows.
    #[serde(other)]
    Unknown,
}

/// Where on a GPU a workload runs, described by everything that a rate can match on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GpuPlacement {
    pub model: Arc<str>,
    pub slice: Slice,
    pub sharing: Sharing,
}

/// The impact of a slowdown: who was slowed, by whom, how much, and what that cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Impact {
    /// The tenant that was slowed.
    pub victim: String,
    /// The tenant that caused the slowdown, if one is known to have.
    pub aggressor: Option<String>,
    pub aggressor_workload: Option<String>,
    pub resource: Resource,
    pub evidence: Evidence,
    /// The time that work takes, or its tail latency, divided by that of the baseline.
    pub slowdown: Option<f64>,
    pub lost_gpu_hours: Option<f64>,
    pub lost_cost: Option<Decimal>,
    pub currency: Option<String>,
    #[serde(rename = "seat")]
    pub placement: GpuPlacement,
}

impl Impact {
    /// Describes the evidence and the loss in two sentences, if the loss is known.
    pub fn describe_loss(&self) -> Option<String> {
        let hours = self.lost_gpu_hours?;
        let cost = match (self.lost_cost, &self.currency) {
            (Some(cost), Some(currency)) => format!("worth {cost} {currency}"),
            _ => "unpriced".to_owned(),
        };
        Some(format!("Evidence: {}. The victim lost an estimated {hours} GPU-hours, {cost}.", self.evidence))
    }
}
