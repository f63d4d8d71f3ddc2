//! A tenant's statement, with its workloads.

use std::cmp::Reverse;

use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::render::html::tenant::{basis, caps, charges};
use gpuledger_billing::render::html::{charts, foot};
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_billing::{Kind, Line, Statement, TenantTotal};
use gpuledger_model::text::printable;
use gpuledger_service::http::Refusal;
use maud::{Markup, html};

use super::page::Page;
use super::parts::{empty, percent, spend, tile, workload};
use super::{corrections, tenants};
use crate::ledger::usage::{Dimension, UsageQuestion};
use crate::server::api::call::Call;
use crate::server::api::money::own_statement;
use crate::server::api::route::Reply;

/// The rows under the workloads: what belongs to none of them, and the bill that it all comes to.
fn rest_of_bill(tenant: &TenantTotal, statement: &Statement) -> Markup {
    let fees = tenant.lines.iter().filter(|line| matches!(line.kind, Kind::Reservation | Kind::Idle));
    let corrections = tenant.corrections.iter().filter(|correction| correction.currency == statement.currency);
    let parts = [
        ("Reservations and shares of idle capacity", fees.filter_map(|line| line.cost).reduce(|a, b| a + b)),
        ("Corrections and credits", corrections.filter_map(|correction| correction.line.cost).reduce(|a, b| a + b)),
    ];
    html! {
        @for (what, cost) in parts {
            @if let Some(cost) = cost { tr { td { (what) } td {} td {} td.n { (words::money(cost)) } } }
        }
        tr.sum {
            td { "Total" } td.n { (number(tenant.gpu_hours, words::places(statement))) } td {}
            td.n { (words::total(tenant.cost)) }
        }
    }
}

fn workloads(page: &Page, tenant: &TenantTotal, statement: &Statement) -> Result<Markup, Refusal> {
    let (call, places) = (page.call, words::places(statement));
    let question = UsageQuestion {
        steps: Vec::from_iter([statement.start..statement.end]),
        by: ["workload", "workload_kind", "cluster"].map(Dimension::column).into(),
        only: vec![(Dimension::column("tenant"), vec![tenant.tenant.clone()])],
        under: call.under()?,
    };
    let mut rows = match call.store().usage(&question, call.config(), call.now) {
        Ok(usage) => usage.rows,
        Err(crate::store::StoreError::Refused(_)) => {
            return Ok(empty("There are too many workloads to list. Each line has its largest."));
        }
        Err(error) => return Err(error.into()),
    };
    // A workload that came only after the close has no basis, and is in the corrections.
    rows.retain(|row| row.by["workload"].is_some() && !row.basis.is_empty());
    rows.sort_by_key(|own| Reverse((own.cost, own.gpu_hours)));
    let (shown, pager) = page.paged(&rows);
    Ok(html! {
        @if !rows.is_empty() {
            h2 { "Workloads" }
            div.wide { table {
                thead { tr { th { "Workload" } th.n { "GPU-hours" } th.n { "Active" } th.n { "Cost" } } }
                tbody { @for own in shown { tr {
                    td {
                        @let [kind, name] = ["workload_kind", "workload"].map(|key| own.by[key].as_deref().unwrap_or_default());
                        (workload(kind, name))
                        small { @if let Some(cluster) = &own.by["cluster"] { (printable(cluster)) " · " } (words::basis(&own.basis)) }
                    }
                    td.n { (number(own.gpu_hours, places)) }
                    td.n { (percent(own.active_gpu_hours.and_then(|active| active.checked_div(own.gpu_hours - own.activity_unknown_gpu_hours)))) }
                    td.n { (words::total(own.cost)) }
                } } }
                tfoot { (rest_of_bill(tenant, statement)) }
            } }
            (pager)
        }
    })
}

fn budget(page: &Page, name: &str, statement: &Statement) -> Markup {
    let config = page.call.config();
    // A closed month's budget may have been another.
    let budget = config.tenants.terms(name).budget_minor_units.filter(|_| statement.closed.is_none());
    html! { @if let Some(budget) = budget.map(|own| config.currency.sum(own)) {
        @let used = percent(statement.priced_total().and_then(|total| total.checked_div(budget)));
        (tile("Of the budget", &used, &format!("{} {} a month", words::money(budget), statement.currency)))
    } }
}

/// `statement` is narrowed to `name`.
pub(super) fn show(page: &Page, view: &str, name: &str, statement: &Statement, days: &[DayCost]) -> Reply {
    let own = statement.tenants.iter().find(|own| own.tenant == name);
    let family = Vec::from_iter(&statement.tenants);
    let of_tenant = [("tenant", name)];
    let to_line = |line: &Line| Some(page.link("line", &[("tenant", name), ("line", &line.id)]));
    let content = html! {
        p.links {
            @for about in own.into_iter().flat_map(words::about) { span.soft { (printable(&about)) } }
            @for (path, text) in [("goodput", "Goodput"), ("contention", "Contention"), ("downloads", "Downloads")] {
                a href=(page.link(path, &of_tenant)) { (text) }
            }
        }
        div.tiles { (spend(statement)) (budget(page, name, statement)) }
        @if family.is_empty() { section { (empty("This tenant has no usage in this month.")) } }
        @if family.iter().any(|own| own.tenant != name) { section {
            h2 { "With its descendants" }
            (tenants::table(page, statement, &family, false))
        } }
        @if let Some(own) = own { section { (charges(statement, own, &to_line)) } }
        @if statement.closed.is_some() { (corrections::later(page, |_| true)?) }
        section { (charts::by_day(statement, &Vec::from_iter(days))) }
        @if let Some(own) = own {
            section { (workloads(page, own, statement)?) }
            section { (caps(own)) }
            section { (basis(statement, own)) (foot(statement)) }
        }
    };
    page.show(view, name, statement.simulated, content)
}

pub(crate) fn tenant(call: &Call) -> Reply {
    let page = Page::new(call)?;
    let name = call.under()?.pop().ok_or_else(|| Refusal::bad("`tenant` is missing"))?;
    let (statement, days) = own_statement(call, page.month, true)?;
    show(&page, "tenants", &name, &statement, &days)
}
