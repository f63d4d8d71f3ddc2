//! What reservations have paid towards each pool, so that no GPU is paid for twice.

use std::collections::BTreeMap;

use gpuledger_model::config::{BillingVersion, Glob, Rate, RatePrice, Reservation};
use gpuledger_model::time::Timestamp;

use super::charge::{Charge, Source};
use super::exact::apportion;
use super::reserve::Fee;
use super::terms::Gpu;
use super::{Cell, Terms};

/// The fees and burst charges in minor units, by the position of the pool's rate.
pub(super) fn pool_income(terms: &Terms, cells: &[Cell], fees: &[Fee], charges: &[Charge]) -> BTreeMap<usize, i128> {
    let mut income = BTreeMap::new();
    if !terms.rates().iter().any(|rate| is_pool(rate)) {
        return income;
    }
    for charge in charges {
        let Source::Reservation(position) = charge.key.source else { continue };
        let reservation = &terms.config.reservations[position];
        let reserved_gpus = reserved_gpus(reservation, &fees[position], cells);
        let includes_it = |rate: &Rate| includes(rate, &reservation.model, &reservation.cluster);
        for (piece, cost) in charge.pieces.iter().zip(charge.piece_costs(cells)) {
            let at = piece.period;
            let pool_of = |gpu: Gpu| pool_for(terms, at, |rate| gpu.fits(&rate.model, &rate.cluster));
            let weighted_pools = match (terms.config.billing_version, piece.cell) {
                (BillingVersion::V1, _) => vec![(pool_written_alike(terms, at, reservation), 1)],
                (_, Some(cell)) => vec![(pool_of(Gpu::of(&cells[cell])), 1)],
                _ if reserved_gpus.is_empty() => vec![(pool_for(terms, at, includes_it), 1)],
                _ => reserved_gpus.iter().map(|(&gpu, &time)| (pool_of(gpu), time)).collect(),
            };
            let weights = sum_by_key(weighted_pools);
            let shares = apportion(cost.unwrap_or(0), &Vec::from_iter(weights.values().copied()));
            for (pool, share) in weights.into_keys().zip(shares) {
                if let Some(pool) = pool {
                    *income.entry(pool).or_default() += share;
                }
            }
        }
    }
    income
}

pub(super) fn is_pool(rate: &Rate) -> bool {
    matches!(rate.price, RatePrice::Recover(_))
}

/// It leaves out the keys that have nothing.
fn sum_by_key<K: Ord>(amounts: impl IntoIterator<Item = (K, i128)>) -> BTreeMap<K, i128> {
    let mut sums = BTreeMap::new();
    for (key, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0) {
        *sums.entry(key).or_default() += amount;
    }
    sums
}

/// The GPUs that a fee is for, with the time that the reservation took of each. If it took none, they are all that it matches.
fn reserved_gpus<'a>(reservation: &Reservation, fee: &Fee, cells: &'a [Cell]) -> BTreeMap<Gpu<'a>, i128> {
    let taken = sum_by_key(fee.taken.iter().map(|(&cell, &time)| (Gpu::of(&cells[cell]), time)));
    if !taken.is_empty() {
        return taken;
    }
    let mut all = sum_by_key(cells.iter().map(|cell| (Gpu::of(cell), cell.held)));
    all.retain(|gpu, _| gpu.fits(&reservation.model, &reservation.cluster));
    all
}

/// The first pool that `is_for` some GPUs, unless an earlier fixed price takes all their usage.
fn pool_for(terms: &Terms, at: Timestamp, is_for: impl Fn(&Rate) -> bool) -> Option<usize> {
    let takes_all = |rate: &Rate| rate.priority.is_none() && rate.sharing.is_none() && rate.profile.is_none();
    let decides =
        |rate: &&Rate| (is_pool(rate) || takes_all(rate)) && at.is_within(rate.from, rate.until) && is_for(rate);
    terms.rates().iter().position(decides).filter(|&position| is_pool(terms.rates()[position]))
}

/// Whether the rate is for all the GPUs of another entry. That entry's patterns are taken as names for the rate's to match.
pub(super) fn includes(rate: &Rate, model: &Option<Glob>, cluster: &Option<Glob>) -> bool {
    let includes = |outer: &Option<Glob>, inner: &Option<Glob>| {
        let name = inner.as_ref().map_or("*", Glob::as_str);
        outer == inner || outer.as_ref().is_none_or(|glob| glob.matches(name))
    };
    includes(&rate.model, model) && includes(&rate.cluster, cluster)
}

fn pool_written_alike(terms: &Terms, at: Timestamp, reservation: &Reservation) -> Option<usize> {
    terms.rates().iter().position(|rate| {
        is_pool(rate)
            && terms.elapsed([rate.from, rate.until]).contains(&at)
            && (&rate.model, &rate.cluster) == (&reservation.model, &reservation.cluster)
    })
}
