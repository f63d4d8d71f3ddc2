//! The view of a month at a glance: its spend, the fleet's balance, the largest tenants and the most severe findings.

use std::cmp::Reverse;

use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::render::html::charts;
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_billing::{Balance, STATES, Statement, TenantTotal};
use gpuledger_model::finding::Finding;
use gpuledger_model::text::printable;
use maud::{Markup, html};

use super::components::{empty_state, percent, spend_tiles, tile};
use super::page::Page;
use super::tenants::TableDetail;
use super::{ViewResult, tenant, tenants};

const MAX_TENANTS_SHOWN: usize = 8;
const MAX_FINDINGS_SHOWN: usize = 3;

pub(crate) fn view(page: &Page) -> ViewResult {
    let (statement, days) = page.context.visible_statement(page.month, &page.scope, true)?;
    let scope_tenant = page.scope.last();

    // The overview of a tenant without descendants is that tenant's own statement.
    if let Some(name) = scope_tenant
        && statement.tenants.iter().all(|total| total.tenant == *name)
    {
        return tenant::statement_page(page, ".", name, &statement, &days);
    }

    let findings = page.findings(None)?;
    let days: Vec<&DayCost> = days.iter().collect();
    let is_whole_fleet = scope_tenant.is_none();
    let content = html! {
        div.tiles {
            (spend_tiles(&statement))
            @if is_whole_fleet && statement.fleet.all.gpus > 0 { (fleet_tiles(&statement)) }
        }
        div.columns {
            @if is_whole_fleet { (balance_section(&statement)) }
            (tenants_section(page, &statement))
        }
        section { (charts::by_day(&statement, &days)) }
        @if !findings.is_empty() { (findings_section(page, &findings)) }
    };
    let title = scope_tenant.map_or("Overview", String::as_str);
    let is_simulated = statement.simulated || findings.iter().any(|finding| finding.simulated);
    Ok(page.layout(".", title, is_simulated, content))
}

fn held_percent(balance: &Balance) -> String {
    percent(balance.held_gpu_hours.checked_div(balance.capacity_gpu_hours))
}

fn fleet_tiles(statement: &Statement) -> Markup {
    let fleet = &statement.fleet.all;
    let idle_costs = statement.operator.lines.iter().filter_map(|line| line.cost);
    let idle_note = match idle_costs.reduce(|sum, cost| sum + cost) {
        Some(cost) => format!("Idle capacity cost the operator {}", words::money(cost)),
        None => String::new(),
    };
    html! {
        (tile(&format!("Held, of {} GPUs", fleet.gpus), &held_percent(fleet), &idle_note))
        (tile("Coverage", &percent(statement.coverage.share), "The share of capacity that was observed and attributed"))
    }
}

/// Draws a bar that is divided among the states in which GPU time was spent.
fn balance_bar(balance: &Balance, places: u32) -> Markup {
    html! {
        div.track.tall {
            @for (state, hours) in STATES.into_iter().zip(balance.gpu_hours()) {
                @if !hours.is_zero() {
                    span class=(state) style=(charts::width_style(hours, balance.capacity_gpu_hours))
                        title={ (number(hours, places)) " GPU-hours " (state) } {}
                }
            }
        }
    }
}

fn balance_section(statement: &Statement) -> Markup {
    let fleet = &statement.fleet;
    let places = words::hour_places(statement);
    html! {
        section {
            h2 { "The fleet's balance, in GPU-hours" }
            @if fleet.models.is_empty() {
                (empty_state("No GPU was metered in this month."))
            } @else {
                (balance_bar(&fleet.all, places))
                div.key {
                    @for (state, hours) in STATES.into_iter().zip(fleet.all.gpu_hours()) {
                        div { i class=(state) {} (number(hours, places)) " " (state) }
                    }
                }
                table.models {
                    thead { tr { th { "Model" } th.bars {} th.n { "Held" } th.n { "Capacity" } } }
                    tbody {
                        @for model in &fleet.models {
                            tr {
                                td { (printable(&model.model)) span.soft { " ×\u{a0}" (model.balance.gpus) } }
                                td.bars { (balance_bar(&model.balance, places)) }
                                td.n { (held_percent(&model.balance)) }
                                td.n { (number(model.balance.capacity_gpu_hours, places)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn tenants_section(page: &Page, statement: &Statement) -> Markup {
    let mut largest: Vec<&TenantTotal> = statement.tenants.iter().collect();
    largest.sort_by_key(|total| Reverse((total.cost, total.gpu_hours)));
    largest.truncate(MAX_TENANTS_SHOWN);

    let tenant_count = statement.tenants.len();
    html! {
        section {
            h2 { "Tenants" }
            @if largest.is_empty() {
                (empty_state("No tenant has usage in this month. Start an exporter, or run gpuledger import."))
            } @else {
                (tenants::table(page, statement, &largest, TableDetail::Brief))
                @if tenant_count > MAX_TENANTS_SHOWN {
                    p.more { a href=(page.link("tenants", &[])) { "All " (tenant_count) " tenants" } }
                }
            }
        }
    }
}

fn findings_section(page: &Page, findings: &[Finding]) -> Markup {
    let shown = &findings[..findings.len().min(MAX_FINDINGS_SHOWN)];
    html! {
        section {
            h2 { "Open findings" }
            (page.finding_list(shown))
            @if findings.len() > MAX_FINDINGS_SHOWN {
                p.more { a href=(page.link("findings", &[])) { "All " (findings.len()) " findings" } }
            }
        }
    }
}
