//! The statement and its parts. These types are also its JSON form, in which decimals are strings and unknown is null.
//!
//! A closed month keeps its statement as that JSON, so a field that is added later needs a default.

mod combined;
mod line;
mod line_parts;
mod narrow;
mod overview;
mod payer;
mod tenant_view;
mod throttle;
mod totals;

use std::collections::BTreeMap;

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::combined::{AggregatorStatement, CombinedStatement};
pub use self::line::{Cause, Corrected, Correction, Kind, Line, LineRate, Origin, short_id};
pub(crate) use self::line_parts::{BilledPart, LinePart};
pub use self::overview::{BudgetUse, GrantUse, LastMonth, Overview, TopJob, TopUser};
pub use self::payer::{CostCentreTotal, CostShare, Payer};
pub use self::tenant_view::TenantStatement;
pub use self::throttle::{JobLimit, Throttle};

/// The states that GPU time can be in. They are the columns of the balance, and add up to the capacity.
pub const STATES: [&str; 6] = ["held", "unattributed", "idle", "stranded", "down", "unobserved"];

/// The bill of all tenants for one month.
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
    /// Whether some of the figures come from the simulator.
    pub simulated: bool,
    /// The sum of the tenants' priced lines and corrections.
    pub total: Decimal,
    pub corrections_total: Decimal,
    pub gpu_hours: Decimal,
    pub gpu_seconds: Decimal,
    /// The held time that no rate matches, and that is not in the total.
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
    /// Only the statement of one tenant or department has this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overview: Option<Overview>,
}

impl Statement {
    /// Returns the total, or `None` if there are tenants and nothing of theirs has a price.
    pub fn priced_total(&self) -> Option<Decimal> {
        let has_price = self.tenants.is_empty() || self.tenants.iter().any(|tenant| tenant.cost.is_some());
        has_price.then_some(self.total)
    }

    /// Converts minor units to a sum of money in the statement's currency.
    pub fn money(&self, minor_units: i128) -> Decimal {
        Decimal::from_i128_with_scale(minor_units, self.total.scale())
    }

    /// Converts a sum of money in the statement's currency to minor units.
    pub fn minor_units(&self, mut sum: Decimal) -> i128 {
        sum.rescale(self.total.scale());
        sum.mantissa()
    }
}

/// Whether a statement's figures can still change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Open,
    Closed,
    /// A closed month that a command has priced again under other terms. It is not a bill, and the API never returns one.
    #[serde(rename = "what-if")]
    #[strum(serialize = "what-if")]
    WhatIf,
}

/// How much of the month the figures account for, and how they were obtained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// The share of metered capacity that is neither unobserved nor unattributed, rounded down. It is null if nothing
    /// was metered.
    pub share: Option<Decimal>,
    /// The tenants' GPU-hours by how they were obtained.
    pub basis: BTreeMap<Basis, Decimal>,
}

/// The record of a month's close.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Closed {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub at: Timestamp,
    /// The hash that seals the month. It is empty in the stored statement, because that is the text which is hashed.
    pub hash: String,
    /// The month that was closed before this one.
    pub previous_month: Option<Month>,
    pub previous_hash: Option<String>,
    /// The unattributed and unobserved time of each node that had any.
    pub tolerated: Vec<String>,
    /// The objections that would have blocked the close without an override.
    pub overridden: Vec<String>,
    pub override_reason: Option<String>,
}

/// One tenant's part of a statement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantTotal {
    pub tenant: String,
    pub parent: Option<String>,
    /// The tenant's ancestors at the month's end, starting with its parent.
    pub ancestors: Vec<String>,
    /// Its cost centre at the month's end. It is null if it has none, or several.
    pub cost_centre: Option<String>,
    /// The time that it held in this month, without the corrections.
    pub gpu_hours: Decimal,
    pub gpu_seconds: Decimal,
    pub basis: BTreeMap<Basis, Decimal>,
    /// The sum of its priced lines and corrections. It is null if it has none.
    pub cost: Option<Decimal>,
    pub unpriced_gpu_hours: Decimal,
    pub lines: Vec<Line>,
    pub corrections: Vec<Correction>,
    #[serde(default)]
    pub throttles: Vec<Throttle>,
    /// The MPS limits that its jobs ran under. The key is left out if there were none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<JobLimit>,
    /// What the tenant's part can be set against. It is no part of the bill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overview: Option<Overview>,
}

/// The total of a parent and all its descendants, or of a cost centre.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// The parent or the cost centre. It is null for the group of tenants that have none.
    pub name: Option<String>,
    /// The parent's own parent, in whose group these tenants are counted again.
    pub within: Option<String>,
    pub tenants: Vec<String>,
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}

/// The costs that no tenant pays. They are not in the statement's total.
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
    /// The part of the time that reservations have paid for.
    pub reserved_gpu_hours: Decimal,
    pub unpriced_gpu_hours: Decimal,
    /// The cost that stays with the operator.
    pub cost: Option<Decimal>,
    /// The cost that was spread over the tenants.
    pub spread: Decimal,
}

/// A rate with `recover_per_month`, whose price is derived so that its users pay that cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pool {
    /// The number of the `[[rate]]` in the configuration, counted from 1.
    pub entry: usize,
    pub model: String,
    /// The cost for the part of the month that has passed with the rate in force.
    pub cost: Decimal,
    /// What reservations have paid for the pool's GPUs.
    pub from_reservations: Decimal,
    pub gpu_hours: Decimal,
    /// The derived price. It is null if nobody used the pool.
    pub per_gpu_hour: Option<Decimal>,
    /// The cost that stays with the operator because nobody used the pool.
    pub unrecovered: Decimal,
}

/// The balance of the metered devices. Imported usage is not part of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fleet {
    #[serde(flatten)]
    pub all: Balance,
    pub models: Vec<ModelBalance>,
}

/// The balance of the devices of one model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelBalance {
    pub model: String,
    #[serde(flatten)]
    pub balance: Balance,
}

/// Some devices' capacity, and the states that it was in. The states add up to the capacity.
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
    /// The energy that the boards used, over as much of the time as it is known for.
    pub energy_kwh: Option<Decimal>,
}

impl Balance {
    /// Returns the hours in each state, in the order of [`STATES`].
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
