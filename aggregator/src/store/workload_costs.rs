//! Gives each workload its part of a line for the whole month.
//!
//! A line's detail is rounded day by day, so that the days add up. A workload's days can then come to a few minor units
//! more or less than its hours times the price. Whatever shows a workload's month takes that out first.

use duckdb::Connection;
use gpuledger_billing::{Kind, Line, Statement};
use rust_decimal::Decimal;

use super::StoreError;
use super::staging::stage;

const ROUND_BY_WORKLOAD: &str = include_str!("../../../queries/steps/round_by_workload.sql");

/// Changes the costs in `own_detail`, which has all the rows of the lines that it has.
pub(super) fn round_by_workload<'a>(
    connection: &Connection,
    statement: &Statement,
    lines: impl Iterator<Item = &'a Line>,
) -> Result<(), StoreError> {
    let minor_unit = statement.sum(1);
    let price = |line: &'a Line| {
        let rate = line.rate.as_ref()?;
        let measure: &str = if line.kind == Kind::Usage { rate.bill_by.into() } else { line.kind.into() };
        let after_discount = Decimal::ONE - rate.discount_percent / Decimal::ONE_HUNDRED;
        let exact_cost =
            rate.quantity?.checked_mul(rate.price)?.checked_mul(after_discount)?.checked_div(minor_unit)?;
        let mut cost = line.cost?;
        cost.rescale(minor_unit.scale());
        Some((&line.id, measure, cost.mantissa(), exact_cost.as_f64()))
    };
    let table = "line_price (line VARCHAR, measure VARCHAR, line_cost HUGEINT, exact_line_cost DOUBLE)";
    stage(connection, table, lines.filter_map(price))?;
    Ok(connection.execute_batch(ROUND_BY_WORKLOAD)?)
}
