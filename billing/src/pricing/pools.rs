//! Recovers the cost of each pool from its users.
//!
//! A *pool* is a rate with `recover_per_month`. It has no price of its own. Its cost for the month so far, less what
//! reservations have paid for its GPUs, is split over its usage lines to the minor unit, and the price that those
//! lines show is derived from that.

use std::collections::BTreeSet;

use gpuledger_model::config::{Rate, RatePrice, RateUnit};
use gpuledger_model::money::{BillingVersion, Currency, Percent};
use gpuledger_model::time::Timestamp;
use rust_decimal::Decimal;

use super::charge::{Charge, PriceSource};
use super::pattern_text;
use super::pool_income::{includes_gpus, income_by_pool};
use super::reservations::Fee;
use crate::exact::{PRICE_PLACES, apportion, gpu_hours, ledger_units_per, quotient, ratio};
use crate::statement::{Kind, Pool};
use crate::terms::{Cell, Terms, is_pool};

/// Sets the cost of each pool's usage lines, and returns a summary of each pool.
pub(super) fn recover_costs(terms: &Terms, cells: &[Cell], fees: &[Fee], charges: &mut [Charge]) -> Vec<Pool> {
    let currency = terms.config.currency;
    let month_ms = terms.range.end - terms.range.start;
    let income = income_by_pool(terms, cells, fees, charges);

    let mut pools = Vec::new();
    for (index, rate) in terms.rates().iter().enumerate() {
        let RatePrice::Recover(cost_per_month) = rate.price else { continue };
        let running_ms = running_ms(terms, index);
        let mut lines: Vec<&mut Charge> = charges
            .iter_mut()
            .filter(|charge| charge.key.kind == Kind::Usage && charge.key.source == PriceSource::Rate(index))
            .collect();
        if running_ms == 0 && lines.is_empty() {
            continue;
        }

        let cost = ratio(&[cost_per_month, running_ms.into()], &[month_ms.into()]);
        let from_reservations = income.get(&index).copied().unwrap_or(0);
        let due = (cost - from_reservations).max(0);
        let price = split_cost(due, &mut lines, cells, currency);
        pools.push(Pool {
            entry: index + 1,
            model: pattern_text(&rate.model).to_owned(),
            cost: currency.to_decimal(cost),
            from_reservations: currency.to_decimal(from_reservations),
            gpu_hours: gpu_hours(lines.iter().filter_map(|line| line.quantity(cells)).sum()),
            per_gpu_hour: price,
            unrecovered: currency.to_decimal(if price.is_some() { 0 } else { due }),
        });
    }
    pools
}

/// Splits `due` over a pool's lines, and returns the price of a GPU-hour that it comes to, or `None` if nobody pays.
fn split_cost(due: i128, lines: &mut [&mut Charge], cells: &[Cell], currency: Currency) -> Option<Decimal> {
    // A discount lowers a line's weight, so the other lines pay more and the pool still recovers all of its cost.
    let mut weights = Vec::new();
    for line in lines.iter() {
        let discount = line.tariff.as_ref().map_or(0, |tariff| tariff.discount.millionths());
        weights.push(line.quantity(cells).unwrap_or(0) * (Percent::WHOLE - discount));
    }
    let total_weight: i128 = weights.iter().sum();

    let billionths_per_minor_unit = 10_i128.pow(PRICE_PLACES - currency.decimals());
    let price_billionths =
        ratio(&[due, billionths_per_minor_unit, ledger_units_per(RateUnit::GpuHour), Percent::WHOLE], &[total_weight]);
    let price = quotient(price_billionths, 10_i128.pow(PRICE_PLACES), PRICE_PLACES).normalize();

    for (line, cost) in lines.iter_mut().zip(apportion(due, &weights)) {
        line.cost = Some(cost);
        if let Some(tariff) = &mut line.tariff {
            tariff.derived_price = price;
        }
    }
    (total_weight > 0).then_some(price)
}

/// Returns for how much of the month so far the pool has been in force while no earlier pool replaced it.
fn running_ms(terms: &Terms, index: usize) -> i64 {
    let pool = terms.rates()[index];
    let earlier_rates = terms.rates()[..index].iter().copied();
    let replacements: Vec<&Rate> = match terms.config.billing_version {
        BillingVersion::V1 => Vec::new(),
        _ => earlier_rates.filter(|earlier| replaces(earlier, pool)).collect(),
    };

    let in_force = terms.elapsed(pool.from, pool.until);
    let changes = replacements.iter().flat_map(|rate| [rate.from, rate.until]).flatten();
    let mut cuts: BTreeSet<Timestamp> = changes.filter(|time| in_force.contains(time)).collect();
    cuts.extend([in_force.start, in_force.end]);

    let mut running_ms = 0;
    for (&start, &end) in cuts.iter().zip(cuts.iter().skip(1)) {
        if !replacements.iter().any(|rate| start.is_within(rate.from, rate.until)) {
            running_ms += end - start;
        }
    }
    running_ms
}

/// Whether `earlier` is a pool that takes all the usage of `pool` while it is in force.
fn replaces(earlier: &Rate, pool: &Rate) -> bool {
    is_pool(earlier)
        && (earlier.priority.is_none() || earlier.priority == pool.priority)
        && (earlier.sharing.is_none() || earlier.sharing == pool.sharing)
        && (earlier.profile.is_none() || earlier.profile == pool.profile)
        && includes_gpus(earlier, &pool.model, &pool.cluster)
}
