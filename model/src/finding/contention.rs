//! What a finding about a slowed workload says, beyond what every finding does.

use std::sync::Arc;

use rust_decimal::Decimal;
use rust_decimal::prelude::FromPrimitive;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::config::Config;
use crate::finding::Severity;
use crate::time::Timestamp;
use crate::usage::record::{Sharing, Slice};

/// What a claim rests on, in rising order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Evidence {
    /// The device's counters show a loaded resource.
    Pressure,
    /// A change points at harm, which nothing has measured.
    Suspected,
    /// The victim's own progress shows it.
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
    /// Also one that only a newer exporter knows.
    #[serde(other)]
    Unknown,
}

/// A place on a device, with all that a rate can tell it by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Seat {
    pub model: Arc<str>,
    pub slice: Slice,
    pub sharing: Sharing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Harm {
    /// A tenant, like the aggressor.
    pub victim: String,
    pub aggressor: Option<String>,
    pub aggressor_workload: Option<String>,
    pub resource: Resource,
    pub evidence: Evidence,
    /// The time that work takes, or its tail latency, over the baseline's.
    pub slowdown: Option<f64>,
    pub lost_gpu_hours: Option<f64>,
    pub lost_cost: Option<Decimal>,
    pub currency: Option<String>,
    pub seat: Seat,
}

impl Harm {
    pub fn loss_in_words(&self) -> Option<String> {
        let cost =
            self.lost_cost.zip(self.currency.as_ref()).map(|(cost, currency)| format!(", worth {cost} {currency}"));
        let (hours, cost) = (self.lost_gpu_hours?, cost.unwrap_or_else(|| ", unpriced".to_owned()));
        Some(format!("Evidence: {}. The victim lost an estimated {hours} GPU-hours{cost}.", self.evidence))
    }

    /// Prices the lost time by `config`.
    pub fn price(&mut self, config: &Config, cluster: &str, at: Timestamp) {
        let price = config.hourly_price(&self.victim, cluster, &self.seat, at);
        // Two more places than money has, since a short episode costs less than a cent.
        let places = config.currency.decimals() + 2;
        let cost = |(price, hours): (Decimal, f64)| price.checked_mul(Decimal::from_f64(hours)?);
        self.lost_cost = price.zip(self.lost_gpu_hours).and_then(cost).map(|mut cost| {
            cost.rescale(places);
            cost
        });
        self.currency = self.lost_cost.map(|_| config.currency.code().to_owned());
    }
}
