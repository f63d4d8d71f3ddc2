//! Prices a month's cells.
//!
//! The steps come in a fixed order:
//!
//! 1. Reservations cover what usage they can, hour by hour, and each is charged its fee (`reservations`).
//! 2. The rest of the usage is charged at a burst price or at the first matching rate, less the tenant's discount.
//! 3. Each pool's monthly cost is divided among its users (`pools`), less what reservations paid (`pool_income`).
//! 4. Idle capacity is priced, and stays with the operator or is spread over the tenants (`idle`).
//! 5. A line is cut where its tenant's parent or funding changes (`cut`).
//!
//! `assemble` then makes the statement of the charges, and divides them among cost centres (`split`).

mod assemble;
mod charge;
mod cut;
mod idle;
mod pool_income;
mod pools;
mod reservations;
mod split;
mod tariff;

use std::collections::BTreeMap;

use gpuledger_model::config::{BillBy, Glob, RateUnit};
use gpuledger_model::money::Percent;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

pub use self::assemble::{BalanceRow, assemble, tenant_lines};
pub use self::charge::Charge;
pub(crate) use self::charge::PriceSource;
use self::charge::{LineKey, Piece};
use self::reservations::Fee;
pub(crate) use self::tariff::Tariff;
use crate::exact::{gpu_hours, ratio};
use crate::statement::{Kind, Operator, Origin, Pool};
use crate::terms::{Cell, HourlyUse, Period, Terms, reservations_for};

/// A month's cells and what they cost.
#[derive(Default)]
pub struct PricedMonth {
    pub cells: Vec<Cell>,
    /// The charges, in the order of a statement's lines.
    pub charges: Vec<Charge>,
    pub operator: Operator,
    pub pools: Vec<Pool>,
}

/// Prices a month. `hours` must be sorted by hour, and is needed only for the cells that a reservation applies to.
pub fn price(terms: &Terms, periods: &[Period], cells: Vec<Cell>, hours: &[HourlyUse]) -> PricedMonth {
    let reserved = reservations::apply(terms, periods, &cells, hours);
    let usage = cells.iter().enumerate().filter(|(_, cell)| cell.held > 0);
    let usage = usage.flat_map(|(index, cell)| cell_charges(terms, index, cell, reserved.covered_by_cell[index]));
    let fees = reserved.fees.iter().enumerate().flat_map(|(index, fee)| fee_charges(terms, index, fee));
    let mut charges = join_into_lines(usage.chain(fees));

    for charge in &mut charges {
        let at_fixed_price = charge.cost_at_fixed_price(&cells, terms.config.currency);
        charge.cost = if charge.needs_no_rate(&cells) { Some(0) } else { at_fixed_price };
    }
    let pools = pools::recover_costs(terms, &cells, &reserved.fees, &mut charges);
    let operator = idle::allocate_cost(terms, &cells, &reserved.covered_by_cell, &pools, &mut charges);

    charges.sort_by(|left, right| left.key.cmp(&right.key));
    let mut charges = cut::by_payer(terms, &cells, &charges);
    charges.sort_by(|left, right| left.key.cmp(&right.key));
    PricedMonth { cells, charges, operator, pools }
}

/// Joins the charges that have the same key, and returns them in the order of their keys.
fn join_into_lines(parts: impl Iterator<Item = Charge>) -> Vec<Charge> {
    let mut by_key: BTreeMap<LineKey, Charge> = BTreeMap::new();
    for mut part in parts {
        if let Some(charge) = by_key.get_mut(&part.key) {
            charge.pieces.append(&mut part.pieces);
        } else {
            by_key.insert(part.key.clone(), part);
        }
    }
    by_key.into_values().collect()
}

/// Returns the tenant's discount `at` a time, and what that adds to the key of a line.
fn discount_at(terms: &Terms, tenant: &str, at: Timestamp) -> (Percent, Option<i128>) {
    let discount = terms.config.tenants.discount(tenant, at);
    let has_changed = discount != terms.config.tenants.discount(tenant, terms.range.start);
    (discount, has_changed.then_some(discount.millionths()))
}

/// Returns what one cell adds to its tenant's lines: its time, and its memory and energy if those have a price.
fn cell_charges(terms: &Terms, cell_index: usize, cell: &Cell, covered: i128) -> Vec<Charge> {
    let Some(tenant) = &cell.tenant else { return Vec::new() };
    let (discount, later_discount) = discount_at(terms, tenant, cell.period);
    let new_charge = |kind, source, tariff: Option<Tariff>, amount, reserved_part_ms| Charge {
        key: LineKey {
            tenant: tenant.clone(),
            kind,
            model: cell.model.clone(),
            profile: cell.profile.clone(),
            sharing: cell.sharing,
            source,
            payer_from: None,
            later_discount: later_discount.filter(|_| tariff.is_some()),
        },
        tariff,
        pieces: vec![Piece {
            period: cell.period,
            cell: Some(cell_index),
            amount,
            reserved_part_ms,
            waived_part_ms: 0,
        }],
        ..Charge::default()
    };
    let rate_index = terms.rate_for(cell);

    let (source, tariff) = match (burst_tariff(terms, cell, discount), rate_index) {
        (Some((index, tariff)), _) => (PriceSource::Reservation(index), Some(tariff)),
        (None, Some(index)) => (PriceSource::Rate(index), Some(Tariff::from_rate(terms, index, discount))),
        (None, None) => (PriceSource::None, None),
    };
    let time = cell.billed_time(tariff.as_ref().map_or(BillBy::Held, |tariff| tariff.bill_by));
    let uncovered = ratio(&[time, cell.held - covered], &[cell.held]);
    let mut charges = vec![new_charge(Kind::Usage, source, tariff, Some(uncovered), covered)];

    // Memory and energy are charged at the rate's fixed prices, whatever a reservation or a pool does to the time.
    let Some(rate_index) = rate_index else { return charges };
    let rate = terms.rates()[rate_index];
    for (kind, fixed_price, unit, amount) in [
        (Kind::Memory, rate.per_gib_hour, RateUnit::GibHour, cell.memory_kib_ms),
        (Kind::Energy, rate.per_kwh, RateUnit::Kwh, cell.energy_mj),
    ] {
        if fixed_price.is_some() {
            let for_time = Tariff::from_rate(terms, rate_index, discount);
            let origin = if for_time.origin == Origin::Recovery { Origin::Rate } else { for_time.origin };
            let tariff = Tariff { fixed_price, unit, origin, bill_by: BillBy::Held, ..for_time };
            charges.push(new_charge(kind, PriceSource::Rate(rate_index), Some(tariff), amount, 0));
        }
    }
    charges
}

/// Finds the first reservation that has a burst price for the cell, and returns its index with that price.
fn burst_tariff(terms: &Terms, cell: &Cell, discount: Percent) -> Option<(usize, Tariff)> {
    reservations_for(terms.config, cell).find_map(|index| {
        let reservation = &terms.config.reservations[index];
        Some((index, Tariff::from_reservation(reservation, reservation.burst_price?, Origin::Burst, discount)))
    })
}

/// Returns what each period adds to the fee of the reservation that has this index.
fn fee_charges(terms: &Terms, index: usize, fee: &Fee) -> Vec<Charge> {
    let reservation = &terms.config.reservations[index];
    let period_charge = |piece: &Piece| {
        let (discount, later_discount) = discount_at(terms, &reservation.tenant, piece.period);
        Charge {
            key: LineKey {
                tenant: reservation.tenant.clone(),
                kind: Kind::Reservation,
                model: pattern_text(&reservation.model).to_owned(),
                source: PriceSource::Reservation(index),
                later_discount,
                ..LineKey::default()
            },
            tariff: Some(Tariff::from_reservation(reservation, reservation.price, Origin::Reservation, discount)),
            pieces: vec![piece.clone()],
            ..Charge::default()
        }
    };
    fee.pieces.values().map(period_charge).collect()
}

/// Returns a pattern as it was written. An absent one matches everything, as `*` does.
fn pattern_text(pattern: &Option<Glob>) -> &str {
    pattern.as_ref().map_or("*", Glob::as_str)
}

fn sum_by_key<K: Ord>(amounts: impl IntoIterator<Item = (K, i128)>) -> BTreeMap<K, i128> {
    let mut sums = BTreeMap::new();
    for (key, amount) in amounts {
        *sums.entry(key).or_default() += amount;
    }
    sums
}

fn held_time(cells: &[&Cell]) -> i128 {
    cells.iter().map(|cell| cell.held).sum()
}

fn gpu_hours_by_basis(cells: &[&Cell]) -> BTreeMap<Basis, Decimal> {
    let held_by_basis = sum_by_key(cells.iter().map(|cell| (cell.basis, cell.held)));
    held_by_basis.into_iter().map(|(basis, held)| (basis, gpu_hours(held))).collect()
}
