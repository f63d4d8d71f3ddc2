//! What a request holds of one aggregator's snapshot: parts of its manifest, and the rows of four small tables.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::money::BillingVersion;
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::PriceError;
use crate::corrections::{CostMove, Credit, Reassignment};

/// One aggregator's ledger at one instant, without its usage.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Snapshot {
    pub aggregator: String,
    /// The snapshot's number.
    pub snapshot: u64,
    pub taken_ms: Timestamp,
    /// The terms of the open months, as TOML.
    pub terms: String,
    pub ledger: LedgerFacts,
    pub closed_months: Vec<ClosedMonthRow>,
    pub credits: Vec<CreditRow>,
    pub reassignments: Vec<ReassignmentRow>,
    /// A snapshot of schema 8 has no such table.
    #[serde(default)]
    pub cost_moves: Vec<CostMoveRow>,
}

/// The keys of the manifest's `ledger` that pricing reads.
#[derive(Deserialize)]
pub(super) struct LedgerFacts {
    /// The closed months whose usage has not changed since it was last billed.
    pub settled: BTreeSet<Month>,
    pub currency_decimals: u32,
    /// When each month starts by the aggregator's rules for its time zone.
    pub month_starts_ms: BTreeMap<Month, Timestamp>,
    pub billing_version: Option<String>,
}

/// A row of the table `closed_month`.
#[derive(Deserialize)]
pub(super) struct ClosedMonthRow {
    /// The month's position in the order of closing.
    pub link: i64,
    pub month: Month,
    pub start_ms: Timestamp,
    pub end_ms: Timestamp,
    pub config: String,
    pub statement: String,
    pub detail_sha256: String,
    pub hash: String,
}

/// A row of the table `credit`.
#[derive(Deserialize)]
pub(super) struct CreditRow {
    id: String,
    made_ms: Timestamp,
    month: Month,
    tenant: String,
    line: Option<String>,
    amount: Decimal,
    currency: String,
    reason: String,
    billed_in: Option<Month>,
}

/// A row of the table `reassignment`. One reassignment has a row for each workload that it moves.
#[derive(Deserialize)]
pub(super) struct ReassignmentRow {
    id: String,
    /// Of two reassignments of one workload, the one with the higher position wins.
    pub position: i64,
    made_ms: Timestamp,
    pub month: Month,
    pub cluster: String,
    pub workload_kind: String,
    pub workload_id: String,
    workload: String,
    from_tenant: Option<String>,
    /// If the rules divide the workload among tenants, the tenant whose part is moved.
    pub only_of: Option<String>,
    pub tenant: String,
    reason: String,
    pub billed_in: Option<Month>,
}

/// A row of the table `cost_move`.
#[derive(Deserialize)]
pub(super) struct CostMoveRow {
    id: String,
    position: i64,
    made_ms: Timestamp,
    month: Month,
    tenant: String,
    from_cost_centre: Option<String>,
    to_cost_centre: Option<String>,
    amount: Decimal,
    currency: String,
    /// The parts, as JSON.
    parts: String,
    reason: String,
    billed_in: Option<Month>,
}

impl Snapshot {
    /// Returns the moves of cost that no closed month has billed, the oldest first.
    pub fn unbilled_cost_moves(&self) -> Result<Vec<CostMove>, PriceError> {
        let mut rows: Vec<&CostMoveRow> = self.cost_moves.iter().filter(|row| row.billed_in.is_none()).collect();
        rows.sort_by_key(|row| row.position);

        let mut moves = Vec::new();
        for row in rows {
            let parts = serde_json::from_str(&row.parts)
                .map_err(|error| PriceError::Invalid(format!("the parts of {} cannot be read: {error}", row.id)))?;
            moves.push(CostMove {
                id: row.id.clone(),
                made: row.made_ms,
                month: row.month,
                tenant: row.tenant.clone(),
                from: row.from_cost_centre.clone(),
                to: row.to_cost_centre.clone(),
                amount: row.amount,
                currency: row.currency.clone(),
                parts,
                reason: row.reason.clone(),
                billed_in: None,
            });
        }
        Ok(moves)
    }

    /// Returns the credits that no closed month has billed, the oldest first.
    pub fn unbilled_credits(&self) -> Vec<Credit> {
        let mut credits = Vec::new();
        for row in self.credits.iter().filter(|row| row.billed_in.is_none()) {
            credits.push(Credit {
                id: row.id.clone(),
                made: row.made_ms,
                month: row.month,
                tenant: row.tenant.clone(),
                line: row.line.clone(),
                amount: row.amount,
                currency: row.currency.clone(),
                reason: row.reason.clone(),
                billed_in: None,
            });
        }
        credits.sort_by_cached_key(|credit| (credit.made, credit.id.clone()));
        credits
    }

    /// Returns the reassignments of a month that no closed month has billed.
    pub fn unbilled_reassignments(&self, month: Month) -> Vec<Reassignment> {
        let mut rows: Vec<&ReassignmentRow> =
            self.reassignments.iter().filter(|row| row.month == month && row.billed_in.is_none()).collect();
        rows.sort_by_key(|&row| (row.position, &row.workload));

        let mut seen_ids = BTreeSet::new();
        let mut reassignments = Vec::new();
        for row in rows {
            if seen_ids.insert(&row.id) {
                reassignments.push(Reassignment {
                    id: row.id.clone(),
                    made: row.made_ms,
                    month,
                    workload: row.workload.clone(),
                    from: row.from_tenant.clone(),
                    to: row.tenant.clone(),
                    reason: row.reason.clone(),
                    billed_in: None,
                });
            }
        }
        reassignments
    }
}

/// A month's terms as a ledger stores them. The plan hands them to the caller, which passes them on to later steps.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredTerms {
    pub toml: String,
    /// Terms that name no version have the first.
    pub billing_version: Option<String>,
}

impl StoredTerms {
    /// Reads the terms, and refuses any key or value that is unknown. `subject` says in an error whose terms they are.
    pub fn parse(&self, subject: &str) -> Result<Config, PriceError> {
        let version = match &self.billing_version {
            None => BillingVersion::default(),
            Some(name) => serde_json::from_value(name.as_str().into()).map_err(|_| PriceError::Unsupported {
                subject: subject.to_owned(),
                what: format!("billing version {name}"),
            })?,
        };
        Config::parse_frozen(&self.toml, version)
            .map_err(|cause| PriceError::Terms { subject: subject.to_owned(), cause })
    }
}
