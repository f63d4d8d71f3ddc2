//! What a month is billed under, and the periods in which none of that changes.

use std::collections::BTreeSet;
use std::ops::Range;

use chrono::NaiveDate;
use gpuledger_model::config::{BillBy, Config, Glob, Rate, RatePrice, Reservation};
use gpuledger_model::tenant::Priority;
use gpuledger_model::time::{DAY_MS, Month, Timestamp};
use gpuledger_model::usage::record::Sharing;

use super::Cell;

pub struct Terms<'a> {
    pub month: Month,
    pub range: Range<Timestamp>,
    pub config: &'a Config,
    /// Fees run up to here.
    pub now: Timestamp,
    rates: Vec<&'a Rate>,
}

pub struct Period {
    pub all: Range<Timestamp>,
    /// The UTC days within it that the daily rollup can answer for, which may be none.
    pub whole_days: Range<Timestamp>,
    /// Tenant rules are as they were then.
    pub rules_from: Timestamp,
    pub day: NaiveDate,
}

/// A kind of GPU, as far as a `model` and a `cluster` can tell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gpu<'a> {
    pub model: &'a str,
    pub cluster: &'a str,
    pub slurm_type: bool,
}

impl<'a> Gpu<'a> {
    pub fn of(cell: &'a Cell) -> Self {
        Gpu { model: &cell.model, cluster: &cell.cluster, slurm_type: cell.slurm_type }
    }

    pub fn fits(self, model: &Option<Glob>, cluster: &Option<Glob>) -> bool {
        let as_slurm = |glob: &Glob| {
            glob.matches_in_any_case(self.model) || glob.matches_in_any_case(&self.model.replace('_', " "))
        };
        model.as_ref().is_none_or(|glob| glob.matches(self.model) || (self.slurm_type && as_slurm(glob)))
            && cluster.as_ref().is_none_or(|glob| glob.matches(self.cluster))
    }
}

impl<'a> Terms<'a> {
    pub fn new(month: Month, range: Range<Timestamp>, config: &'a Config, now: Timestamp) -> Self {
        Terms { month, range, config, now, rates: config.rates.iter().collect() }
    }

    /// Lets a later configuration's prices apply to what a closed month has none for.
    pub fn fall_back_on(&mut self, later: &'a Config) {
        let usable = |rate: &&Rate| later.currency == self.config.currency && matches!(rate.price, RatePrice::Fixed(_));
        self.rates.extend(later.rates.iter().filter(usable));
    }

    pub(super) fn rates(&self) -> &[&'a Rate] {
        &self.rates
    }

    /// The first that matches and is in force. Idle capacity is priced as if a normal tenant had it alone.
    pub(super) fn rate_for(&self, cell: &Cell) -> Option<usize> {
        let alone = if cell.profile.is_empty() { Sharing::Exclusive } else { Sharing::Mig };
        let sharing = cell.sharing.or(cell.is_idle().then_some(alone));
        let priority = cell.tenant.as_ref().map_or(Priority::Normal, |name| self.config.tenants.priority(name));
        self.rates.iter().position(|rate| {
            let suits = rate.suits(priority, sharing, &cell.profile);
            // A pool pays for its GPUs' idle time, whichever of their usage it is for.
            (suits || (cell.is_idle() && matches!(rate.price, RatePrice::Recover(_))))
                && cell.period.is_within(rate.from, rate.until)
                && Gpu::of(cell).fits(&rate.model, &rate.cluster)
        })
    }

    /// Whether the cell is usage that the reservation covers, or idle or down time of its GPUs.
    pub(super) fn concerns(&self, reservation: &Reservation, cell: &Cell) -> bool {
        let holder = match &cell.tenant {
            Some(name) => self.config.tenants.is_under(name, &reservation.tenant),
            None => cell.is_idle() || cell.is_down(),
        };
        holder
            && cell.period.is_within(Some(reservation.from), reservation.until)
            && Gpu::of(cell).fits(&reservation.model, &reservation.cluster)
    }

    pub fn any_reservation_concerns(&self, cell: &Cell) -> bool {
        self.config.reservations.iter().any(|own| self.concerns(own, cell))
    }

    /// As much of `during` as lies in the month and has passed. It may be empty.
    pub(super) fn elapsed(&self, during: [Option<Timestamp>; 2]) -> Range<Timestamp> {
        let start = during[0].map_or(self.range.start, |from| from.max(self.range.start));
        let end = during[1].into_iter().fold(self.range.end.min(self.now), Ord::min);
        start..end.max(start)
    }

    /// Whether anything is charged even if nothing is used.
    pub fn has_fees(&self) -> bool {
        self.config.reservations.iter().any(|own| !self.elapsed([Some(own.from), own.until]).is_empty())
    }

    pub fn bills_by(&self, way: BillBy) -> bool {
        self.rates.iter().any(|rate| rate.bill_by == way)
    }

    /// `by_day` also cuts at every midnight. It never changes a line.
    pub fn periods(&self, by_day: bool) -> Vec<Period> {
        let (month, config) = (&self.range, self.config);
        let inside = |cut: &Timestamp| month.contains(cut);
        let rules: BTreeSet<Timestamp> = config.tenants.changes().filter(inside).chain([month.start]).collect();
        let rates = self.rates.iter().flat_map(|rate| [rate.from, rate.until]);
        let reservations = config.reservations.iter().flat_map(|own| [Some(own.from), own.until]);
        let mut cuts: BTreeSet<Timestamp> = rates.chain(reservations).flatten().filter(inside).collect();
        cuts.extend(rules.iter().chain([&month.end]));
        // Burst time is worked out for each period, so with reservations those are always the same.
        if by_day || self.has_fees() {
            let days = config.timezone.date_at(month.start).iter_days().take(34);
            cuts.extend(days.map(|day| Timestamp::start_of_day(day, &config.timezone)).filter(inside));
        }
        let by_quarter = self.bills_by(BillBy::Larger);
        let period = |(&start, &end): (&Timestamp, &Timestamp)| {
            let first_day = if by_quarter { end } else { start.ceil(DAY_MS).min(end) };
            Period {
                all: start..end,
                whole_days: first_day..end.floor(DAY_MS).max(first_day),
                rules_from: rules.range(..=start).next_back().copied().unwrap_or(start),
                day: config.timezone.date_at(start),
            }
        };
        cuts.iter().zip(cuts.iter().skip(1)).map(period).collect()
    }
}
