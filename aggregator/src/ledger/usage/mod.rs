//! Answers a query about usage, by any dimensions and in any window.
//!
//! The answer is summed from the detail of the statements, so the two always agree.

mod answer;
mod query;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpuledger_billing::{CostShare, Line, Statement};
use gpuledger_model::config::Config;
use gpuledger_model::time::{DAY_MS, Month, Timestamp};

pub use self::answer::{IdleCapacity, Usage, UsageRow};
use self::answer::{RowKey, RowSums};
pub use self::query::{Dimension, MAX_DIMENSIONS, MAX_ROWS, MAX_STEPS, MAX_WINDOW_DAYS, Step, UsageQuery, boundary};
use super::statement::{BillingContext, DetailedStatement, line_prices, months_between};
use super::{Ledger, Pricing, refuse};
use crate::store::StoreError;
use crate::store::month::{Detail, Grouping, LineShare, Steps, VisibleLine};

impl Ledger {
    pub fn usage(&self, query: &UsageQuery, config: &Config, now: Timestamp) -> Result<Usage, StoreError> {
        self.store.transaction(|transaction| {
            let context = BillingContext::load(transaction, config, now)?;
            let window = window(&query.steps);
            let asked = months_in(&context, &window);
            // Usage that came late for a closed month is in the detail of the months after it.
            let months: BTreeSet<Month> = asked.iter().flat_map(|&month| context.chain.months.showing(month)).collect();
            let steps = transaction.stage_steps(window.clone(), &query.steps)?;

            let mut sums = BTreeMap::new();
            let mut simulated = false;
            let mut corrected_in = Vec::new();
            for month in months {
                let DetailedStatement { statement, detail, .. } =
                    context.detailed_statement(month, Pricing::AsClosed)?;
                simulated |= statement.simulated;
                let visible = statement.tenants.iter().flat_map(|tenant| {
                    tenant.corrections.iter().filter(|correction| tenant.line_is_within(&correction.line, &query.under))
                });
                let mut corrected = visible.map(|correction| correction.corrects.month);
                if corrected.any(|corrected| corrected != month && asked.contains(&corrected)) {
                    corrected_in.push(month);
                }
                add_month(&mut sums, query, &steps, &statement, &detail, now)?;
            }

            let rows = sums.into_iter().map(|(key, sums)| UsageRow::new(query, key, sums)).collect();
            Ok(Usage { start: window.start, end: window.end, simulated, corrected_in, rows })
        })
    }

    /// Returns the name of every attribute that a metered workload has, such as `label:app.kubernetes.io/name`.
    pub fn attribute_names(&self) -> Result<Vec<String>, StoreError> {
        self.store.transaction(|transaction| transaction.attribute_names())
    }

    /// Divides the operator's cost for each model and month by when and where the capacity was idle. The earliest step
    /// comes first.
    pub fn idle_capacity(
        &self,
        steps: &[Range<Timestamp>],
        by_node: bool,
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<IdleCapacity>, StoreError> {
        self.store.transaction(|transaction| {
            let context = BillingContext::load(transaction, config, now)?;
            let window = window(steps);
            let steps = transaction.stage_steps(window.clone(), steps)?;

            let mut idle = Vec::new();
            for month in months_in(&context, &window) {
                let statement = context.statement(month)?;
                for row in steps.idle_time(statement.start..statement.end, by_node)? {
                    let line = statement.operator.lines.iter().find(|line| line.model == row.model);
                    let price = line.and_then(|line| line.cost?.checked_div(line.gpu_hours));
                    let cost = price.map(|price| price.as_f64() * row.gpu_hours);
                    idle.push(IdleCapacity {
                        start: row.start,
                        cluster: row.cluster,
                        node: row.node,
                        gpu_hours: row.gpu_hours,
                        cost,
                    });
                }
            }
            idle.sort_by_key(|row| row.start);
            Ok(idle)
        })
    }
}

fn window(steps: &[Range<Timestamp>]) -> Range<Timestamp> {
    steps.first().zip(steps.last()).map(|(first, last)| first.start..last.end).unwrap_or_default()
}

/// Returns the months that the window touches. A closed month may have been cut by another time zone, so the search
/// goes a day further on each side.
fn months_in(context: &BillingContext, window: &Range<Timestamp>) -> Vec<Month> {
    let first = Month::containing(window.start + -DAY_MS, &context.config.timezone);
    let last = Month::containing(window.end + DAY_MS, &context.config.timezone);
    let touches = |range: Range<Timestamp>| range.start < window.end && range.end > window.start;
    months_between(first, last).filter(|&month| touches(context.terms(month).range)).collect()
}

/// Adds one statement's part of the answer to `sums`.
fn add_month(
    sums: &mut BTreeMap<RowKey, RowSums>,
    query: &UsageQuery,
    steps: &Steps,
    statement: &Statement,
    detail: &Detail,
    now: Timestamp,
) -> Result<(), StoreError> {
    let mut lines = Vec::new();
    let mut shares = Vec::new();
    for tenant in &statement.tenants {
        for line in tenant.all_lines().filter(|line| tenant.line_is_within(line, &query.under)) {
            let payer = tenant.payer_of(line);
            let is_divided = query.names_cost_centres() && payer.cost_centres.len() > 1;
            if is_divided {
                shares.extend(line_shares(line, &payer.cost_centres, statement));
            }
            let parent = payer.ancestors.first().cloned();
            lines.push(VisibleLine {
                id: &line.id,
                parent,
                cost_centre: payer.only_cost_centre().cloned(),
                is_divided,
            });
        }
    }

    let mut selected = detail.select_window(steps, &lines)?;
    let is_whole_month = query.steps.iter().any(|step| step.start <= statement.start && step.end >= statement.end);
    if is_whole_month && query.names_workloads() {
        selected
            .rows
            .round_by_workload(line_prices(statement, statement.tenants.iter().flat_map(|tenant| &tenant.lines)))?;
    }

    if !shares.is_empty() {
        selected.divide_among_cost_centres(&shares)?;
    }

    let grouping = Grouping {
        by: query.by.iter().map(Dimension::name).collect(),
        only: query.only.iter().map(|(dimension, values)| (dimension.name(), values.as_slice())).collect(),
    };
    selected.sum_by_step(&grouping, now, |step| {
        let key = RowKey {
            start: step.start,
            values: step.values,
            currency: statement.currency.clone(),
            decimals: statement.total.scale(),
        };
        sums.entry(key).or_default().add(step.held, step.prorated, &step.figures);
        if sums.len() > MAX_ROWS {
            let advice = "ask for fewer dimensions or steps, or a shorter window";
            return refuse(format!("the answer has over {MAX_ROWS} rows; {advice}"));
        }
        Ok(())
    })
}

/// Returns each cost centre's part of a line of `statement` in whole numbers.
fn line_shares<'a>(line: &'a Line, centres: &[CostShare], statement: &Statement) -> Vec<LineShare<'a>> {
    // Time is divided as the statement has divided it. A line without hours has only its shares to go by.
    let weight = |centre: &CostShare| {
        let mut weight = if line.gpu_hours.is_zero() { centre.share } else { centre.gpu_hours.abs() };
        weight.rescale(6);
        weight.mantissa()
    };
    let whole = centres.iter().map(weight).sum();

    let mut cost_left = statement.minor_units(line.cost.unwrap_or_default());
    let mut start = 0;
    let mut shares = Vec::new();
    for (turn, centre) in (1..).zip(centres) {
        let cost = statement.minor_units(centre.cost.unwrap_or_default());
        let part = start..start + weight(centre);
        start = part.end;
        shares.push(LineShare { line: &line.id, turn, cost_centre: centre.name.clone(), cost, cost_left, part, whole });
        cost_left -= cost;
    }
    shares
}
