//! The statement, which is also its JSON form. Decimals are strings there, and unknown is null.
//!
//! A closed month keeps it as that JSON, so a field that is added later needs a default.

use std::collections::BTreeMap;

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Correction, Line, Throttle};

/// The columns of the balance, which add up to the capacity.
pub const STATES: [&str; 6] = ["held", "unattributed", "idle", "stranded", "down", "unobserved"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Statement {
    pub month: Month,
    pub status: Status,
    pub currency: String,
    pub timezone: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
    pub issuer: String,
    /// Some of the figures come from the simulator.
    pub simulated: bool,
    /// The sum of the tenants' priced lines and corrections.
    pub total: Decimal,
    pub corrections_total: Decimal,
    pub gpu_hours: Decimal,
    pub gpu_seconds: Decimal,
    pub unpriced_gpu_hours: Decimal,
    pub imported_gpu_hours: Decimal,
    pub coverage: Coverage,
    pub closed: Option<Closed>,
    pub tenants: Vec<TenantTotal>,
    pub parents: Vec<Group>,
    pub cost_centres: Vec<Group>,
    pub operator: Operator,
    pub pools: Vec<Pool>,
    pub fleet: Fleet,
}

impl Statement {
    /// `None` if it has tenants, and nothing of theirs has a price.
    pub fn priced_total(&self) -> Option<Decimal> {
        (self.tenants.is_empty() || self.tenants.iter().any(|own| own.cost.is_some())).then_some(self.total)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Open,
    Closed,
    /// A closed month that a command has worked out again under other terms. It is no bill, and no route gives one.
    #[serde(rename = "what-if")]
    #[strum(serialize = "what-if")]
    WhatIf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// Of metered capacity, what is neither unobserved nor unattributed, rounded down. `None` if nothing was metered.
    pub share: Option<Decimal>,
    /// The tenants' GPU-hours by how they were obtained.
    pub basis: BTreeMap<Basis, Decimal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Closed {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub at: Timestamp,
    /// Empty in the stored form, which is what it is a hash of.
    pub hash: String,
    pub previous_month: Option<Month>,
    pub previous_hash: Option<String>,
    /// Unattributed and unobserved time, by node.
    pub tolerated: Vec<String>,
    /// What would have refused the close.
    pub overridden: Vec<String>,
    pub override_reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantTotal {
    pub tenant: String,
    pub parent: Option<String>,
    /// The parent first.
    pub ancestors: Vec<String>,
    pub cost_centre: Option<String>,
    /// Of this month, without the corrections.
    pub gpu_hours: Decimal,
    pub gpu_seconds: Decimal,
    pub basis: BTreeMap<Basis, Decimal>,
    /// The sum of its priced lines and corrections; `None` if it has none.
    pub cost: Option<Decimal>,
    pub unpriced_gpu_hours: Decimal,
    pub lines: Vec<Line>,
    pub corrections: Vec<Correction>,
    #[serde(default)]
    pub throttles: Vec<Throttle>,
}

impl TenantTotal {
    /// Whether it is `name`, or a descendant of it.
    pub fn is_under(&self, name: &str) -> bool {
        self.tenant == name || self.ancestors.iter().any(|own| own == name)
    }
}

/// A parent with all that is under it, or a cost centre.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// `None` for the tenants that have none.
    pub name: Option<String>,
    /// The parent that this one is counted in again.
    pub within: Option<String>,
    pub tenants: Vec<String>,
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}

/// What no tenant pays for. It is not in the total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Operator {
    pub cost: Decimal,
    pub lines: Vec<OperatorLine>,
}

/// One model's idle and stranded capacity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperatorLine {
    pub model: String,
    pub gpu_hours: Decimal,
    /// What reservations have paid for.
    pub reserved_gpu_hours: Decimal,
    pub unpriced_gpu_hours: Decimal,
    /// What stays with the operator.
    pub cost: Option<Decimal>,
    pub spread: Decimal,
}

/// A rate that recovers a cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pool {
    /// Which `[[rate]]` it is, from 1.
    pub entry: usize,
    pub model: String,
    /// For as much of the month as has passed with the rate in force.
    pub cost: Decimal,
    pub from_reservations: Decimal,
    pub gpu_hours: Decimal,
    /// `None` if nobody used it.
    pub per_gpu_hour: Option<Decimal>,
    pub unrecovered: Decimal,
}

/// The metered devices. Imported usage stands outside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fleet {
    #[serde(flatten)]
    pub all: Balance,
    pub models: Vec<ModelBalance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelBalance {
    pub model: String,
    #[serde(flatten)]
    pub balance: Balance,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Balance {
    pub gpus: u64,
    pub capacity_gpu_hours: Decimal,
    pub held_gpu_hours: Decimal,
    pub unattributed_gpu_hours: Decimal,
    pub idle_gpu_hours: Decimal,
    pub stranded_gpu_hours: Decimal,
    pub down_gpu_hours: Decimal,
    pub unobserved_gpu_hours: Decimal,
    /// What the boards used, over as much of the time as that is known.
    pub energy_kwh: Option<Decimal>,
}

impl Balance {
    /// In the order of [`STATES`].
    pub fn gpu_hours(&self) -> [Decimal; STATES.len()] {
        [
            self.held_gpu_hours,
            self.unattributed_gpu_hours,
            self.idle_gpu_hours,
            self.stranded_gpu_hours,
            self.down_gpu_hours,
            self.unobserved_gpu_hours,
        ]
    }
}
