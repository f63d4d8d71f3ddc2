//! Prices idle and stranded capacity, and leaves it with the operator or spreads it over tenants.

use std::collections::BTreeMap;

use gpuledger_model::config::IdleCost;
use gpuledger_model::money::Percent;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

use super::charge::{Charge, Key, Piece};
use super::exact::{apportion, gpu_hours, known_sum};
use super::price::rate_tariff;
use super::{Cell, Kind, Operator, OperatorLine, Origin, Pool, Terms};

/// Each model's is a pool of its own. `covered` is, by cell, the time that reservations have paid for.
pub(super) fn spread(
    terms: &Terms,
    cells: &[Cell],
    covered: &[i128],
    pools: &[Pool],
    charges: &mut Vec<Charge>,
) -> Operator {
    let currency = terms.config.currency;
    let mut by_model: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, cell) in cells.iter().enumerate().filter(|(_, cell)| cell.is_idle() && cell.held > 0) {
        by_model.entry(&cell.model).or_default().push(index);
    }
    let mut lines = Vec::new();
    for (model, idle) in by_model {
        let priced = at_rates(terms, cells, covered, &idle);
        let cost = known_sum(priced.iter().map(|own| own.cost));
        let unpriced = priced.iter().filter(|own| own.cost.is_none()).filter_map(|own| own.quantity(cells));
        let mut by_period: BTreeMap<Timestamp, i128> = BTreeMap::new();
        idle.iter().for_each(|&own| *by_period.entry(cells[own].period).or_default() += cells[own].held - covered[own]);

        let (tenants, weights): (Vec<&str>, Vec<i128>) = bearers(terms, cells, model).into_iter().unzip();
        let shares = apportion(cost.unwrap_or(0), &weights);
        for (tenant, &share) in tenants.into_iter().zip(&shares).filter(|(_, share)| **share > 0) {
            let pieces = by_period.iter().map(|(&period, &amount)| Piece { period, cell: None, amount: Some(amount) });
            let key = Key { tenant: tenant.to_owned(), kind: Kind::Idle, model: model.to_owned(), ..Key::default() };
            charges.push(Charge { key, pieces: pieces.collect(), cost: Some(share), ..Charge::default() });
        }
        let spread: i128 = shares.iter().sum();
        lines.push(OperatorLine {
            model: model.to_owned(),
            gpu_hours: gpu_hours(idle.iter().map(|&own| cells[own].held).sum()),
            reserved_gpu_hours: gpu_hours(idle.iter().map(|&own| covered[own]).sum()),
            unpriced_gpu_hours: gpu_hours(unpriced.sum()),
            cost: cost.map(|cost| currency.sum(cost - spread)),
            spread: currency.sum(spread),
        });
    }
    let costs = lines.iter().filter_map(|line| line.cost).chain(pools.iter().map(|pool| pool.unrecovered));
    let mut cost: Decimal = costs.sum();
    cost.rescale(currency.decimals());
    Operator { cost, lines }
}

/// A charge for each rate. A pool's price has its idle time in it already.
fn at_rates(terms: &Terms, cells: &[Cell], covered: &[i128], idle: &[usize]) -> Vec<Charge> {
    let mut by_rate: BTreeMap<Option<usize>, Charge> = BTreeMap::new();
    for &index in idle {
        let (cell, rate) = (&cells[index], terms.rate_for(&cells[index]));
        let tariff = rate.map(|position| rate_tariff(terms, position, Percent::default()));
        let charge = by_rate.entry(rate).or_insert_with(|| Charge { tariff, ..Charge::default() });
        charge.pieces.push(Piece { period: cell.period, cell: Some(index), amount: Some(cell.held - covered[index]) });
    }
    let with_cost = |charge: Charge| {
        let recovered = charge.tariff.as_ref().is_some_and(|tariff| tariff.origin == Origin::Recovery);
        Charge { cost: charge.at_fixed_price(cells, terms.config.currency).or(recovered.then_some(0)), ..charge }
    };
    by_rate.into_values().map(with_cost).collect()
}

/// Who bears a model's idle cost, and with what weight. Imported usage stands outside the metered fleet.
fn bearers<'a>(terms: &'a Terms, cells: &'a [Cell], model: &str) -> BTreeMap<&'a str, i128> {
    let (billing, mut held) = (&terms.config.billing, BTreeMap::new());
    for cell in cells.iter().filter(|cell| cell.model == model && cell.basis != Basis::Imported && cell.held > 0) {
        cell.tenant.iter().for_each(|tenant| *held.entry(tenant.as_str()).or_default() += cell.held);
    }
    match billing.idle {
        IdleCost::Operator => BTreeMap::new(),
        IdleCost::Proportional => held,
        IdleCost::Even => held.into_keys().map(|tenant| (tenant, 1)).collect(),
        IdleCost::Fixed => billing.idle_shares.iter().map(|(tenant, &share)| (tenant.as_str(), share.into())).collect(),
    }
}
