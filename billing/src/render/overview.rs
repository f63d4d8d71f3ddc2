//! Writes a statement's overviews: as text for a terminal or a mail, as lines for a chat, and as HTML.

use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use maud::{Markup, html};
use rust_decimal::Decimal;

use super::numbers::number;
use super::words;
use crate::statement::{BudgetUse, GrantUse, LastMonth, Overview, Statement, Status};

/// A row of a list of top users or top jobs.
struct TopRow {
    name: String,
    gpu_hours: Decimal,
    cost: Option<Decimal>,
}

/// Writes a cost with the GPU-hours that it is for.
pub fn cost_and_hours(cost: Option<Decimal>, currency: &str, gpu_hours: Decimal, places: u32) -> String {
    let hours = number(gpu_hours, places);
    match cost {
        Some(cost) => format!("{} {currency} for {hours} GPU-hours", words::money(cost)),
        None => format!("{hours} GPU-hours without a price"),
    }
}

fn last_month_words(last_month: Option<&LastMonth>, places: u32) -> String {
    let Some(LastMonth { status, currency, gpu_hours, cost, .. }) = last_month else { return "unknown".to_owned() };
    let open = if *status == Status::Open { " (not closed)" } else { "" };
    format!("{}{open}", cost_and_hours(*cost, currency, *gpu_hours, places))
}

fn budget_words(BudgetUse { amount, used, remaining }: &BudgetUse, currency: &str) -> String {
    let amount = words::money(*amount);
    let Some((used, remaining)) = used.zip(*remaining) else { return format!("{amount} {currency}, use unknown") };
    let side = if remaining < Decimal::ZERO { "over" } else { "left" };
    format!("{} of {amount} {currency} used, {} {side}", words::money(used), words::money(remaining.abs()))
}

fn grant_words(grant: &GrantUse, currency: &str) -> String {
    let figure = |value: Decimal| if grant.unit == currency { words::money(value) } else { number(value, 2) };
    let amount = format!("{} {}", figure(grant.amount), grant.unit);
    let Some((used, remaining)) = grant.used.zip(grant.remaining) else { return format!("{amount}, use unknown") };
    let mut text = format!("{} of {amount} used, {} left", figure(used), figure(remaining));
    if grant.incomplete {
        text += ", without charges of unknown cost";
    }
    match (&grant.ran_out_on, &grant.runs_out_on, &grant.until) {
        (Some(day), ..) => format!("{text}; it ran out on {day}"),
        (_, Some(day), _) => format!("{text}; at this pace it runs out on {day}"),
        (.., Some(day)) => format!("{text}; it lasts until {day}"),
        _ => text,
    }
}

/// Returns a label and a text for last month, the budget and each grant.
fn facts(statement: &Statement, overview: &Overview, places: u32) -> Vec<(String, String)> {
    let currency = &statement.currency;
    let mut facts = vec![("Last month".to_owned(), last_month_words(overview.last_month.as_ref(), places))];
    facts.extend(overview.budget.iter().map(|budget| ("Budget".to_owned(), budget_words(budget, currency))));
    for grant in overview.grants.iter().flatten() {
        facts.push((format!("Grant {}", printable(&grant.name)), grant_words(grant, currency)));
    }
    facts
}

/// Returns the heading and the rows of each top list that has any. A department's jobs are named with their tenants.
fn top_lists(overview: &Overview, with_tenants: bool) -> Vec<(&'static str, Vec<TopRow>)> {
    let users = overview.top_users.iter().flatten();
    let users = users.map(|user| TopRow { name: printable(&user.user), gpu_hours: user.gpu_hours, cost: user.cost });
    let jobs = overview.top_jobs.iter().flatten().map(|job| {
        let user = job.user.as_deref().filter(|user| *user != job.workload);
        let whose: Vec<&str> = with_tenants.then_some(job.tenant.as_str()).into_iter().chain(user).collect();
        let whose = if whose.is_empty() { String::new() } else { format!(" ({})", whose.join(", ")) };
        TopRow { name: printable(&format!("{}{whose}", job.workload)), gpu_hours: job.gpu_hours, cost: job.cost }
    });
    let lists: [(&str, Vec<TopRow>); 2] = [("Top users", users.collect()), ("Top jobs", jobs.collect())];
    lists.into_iter().filter(|(_, rows)| !rows.is_empty()).collect()
}

/// Whether the statement is the whole fleet's or a department's, and not that of a single tenant.
fn has_parts(statement: &Statement) -> bool {
    !matches!(&statement.tenants[..], [only] if only.overview == statement.overview)
}

/// Writes the statement's own overview, and then a table of its tenants' if they differ from that.
pub(super) fn text(statement: &Statement) -> String {
    let places = words::hour_places(statement);
    let mut text = String::new();
    if let Some(overview) = &statement.overview {
        text += "\n";
        for (label, fact) in facts(statement, overview, places) {
            text += &format!("{label}: {fact}\n");
        }
        for (heading, rows) in top_lists(overview, statement.tenants.len() > 1) {
            let cells = |row: TopRow| vec![row.name, number(row.gpu_hours, places), words::total(row.cost)];
            let header = [heading, "GPU-hours", "Cost"].map(str::to_owned).into();
            text += &format!("\n{}\n", layout(header, rows.into_iter().map(cells).collect(), 1..3));
        }
    }

    let mut rows = Vec::new();
    for total in &statement.tenants {
        let Some(overview) = &total.overview else { continue };
        let mut name = printable(&total.tenant);
        let known_facts = facts(statement, overview, places).into_iter().skip(overview.last_month.is_none().into());
        rows.extend(known_facts.map(|(label, fact)| vec![std::mem::take(&mut name), label, fact]));
    }
    if has_parts(statement) && !rows.is_empty() {
        let header = ["Tenant", "Compared with", "Figures"].map(str::to_owned).into();
        text += &format!("\n{}\n", layout(header, rows, []));
    }
    text
}

/// Writes the statement's own overview without columns, which a chat would not keep.
pub fn chat_lines(statement: &Statement) -> Vec<String> {
    let Some(overview) = &statement.overview else { return Vec::new() };
    let places = words::hour_places(statement);
    let mut lines: Vec<String> =
        facts(statement, overview, places).into_iter().map(|(label, fact)| format!("{label}: {fact}")).collect();
    for (heading, rows) in top_lists(overview, statement.tenants.len() > 1) {
        lines.push(format!("{heading}:"));
        for TopRow { name, gpu_hours, cost } in rows {
            lines.push(format!("  {name}: {}", cost_and_hours(cost, &statement.currency, gpu_hours, places)));
        }
    }
    lines
}

/// Writes the sections of one overview. With `with_tenants`, each job is named with its tenant.
pub fn html(statement: &Statement, overview: Option<&Overview>, with_tenants: bool) -> Markup {
    let Some(overview) = overview else { return html! {} };
    let places = words::hour_places(statement);
    html! {
        h2 { "Overview" }
        @for (label, fact) in facts(statement, overview, places) { p { b { (label) ":" } " " (fact) } }
        div.pair { @for (heading, rows) in top_lists(overview, with_tenants) {
            div.wide { table {
                thead { tr { th { (heading) } th.n { "GPU-hours" } th.n { "Cost" } } }
                tbody { @for row in rows { tr {
                    td { (row.name) } td.n { (number(row.gpu_hours, places)) } td.n { (words::total(row.cost)) }
                } } }
            } }
        } }
    }
}
