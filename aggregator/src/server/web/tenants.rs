//! The view that lists a month's tenants.

use std::cmp::Reverse;

use gpuledger_billing::render::html::charts;
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_billing::{Statement, TenantTotal};
use gpuledger_model::text::printable;
use maud::{Markup, html};

use super::ViewResult;
use super::components::empty_state;
use super::page::Page;

/// How much a table of tenants shows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TableDetail {
    /// The table has only names, hours and costs.
    Brief,
    /// The table also describes each tenant, and its headings are links that sort it.
    Full,
}

pub(crate) fn view(page: &Page) -> ViewResult {
    let (statement, _) = page.context.visible_statement(page.month, &page.scope, false)?;

    let mut tenants: Vec<&TenantTotal> =
        statement.tenants.iter().filter(|total| matches_search(page, total, &statement.currency)).collect();
    match page.params.sort.first_or_empty() {
        "name" => tenants.sort_by_cached_key(|total| total.tenant.to_lowercase()),
        "hours" => tenants.sort_by_key(|total| Reverse(total.gpu_hours)),
        _ => tenants.sort_by_key(|total| Reverse((total.cost, total.gpu_hours))),
    }
    let (shown, pager) = page.paginate(&tenants);

    let content = html! {
        section {
            @if statement.tenants.is_empty() {
                (empty_state("No tenant has usage in this month."))
            } @else {
                (page.search_box("Tenant, parent or cost centre"))
                @if shown.is_empty() {
                    (empty_state("No tenant matches."))
                } @else {
                    (table(page, &statement, shown, TableDetail::Full))
                    (pager)
                }
            }
        }
    };
    Ok(page.layout("tenants", "Tenants", statement.simulated, content))
}

fn matches_search(page: &Page, total: &TenantTotal, currency: &str) -> bool {
    page.matches_search(&total.tenant)
        || total.distinct_ancestors().into_iter().flatten().any(|ancestor| page.matches_search(ancestor))
        || total
            .cost_centres(currency)
            .into_iter()
            .filter_map(|centre| centre.name)
            .any(|name| page.matches_search(&name))
}

/// Draws a table of `tenants`, with bars that compare each one's cost with the highest in `statement`.
pub(super) fn table(page: &Page, statement: &Statement, tenants: &[&TenantTotal], detail: TableDetail) -> Markup {
    let places = words::hour_places(statement);
    let highest_cost = statement.tenants.iter().filter_map(|total| total.cost).max().unwrap_or_default();
    let heading = |label: &str, sort: &str| {
        let is_link = detail == TableDetail::Full && page.params.sort.first_or_empty() != sort;
        html! { @if is_link { a href=(page.link_with("sort", sort)) { (label) } } @else { (label) } }
    };

    html! {
        table {
            thead {
                tr {
                    th { (heading("Tenant", "name")) }
                    th.bars {}
                    th.n { (heading("GPU-hours", "hours")) }
                    th.n { (heading(&format!("Cost, {}", statement.currency), "")) }
                }
            }
            tbody {
                @for total in tenants {
                    tr {
                        td {
                            (page.tenant_link(&total.tenant))
                            @if detail == TableDetail::Full { small { (description(total)) } }
                        }
                        td.bars { (charts::bar(total.cost, highest_cost)) }
                        td.n { (number(total.gpu_hours, places)) }
                        td.n {
                            (words::total(total.cost))
                            @if total.cost.is_some() && !total.unpriced_gpu_hours.is_zero() {
                                small { "partly unpriced" }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn description(total: &TenantTotal) -> String {
    let mut facts: Vec<String> = words::affiliations(total).collect();
    facts.push(words::basis(&total.basis));
    printable(&facts.join(" · "))
}
