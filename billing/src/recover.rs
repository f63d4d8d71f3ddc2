//! Derives the price that brings in what a pool costs, to the minor unit.

use std::collections::BTreeSet;

use gpuledger_model::config::{BillingVersion, Glob, Rate, RatePrice, RateUnit};
use gpuledger_model::money::Percent;

use super::charge::{Charge, Source};
use super::exact::{apportion, quantity, quotient, ratio, size_of};
use super::pool_income::{includes, is_pool, pool_income};
use super::reserve::Fee;
use super::{Cell, Kind, Pool, Terms};

/// Gives their cost to the lines of each rate that has `recover_per_month`.
pub(super) fn recover(terms: &Terms, cells: &[Cell], fees: &[Fee], charges: &mut [Charge]) -> Vec<Pool> {
    let (currency, mut pools) = (terms.config.currency, Vec::new());
    let income = pool_income(terms, cells, fees, charges);
    for (position, rate) in terms.rates().iter().enumerate() {
        let RatePrice::Recover(per_month) = rate.price else { continue };
        let running_ms = running_ms(terms, position);
        let month_ms = terms.range.end - terms.range.start;
        let cost = ratio(&[per_month, running_ms.into()], &[month_ms.into()]);

        // Reservations of these very GPUs have paid for part of it.
        let reserved = income.get(&position).copied().unwrap_or(0);
        let due = (cost - reserved).max(0);

        let in_pool =
            |charge: &&mut Charge| charge.key.kind == Kind::Usage && charge.key.source == Source::Rate(position);
        let mut lines: Vec<&mut Charge> = charges.iter_mut().filter(in_pool).collect();
        if running_ms == 0 && lines.is_empty() {
            continue;
        }
        let used: Vec<i128> = lines.iter().map(|line| line.quantity(cells).unwrap_or(0)).collect();
        let discounts = lines.iter().map(|line| line.tariff.as_ref().map_or(0, |own| own.discount.millionths()));
        let weights: Vec<i128> = used.iter().zip(discounts).map(|(used, off)| used * (Percent::WHOLE - off)).collect();
        let weight: i128 = weights.iter().sum();
        let billionths =
            ratio(&[due, 10_i128.pow(9 - currency.decimals()), size_of(RateUnit::GpuHour), Percent::WHOLE], &[weight]);
        let price = quotient(billionths, 1_000_000_000, 9).normalize();
        for (line, cost) in lines.iter_mut().zip(apportion(due, &weights)) {
            line.cost = Some(cost);
            line.tariff.iter_mut().for_each(|tariff| tariff.derived = price);
        }
        pools.push(Pool {
            entry: position + 1,
            model: rate.model.as_ref().map_or("*", Glob::as_str).to_owned(),
            cost: currency.sum(cost),
            from_reservations: currency.sum(reserved),
            gpu_hours: quantity(used.iter().sum(), RateUnit::GpuHour),
            per_gpu_hour: (weight > 0).then_some(price),
            unrecovered: currency.sum(if weight > 0 { 0 } else { due }),
        });
    }
    pools
}

/// For how much of the month so far the pool is in force, and no earlier pool has taken its place.
fn running_ms(terms: &Terms, position: usize) -> i64 {
    let pool = terms.rates()[position];
    let replaces = |earlier: &&&Rate| {
        terms.config.billing_version > BillingVersion::V1
            && is_pool(earlier)
            && (earlier.priority.is_none() || earlier.priority == pool.priority)
            && (earlier.sharing.is_none() || earlier.sharing == pool.sharing)
            && (earlier.profile.is_none() || earlier.profile == pool.profile)
            && includes(earlier, &pool.model, &pool.cluster)
    };
    let replacements: Vec<&&Rate> = terms.rates()[..position].iter().filter(replaces).collect();
    let during = terms.elapsed([pool.from, pool.until]);
    let changes = replacements.iter().flat_map(|rate| [rate.from, rate.until]).flatten();
    let cuts: BTreeSet<_> = changes.filter(|time| during.contains(time)).chain([during.start, during.end]).collect();
    let parts = cuts.iter().zip(cuts.iter().skip(1));
    let running = parts.filter(|(start, _)| !replacements.iter().any(|rate| start.is_within(rate.from, rate.until)));
    running.map(|(&start, &end)| end - start).sum()
}
