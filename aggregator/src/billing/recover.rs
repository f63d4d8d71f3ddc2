//! Derives the price that brings in what a pool costs, to the minor unit.

use std::collections::HashSet;

use gpuledger_model::config::{Glob, RatePrice, RateUnit};
use gpuledger_model::money::Percent;

use super::charge::{Charge, Source};
use super::exact::{apportion, quantity, quotient, ratio, size_of};
use super::{Cell, Kind, Pool, Terms};

/// Gives their cost to the lines of each rate that has `recover_per_month`.
pub(super) fn recover(terms: &Terms, cells: &[Cell], charges: &mut [Charge]) -> Vec<Pool> {
    let (currency, mut pools) = (terms.config.currency, Vec::new());
    let mut counted = HashSet::new();
    for (position, rate) in terms.rates().iter().enumerate() {
        let during = terms.elapsed([rate.from, rate.until]);
        let RatePrice::Recover(per_month) = rate.price else { continue };
        let month_ms = terms.range.end - terms.range.start;
        let cost = ratio(&[per_month, (during.end - during.start).into()], &[month_ms.into()]);

        // Reservations of these very GPUs have paid for part of it.
        let mut reserved = 0;
        for (line, charge) in charges.iter().enumerate() {
            let Source::Reservation(own) = charge.key.source else { continue };
            let reservation = &terms.config.reservations[own];
            if (&reservation.model, &reservation.cluster) == (&rate.model, &rate.cluster) {
                let pieces = charge.pieces.iter().zip(charge.piece_costs(cells)).enumerate();
                let pieces =
                    pieces.filter(|(at, (piece, _))| during.contains(&piece.period) && counted.insert((line, *at)));
                reserved += pieces.filter_map(|(_, (_, cost))| cost).sum::<i128>();
            }
        }
        let due = (cost - reserved).max(0);

        let in_pool =
            |charge: &&mut Charge| charge.key.kind == Kind::Usage && charge.key.source == Source::Rate(position);
        let mut lines: Vec<&mut Charge> = charges.iter_mut().filter(in_pool).collect();
        if during.is_empty() && lines.is_empty() {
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
