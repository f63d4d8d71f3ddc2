//! Answers a scheduler's question: does this tenant have anything left to draw on?

use gpuledger_model::config::Config;
use gpuledger_model::time::{Timestamp, rfc3339};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Serialize;

use super::{GPU_HOURS, GrantState, GrantStatus};
use crate::exact::known_sum;

/// Whether a tenant's next charge would find a grant to draw on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BalanceState {
    /// Neither the tenant nor an ancestor has a grant in force.
    NoGrant,
    Available,
    /// All its grants of money are spent, or all its grants of GPU-hours.
    Spent,
}

/// What is left of the grants in force that a tenant draws on, which are its own and its ancestors'.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct GrantBalance {
    pub tenant: String,
    pub state: BalanceState,
    pub currency: String,
    /// What is left of its grants of money. It is null if it has none, or if that is unknown.
    pub remaining: Option<Decimal>,
    /// What is left of its grants of GPU-hours. It is null if it has none.
    pub remaining_gpu_hours: Option<Decimal>,
    /// Whether some charges are not counted, because their cost is unknown.
    pub incomplete: bool,
    /// The names of the grants.
    pub grants: Vec<String>,
    /// When the grants were worked out.
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub as_of: Timestamp,
}

impl GrantBalance {
    /// `statuses` are those of all grants at the time `as_of`.
    pub fn new(tenant: &str, statuses: &[GrantStatus], config: &Config, as_of: Timestamp) -> GrantBalance {
        let applies =
            |status: &&GrantStatus| status.is_in_force() && config.tenants.is_under(tenant, &status.tenant, as_of);
        let grants: Vec<&GrantStatus> = statuses.iter().filter(applies).collect();
        let (of_hours, of_money): (Vec<&GrantStatus>, Vec<&GrantStatus>) =
            grants.iter().partition(|status| status.unit == GPU_HOURS);

        let are_spent = |grants: &[&GrantStatus]| {
            !grants.is_empty() && grants.iter().all(|status| status.state == GrantState::Spent)
        };
        let state = if grants.is_empty() {
            BalanceState::NoGrant
        } else if are_spent(&of_money) || are_spent(&of_hours) {
            BalanceState::Spent
        } else {
            BalanceState::Available
        };
        GrantBalance {
            tenant: tenant.to_owned(),
            state,
            currency: config.currency.code().to_owned(),
            remaining: remaining(&of_money),
            remaining_gpu_hours: remaining(&of_hours),
            incomplete: grants.iter().any(|status| status.is_incomplete()),
            grants: grants.iter().map(|status| status.name.clone()).collect(),
            as_of,
        }
    }
}

/// Adds up what is left, unless that is unknown for any of the grants.
fn remaining(grants: &[&GrantStatus]) -> Option<Decimal> {
    let is_known = grants.iter().all(|status| status.remaining.is_some());
    known_sum(grants.iter().map(|status| status.remaining)).filter(|_| is_known)
}
