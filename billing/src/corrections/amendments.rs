//! The changes that an operator makes to a bill by hand: credits and reassignments.

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::with_payers_of;
use crate::statement::{Cause, Corrected, Correction, Line, Statement};

/// An operator's order to bill a workload to another tenant for a month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Moved")]
pub struct Reassignment {
    pub id: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub made: Timestamp,
    pub month: Month,
    pub workload: String,
    /// The tenant that had the workload before, if any had.
    pub from: Option<String>,
    pub to: String,
    pub reason: String,
    /// The closed month whose statement has billed it, once there is one.
    pub billed_in: Option<Month>,
}

/// A sum that an operator takes off a tenant's bill for a month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Credit {
    pub id: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub made: Timestamp,
    pub month: Month,
    pub tenant: String,
    /// The id of the line that it is for, if it is for one.
    pub line: Option<String>,
    /// A negative amount is a charge.
    pub amount: Decimal,
    pub currency: String,
    pub reason: String,
    /// The closed month whose statement has billed it, once there is one.
    pub billed_in: Option<Month>,
}

impl Credit {
    /// Returns the corrections that a statement shows for the credit, each with the name of the tenant. There is one
    /// for each payer. `closed` is the statement of the credit's month, if that month is closed.
    pub fn into_corrections(self, closed: Option<&Statement>) -> Vec<(String, Correction)> {
        let correction = Correction {
            corrects: Corrected { month: self.month, line: self.line },
            cause: Cause::Credit,
            reason: Some(self.reason),
            currency: self.currency,
            line: Line::from_money(self.id, -self.amount),
        };
        let billed = closed.and_then(|statement| statement.tenants.iter().find(|billed| billed.tenant == self.tenant));
        let parts = match billed {
            Some(billed) => with_payers_of(correction, billed),
            None => vec![correction],
        };
        parts.into_iter().map(|part| (self.tenant.clone(), part)).collect()
    }
}
