//! Measures the recent pace, and finds the day on which each grant will run out if that pace holds.
//!
//! The forecast draws each tenant's average day again and again, by the same rules as the real charges. A grant that
//! waits for an earlier one to end has no pace of its own, and still gets its day in this way.

use std::collections::BTreeMap;

use chrono::{Days, NaiveDate};
use gpuledger_model::tenant::TenantRules;
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{DAY_MS, Timestamp};

use super::days::DayCharge;
use super::draw::{Accounts, MEASURES};
use crate::exact::ratio;

/// The pace is the average of this many whole days, and of today so far.
pub const PACE_DAYS: u64 = 30;
/// The forecast looks this many days ahead, which is five years.
const HORIZON_DAYS: usize = 1_826;

/// The time over which a pace is measured.
pub(super) struct Window<'a> {
    zone: &'a Zone,
    pub first_day: NaiveDate,
    pub today: NaiveDate,
    end: Timestamp,
}

impl<'a> Window<'a> {
    /// `since` is when the ledger begins.
    pub fn new(zone: &'a Zone, since: Timestamp, end: Timestamp) -> Self {
        let today = zone.date_at(end);
        let first_day = (today - Days::new(PACE_DAYS)).max(zone.date_at(since));
        Window { zone, first_day, today, end }
    }

    /// Returns the length of the window's part from the day `from` on, unless that is less than a day.
    fn length_ms(&self, from: Option<NaiveDate>) -> Option<i128> {
        let first_day = from.map_or(self.first_day, |from| from.max(self.first_day));
        let length_ms = self.end - Timestamp::start_of_day(first_day, self.zone);
        (length_ms >= DAY_MS).then_some(length_ms.into())
    }

    /// Divides what was drawn in the window by its days, of which those before `from` do not count.
    pub fn per_day(&self, drawn: i128, from: Option<NaiveDate>) -> Option<i128> {
        Some(ratio(&[drawn.max(0), DAY_MS.into()], &[self.length_ms(from)?]))
    }
}

/// What one tenant has lately been charged in one measure.
struct Pace {
    /// The grants that it draws on.
    order: Vec<usize>,
    amount: i128,
    over_ms: i128,
}

/// Returns the accounts as they will be if each tenant keeps its pace, and its present ancestors.
pub(super) fn run_on<'a>(
    mut accounts: Accounts<'a>,
    days: &[DayCharge],
    window: &Window,
    rules: &TenantRules,
) -> Accounts<'a> {
    let mut paces = paces(&accounts, days, window, rules);
    let mut start_ms = 0;
    for day in window.today.iter_days().take(HORIZON_DAYS) {
        let can_run_out = |&position: &usize| {
            let account = &accounts.all()[position];
            account.ran_out_on.is_none() && account.grant.until.is_none_or(|until| day < until)
        };
        paces.retain(|pace| pace.order.iter().any(can_run_out));
        if paces.is_empty() {
            break;
        }

        let end_ms = i128::from(Timestamp::start_of_day(day + Days::new(1), window.zone) - window.end);
        for Pace { order, amount, over_ms } in &paces {
            // Rounding the running total loses nothing of a pace that is less than a minor unit a day.
            let on_this_day = amount * end_ms / over_ms - amount * start_ms / over_ms;
            accounts.take(&accounts.in_force(order, day), on_this_day, day);
        }
        start_ms = end_ms;
    }
    accounts
}

/// Measures each tenant's pace, from no earlier than the start of the oldest of its grants that are in force.
fn paces(accounts: &Accounts, days: &[DayCharge], window: &Window, rules: &TenantRules) -> Vec<Pace> {
    let mut by_tenant: BTreeMap<&str, Vec<&DayCharge>> = BTreeMap::new();
    for charge in days.iter().filter(|charge| charge.day >= window.first_day) {
        by_tenant.entry(charge.tenant()).or_default().push(charge);
    }

    let mut paces = Vec::new();
    for (tenant, charges) in by_tenant {
        for measure in MEASURES {
            let order = accounts.order(rules.lineage(tenant, window.end), measure);
            let in_force = accounts.in_force(&order, window.today);
            let Some(from) = in_force.iter().map(|&position| accounts.all()[position].grant.from).min() else {
                continue;
            };
            let counted = charges.iter().filter(|charge| from.is_none_or(|from| from <= charge.day));
            let amount: i128 = counted.map(|charge| charge.amount(measure)).sum();
            if let Some(over_ms) = window.length_ms(from)
                && amount > 0
            {
                paces.push(Pace { order, amount, over_ms });
            }
        }
    }
    paces
}
