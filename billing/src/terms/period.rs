//! Cuts a month into periods in which no rate, reservation, tenant rule or dated term starts or ends.

use std::collections::BTreeSet;
use std::ops::Range;

use chrono::NaiveDate;
use gpuledger_model::config::BillBy;
use gpuledger_model::time::{DAY_MS, Timestamp};

use super::Terms;

/// A month can touch more than 31 days if the time zone was changed after one of its neighbours closed.
const MAX_DAYS_IN_MONTH: usize = 34;

/// A part of a month in which the terms do not change.
pub struct Period {
    pub range: Range<Timestamp>,
    /// The whole UTC days in the period, which can be read from the daily rollup. There may be none.
    pub whole_days: Range<Timestamp>,
    /// The last time that the tenant rules changed, or the month's start. Periods that share it share their payers.
    pub rules_from: Timestamp,
    /// The date on which the period starts, in the configured time zone.
    pub day: NaiveDate,
}

impl Terms<'_> {
    /// Returns the month's periods in order. `by_day` also cuts at every local midnight, which never changes a line.
    pub fn periods(&self, by_day: bool) -> Vec<Period> {
        let mut rule_changes: BTreeSet<Timestamp> =
            self.config.tenants.changes().filter(|time| self.range.contains(time)).collect();
        rule_changes.insert(self.range.start);

        let mut cuts = self.price_changes();
        cuts.extend(&rule_changes);
        cuts.extend(self.payer_changes());
        // Burst time is worked out for each period, so a month with reservations must always be cut in the same way.
        if by_day || self.has_reservation_fees() {
            cuts.extend(self.midnights());
        }
        cuts.retain(|time| self.range.contains(time));
        cuts.insert(self.range.end);

        // The larger of held and active time is taken in each quarter of an hour, which the daily rollup cannot do.
        let needs_quarters = self.bills_by(BillBy::Larger);
        let mut periods = Vec::new();
        for (&start, &end) in cuts.iter().zip(cuts.iter().skip(1)) {
            let first_day = if needs_quarters { end } else { start.ceil(DAY_MS).min(end) };
            periods.push(Period {
                range: start..end,
                whole_days: first_day..end.floor(DAY_MS).max(first_day),
                rules_from: rule_changes.range(..=start).next_back().copied().unwrap_or(start),
                day: self.config.timezone.date_at(start),
            });
        }
        periods
    }

    /// Returns every time at which a rate, a reservation or a discount starts or ends.
    fn price_changes(&self) -> BTreeSet<Timestamp> {
        let rates = self.rates.iter().flat_map(|rate| [rate.from, rate.until]);
        let reservations =
            self.config.reservations.iter().flat_map(|reservation| [Some(reservation.from), reservation.until]);
        rates.chain(reservations).flatten().chain(self.config.tenants.discount_changes()).collect()
    }

    fn midnights(&self) -> impl Iterator<Item = Timestamp> {
        let zone = &self.config.timezone;
        let days = zone.date_at(self.range.start).iter_days().take(MAX_DAYS_IN_MONTH);
        days.map(move |day| Timestamp::start_of_day(day, zone))
    }
}
