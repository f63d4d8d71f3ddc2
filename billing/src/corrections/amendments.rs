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
    /// for each payer.
    ///
    /// `closed` has the statement of the credit's month and those that were closed after it, and is empty if that month
    /// is open. `carried` has the corrections that the open month carries so far.
    pub fn into_corrections(
        self,
        closed: &[&Statement],
        carried: &[(String, Correction)],
    ) -> Vec<(String, Correction)> {
        let billed = self.billed_lines(closed, carried);
        let correction = Correction {
            corrects: Corrected { month: self.month, line: self.line },
            cause: Cause::Credit,
            reason: Some(self.reason),
            currency: self.currency,
            line: Line::from_money(self.id, -self.amount),
        };
        with_payers_of(correction, &billed).into_iter().map(|part| (self.tenant.clone(), part)).collect()
    }

    /// Returns the lines whose payers the credit falls on. They are the month's own, unless the credit names a
    /// correction, or only corrections have billed the tenant for the month.
    fn billed_lines(&self, closed: &[&Statement], carried: &[(String, Correction)]) -> Vec<Line> {
        let mut month_lines: Vec<Line> = Vec::new();
        let mut correction_lines: Vec<Line> = Vec::new();
        for statement in closed {
            let Some(total) = statement.tenants.iter().find(|total| total.tenant == self.tenant) else { continue };
            if statement.month == self.month {
                month_lines.extend(total.lines.iter().map(|line| total.with_payer(line)));
            }
            let corrections = total.corrections.iter().filter(|correction| correction.corrects.month == self.month);
            correction_lines.extend(corrections.map(|correction| total.with_payer(&correction.line)));
        }
        for (tenant, correction) in carried {
            if *tenant == self.tenant && correction.corrects.month == self.month && correction.line.payer.is_some() {
                correction_lines.push(correction.line.clone());
            }
        }

        if correction_lines.iter().any(|line| Some(&line.id) == self.line.as_ref()) {
            return correction_lines;
        }
        correction_lines.retain(|line| !line.kind.is_money());
        if month_lines.is_empty() { correction_lines } else { month_lines }
    }
}
