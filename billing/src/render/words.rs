//! The wording of lines, rates and coverage, which the terminal, the HTML statement and the web page share.

use std::collections::BTreeMap;

use gpuledger_model::config::{BillBy, RateUnit};
use gpuledger_model::text::printable;
use gpuledger_model::usage::record::Basis;
use rust_decimal::{Decimal, RoundingStrategy};

use super::numbers::number;
use crate::explanation::Omitted;
use crate::statement::{Cause, Correction, Kind, Line, Origin, Pool, Statement, Status, TenantTotal};

/// The warning that every form of a what-if statement starts with.
pub const WHAT_IF: &str = "WHAT-IF: this is not a bill. A closed month was priced again under other terms.";

/// Returns the warning with a line end for a what-if statement, and an empty text for any other.
pub fn what_if_line(status: Status) -> String {
    if status == Status::WhatIf { format!("{WHAT_IF}\n") } else { String::new() }
}

/// Writes a sum of money with the decimal places that it has.
pub fn money(cost: Decimal) -> String {
    number(cost, cost.scale())
}

/// Writes a sum of money, or "unpriced" if there is none.
pub fn total(cost: Option<Decimal>) -> String {
    cost.map_or_else(|| "unpriced".to_owned(), money)
}

/// Writes the cost of a line. A line of memory or energy that has none is "unknown", since it does have a price.
pub fn cost(line: &Line) -> String {
    if line.cost.is_none() && !line.is_unpriced() { "unknown".to_owned() } else { total(line.cost) }
}

/// Returns how many decimal places the statement's hours are shown with.
///
/// It is usually two. A first trial of the product lasts only seconds, which two places would show as zero.
pub fn hour_places(statement: &Statement) -> u32 {
    let tenant_hours = statement.tenants.iter().map(|tenant| tenant.gpu_hours);
    let smallest = tenant_hours.filter(|hours| !hours.is_zero()).min();
    let smallest = smallest.unwrap_or(statement.fleet.all.capacity_gpu_hours);
    let a_tenth = Decimal::new(1, 1);
    if !smallest.is_zero() && smallest < a_tenth { 6 } else { 2 }
}

/// Writes the GPU-hours of a usage line. Other lines have none.
pub fn hours(line: &Line, places: u32) -> String {
    if line.kind == Kind::Usage { number(line.gpu_hours, places) } else { String::new() }
}

/// Describes the tenant's parent and its cost centre, as far as it has them.
pub fn affiliations(tenant: &TenantTotal) -> impl Iterator<Item = String> {
    let parent = tenant.parent.as_ref().map(|parent| format!("Part of {parent}"));
    let cost_centre = tenant.cost_centre.as_ref().map(|centre| format!("Cost centre {centre}"));
    [parent, cost_centre].into_iter().flatten()
}

/// Returns the heading of a state's column in the fleet's balance.
pub(super) fn state_heading(state: &str) -> String {
    state[..1].to_uppercase() + &state[1..]
}

/// Writes the price that a pool's cost comes to, or a dash if nobody used the pool.
pub(super) fn derived_price(pool: &Pool) -> String {
    pool.per_gpu_hour.map_or("-".to_owned(), |price| price.to_string())
}

/// Says what the line is for.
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
        Kind::CostMove if line.cost.is_some_and(|cost| cost.is_sign_positive()) => "Cost moved in".to_owned(),
        Kind::CostMove => "Cost moved out".to_owned(),
    }
}

/// Writes the price of a line. It adds the billed quantity, unless that is simply the line's GPU-hours.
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
        // This is a correction of a pool's line, in which only the derived price has changed.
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

/// Says how some hours were obtained, such as "80% measured, 20% sampled", with the largest share first.
pub fn basis(hours_by_basis: &BTreeMap<Basis, Decimal>) -> String {
    let total: Decimal = hours_by_basis.values().map(Decimal::abs).sum();
    let mut largest_first: Vec<(&Basis, &Decimal)> = hours_by_basis.iter().collect();
    largest_first.sort_by_key(|(_, hours)| std::cmp::Reverse(hours.abs()));

    let mut shares = Vec::new();
    for (basis, hours) in largest_first {
        let name = <&str>::from(basis);
        let percent = (hours.abs() * Decimal::ONE_HUNDRED).checked_div(total).unwrap_or_default().round();
        shares.push(if hours_by_basis.len() == 1 {
            name.to_owned()
        } else if percent.is_zero() {
            format!("<1% {name}")
        } else {
            format!("{}% {name}", percent.min(99.into()))
        });
    }
    shares.join(", ")
}

/// Lists the names of some bases.
pub(super) fn basis_names(bases: &[Basis], separator: &str) -> String {
    bases.iter().map(<&str>::from).collect::<Vec<_>>().join(separator)
}

/// Says how the line's figures were obtained, and whatever else a reader needs to check it.
pub fn remarks(line: &Line, places: u32) -> String {
    let is_billed_by_activity = line.rate.as_ref().is_some_and(|rate| rate.bill_by != BillBy::Held);
    let hours_remark = |hours: Decimal, what: &str| format!("{} hours {what}", number(hours, places));

    let mut remarks = Vec::new();
    if !line.basis.is_empty() {
        remarks.push(basis(&line.basis));
    }
    if line.kind == Kind::Energy && !line.energy_basis.is_empty() {
        remarks.push(basis_names(&line.energy_basis, ", "));
    }
    if is_billed_by_activity && !line.active_basis.is_empty() {
        remarks.push(format!("activity {}", basis_names(&line.active_basis, ", ")));
    }
    if is_billed_by_activity && !line.activity_unknown_gpu_hours.is_zero() {
        remarks.push(hours_remark(line.activity_unknown_gpu_hours, "of unknown activity billed as held"));
    }
    for (hours, what) in [
        (line.reserved_gpu_hours, if line.kind == Kind::Reservation { "used" } else { "reserved" }),
        (line.waived_gpu_hours, "waived while GPUs were down"),
        (line.unknown_gpu_hours, "unknown and not charged"),
    ] {
        if !hours.is_zero() {
            remarks.push(hours_remark(hours, what));
        }
    }
    match line.rate.as_ref().map(|rate| rate.origin) {
        Some(Origin::Recovery) => remarks.push("price derived from the pool's cost".to_owned()),
        Some(Origin::LaterRate) => remarks.push("at a rate added after the close".to_owned()),
        _ => {}
    }
    remarks.join("; ")
}

/// Names the cause of a correction.
pub fn cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::LateUsage => "late usage",
        Cause::WithdrawnUsage => "usage withdrawn",
        Cause::Repriced => "priced again",
        Cause::Reassignment => "reassigned",
        Cause::Credit => "by hand",
        Cause::Exchange => "change of currency",
        Cause::CostMove => "change of cost centre",
    }
}

/// Names the cause of a correction, with the operator's reason if there is one.
pub fn cause(correction: &Correction) -> String {
    let cause = cause_name(correction.cause);
    correction.reason.as_ref().map_or(cause.to_owned(), |reason| format!("{cause}: {}", printable(reason)))
}

/// Writes the total of the holdings that an explanation leaves out.
pub fn omitted(omitted: &Omitted) -> String {
    let cost = omitted.cost.map(|cost| format!(" and a cost of {}", money(cost)));
    format!("{} GPU-hours{}", number(omitted.gpu_hours, 6), cost.unwrap_or_default())
}

/// Names the month that a correction is for, and the line if it has one.
pub fn corrects(correction: &Correction) -> String {
    let month = correction.corrects.month;
    match &correction.corrects.line {
        Some(line) => format!("{month} {line}"),
        None => month.to_string(),
    }
}

/// Writes the cost of a correction. One in an earlier currency says that it is not in the total.
pub fn corrected_cost(correction: &Correction, statement_currency: &str) -> String {
    let cost = cost(&correction.line);
    if correction.currency == statement_currency {
        cost
    } else {
        format!("{cost} {} (not in the total)", correction.currency)
    }
}

/// Says in a sentence how much of the capacity the statement accounts for.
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
