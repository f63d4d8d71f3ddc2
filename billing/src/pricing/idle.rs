//! Prices idle and stranded capacity, and leaves its cost with the operator or spreads it over the tenants.
//!
//! Each GPU model is treated apart, so that a tenant shares the idle cost only of the models that it used, unless the
//! configuration gives fixed shares.

use std::collections::BTreeMap;

use gpuledger_model::config::IdleCost;
use gpuledger_model::money::Percent;
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

use super::charge::{Charge, LineKey, Piece};
use super::sum_by_key;
use super::tariff::Tariff;
use crate::exact::{apportion, gpu_hours, known_sum};
use crate::statement::{Kind, Operator, OperatorLine, Origin, Pool};
use crate::terms::{Cell, Terms};

/// An idle or stranded cell.
struct IdleCell<'a> {
    index: usize,
    cell: &'a Cell,
    /// The part of its time that reservations have paid for.
    reserved_part_ms: i128,
}

impl IdleCell<'_> {
    fn unpaid_part_ms(&self) -> i128 {
        self.cell.held - self.reserved_part_ms
    }
}

/// Adds the tenants' shares of idle cost to `charges`, and returns what stays with the operator.
pub(super) fn allocate_cost(
    terms: &Terms,
    cells: &[Cell],
    covered_by_cell: &[i128],
    pools: &[Pool],
    charges: &mut Vec<Charge>,
) -> Operator {
    let mut by_model: BTreeMap<&str, Vec<IdleCell>> = BTreeMap::new();
    for (index, cell) in cells.iter().enumerate() {
        if cell.is_idle() && cell.held > 0 {
            let idle_cell = IdleCell { index, cell, reserved_part_ms: covered_by_cell[index] };
            by_model.entry(&cell.model).or_default().push(idle_cell);
        }
    }
    let mut lines = Vec::new();
    for (model, idle_cells) in by_model {
        lines.push(allocate_for_model(terms, cells, model, &idle_cells, charges));
    }

    let idle_costs = lines.iter().filter_map(|line| line.cost);
    let mut cost: Decimal = idle_costs.chain(pools.iter().map(|pool| pool.unrecovered)).sum();
    cost.rescale(terms.config.currency.decimals());
    Operator { cost, lines }
}

fn allocate_for_model(
    terms: &Terms,
    cells: &[Cell],
    model: &str,
    idle_cells: &[IdleCell],
    charges: &mut Vec<Charge>,
) -> OperatorLine {
    let at_rates = price_at_rates(terms, cells, idle_cells);
    let cost = known_sum(at_rates.iter().map(|charge| charge.cost));
    let unpriced = at_rates.iter().filter(|charge| charge.cost.is_none()).filter_map(|charge| charge.quantity(cells));

    let (tenants, weights): (Vec<&str>, Vec<i128>) = tenant_weights(terms, cells, model).into_iter().unzip();
    let shares = apportion(cost.unwrap_or(0), &weights);
    let time_by_period = sum_by_key(idle_cells.iter().map(|idle| (idle.cell.period, idle.unpaid_part_ms())));
    for (tenant, &share) in tenants.into_iter().zip(&shares) {
        if share > 0 {
            let key =
                LineKey { tenant: tenant.to_owned(), kind: Kind::Idle, model: model.to_owned(), ..LineKey::default() };
            let pieces =
                time_by_period.iter().map(|(&period, &time)| Piece { period, amount: Some(time), ..Piece::default() });
            charges.push(Charge { key, pieces: pieces.collect(), cost: Some(share), ..Charge::default() });
        }
    }

    let currency = terms.config.currency;
    let spread: i128 = shares.iter().sum();
    OperatorLine {
        model: model.to_owned(),
        gpu_hours: gpu_hours(idle_cells.iter().map(|idle| idle.cell.held).sum()),
        reserved_gpu_hours: gpu_hours(idle_cells.iter().map(|idle| idle.reserved_part_ms).sum()),
        unpriced_gpu_hours: gpu_hours(unpriced.sum()),
        cost: cost.map(|cost| currency.to_decimal(cost - spread)),
        spread: currency.to_decimal(spread),
    }
}

/// Prices the idle time that no reservation has paid for, with one charge for each rate.
fn price_at_rates(terms: &Terms, cells: &[Cell], idle_cells: &[IdleCell]) -> Vec<Charge> {
    let mut by_rate: BTreeMap<Option<usize>, Charge> = BTreeMap::new();
    for idle in idle_cells {
        let rate_index = terms.rate_for(idle.cell);
        let tariff = rate_index.map(|index| Tariff::from_rate(terms, index, Percent::default()));
        let charge = by_rate.entry(rate_index).or_insert_with(|| Charge { tariff, ..Charge::default() });
        let amount = Some(idle.unpaid_part_ms());
        charge.pieces.push(Piece { period: idle.cell.period, cell: Some(idle.index), amount, ..Piece::default() });
    }
    for charge in by_rate.values_mut() {
        // The price that a pool's users pay includes its idle time already.
        let is_in_pool = charge.tariff.as_ref().is_some_and(|tariff| tariff.origin == Origin::Recovery);
        charge.cost = if is_in_pool { Some(0) } else { charge.cost_at_fixed_price(cells, terms.config.currency) };
    }
    by_rate.into_values().collect()
}

/// Returns the tenants that bear a model's idle cost, each with its weight.
fn tenant_weights<'a>(terms: &'a Terms, cells: &'a [Cell], model: &str) -> BTreeMap<&'a str, i128> {
    // Imported usage is not part of the metered fleet, so it bears none of that fleet's idle cost.
    let metered = cells.iter().filter(|cell| cell.model == model && cell.basis != Basis::Imported && cell.held > 0);
    let held_by_tenant = sum_by_key(metered.filter_map(|cell| Some((cell.tenant.as_deref()?, cell.held))));

    let billing = &terms.config.billing;
    match billing.idle {
        IdleCost::Operator => BTreeMap::new(),
        IdleCost::Proportional => held_by_tenant,
        IdleCost::Even => held_by_tenant.into_keys().map(|tenant| (tenant, 1)).collect(),
        IdleCost::Fixed => billing.idle_shares.iter().map(|(tenant, &share)| (tenant.as_str(), share.into())).collect(),
    }
}
