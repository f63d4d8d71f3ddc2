//! Draws tenants' charges on their grants. A grant changes no price, and no statement depends on one.
//!
//! The statements are first divided into what each tenant was charged on each day (`days`). Those days are then
//! drawn on the grants in order (`draw`), and the same is done for the days to come, at the recent pace (`forecast`).
//! Money and GPU-hours are drawn apart from each other, so a charge can draw on one grant of each measure.

mod balance;
mod charges;
mod days;
mod draw;
mod findings;
mod forecast;

use chrono::NaiveDate;
use gpuledger_model::config::{Config, Grant, GrantMeasure};
use gpuledger_model::time::Timestamp;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::balance::{BalanceState, GrantBalance};
pub use self::charges::{DatedCharges, LineDay, line_days};
use self::draw::{Account, Accounts};
pub use self::findings::grant_findings;
pub use self::forecast::PACE_DAYS;
use self::forecast::Window;
use crate::exact::{gpu_hours, with_places};

/// The `unit` of a grant of GPU time.
pub const GPU_HOURS: &str = "GPU-hours";

/// Whether charges can draw on a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GrantState {
    /// Its period has not begun.
    Upcoming,
    /// It is in force, and is not known to be spent.
    Active,
    /// It is in force, and nothing is left.
    Spent,
    /// Its period is over, whether or not anything was left.
    Ended,
}

/// How a grant stands at one time. Its days are dates in the configured time zone, written as YYYY-MM-DD.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GrantStatus {
    pub name: String,
    pub tenant: String,
    /// The unit of `amount`, `used`, `remaining`, `overdrawn` and `per_day`: a currency's code, or `GPU-hours`.
    pub unit: String,
    /// The first day.
    pub from: Option<String>,
    /// The day after the last.
    pub until: Option<String>,
    pub state: GrantState,
    pub amount: Decimal,
    /// What was drawn, which is at most `amount`. It is null if there were charges, and the cost of none is known.
    pub used: Option<Decimal>,
    /// `amount` less `used`.
    pub remaining: Option<Decimal>,
    /// The charges for which no grant had anything left, while this one was the last to be drawn on.
    pub overdrawn: Decimal,
    /// The usage that is in none of the other figures, because it has no price.
    pub unpriced_gpu_hours: Decimal,
    /// The earlier currencies whose charges are in none of the figures, because they have no exchange rate.
    pub unconverted_currencies: Vec<String>,
    /// What was drawn and overdrawn on an average recent day. It is null on the first day, and unless the grant is in
    /// force.
    pub per_day: Option<Decimal>,
    /// The day on which it was spent.
    pub ran_out_on: Option<String>,
    /// The day on which it will be spent at the recent pace. It is null if it would last until its end.
    pub runs_out_on: Option<String>,
    /// Whether some of the charges come from the simulator.
    pub simulated: bool,
}

impl GrantStatus {
    pub fn is_in_force(&self) -> bool {
        matches!(self.state, GrantState::Active | GrantState::Spent)
    }

    /// Whether the figures leave out charges whose cost is unknown.
    pub fn is_incomplete(&self) -> bool {
        !self.unpriced_gpu_hours.is_zero() || !self.unconverted_currencies.is_empty()
    }
}

/// Returns the status of each of the configuration's grants, in its order.
///
/// `charges` must cover the grants' months, and have every correction of them. The days that began before `as_of` count
/// in full. `since` is when the ledger begins, and no pace is measured from an earlier day.
pub fn grant_statuses(
    config: &Config,
    charges: &[&DatedCharges],
    since: Timestamp,
    as_of: Timestamp,
) -> Vec<GrantStatus> {
    let zone = &config.timezone;
    let mut days = days::by_day(charges, config);
    let last_day = zone.date_at(as_of + -1);
    days.retain(|day| day.day <= last_day);

    let window = Window::new(zone, since, as_of);
    let mut accounts = Accounts::new(&config.grants);
    for day in &days {
        accounts.draw(day, window.first_day);
    }
    let forecast = forecast::run_on(accounts.clone(), &days, &window, &config.tenants);

    let simulated = charges.iter().any(|charges| charges.simulated);
    let with_forecast = accounts.all().iter().zip(forecast.all());
    with_forecast.map(|(account, later)| status(config, account, later.ran_out_on, &window, simulated)).collect()
}

fn status(
    config: &Config,
    account: &Account,
    spent_by: Option<NaiveDate>,
    window: &Window,
    simulated: bool,
) -> GrantStatus {
    let grant = account.grant;
    let in_unit = |figure: i128| match grant.measure {
        GrantMeasure::Money => config.currency.to_decimal(figure),
        GrantMeasure::GpuTime => gpu_hours(figure),
    };
    let unit = match grant.measure {
        GrantMeasure::Money => config.currency.code(),
        GrantMeasure::GpuTime => GPU_HOURS,
    };
    let written = |day: Option<NaiveDate>| day.map(|day| day.to_string());

    let amount = in_unit(grant.size);
    let used = account.is_known().then(|| in_unit(account.used));
    let has_pace = used.is_some() && grant.is_in_force(window.today);
    let per_day = window.per_day(account.recently_drawn, grant.from).filter(|_| has_pace);
    GrantStatus {
        name: grant.name.clone(),
        tenant: grant.tenant.clone(),
        unit: unit.to_owned(),
        from: written(grant.from),
        until: written(grant.until),
        state: state(grant, account, window.today),
        amount,
        used,
        remaining: used.map(|used| with_places(amount - used, amount.scale())),
        overdrawn: in_unit(account.overdrawn),
        unpriced_gpu_hours: gpu_hours(account.unpriced_part_ms),
        unconverted_currencies: account.unconverted.iter().map(|&code| code.to_owned()).collect(),
        per_day: per_day.map(in_unit),
        ran_out_on: written(account.ran_out_on),
        runs_out_on: written(spent_by.filter(|_| account.ran_out_on.is_none())),
        simulated,
    }
}

fn state(grant: &Grant, account: &Account, today: NaiveDate) -> GrantState {
    if grant.from.is_some_and(|from| today < from) {
        GrantState::Upcoming
    } else if !grant.is_in_force(today) {
        GrantState::Ended
    } else if account.ran_out_on.is_some() {
        GrantState::Spent
    } else {
        GrantState::Active
    }
}
