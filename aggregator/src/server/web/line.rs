//! The view of one statement line, broken down into its workloads, devices and intervals.

use gpuledger_billing::explanation::{Explanation, Holding};
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_billing::{Kind, Status};
use gpuledger_service::http::ApiError;
use maud::{Markup, html};
use rust_decimal::Decimal;

use super::components::{duration, empty_state, gpu_label, tile, workload_label};
use super::page::Page;
use super::{ViewResult, corrections};

const MAX_INTERVALS_SHOWN: usize = 3;

pub(crate) fn view(page: &Page) -> ViewResult {
    let line_id = page.params.line.text().ok_or_else(|| ApiError::bad_request("`line` is missing"))?;
    let explanation = page.context.visible_line(page.month, line_id, page.params.workload.text(), &page.scope)?;
    let line = &explanation.line;
    // A line of less than 0.1 GPU-hours would show hardly anything at two decimal places.
    let places = if line.gpu_hours.abs() < Decimal::new(1, 1) { 6 } else { 2 };

    let content = html! {
        p.links {
            span { "Line " code { (line.id) } " of " (page.tenant_link(&explanation.tenant)) }
            @if let Some(correction) = &explanation.correction {
                span.soft { "Corrects " (words::corrects(correction)) ": " (words::cause(correction)) }
            }
        }
        (summary_tiles(&explanation, places))
        @if explanation.status == Status::Closed {
            (corrections::section(page, |later| later.correction.corrects.line.as_ref() == Some(&line.id))?)
        }
        (workloads_section(page, &explanation, places))
    };
    Ok(page.layout("tenants", &words::subject(line), explanation.simulated, content))
}

fn summary_tiles(explanation: &Explanation, places: u32) -> Markup {
    let line = &explanation.line;
    let cost = match line.cost {
        Some(cost) => format!("{} {}", words::money(cost), explanation.currency),
        None => words::cost(line),
    };
    html! {
        div.tiles {
            (tile("Cost", &cost, &format!("The month is {}", explanation.status)))
            @if line.kind == Kind::Usage { (tile("GPU-hours", &words::hours(line, places), &words::remarks(line, places))) }
            @if let Some(rate) = &line.rate {
                @let price = rate.price.to_string();
                @let full_rate = words::rate(line, places);
                (tile("Rate", &price, if full_rate == price { "For each GPU-hour" } else { &full_rate }))
            }
        }
    }
}

fn workloads_section(page: &Page, explanation: &Explanation, places: u32) -> Markup {
    let (shown, pager) = page.paginate(&explanation.holdings);
    let shows_cost = explanation.correction.is_none();
    html! {
        section {
            h2 { "Workloads" }
            @if shown.is_empty() {
                (empty_state("This line is not for any one workload."))
            } @else {
                div.wide {
                    table {
                        thead { tr { th { "Workload" } th { "Held" } th.n { "GPU-hours" } th.n { "Cost" } } }
                        tbody { @for holding in shown { (holding_row(page, holding, places, shows_cost)) } }
                    }
                }
                (pager)
                @if let Some(omitted) = &explanation.omitted {
                    small {
                        "These are the longest of " (explanation.holding_count) ". "
                        "The rest come to " (words::omitted(omitted)) "."
                    }
                }
            }
            p.more {
                a href={ "api/v1/statements/" (page.month) "/lines/" (explanation.line.id) } {
                    "As JSON, with every interval"
                }
            }
        }
    }
}

fn holding_row(page: &Page, holding: &Holding, places: u32, shows_cost: bool) -> Markup {
    let gpu = gpu_label(holding.node.as_deref(), holding.gpu_uuid.as_deref());
    let hidden_intervals = holding.intervals.len().saturating_sub(MAX_INTERVALS_SHOWN);
    html! {
        tr {
            td {
                (workload_label(&holding.workload_kind, &holding.workload))
                small { (gpu) " · " (holding.basis.join(", ")) }
            }
            td {
                @for interval in holding.intervals.iter().take(MAX_INTERVALS_SHOWN) {
                    small { (page.local_time(interval.start)) " for " (duration(interval.end - interval.start)) }
                }
                @if hidden_intervals > 0 { small { "and " (hidden_intervals) " more" } }
            }
            td.n { (number(holding.gpu_hours, places)) }
            td.n { @if shows_cost { (words::total(holding.cost)) } }
        }
    }
}
