//! The view of one tenant's statement, with its workloads.

use std::cmp::Reverse;

use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::render::html::tenant::{basis, caps, charges};
use gpuledger_billing::render::html::{charts, footer};
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_billing::{Kind, Line, Statement, TenantTotal};
use gpuledger_model::text::printable;
use gpuledger_service::http::ApiError;
use maud::{Markup, html};

use super::components::{empty_state, percent, spend_tiles, tile, workload_label};
use super::page::Page;
use super::tenants::TableDetail;
use super::{ViewResult, corrections, tenants};
use crate::ledger::usage::{Dimension, UsageQuery, UsageRow};
use crate::store::StoreError;

/// The path and the label of each view that a tenant's statement links to.
const RELATED_VIEWS: [(&str, &str); 3] =
    [("goodput", "Goodput"), ("contention", "Contention"), ("downloads", "Downloads")];

pub(crate) fn view(page: &Page) -> ViewResult {
    let name = page.scope.last().ok_or_else(|| ApiError::bad_request("`tenant` is missing"))?;
    let (statement, days) = page.context.visible_statement(page.month, &page.scope, true)?;
    statement_page(page, "tenants", name, &statement, &days)
}

/// Draws a `statement` that has been narrowed to the tenant `name` and its descendants.
pub(super) fn statement_page(
    page: &Page,
    tab: &str,
    name: &str,
    statement: &Statement,
    days: &[DayCost],
) -> ViewResult {
    // A parent that has no usage of its own is not among the totals.
    let tenant = statement.tenants.iter().find(|total| total.tenant == name);
    let family: Vec<&TenantTotal> = statement.tenants.iter().collect();
    let has_descendants = family.iter().any(|total| total.tenant != name);
    let days: Vec<&DayCost> = days.iter().collect();
    let line_link = |line: &Line| Some(page.link("line", &[("tenant", name), ("line", &line.id)]));

    let content = html! {
        p.links {
            @if let Some(tenant) = tenant {
                @for fact in words::affiliations(tenant) { span.soft { (printable(&fact)) } }
            }
            @for (path, label) in RELATED_VIEWS { a href=(page.link(path, &[("tenant", name)])) { (label) } }
        }
        div.tiles { (spend_tiles(statement)) (budget_tile(page, name, statement)) }
        @if family.is_empty() { section { (empty_state("This tenant has no usage in this month.")) } }
        @if has_descendants {
            section {
                h2 { "With its descendants" }
                (tenants::table(page, statement, &family, TableDetail::Brief))
            }
        }
        @if let Some(tenant) = tenant { section { (charges(statement, tenant, &line_link)) } }
        @if statement.closed.is_some() { (corrections::section(page, |_| true)?) }
        section { (charts::by_day(statement, &days)) }
        @if let Some(tenant) = tenant {
            section { (workloads_table(page, tenant, statement)?) }
            section { (caps(tenant)) }
            section { (basis(statement, tenant)) (footer(statement)) }
        }
    };
    Ok(page.layout(tab, name, statement.simulated, content))
}

fn budget_tile(page: &Page, name: &str, statement: &Statement) -> Markup {
    // The configuration has only the present budget, and a closed month may have had another.
    if statement.closed.is_some() {
        return html! {};
    }
    let config = page.context.config();
    let Some(minor_units) = config.tenants.budget(name, page.context.now.min(statement.end + -1)) else {
        return html! {};
    };

    let budget = config.currency.to_decimal(minor_units);
    let used = percent(statement.priced_total().and_then(|total| total.checked_div(budget)));
    tile("Budget used", &used, &format!("The budget is {} {} a month", words::money(budget), statement.currency))
}

fn workloads_table(page: &Page, tenant: &TenantTotal, statement: &Statement) -> Result<Markup, ApiError> {
    let context = page.context;
    let whole_month = statement.start..statement.end;
    let query = UsageQuery {
        steps: vec![whole_month],
        by: ["workload", "workload_kind", "cluster"].map(Dimension::column).into(),
        only: vec![(Dimension::column("tenant"), vec![tenant.tenant.clone()])],
        under: page.scope.clone(),
    };
    let mut rows = match context.ledger().usage(&query, context.config(), context.now) {
        Ok(usage) => usage.rows,
        Err(StoreError::Refused(_)) => {
            return Ok(empty_state("There are too many workloads to list. Open a line to see its largest ones."));
        }
        Err(error) => return Err(error.into()),
    };

    // A workload whose usage arrived only after the close has no basis, and is shown among the corrections.
    rows.retain(|row| row.by["workload"].is_some() && !row.basis.is_empty());
    rows.sort_by_key(|row| Reverse((row.cost, row.gpu_hours)));
    let (shown, pager) = page.paginate(&rows);

    let places = words::hour_places(statement);
    Ok(html! {
        @if !rows.is_empty() {
            h2 { "Workloads" }
            div.wide {
                table {
                    thead { tr { th { "Workload" } th.n { "GPU-hours" } th.n { "Active" } th.n { "Cost" } } }
                    tbody { @for row in shown { (workload_row(row, places)) } }
                    tfoot { (footer_rows(tenant, statement)) }
                }
            }
            (pager)
        }
    })
}

fn workload_row(row: &UsageRow, places: u32) -> Markup {
    let kind = row.by["workload_kind"].as_deref().unwrap_or_default();
    let name = row.by["workload"].as_deref().unwrap_or_default();
    let known_hours = row.gpu_hours - row.activity_unknown_gpu_hours;
    let active_share = row.active_gpu_hours.and_then(|active_hours| active_hours.checked_div(known_hours));
    html! {
        tr {
            td {
                (workload_label(kind, name))
                small {
                    @if let Some(cluster) = &row.by["cluster"] { (printable(cluster)) " · " }
                    (words::basis(&row.basis))
                }
            }
            td.n { (number(row.gpu_hours, places)) }
            td.n { (percent(active_share)) }
            td.n { (words::total(row.cost)) }
        }
    }
}

/// Draws the charges that belong to no workload, and then the total of the bill.
fn footer_rows(tenant: &TenantTotal, statement: &Statement) -> Markup {
    let fees = tenant.lines.iter().filter(|line| matches!(line.kind, Kind::Reservation | Kind::Idle));
    let fee_total = fees.filter_map(|line| line.cost).reduce(|sum, cost| sum + cost);

    let corrections = tenant.corrections.iter().filter(|correction| correction.currency == statement.currency);
    let correction_total = corrections.filter_map(|correction| correction.line.cost).reduce(|sum, cost| sum + cost);

    let other_charges =
        [("Reservations and shares of idle capacity", fee_total), ("Corrections and credits", correction_total)];
    html! {
        @for (label, cost) in other_charges {
            @if let Some(cost) = cost { tr { td { (label) } td {} td {} td.n { (words::money(cost)) } } }
        }
        tr.sum {
            td { "Total" }
            td.n { (number(tenant.gpu_hours, words::hour_places(statement))) }
            td {}
            td.n { (words::total(tenant.cost)) }
        }
    }
}
