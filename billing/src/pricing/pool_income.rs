//! Finds what reservations have paid towards each pool, so that no GPU is paid for twice.
//!
//! A reservation's fee and its burst charges pay for GPUs that may belong to a pool. That money is taken off what the
//! pool must recover from its other users.

use std::collections::BTreeMap;

use gpuledger_model::config::{Glob, Rate, Reservation};
use gpuledger_model::money::BillingVersion;
use gpuledger_model::time::Timestamp;

use super::charge::{Charge, Piece, PriceSource};
use super::reservations::Fee;
use super::{pattern_text, sum_by_key};
use crate::exact::apportion;
use crate::terms::{Cell, GpuKind, Terms, is_pool};

/// Returns the fees and burst charges in minor units, by the index of the pool's rate.
pub(super) fn income_by_pool(terms: &Terms, cells: &[Cell], fees: &[Fee], charges: &[Charge]) -> BTreeMap<usize, i128> {
    let mut income = BTreeMap::new();
    if !terms.rates().iter().any(|rate| is_pool(rate)) {
        return income;
    }
    for charge in charges {
        let PriceSource::Reservation(index) = charge.key.source else { continue };
        let reservation = &terms.config.reservations[index];
        let reserved_gpus = reserved_gpus(reservation, &fees[index], cells);

        for (piece, cost) in charge.pieces.iter().zip(charge.piece_costs(cells)) {
            let weight_by_pool = pool_weights(terms, reservation, &reserved_gpus, piece, cells);
            let weights: Vec<i128> = weight_by_pool.values().copied().collect();
            for (pool, share) in weight_by_pool.into_keys().zip(apportion(cost.unwrap_or(0), &weights)) {
                if let Some(pool) = pool {
                    *income.entry(pool).or_default() += share;
                }
            }
        }
    }
    income
}

/// Returns each pool's weight in one piece of a reservation's line. `None` stands for GPUs that are in no pool.
fn pool_weights(
    terms: &Terms,
    reservation: &Reservation,
    reserved_gpus: &BTreeMap<GpuKind, i128>,
    piece: &Piece,
    cells: &[Cell],
) -> BTreeMap<Option<usize>, i128> {
    let at = piece.period;
    let pool_of = |gpu: GpuKind| first_pool(terms, at, |rate| gpu.matches(&rate.model, &rate.cluster));

    let only_pool = if terms.config.billing_version == BillingVersion::V1 {
        pool_with_same_patterns(terms, at, reservation)
    } else if let Some(cell) = piece.cell {
        // This is burst usage, whose GPUs are known.
        pool_of(cells[cell].gpu_kind())
    } else if reserved_gpus.is_empty() {
        // None of the reservation's GPUs was seen in the month, so only its patterns can tell.
        first_pool(terms, at, |rate| includes_gpus(rate, &reservation.model, &reservation.cluster))
    } else {
        return sum_by_key(reserved_gpus.iter().map(|(&gpu, &time)| (pool_of(gpu), time)));
    };
    BTreeMap::from([(only_pool, 1)])
}

/// Returns the kinds of GPU that a fee pays for, each with the time that the reservation took of it.
///
/// If it took none, they are all the kinds that it matches, each with all of its time.
fn reserved_gpus<'a>(reservation: &Reservation, fee: &Fee, cells: &'a [Cell]) -> BTreeMap<GpuKind<'a>, i128> {
    let taken = fee.taken_by_cell.iter().filter(|&(_, &time)| time > 0);
    let taken = sum_by_key(taken.map(|(&cell, &time)| (cells[cell].gpu_kind(), time)));
    if !taken.is_empty() {
        return taken;
    }
    let mut all = sum_by_key(cells.iter().filter(|cell| cell.held > 0).map(|cell| (cell.gpu_kind(), cell.held)));
    all.retain(|gpu, _| gpu.matches(&reservation.model, &reservation.cluster));
    all
}

/// Returns the first pool in force that is for some GPUs, unless an earlier fixed price takes all their usage.
fn first_pool(terms: &Terms, at: Timestamp, is_for_gpus: impl Fn(&Rate) -> bool) -> Option<usize> {
    let index = terms.rates().iter().position(|rate| {
        let takes_all_usage =
            rate.tenant.is_none() && rate.priority.is_none() && rate.sharing.is_none() && rate.profile.is_none();
        (is_pool(rate) || takes_all_usage) && at.is_within(rate.from, rate.until) && is_for_gpus(rate)
    })?;
    is_pool(terms.rates()[index]).then_some(index)
}

/// Whether the rate is for all the GPUs of another entry, which has these patterns.
///
/// The other entry's patterns are matched as if they were names, so `*A1*` includes `*A100*`. That is rougher than the
/// search by which a configuration's hidden entries are found, but closed months were billed by it. Any other test
/// needs a new `BillingVersion`.
pub(super) fn includes_gpus(rate: &Rate, model: &Option<Glob>, cluster: &Option<Glob>) -> bool {
    let includes = |outer: &Option<Glob>, inner: &Option<Glob>| {
        outer == inner || outer.as_ref().is_none_or(|glob| glob.matches(pattern_text(inner)))
    };
    includes(&rate.model, model) && includes(&rate.cluster, cluster)
}

/// Finds a reservation's pool as billing version 1 does, which needs both to have the very same patterns.
fn pool_with_same_patterns(terms: &Terms, at: Timestamp, reservation: &Reservation) -> Option<usize> {
    terms.rates().iter().position(|rate| {
        is_pool(rate)
            && terms.elapsed(rate.from, rate.until).contains(&at)
            && rate.model == reservation.model
            && rate.cluster == reservation.cluster
    })
}
