//! The `[billing]` table: what is billed, who bears idle time, and what a close tolerates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::money::{Currency, Percent, Price};

/// The settings of the `[billing]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    /// The name that appears on statements as their issuer.
    pub issuer: String,
    /// What is billed under a rate that has no `bill_by` of its own.
    pub bill_by: BillBy,
    pub idle: IdleCost,
    /// Each tenant's weight in the cost of idle capacity, with `idle = "fixed"`.
    pub idle_shares: BTreeMap<String, u32>,
    /// The largest share of capacity that may be unattributed or unobserved in a month that is closed.
    pub max_unknown: Percent,
    /// How far a tenant may exceed its fair share, as a percentage of that share, before a finding is raised.
    pub fair_share_tolerance: Percent,
    /// By currency code, what one unit of an earlier currency is worth in the present one.
    pub exchange_rates: BTreeMap<String, Price>,
}

impl Default for Billing {
    fn default() -> Self {
        Self {
            issuer: "gpuledger".to_owned(),
            bill_by: BillBy::Held,
            idle: IdleCost::Operator,
            idle_shares: BTreeMap::new(),
            max_unknown: Percent::from_millionths(5_000),
            fair_share_tolerance: Percent::from_millionths(250_000),
            exchange_rates: BTreeMap::new(),
        }
    }
}

/// Which GPU time a rate bills: held time, active time, or the larger of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum BillBy {
    Held,
    Active,
    Larger,
}

/// Who bears the cost of idle and stranded capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdleCost {
    Operator,
    Proportional,
    Even,
    Fixed,
}

impl Billing {
    pub(super) fn check(&self, currency: Currency, is_tenant: impl Fn(&str) -> bool) -> Result<(), String> {
        if self.issuer.trim().is_empty() {
            return Err("billing.issuer is empty".to_owned());
        }
        if let Some(name) = self.idle_shares.keys().find(|name| !is_tenant(name)) {
            return Err(format!("billing.idle_shares names {name:?}, which is not a configured [[tenant]]"));
        }
        for (code, rate) in &self.exchange_rates {
            let problem = match Currency::try_from(code.clone())? {
                other if other.code() != code => "must be written in capitals",
                other if other == currency => "has no effect, since that is the `currency`",
                _ if rate.billionths() == 0 => "must be above 0",
                _ => continue,
            };
            return Err(format!("billing.exchange_rates.{code} {problem}"));
        }
        let has_shares = self.idle_shares.values().any(|&share| share > 0);
        match (self.idle == IdleCost::Fixed, has_shares) {
            (true, false) => Err("idle = \"fixed\" needs idle_shares, such as { vision = 2, speech = 1 }".to_owned()),
            (false, true) => Err("billing.idle_shares has no effect without idle = \"fixed\"".to_owned()),
            _ => Ok(()),
        }
    }
}
