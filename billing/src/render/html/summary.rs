//! The summary page, which comes before the tenants' own pages.

use gpuledger_model::text::printable;
use maud::{Markup, html};

use super::{charts, footer, header};
use crate::explanation::DayCost;
use crate::render::groups::{GroupRow, by_cost_centre, by_parent};
use crate::render::numbers::number;
use crate::render::{overview, words};
use crate::statement::{STATES, Statement};

/// Writes the summary. If the statement has been `narrowed` to a tenant, the figures of the whole fleet are left out.
pub(super) fn page(statement: &Statement, days: &[&DayCost], narrowed: Option<&str>) -> Markup {
    let places = words::hour_places(statement);
    let title = narrowed.unwrap_or("All tenants");
    html! {
        article {
            (header(statement, title, &[], statement.priced_total(), statement.unpriced_gpu_hours))
            h2 { "Tenants" }
            @if statement.tenants.is_empty() {
                p { "No tenant has usage in this month." }
            } @else {
                (tenants_table(statement, places))
            }
            (overview::html(statement, statement.overview.as_ref(), true))
            (charts::by_day(statement, days))
            (groups_table("Parent", &by_parent(statement), places))
            (groups_table("Cost centre", &by_cost_centre(&statement.cost_centres), places))
            @if narrowed.is_none() {
                @if !statement.operator.lines.is_empty() { (idle_table(statement, places)) }
                @if !statement.pools.is_empty() { (pools_table(statement)) }
                @if !statement.fleet.models.is_empty() { (balance_table(statement, places)) }
            }
            h2 { "How the figures were obtained" }
            @if !statement.coverage.basis.is_empty() { (charts::by_basis(&statement.coverage.basis, places)) }
            p { (words::coverage(statement)) }
            @if narrowed.is_none() {
                @if let Some(closed) = &statement.closed {
                    @for objection in &closed.overridden { small { "Overridden: " (printable(objection)) } }
                    @for gap in &closed.tolerated { small { "Tolerated: " (printable(gap)) } }
                }
            }
            (footer(statement))
        }
    }
}

fn tenants_table(statement: &Statement, places: u32) -> Markup {
    let largest_cost = statement.tenants.iter().filter_map(|tenant| tenant.cost).max().unwrap_or_default();
    html! {
        div.wide { table {
            thead { tr { th { "Tenant" } th style="width:35%" {} th.n { "GPU-hours" } th.n { "Cost" } } }
            tbody {
                @for (index, tenant) in statement.tenants.iter().enumerate() { tr {
                    td { a href={ "#tenant-" (index) } { (printable(&tenant.tenant)) } }
                    td { (charts::bar(tenant.cost, largest_cost)) }
                    td.n { (number(tenant.gpu_hours, places)) }
                    td.n { (words::total(tenant.cost)) }
                } }
                tr.sum {
                    td { "Total" }
                    td {}
                    td.n { (number(statement.gpu_hours, places)) }
                    td.n { (words::total(statement.priced_total())) }
                }
            }
        } }
    }
}

/// Writes the totals by parent or by cost centre, unless no tenant has one.
fn groups_table(heading: &str, groups: &[GroupRow], places: u32) -> Markup {
    if groups.iter().all(|group| group.name.is_none()) {
        return html! {};
    }
    html! {
        h2 { "By " (heading.to_lowercase()) }
        div.wide { table {
            thead { tr { th { (heading) } th.n { "Tenants" } th.n { "GPU-hours" } th.n { "Cost" } } }
            tbody { @for group in groups { tr {
                td {
                    (printable(group.name.map_or("(none)", String::as_str)))
                    @if let Some(within) = &group.within { span.soft { " · part of " (printable(within)) } }
                    @if let Some(family) = group.family {
                        small { "With itself and all its descendants: " (words::total(family.cost)) }
                    }
                }
                td.n { (group.members.tenants) }
                td.n { (number(group.members.gpu_hours, places)) }
                td.n { @if group.members.tenants > 0 { (words::total(group.members.cost)) } @else { "-" } }
            } } }
        } }
    }
}

fn idle_table(statement: &Statement, places: u32) -> Markup {
    html! {
        h2 { "Idle and stranded capacity" }
        div.wide { table {
            thead { tr {
                th { "Model" }
                th.n { "GPU-hours" }
                th.n { "Reserved" }
                th.n { "Spread over tenants" }
                th.n { "Operator's cost" }
            } }
            tbody { @for line in &statement.operator.lines { tr {
                td { (printable(&line.model)) }
                td.n { (number(line.gpu_hours, places)) }
                td.n { (number(line.reserved_gpu_hours, places)) }
                td.n { (words::money(line.spread)) }
                td.n { (words::total(line.cost)) }
            } } }
        } }
    }
}

fn pools_table(statement: &Statement) -> Markup {
    html! {
        h2 { "Cost recovery" }
        div.wide { table {
            thead { tr {
                th { "Pool" }
                th.n { "Cost" }
                th.n { "From reservations" }
                th.n { "Derived rate" }
                th.n { "Unrecovered" }
            } }
            tbody { @for pool in &statement.pools { tr {
                td { (printable(&pool.model)) }
                td.n { (words::money(pool.cost)) }
                td.n { (words::money(pool.from_reservations)) }
                td.n { (words::derived_price(pool)) }
                td.n { (words::money(pool.unrecovered)) }
            } } }
        } }
    }
}

fn balance_table(statement: &Statement, places: u32) -> Markup {
    html! {
        h2 { "Fleet balance, in GPU-hours" }
        div.wide { table {
            thead { tr {
                th { "Model" }
                @for state in STATES { th.n { (words::state_heading(state)) } }
                th.n { "Capacity" }
            } }
            tbody { @for model in &statement.fleet.models { tr {
                td { (printable(&model.model)) }
                @for hours in model.balance.gpu_hours() { td.n { (number(hours, places)) } }
                td.n { (number(model.balance.capacity_gpu_hours, places)) }
            } } }
        } }
    }
}
