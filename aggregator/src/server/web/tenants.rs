//! The list of a month's tenants.

use std::cmp::Reverse;

use gpuledger_billing::render::html::charts;
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_billing::{Statement, TenantTotal};
use gpuledger_model::text::printable;
use maud::{Markup, html};

use super::page::Page;
use super::parts::empty;
use crate::server::api::call::Call;
use crate::server::api::money::own_statement;
use crate::server::api::route::Reply;

/// With `in_full` its heads sort it, and it says more of each tenant.
pub(super) fn table(page: &Page, statement: &Statement, tenants: &[&TenantTotal], in_full: bool) -> Markup {
    let places = words::places(statement);
    let most = statement.tenants.iter().filter_map(|own| own.cost).max().unwrap_or_default();
    let head = |name: &str, sort: &str| match in_full && page.given("sort") != sort {
        true => html! { a href=(page.with("sort", sort)) { (name) } },
        false => html! { (name) },
    };
    html! {
        table {
            thead { tr {
                th { (head("Tenant", "name")) } th.bars {}
                th.n { (head("GPU-hours", "hours")) } th.n { (head(&format!("Cost, {}", statement.currency), "")) }
            } }
            tbody { @for own in tenants { tr {
                td {
                    (page.tenant_link(&own.tenant))
                    @if in_full { small { (printable(&words::about(own).chain([words::basis(&own.basis)]).collect::<Vec<_>>().join(" · "))) } }
                }
                td.bars { (charts::bar(own.cost, most)) }
                td.n { (number(own.gpu_hours, places)) }
                td.n {
                    (words::total(own.cost))
                    @if own.cost.is_some() && !own.unpriced_gpu_hours.is_zero() { small { "partly unpriced" } }
                }
            } } }
        }
    }
}

pub(crate) fn tenants(call: &Call) -> Reply {
    let page = Page::new(call)?;
    let (statement, _) = own_statement(call, page.month, false)?;
    let fits = |own: &&TenantTotal| {
        [&own.tenant].into_iter().chain(&own.ancestors).chain(&own.cost_centre).any(|own| page.finds(own))
    };
    let mut found: Vec<&TenantTotal> = statement.tenants.iter().filter(fits).collect();
    match page.given("sort") {
        "name" => found.sort_by_cached_key(|own| own.tenant.to_lowercase()),
        "hours" => found.sort_by_key(|own| Reverse(own.gpu_hours)),
        _ => found.sort_by_key(|own| Reverse((own.cost, own.gpu_hours))),
    }
    let (shown, pager) = page.paged(&found);
    let content = html! {
        section {
            @if statement.tenants.is_empty() { (empty("No tenant has usage in this month.")) } @else {
                (page.search("Tenant, parent or cost centre"))
                @if shown.is_empty() { (empty("No tenant matches.")) } @else { (table(&page, &statement, shown, true)) (pager) }
            }
        }
    };
    page.show("tenants", "Tenants", statement.simulated, content)
}
