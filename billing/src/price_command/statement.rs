//! The step `statement`, which prices the grouped usage and adds the aggregators up.

use std::collections::BTreeMap;

use gpuledger_model::time::Month;
use serde::{Deserialize, Serialize};

use super::PriceError;
use super::compatibility::read_ledgers;
use super::ledger::{Ledger, Pass};
use super::snapshot::Snapshot;
use super::usage::LedgerUsage;
use crate::corrections::{corrections, exchanges};
use crate::pricing::{assemble, tenant_lines};
use crate::render::combined_sheet;
use crate::statement::{AggregatorStatement, CombinedStatement, Correction, Statement};

/// The request of `plan` again, with the usage that the plan asked for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StatementRequest {
    month: Month,
    snapshots: Vec<Snapshot>,
    #[serde(default)]
    allow_repeated_terms: bool,
    /// The usage by aggregator.
    usage: BTreeMap<String, LedgerUsage>,
    format: Format,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Csv,
}

/// The finished statement.
#[derive(Serialize)]
pub(super) struct StatementAnswer {
    /// The text of the statement, in the format that was asked for.
    statement: String,
    /// What its reader should be told about usage that it leaves out.
    notes: Vec<String>,
}

pub(super) fn statement(request: StatementRequest) -> Result<StatementAnswer, PriceError> {
    let ledgers = read_ledgers(&request.snapshots, request.month, request.allow_repeated_terms)?;
    let mut usage_by_aggregator = request.usage;

    let mut parts = Vec::new();
    let mut notes = Vec::new();
    for ledger in &ledgers {
        let Snapshot { aggregator, snapshot, taken_ms, .. } = ledger.snapshot;
        let mut usage = usage_by_aggregator.remove(aggregator).unwrap_or_default();
        let statement = aggregator_statement(ledger, &mut usage)?;
        if let Some(month) = usage.unpriced_month() {
            return Err(PriceError::Invalid(format!("it has usage of {aggregator} for {month}, which is not planned")));
        }

        let taken = taken_ms.floor(1_000);
        if *taken_ms < statement.end {
            notes.push(format!("note: {aggregator} is billed up to its snapshot of {taken}"));
        }
        parts.push(AggregatorStatement {
            aggregator: aggregator.clone(),
            snapshot: *snapshot,
            taken,
            closed_hash: ledger.chain.get(ledger.month).map(|closed| closed.hash.clone()),
            statement,
        });
    }
    if let Some(aggregator) = usage_by_aggregator.keys().next() {
        return Err(PriceError::Invalid(format!("it has usage of {aggregator}, but no snapshot of it")));
    }

    let combined = CombinedStatement::new(&parts);
    let unpriced = combined.totals.unpriced_gpu_hours;
    if !unpriced.is_zero() {
        notes.push(format!("warning: {unpriced} GPU-hours have no price, and are not in the total"));
    }
    let statement = render(&combined, request.format).map_err(|error| PriceError::Unwritable(error.to_string()))?;
    Ok(StatementAnswer { statement, notes })
}

fn render(combined: &CombinedStatement, format: Format) -> Result<String, Box<dyn std::error::Error>> {
    Ok(match format {
        Format::Json => serde_json::to_string_pretty(combined)? + "\n",
        Format::Csv => String::from_utf8(combined_sheet::csv(combined)?)?,
    })
}

/// Returns one aggregator's statement: as it was closed, or priced now with the corrections that it carries.
fn aggregator_statement(ledger: &Ledger, usage: &mut LedgerUsage) -> Result<Statement, PriceError> {
    if let Some(statement) = ledger.closed_statement(ledger.month) {
        return Ok(statement.clone());
    }
    let aggregator = &ledger.snapshot.aggregator;
    let open_month = ledger.own_month();
    let terms = &open_month.terms;

    let mut carried = usage_corrections(ledger, usage)?;
    let corrects_simulated_usage = carried.iter().any(|(_, correction)| {
        ledger.closed_statement(correction.corrects.month).is_some_and(|corrected| corrected.simulated)
    });
    for credit in ledger.snapshot.unbilled_credits() {
        if ledger.chain.next_open(credit.month) == ledger.month {
            let closed = ledger.statements_since(credit.month);
            let parts = credit.into_corrections(&closed, &carried);
            carried.extend(parts);
        }
    }
    for cost_move in ledger.snapshot.unbilled_cost_moves()? {
        if ledger.chain.next_open(cost_move.month) == ledger.month {
            carried.extend(cost_move.corrections());
        }
    }
    carried.extend(exchanges(ledger.month, terms.config, &carried));

    // An open month has exactly one pass.
    let priced = usage.price(aggregator, &open_month)?.remove(0);
    let Some(service) = &usage.service else {
        return Err(PriceError::Invalid(format!("the usage of {aggregator} has no `service`")));
    };
    let mut statement = assemble(terms, &priced, carried, &[service.balance(&priced.cells)]);
    statement.simulated |= corrects_simulated_usage;
    Ok(statement)
}

/// Prices the closed months that have changed, and returns their corrections, each with the name of its tenant.
fn usage_corrections(ledger: &Ledger, usage: &mut LedgerUsage) -> Result<Vec<(String, Correction)>, PriceError> {
    let mut found = Vec::new();
    for month in ledger.months_to_correct() {
        let mut billed = ledger.billed(month.terms.month);
        for (pass, priced) in month.passes.iter().zip(usage.price(&ledger.snapshot.aggregator, &month)?) {
            let reassignments = match pass {
                Pass::BilledReassignments => Vec::new(),
                Pass::AllReassignments => ledger.snapshot.unbilled_reassignments(month.terms.month),
            };
            found.extend(corrections(ledger.month, &mut billed, tenant_lines(&month.terms, &priced), &reassignments));
        }
    }
    Ok(found)
}
