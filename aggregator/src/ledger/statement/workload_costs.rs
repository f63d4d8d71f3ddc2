//! Gives each workload its part of a line for the whole month.
//!
//! A line's detail is rounded day by day, so that the days add up. A workload's days can then come to a few minor units
//! more or less than its hours times the price. Whatever shows a workload's month has the store round the line again,
//! by workload, from the prices that this module works out.

use gpuledger_billing::{Kind, Line, Statement};
use rust_decimal::Decimal;

use crate::store::month::LinePrice;

/// Returns the price of each of `lines` that is a quantity times a rate.
pub(in crate::ledger) fn line_prices<'a>(
    statement: &Statement,
    lines: impl Iterator<Item = &'a Line>,
) -> impl Iterator<Item = LinePrice<'a>> {
    let minor_unit = statement.money(1);
    lines.filter_map(move |line| {
        let rate = line.rate.as_ref()?;
        let measure: &str = if line.kind == Kind::Usage { rate.bill_by.into() } else { line.kind.into() };
        let after_discount = Decimal::ONE - rate.discount_percent / Decimal::ONE_HUNDRED;
        let exact_cost =
            rate.quantity?.checked_mul(rate.price)?.checked_mul(after_discount)?.checked_div(minor_unit)?;
        let cost = statement.minor_units(line.cost?);
        Some(LinePrice { line: &line.id, measure, cost, exact_cost: exact_cost.as_f64() })
    })
}
