//! Explains a line of a statement by its workloads, devices and intervals.

use gpuledger_billing::explanation::{Explanation, Holding, Interval, Omitted};
use gpuledger_billing::{Correction, Kind, Line, Origin, Statement, gpu_hours};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::{BillingContext, DetailedStatement, Pricing, day_costs, line_prices};
use crate::ledger::{Ledger, refuse};
use crate::store::StoreError;
use crate::store::month::Detail;

/// Which lines of a statement to explain.
#[derive(Serialize, Deserialize)]
pub struct ExplainQuery {
    pub month: Month,
    pub pricing: Pricing,
    /// A line's id, or its beginning.
    pub line: Option<String>,
    pub tenant: Option<String>,
    /// A workload's name or its id.
    pub workload: Option<String>,
    /// An explanation lists at most this many holdings, and sums the rest.
    #[serde(rename = "most_holdings")]
    pub max_holdings: u32,
    /// A line is explained only if its tenant was, or descended from, each of these tenants at the time.
    pub under: Vec<String>,
}

/// A line that the query has selected.
struct SelectedLine<'a> {
    tenant: &'a str,
    line: &'a Line,
    /// The correction that the line belongs to, if it does.
    correction: Option<&'a Correction>,
}

impl Ledger {
    /// Returns an explanation of each line that the query selects.
    pub fn explain(
        &self,
        query: &ExplainQuery,
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<Explanation>, StoreError> {
        self.store.transaction(|transaction| {
            let context = BillingContext::load(transaction, config, now)?;
            let DetailedStatement { statement, detail, .. } = context.detailed_statement(query.month, query.pricing)?;
            let lines = select_lines(&statement, query)?;
            lines.into_iter().map(|selected| explain(&statement, &detail, query, selected)).collect()
        })
    }
}

fn select_lines<'a>(statement: &'a Statement, query: &ExplainQuery) -> Result<Vec<SelectedLine<'a>>, StoreError> {
    let mut lines = Vec::new();
    for total in &statement.tenants {
        if query.tenant.as_ref().is_some_and(|name| total.tenant != *name) {
            continue;
        }
        for (line, correction) in
            total.lines_with_corrections().filter(|(line, _)| total.line_is_within(line, &query.under))
        {
            lines.push(SelectedLine { tenant: &total.tenant, line, correction });
        }
    }

    if let Some(prefix) = &query.line {
        let prefix = prefix.to_lowercase();
        lines.retain(|selected| selected.line.id.to_lowercase().starts_with(&prefix));
        // The first part of a divided credit has an id that those of its other parts begin with.
        let is_exact = |selected: &SelectedLine| selected.line.id.to_lowercase() == prefix;
        if lines.iter().any(is_exact) {
            lines.retain(is_exact);
        }
        if lines.len() > 1 {
            return refuse(format!("{} lines' ids begin like that; give more of it", lines.len()));
        }
    }
    if lines.is_empty() {
        let month = query.month;
        return refuse(format!("the statement of {month} has no such line; see `gpuledger report --month {month}`"));
    }
    Ok(lines)
}

fn explain(
    statement: &Statement,
    detail: &Detail,
    query: &ExplainQuery,
    selected: SelectedLine,
) -> Result<Explanation, StoreError> {
    let SelectedLine { tenant, line, correction } = selected;
    let mut rows = detail.select_line(&line.id)?;
    let mut days = rows.days()?;
    if correction.is_none() {
        rows.round_by_workload(line_prices(statement, std::iter::once(line)))?;
    }
    if let Some(workload) = &query.workload {
        rows.keep_workload(workload)?;
        days = rows.days()?;
    }

    let holdings = rows.holdings(query.max_holdings)?;
    let money = |minor_units: Option<i128>| minor_units.map(|cost| statement.money(cost));
    let largest = holdings.largest.into_iter().map(|row| Holding {
        workload: row.workload,
        workload_kind: row.workload_kind,
        workload_id: row.workload_id,
        cluster: row.cluster,
        node: row.node,
        gpu_uuid: row.gpu_uuid,
        gpu_hours: gpu_hours(row.sums.held_part_ms),
        basis: row.bases,
        cost: money(row.sums.cost_minor_units),
        intervals: row.intervals.into_iter().map(|range| Interval { start: range.start, end: range.end }).collect(),
    });
    let omitted = holdings
        .omitted
        .map(|sums| Omitted { gpu_hours: gpu_hours(sums.held_part_ms), cost: money(sums.cost_minor_units) });

    // A correction belongs to another month, whose idle time and pools this statement does not have.
    let idle = match (correction, line.kind) {
        (None, Kind::Idle) => statement.operator.lines.iter().find(|idle| idle.model == line.model),
        _ => None,
    };
    let pool = match (correction, &line.rate) {
        (None, Some(rate)) if rate.origin == Origin::Recovery => {
            statement.pools.iter().find(|pool| pool.entry == rate.entry)
        }
        _ => None,
    };

    Ok(Explanation {
        month: statement.month,
        status: statement.status,
        currency: correction.map_or(&statement.currency, |correction| &correction.currency).clone(),
        simulated: statement.simulated,
        tenant: tenant.to_owned(),
        line: line.clone(),
        correction: correction.cloned(),
        idle: idle.cloned(),
        pool: pool.cloned(),
        days: day_costs(statement, days),
        holding_count: holdings.count,
        holdings: largest.collect(),
        omitted,
    })
}
