//! Turns cells into charges: reservations, then burst prices and rates, then discounts, then what is spread.

use std::collections::BTreeMap;

use gpuledger_model::config::{BillBy, Glob, Rate, RatePrice, RateUnit};
use gpuledger_model::money::{Percent, Price};
use rust_decimal::Decimal;

use super::charge::{Charge, Key, Piece, Source, Tariff};
use super::exact::ratio;
use super::recover::recover;
use super::reserve::{Fee, reserve};
use super::spread::spread;
use super::{Cell, HourlyUse, Kind, Operator, Origin, Period, Pool, Terms};

pub struct Priced {
    pub cells: Vec<Cell>,
    /// In the order of a statement.
    pub charges: Vec<Charge>,
    pub operator: Operator,
    pub pools: Vec<Pool>,
}

pub fn price(terms: &Terms, periods: &[Period], cells: Vec<Cell>, hours: &[HourlyUse]) -> Priced {
    let reserved = reserve(terms, periods, &cells, hours);
    let mut lines: BTreeMap<Key, Charge> = BTreeMap::new();
    for (index, cell) in cells.iter().enumerate().filter(|(_, cell)| cell.held > 0) {
        for Charge { key, tariff, mut pieces, reserved, .. } in charges_of(terms, index, cell, reserved.covered[index])
        {
            let line = lines.entry(key.clone()).or_insert_with(|| Charge { key, tariff, ..Charge::default() });
            line.pieces.append(&mut pieces);
            line.reserved += reserved;
        }
    }
    let fees = reserved.fees.iter().enumerate().filter(|(_, fee)| !fee.charged.is_empty());
    let mut charges: Vec<Charge> =
        lines.into_values().chain(fees.map(|(own, fee)| fee_line(terms, own, fee))).collect();
    for charge in &mut charges {
        // Usage that a reservation covers in full needs no rate.
        let all_covered =
            charge.key.kind == Kind::Usage && charge.tariff.is_none() && charge.quantity(&cells) == Some(0);
        charge.cost = charge.at_fixed_price(&cells, terms.config.currency).or(all_covered.then_some(0));
    }
    let pools = recover(terms, &cells, &reserved.fees, &mut charges);
    let operator = spread(terms, &cells, &reserved.covered, &pools, &mut charges);
    charges.sort_by(|a, b| a.key.cmp(&b.key));
    Priced { cells, charges, operator, pools }
}

pub(super) fn rate_tariff(terms: &Terms, position: usize, discount: Percent) -> Tariff {
    let rate = terms.rates()[position];
    let (price, origin) = match rate.price {
        RatePrice::Fixed(price) if position < terms.config.rates.len() => (Some(price), Origin::Rate),
        RatePrice::Fixed(price) => (Some(price), Origin::LaterRate),
        RatePrice::Recover(_) => (None, Origin::Recovery),
    };
    let Rate { unit, bill_by, from, until, .. } = *rate;
    Tariff { price, derived: Decimal::ZERO, unit, bill_by, discount, origin, during: [from, until] }
}

fn reservation_tariff(terms: &Terms, position: usize, price: Price, origin: Origin, tenant: &str) -> Tariff {
    let reservation = &terms.config.reservations[position];
    Tariff {
        price: Some(price),
        derived: Decimal::ZERO,
        unit: RateUnit::GpuHour,
        bill_by: BillBy::Held,
        discount: terms.config.tenants.terms(tenant).discount,
        origin,
        during: [Some(reservation.from), reservation.until],
    }
}

/// What one cell adds to its tenant's lines: its time, and its memory and energy if those have a price.
fn charges_of(terms: &Terms, index: usize, cell: &Cell, covered: i128) -> Vec<Charge> {
    let Some(tenant) = &cell.tenant else { return Vec::new() };
    let charge = |kind, source, tariff, amount| Charge {
        key: Key {
            tenant: tenant.clone(),
            kind,
            model: cell.model.clone(),
            profile: cell.profile.clone(),
            sharing: cell.sharing,
            source,
        },
        tariff,
        pieces: vec![Piece { period: cell.period, cell: Some(index), amount }],
        ..Charge::default()
    };
    let discount = terms.config.tenants.terms(tenant).discount;
    let rate = terms.rate_for(cell).map(|position| (position, rate_tariff(terms, position, discount)));
    let mut reservations = terms.config.reservations.iter().enumerate().filter(|(_, own)| terms.concerns(own, cell));
    let (source, tariff) = match (reservations.find_map(|(position, own)| Some((position, own.burst_price?))), &rate) {
        (Some((position, price)), _) => {
            (Source::Reservation(position), Some(reservation_tariff(terms, position, price, Origin::Burst, tenant)))
        }
        (None, Some((position, tariff))) => (Source::Rate(*position), Some(tariff.clone())),
        (None, None) => (Source::None, None),
    };
    let time = cell.time(tariff.as_ref().map_or(BillBy::Held, |tariff| tariff.bill_by));
    let uncovered = ratio(&[time, cell.held - covered], &[cell.held]);
    let mut charges = vec![Charge { reserved: covered, ..charge(Kind::Usage, source, tariff, Some(uncovered)) }];

    let Some((position, tariff)) = rate else { return charges };
    let entry = terms.rates()[position];
    let origin = if tariff.origin == Origin::Recovery { Origin::Rate } else { tariff.origin };
    for (kind, price, unit, amount) in [
        (Kind::Memory, entry.per_gib_hour, RateUnit::GibHour, cell.memory_kib_ms),
        (Kind::Energy, entry.per_kwh, RateUnit::Kwh, cell.energy_mj),
    ] {
        let tariff = Tariff { price, unit, origin, bill_by: BillBy::Held, ..tariff.clone() };
        charges.extend(price.map(|_| charge(kind, Source::Rate(position), Some(tariff), amount)));
    }
    charges
}

fn fee_line(terms: &Terms, position: usize, fee: &Fee) -> Charge {
    let reservation = &terms.config.reservations[position];
    let key = Key {
        tenant: reservation.tenant.clone(),
        kind: Kind::Reservation,
        model: reservation.model.as_ref().map_or("*", Glob::as_str).to_owned(),
        source: Source::Reservation(position),
        ..Key::default()
    };
    Charge {
        tariff: Some(reservation_tariff(terms, position, reservation.price, Origin::Reservation, &key.tenant)),
        pieces: fee
            .charged
            .iter()
            .map(|(&period, &amount)| Piece { period, cell: None, amount: Some(amount) })
            .collect(),
        key,
        reserved: fee.used,
        waived: fee.waived,
        cost: None,
    }
}
