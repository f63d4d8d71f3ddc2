//! How lines, rates and coverage are put to a reader, in a terminal and on a page alike.

use std::collections::BTreeMap;

use gpuledger_model::config::{BillBy, RateUnit};
use gpuledger_model::text::printable;
use gpuledger_model::usage::record::Basis;
use rust_decimal::{Decimal, RoundingStrategy};

use super::numbers::number;
use crate::explanation::Omitted;
use crate::{Cause, Correction, Kind, Line, Origin, Statement, Status, TenantTotal};

pub const WHAT_IF: &str = "WHAT-IF: this is no bill. A closed month was worked out again under other terms.";

/// The line under a title that marks a what-if, with its line end; nothing for any other status.
pub fn what_if_line(status: Status) -> String {
    if status == Status::WhatIf { format!("{WHAT_IF}\n") } else { String::new() }
}

pub fn money(cost: Decimal) -> String {
    number(cost, cost.scale())
}

pub fn total(cost: Option<Decimal>) -> String {
    cost.map_or_else(|| "unpriced".to_owned(), money)
}

pub fn cost(line: &Line) -> String {
    if line.cost.is_none() && !line.is_unpriced() { "unknown".to_owned() } else { total(line.cost) }
}

/// A first try lasts seconds, which two decimal places of an hour would show as nothing.
pub fn places(statement: &Statement) -> u32 {
    let shortest = statement.tenants.iter().map(|tenant| tenant.gpu_hours).filter(|hours| !hours.is_zero()).min();
    let shortest = shortest.or(Some(statement.fleet.all.capacity_gpu_hours).filter(|hours| !hours.is_zero()));
    if shortest.is_some_and(|hours| hours < Decimal::new(1, 1)) { 6 } else { 2 }
}

pub fn hours(line: &Line, places: u32) -> String {
    if line.kind == Kind::Usage { number(line.gpu_hours, places) } else { String::new() }
}

/// Its parent and its cost centre, as far as it has them.
pub fn about(tenant: &TenantTotal) -> impl Iterator<Item = String> {
    let parent = tenant.parent.iter().map(|own| format!("Part of {own}"));
    parent.chain(tenant.cost_centre.iter().map(|own| format!("Cost centre {own}")))
}

/// What the line is for.
pub fn subject(line: &Line) -> String {
    let gpu = printable(format!("{} {}", line.model, line.profile.as_deref().unwrap_or_default()).trim_end());
    match line.kind {
        Kind::Usage => gpu,
        Kind::Reservation if line.model == "*" => "Reservation of any GPU".to_owned(),
        Kind::Reservation => format!("Reservation of {gpu}"),
        Kind::Memory => format!("Memory on {gpu}"),
        Kind::Energy => format!("Energy on {gpu}"),
        Kind::Idle => format!("Share of idle {gpu}"),
        Kind::Credit if line.cost.is_some_and(|cost| cost.is_sign_positive()) => "Manual charge".to_owned(),
        Kind::Credit => "Credit".to_owned(),
    }
}

/// The price alone where it is simply for each of the line's GPU-hours, and otherwise what it is for.
pub fn rate(line: &Line, places: u32) -> String {
    let Some(rate) = &line.rate else { return "-".to_owned() };
    let unit = match (rate.unit, rate.origin, rate.bill_by) {
        (RateUnit::GibHour, ..) => "GiB-hours",
        (RateUnit::Kwh, ..) => "kWh",
        (RateUnit::InstanceHour, _, BillBy::Active) => "active instance-hours",
        (RateUnit::InstanceHour, ..) => "instance-hours",
        (_, Origin::Burst, _) => "burst hours",
        (.., BillBy::Active) => "active hours",
        (.., BillBy::Larger) => "held or active hours",
        _ => "hours",
    };
    let mut text = match rate.quantity {
        Some(quantity) if quantity.is_zero() && line.gpu_hours.is_zero() && rate.origin == Origin::Recovery => {
            format!("now {}", rate.price)
        }
        Some(quantity) if quantity == line.gpu_hours && unit == "hours" => rate.price.to_string(),
        Some(quantity) => format!("{} {unit} at {}", number(quantity, places), rate.price),
        None => format!("unknown {unit} at {}", rate.price),
    };
    if !rate.discount_percent.is_zero() {
        text += &format!(" less {}%", rate.discount_percent);
    }
    text
}

pub fn basis(hours: &BTreeMap<Basis, Decimal>) -> String {
    let (mut bases, all): (Vec<_>, Decimal) = (hours.iter().collect(), hours.values().map(Decimal::abs).sum());
    bases.sort_by_key(|(_, hours)| std::cmp::Reverse(hours.abs()));
    let share = |(basis, own): (_, &Decimal)| {
        let percent = (own.abs() * Decimal::ONE_HUNDRED).checked_div(all).unwrap_or_default().round();
        match <&str>::from(basis) {
            word if hours.len() == 1 => word.to_owned(),
            word if percent.is_zero() => format!("<1% {word}"),
            word => format!("{}% {word}", percent.min(99.into())),
        }
    };
    bases.into_iter().map(share).collect::<Vec<_>>().join(", ")
}

/// How the line's figures were obtained, and whatever else a reader needs to check it.
pub fn remarks(line: &Line, places: u32) -> String {
    let some =
        |hours: Decimal, what: &str| (!hours.is_zero()).then(|| format!("{} hours {what}", number(hours, places)));
    let rate = line.rate.as_ref();
    let by_activity = rate.is_some_and(|rate| rate.bill_by != BillBy::Held);
    let bases = |what: &str, bases: &[Basis]| {
        (!bases.is_empty()).then(|| format!("{what}{}", bases.iter().map(<&str>::from).collect::<Vec<_>>().join(", ")))
    };
    let remarks = [
        Some(basis(&line.basis)).filter(|own| !own.is_empty()),
        bases("", &line.energy_basis).filter(|_| line.kind == Kind::Energy),
        bases("activity ", &line.active_basis).filter(|_| by_activity),
        some(line.activity_unknown_gpu_hours, "of unknown activity billed as held").filter(|_| by_activity),
        some(line.reserved_gpu_hours, if line.kind == Kind::Reservation { "used" } else { "reserved" }),
        some(line.waived_gpu_hours, "waived while GPUs were down"),
        some(line.unknown_gpu_hours, "unknown and not charged"),
        rate.filter(|rate| rate.origin == Origin::Recovery).map(|_| "price derived from the pool's cost".to_owned()),
        rate.filter(|rate| rate.origin == Origin::LaterRate).map(|_| "at a rate added after the close".to_owned()),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

pub fn cause_alone(cause: Cause) -> &'static str {
    match cause {
        Cause::LateUsage => "late usage",
        Cause::WithdrawnUsage => "usage withdrawn",
        Cause::Repriced => "priced again",
        Cause::Reassignment => "reassigned",
        Cause::Credit => "by hand",
        Cause::Exchange => "change of currency",
    }
}

/// With the operator's reason, if there is one.
pub fn cause(correction: &Correction) -> String {
    let cause = cause_alone(correction.cause);
    correction.reason.as_ref().map_or(cause.to_owned(), |reason| format!("{cause}: {}", printable(reason)))
}

pub fn omitted(omitted: &Omitted) -> String {
    let cost = omitted.cost.map(|cost| format!(" and a cost of {}", money(cost)));
    format!("{} GPU-hours{}", number(omitted.gpu_hours, 6), cost.unwrap_or_default())
}

pub fn corrects(correction: &Correction) -> String {
    format!("{} {}", correction.corrects.month, correction.corrects.line.as_deref().unwrap_or_default())
        .trim_end()
        .to_owned()
}

/// A correction in a currency that has been given up says so.
pub fn corrected_cost(correction: &Correction, statement_currency: &str) -> String {
    match cost(&correction.line) {
        cost if correction.currency == statement_currency => cost,
        cost => format!("{cost} {} (not in the total)", correction.currency),
    }
}

pub fn coverage(statement: &Statement) -> String {
    match statement.coverage.share {
        None => "No GPU was metered in this month.".to_owned(),
        Some(share) => {
            let percent =
                (share * Decimal::ONE_HUNDRED).round_dp_with_strategy(2, RoundingStrategy::ToZero).normalize();
            format!("{percent}% of metered capacity was observed and accounted for.")
        }
    }
}
