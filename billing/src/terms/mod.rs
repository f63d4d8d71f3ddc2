//! Decides which rate and which reservations apply to some usage.
//!
//! The *terms* of a month are the parts of a configuration that decide its bill. Rates, reservations, tenant rules and
//! dated terms can start and end at any time, so the month is cut into [`Period`]s in which none of them changes. Usage
//! is summed into [`Cell`]s within each period, and one rate then applies to the whole of a cell.

mod cell;
mod funding;
mod payer;
mod period;

use std::ops::Range;

use gpuledger_model::config::{BillBy, Config, Rate, RatePrice, Reservation};
use gpuledger_model::tenant::Priority;
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::usage::record::Sharing;

pub(crate) use self::cell::GpuKind;
pub use self::cell::{Cell, HourlyUse};
pub(crate) use self::payer::deciding_attributes;
pub use self::payer::imported_job_tenant;
pub use self::period::Period;

/// A month, and the configuration that it is billed under.
pub struct Terms<'a> {
    pub month: Month,
    pub range: Range<Timestamp>,
    pub config: &'a Config,
    /// Reservations and pools are charged up to this time.
    pub now: Timestamp,
    /// The rates of `config`, followed by any fallback rates.
    rates: Vec<&'a Rate>,
    /// The index in `rates` at which each later configuration's begin.
    fallback_starts: Vec<usize>,
}

impl<'a> Terms<'a> {
    pub fn new(month: Month, range: Range<Timestamp>, config: &'a Config, now: Timestamp) -> Self {
        Terms { month, range, config, now, rates: config.rates.iter().collect(), fallback_starts: Vec::new() }
    }

    /// Lets the fixed prices of a later configuration apply to usage that a closed month had no price for.
    pub fn add_fallback_rates(&mut self, later: &'a Config) {
        if later.currency == self.config.currency {
            self.fallback_starts.push(self.rates.len());
            self.rates.extend(later.rates.iter().filter(|rate| !is_pool(rate)));
        }
    }

    pub(crate) fn rates(&self) -> &[&'a Rate] {
        &self.rates
    }

    /// Returns the index of the rate that prices the cell: of those that match and are in force, the first of the
    /// lowest [rank](Rate::rank). A fallback rate comes after all the month's own.
    pub(crate) fn rate_for(&self, cell: &Cell) -> Option<usize> {
        // Idle capacity is priced as if a tenant of normal priority had it alone.
        let sharing = match cell.sharing {
            None if cell.is_idle() && cell.profile.is_empty() => Some(Sharing::Exclusive),
            None if cell.is_idle() => Some(Sharing::Mig),
            sharing => sharing,
        };
        let priority = cell.tenant.as_ref().map_or(Priority::Normal, |name| self.config.tenants.priority(name));
        let lineage: Vec<&str> =
            cell.tenant.iter().flat_map(|name| self.config.tenants.lineage(name, cell.period)).collect();

        let matches = |rate: &Rate| {
            // A pool pays for the idle time of its GPUs, even if it prices only some kinds of their usage.
            let is_for_usage =
                rate.matches_usage(priority, sharing, &cell.profile) || (cell.is_idle() && is_pool(rate));
            is_for_usage
                && cell.period.is_within(rate.from, rate.until)
                && cell.gpu_kind().matches(&rate.model, &rate.cluster)
        };
        let mut first_index = 0;
        for rates in self.rates_by_configuration() {
            let ranked = rates.iter().enumerate().filter_map(|(index, rate)| Some((rate.rank(&lineage)?, index)));
            if let Some((_, index)) = ranked.filter(|&(_, index)| matches(rates[index])).min() {
                return Some(first_index + index);
            }
            first_index += rates.len();
        }
        None
    }

    /// Returns the month's own rates, and then the fallback rates of each later configuration.
    fn rates_by_configuration(&self) -> Vec<&[&'a Rate]> {
        let starts = [0].into_iter().chain(self.fallback_starts.iter().copied());
        let ends = self.fallback_starts.iter().copied().chain([self.rates.len()]);
        starts.zip(ends).map(|(start, end)| &self.rates[start..end]).collect()
    }

    /// Whether a reservation applies to the cell, so that pricing needs the cell's time hour by hour.
    pub fn any_reservation_applies(&self, cell: &Cell) -> bool {
        reservations_for(self.config, cell).next().is_some()
    }

    /// Returns the part of an interval that lies in the month and has passed. It may be empty.
    pub(crate) fn elapsed(&self, from: Option<Timestamp>, until: Option<Timestamp>) -> Range<Timestamp> {
        let start = from.map_or(self.range.start, |from| from.max(self.range.start));
        let latest = self.range.end.min(self.now);
        let end = until.map_or(latest, |until| until.min(latest));
        start..end.max(start)
    }

    /// Whether a reservation has been in force in the month, so that a fee is due even if nothing was used.
    pub fn has_reservation_fees(&self) -> bool {
        let has_run = |reservation: &Reservation| !self.elapsed(Some(reservation.from), reservation.until).is_empty();
        self.config.reservations.iter().any(has_run)
    }

    /// Whether any rate bills by this measure of time.
    pub fn bills_by(&self, measure: BillBy) -> bool {
        self.rates.iter().any(|rate| rate.bill_by == measure)
    }
}

/// Whether the rate is a *pool*, which recovers a monthly cost from its users in place of having a fixed price.
pub(crate) fn is_pool(rate: &Rate) -> bool {
    matches!(rate.price, RatePrice::Recover(_))
}

/// Returns the indices of the reservations that cover the cell's usage, or whose GPUs' idle or down time it is.
pub(crate) fn reservations_for<'a>(config: &'a Config, cell: &'a Cell) -> impl Iterator<Item = usize> + 'a {
    (0..config.reservations.len()).filter(move |&index| {
        let reservation = &config.reservations[index];
        let may_take_time = match &cell.tenant {
            Some(tenant) => config.tenants.is_under(tenant, &reservation.tenant, cell.period),
            None => cell.is_idle() || cell.is_down(),
        };
        may_take_time
            && cell.period.is_within(Some(reservation.from), reservation.until)
            && cell.gpu_kind().matches(&reservation.model, &reservation.cluster)
    })
}
