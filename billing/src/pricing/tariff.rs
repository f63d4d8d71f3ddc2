//! The price of one line, taken from a rate or from a reservation.

use gpuledger_model::config::{BillBy, RatePrice, RateUnit, Reservation};
use gpuledger_model::money::{Percent, Price};
use gpuledger_model::time::Timestamp;
use rust_decimal::Decimal;

use crate::statement::Origin;
use crate::terms::Terms;

/// A unit price, with its discount and the dates on which it applies.
#[derive(Clone)]
pub struct Tariff {
    /// The configured price. A pool has none.
    pub fixed_price: Option<Price>,
    /// A pool's price, which is zero until it has been derived from the month's usage.
    pub derived_price: Decimal,
    pub unit: RateUnit,
    pub bill_by: BillBy,
    pub discount: Percent,
    pub origin: Origin,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Tariff {
    /// Takes the price of the rate that has this index in the terms.
    pub(crate) fn from_rate(terms: &Terms, index: usize, discount: Percent) -> Tariff {
        let rate = terms.rates()[index];
        let (fixed_price, origin) = match rate.price {
            RatePrice::Fixed(price) if index < terms.config.rates.len() => (Some(price), Origin::Rate),
            RatePrice::Fixed(price) => (Some(price), Origin::LaterRate),
            RatePrice::Recover(_) => (None, Origin::Recovery),
        };
        Tariff {
            fixed_price,
            derived_price: Decimal::ZERO,
            unit: rate.unit,
            bill_by: rate.bill_by,
            discount,
            origin,
            from: rate.from,
            until: rate.until,
        }
    }

    /// Takes one of a reservation's prices: that of its fee, or its burst price.
    pub(super) fn from_reservation(
        reservation: &Reservation,
        price: Price,
        origin: Origin,
        discount: Percent,
    ) -> Tariff {
        Tariff {
            fixed_price: Some(price),
            derived_price: Decimal::ZERO,
            unit: RateUnit::GpuHour,
            bill_by: BillBy::Held,
            discount,
            origin,
            from: Some(reservation.from),
            until: reservation.until,
        }
    }

    /// Returns the unit price before the discount.
    pub(super) fn price(&self) -> Decimal {
        self.fixed_price.map_or(self.derived_price, Price::decimal)
    }
}
