//! What a reader sets a bill against: the month before, the budget, the grants, and who and what cost most.
//!
//! An overview is no part of the bill. It is added when a statement is shown, and a close neither stores nor hashes it.

use gpuledger_model::time::Month;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;

/// The overview of one tenant's part of a statement, or of a department's whole statement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// It is null if the month before is unknown.
    pub last_month: Option<LastMonth>,
    pub budget: Option<BudgetUse>,
    /// The grants in its own name that were in force in the month. The key is left out of the whole fleet's statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grants: Option<Vec<GrantUse>>,
    /// The users who cost most, as far as users are known. The key is left out of the whole fleet's statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_users: Option<Vec<TopUser>>,
    /// The jobs that cost most. The key is left out of the whole fleet's statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_jobs: Option<Vec<TopJob>>,
}

/// The figures that the statement of the month before has for the same tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastMonth {
    pub month: Month,
    pub status: Status,
    pub currency: String,
    pub gpu_hours: Decimal,
    /// It is null if nothing was priced.
    pub cost: Option<Decimal>,
}

/// A monthly budget, and what the tenant and its descendants have spent of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetUse {
    pub amount: Decimal,
    /// It is null if nothing is priced.
    pub used: Option<Decimal>,
    /// It is negative if the budget is exceeded.
    pub remaining: Option<Decimal>,
}

/// How a grant stood at the month's end, or stands now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GrantUse {
    pub name: String,
    /// A currency's code, or `GPU-hours`.
    pub unit: String,
    pub amount: Decimal,
    /// It is null if the cost of none of the charges is known.
    pub used: Option<Decimal>,
    pub remaining: Option<Decimal>,
    /// Whether the figures leave out charges whose cost is unknown.
    pub incomplete: bool,
    /// The day after its last, as YYYY-MM-DD.
    pub until: Option<String>,
    pub ran_out_on: Option<String>,
    /// The day on which it would be spent at the recent pace.
    pub runs_out_on: Option<String>,
}

/// What one user's jobs held and cost in the month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopUser {
    pub user: String,
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}

/// What one workload held and cost in the month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopJob {
    pub workload: String,
    pub tenant: String,
    pub user: Option<String>,
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}
