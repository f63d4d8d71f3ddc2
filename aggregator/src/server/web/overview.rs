//! A month at a glance: spend, the fleet's balance, the largest tenants and the gravest findings.

use std::cmp::Reverse;

use gpuledger_billing::render::html::charts;
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_billing::{Balance, STATES, Statement, TenantTotal};
use gpuledger_model::text::printable;
use maud::{Markup, html};

use super::page::Page;
use super::parts::{empty, percent, spend, tile};
use super::{tenant, tenants};
use crate::server::api::call::Call;
use crate::server::api::money::own_statement;
use crate::server::api::route::Reply;

const TENANTS_SHOWN: usize = 8;
const FINDINGS_SHOWN: usize = 3;

fn track(balance: &Balance, places: u32) -> Markup {
    let parts = STATES.into_iter().zip(balance.gpu_hours()).filter(|own| !own.1.is_zero());
    html! {
        div.track.tall { @for (state, hours) in parts {
            span class=(state) style=(charts::share(hours, balance.capacity_gpu_hours))
                title={ (number(hours, places)) " GPU-hours " (state) } {}
        } }
    }
}

fn balance(statement: &Statement) -> Markup {
    let (fleet, places) = (&statement.fleet, words::places(statement));
    html! {
        h2 { "The fleet's balance, in GPU-hours" }
        @if fleet.models.is_empty() { (empty("No GPU was metered in this month.")) } @else {
            (track(&fleet.all, places))
            div.key { @for (state, hours) in STATES.into_iter().zip(fleet.all.gpu_hours()) {
                div { i class=(state) {} (number(hours, places)) " " (state) }
            } }
            table.models {
                thead { tr { th { "Model" } th.bars {} th.n { "Held" } th.n { "Capacity" } } }
                tbody { @for own in &fleet.models { tr {
                    td { (printable(&own.model)) span.soft { " ×\u{a0}" (own.balance.gpus) } }
                    td.bars { (track(&own.balance, places)) }
                    td.n { (percent(own.balance.held_gpu_hours.checked_div(own.balance.capacity_gpu_hours))) }
                    td.n { (number(own.balance.capacity_gpu_hours, places)) }
                } } }
            }
        }
    }
}

pub(crate) fn overview(call: &Call) -> Reply {
    let page = Page::new(call)?;
    let (statement, days) = own_statement(call, page.month, true)?;
    let under = call.under()?.pop();
    if let Some(name) = under.as_ref().filter(|&name| statement.tenants.iter().all(|own| own.tenant == *name)) {
        return tenant::show(&page, ".", name, &statement, &days);
    }
    let findings = call.own_findings(call.store().findings(None, call.config(), call.now)?)?;
    let mut largest: Vec<&TenantTotal> = statement.tenants.iter().collect();
    largest.sort_by_key(|own| Reverse((own.cost, own.gpu_hours)));
    let (all, operator) = (&statement.fleet.all, &statement.operator);
    let content = html! {
        div.tiles {
            (spend(&statement))
            @if under.is_none() && all.gpus > 0 {
                @let idle = operator.lines.iter().filter_map(|own| own.cost).reduce(|a, b| a + b);
                @let idle = idle.map(|own| format!("Idle capacity cost the operator {}", words::money(own)));
                (tile(&format!("Held, of {} GPUs", all.gpus), &percent(all.held_gpu_hours.checked_div(all.capacity_gpu_hours)), &idle.unwrap_or_default()))
                (tile("Coverage", &percent(statement.coverage.share), "Of capacity, observed and attributed"))
            }
        }
        div.columns {
            @if under.is_none() { section { (balance(&statement)) } }
            section {
                h2 { "Tenants" }
                @if largest.is_empty() {
                    (empty("No tenant has usage in this month. Start an exporter, or run gpuledger import."))
                } @else {
                    (tenants::table(&page, &statement, &largest[..largest.len().min(TENANTS_SHOWN)], false))
                    @if largest.len() > TENANTS_SHOWN { p.more { a href=(page.link("tenants", &[])) { "All " (largest.len()) " tenants" } } }
                }
            }
        }
        section { (charts::by_day(&statement, &Vec::from_iter(&days))) }
        @if !findings.is_empty() { section {
            h2 { "Findings that stand now" }
            (page.finding_list(&findings[..findings.len().min(FINDINGS_SHOWN)]))
            @if findings.len() > FINDINGS_SHOWN { p.more { a href=(page.link("findings", &[])) { "All " (findings.len()) " findings" } } }
        } }
    };
    let simulated = statement.simulated || findings.iter().any(|own| own.simulated);
    page.show(".", under.as_deref().unwrap_or("Overview"), simulated, content)
}
