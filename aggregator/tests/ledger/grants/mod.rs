//! Grants: what is drawn on them, their forecast, their findings, and how they are shown.
//!
//! A GPU-hour costs 1 in most of these tests, so one GPU costs 24 a day.

mod changes;
mod drawing;
mod outputs;
mod thresholds;

use gpuledger::ledger::{CreditCommand, Ledger};
use gpuledger_billing::GrantStatus;
use gpuledger_model::config::Config;
use gpuledger_model::usage::span::Span;
use rust_decimal::Decimal;

use crate::support::*;

/// Returns a span in which the user `name` has a GPU of its own for whole days in UTC.
pub fn days(name: &str, first_day: &str, count: i64) -> Span {
    exclusive(&format!("H100#{name}"), name, &format!("{first_day} 00:00"), count * 24 * 60)
}

/// Returns a `[[grant]]` table. `keys` are separated by commas.
pub fn grant(name: &str, tenant: &str, keys: &str) -> String {
    format!("[[grant]]\nname = {name:?}\ntenant = '{tenant}'\n{}\n", keys.replace(", ", "\n"))
}

/// Returns the configuration of the teams `a` and `b` in the department `lab`.
pub fn lab() -> String {
    [LENIENT, &flat_rate("1"), &tenant("a", "parent = 'lab'"), &tenant("b", "parent = 'lab'")].concat()
}

fn statuses(ledger: &Ledger, config: &str, day: &str) -> Vec<GrantStatus> {
    let now = at(&format!("{day} 00:00"));
    ledger.grant_statuses(&Config::parse(config).unwrap(), now, now).unwrap()
}

/// Returns each grant as "name used remaining overdrawn", followed by the day on which it ran out.
fn balances(ledger: &Ledger, config: &str, day: &str) -> Vec<String> {
    let figure = |value: Option<Decimal>| value.map_or("unknown".to_owned(), |value| value.normalize().to_string());
    let shown = |status: GrantStatus| {
        let figures = [status.used, status.remaining, Some(status.overdrawn)].map(figure).join(" ");
        format!("{} {figures} {}", status.name, status.ran_out_on.unwrap_or_default()).trim_end().to_owned()
    };
    statuses(ledger, config, day).into_iter().map(shown).collect()
}

fn credit(ledger: &Ledger, config: &str, month: &str, tenant: &str, amount: &str) {
    let command = CreditCommand {
        month: month.parse().unwrap(),
        tenant: tenant.to_owned(),
        line: None,
        amount: amount.to_owned(),
        reason: "an outage".to_owned(),
    };
    ledger.credit(&command, &Config::parse(config).unwrap(), LATER).unwrap();
}
