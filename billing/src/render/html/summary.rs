//! The sheet in front of several tenants' own.

use gpuledger_model::text::printable;
use maud::{Markup, html};

use super::{charts, foot, head};
use crate::explanation::DayCost;
use crate::render::groups::{GroupRow, by_cost_centre, by_parent};
use crate::render::numbers::number;
use crate::render::words;
use crate::{STATES, Statement};

pub fn sheet(statement: &Statement, days: &[&DayCost], narrowed: Option<&str>) -> Markup {
    let places = words::places(statement);
    let most = statement.tenants.iter().filter_map(|own| own.cost).max().unwrap_or_default();
    let total = statement.priced_total();
    html! {
        article {
            (head(statement, narrowed.unwrap_or("All tenants"), &[], total, statement.unpriced_gpu_hours))
            h2 { "Tenants" }
            @if statement.tenants.is_empty() { p { "No tenant has usage in this month." } } @else {
                div.wide { table {
                    thead { tr { th { "Tenant" } th style="width:35%" {} th.n { "GPU-hours" } th.n { "Cost" } } }
                    tbody {
                        @for (index, own) in statement.tenants.iter().enumerate() { tr {
                            td { a href={ "#tenant-" (index) } { (printable(&own.tenant)) } }
                            td { (charts::bar(own.cost, most)) }
                            td.n { (number(own.gpu_hours, places)) }
                            td.n { (words::total(own.cost)) }
                        } }
                        tr.sum { td { "Total" } td {} td.n { (number(statement.gpu_hours, places)) } td.n { (words::total(total)) } }
                    }
                } }
            }
            (charts::by_day(statement, days))
            (groups("Parent", &by_parent(&statement.tenants, &statement.parents), places))
            (groups("Cost centre", &by_cost_centre(&statement.cost_centres), places))
            @if narrowed.is_none() { (whole_fleet(statement, places)) }
            h2 { "What the figures rest on" }
            @if !statement.coverage.basis.is_empty() { (charts::by_basis(&statement.coverage.basis, places)) }
            p { (words::coverage(statement)) }
            @if let Some(closed) = statement.closed.as_ref().filter(|_| narrowed.is_none()) {
                @for own in &closed.overridden { small { "Overridden: " (printable(own)) } }
                @for own in &closed.tolerated { small { "Tolerated: " (printable(own)) } }
            }
            (foot(statement))
        }
    }
}

fn groups(what: &str, groups: &[GroupRow], places: u32) -> Markup {
    html! {
        @if groups.iter().any(|group| group.name.is_some()) {
            h2 { "By " (what.to_lowercase()) }
            div.wide { table {
                thead { tr { th { (what) } th.n { "Tenants" } th.n { "GPU-hours" } th.n { "Cost" } } }
                tbody { @for group in groups { tr {
                    td {
                        (printable(group.name.map_or("(none)", String::as_str)))
                        @if let Some(within) = &group.within { span.soft { " · part of " (printable(within)) } }
                        @if let Some(family) = group.family { small { "With itself and all its descendants: " (words::total(family.cost)) } }
                    }
                    td.n { (group.members.tenants) } td.n { (number(group.members.gpu_hours, places)) }
                    td.n { @if group.members.tenants > 0 { (words::total(group.members.cost)) } @else { "-" } }
                } } }
            } }
        }
    }
}

fn whole_fleet(statement: &Statement, places: u32) -> Markup {
    html! {
        @if !statement.operator.lines.is_empty() {
            h2 { "Idle and stranded capacity" }
            div.wide { table {
                thead { tr { th { "Model" } th.n { "GPU-hours" } th.n { "Reserved" } th.n { "Spread over tenants" } th.n { "The operator's" } } }
                tbody { @for own in &statement.operator.lines { tr {
                    td { (printable(&own.model)) } td.n { (number(own.gpu_hours, places)) } td.n { (number(own.reserved_gpu_hours, places)) }
                    td.n { (words::money(own.spread)) } td.n { (words::total(own.cost)) }
                } } }
            } }
        }
        @if !statement.pools.is_empty() {
            h2 { "Cost recovery" }
            div.wide { table {
                thead { tr { th { "Pool" } th.n { "Cost" } th.n { "From reservations" } th.n { "Derived rate" } th.n { "Unrecovered" } } }
                tbody { @for own in &statement.pools { tr {
                    td { (printable(&own.model)) } td.n { (words::money(own.cost)) } td.n { (words::money(own.from_reservations)) }
                    td.n { (own.per_gpu_hour.map_or("-".to_owned(), |price| price.to_string())) } td.n { (words::money(own.unrecovered)) }
                } } }
            } }
        }
        @if !statement.fleet.models.is_empty() {
            h2 { "Fleet balance, in GPU-hours" }
            div.wide { table {
                thead { tr { th { "Model" } @for state in STATES { th.n { (state[..1].to_uppercase()) (state[1..]) } } th.n { "Capacity" } } }
                tbody { @for own in &statement.fleet.models { tr {
                    td { (printable(&own.model)) }
                    @for hours in own.balance.gpu_hours() { td.n { (number(hours, places)) } }
                    td.n { (number(own.balance.capacity_gpu_hours, places)) }
                } } }
            } }
        }
    }
}
