//! Writes a statement as one self-contained HTML file, with a summary and then a printable page for each tenant.

pub mod charts;
mod summary;
pub mod tenant;

use gpuledger_model::text::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rust_decimal::Decimal;

use super::numbers::number;
use super::words;
use crate::explanation::DayCost;
use crate::statement::{Statement, Status};

/// The style sheet of the tables and charts, which the web page uses too.
pub const STYLE: &str = include_str!("style.css");

/// Writes a statement. If it has been `narrowed` to a tenant, the figures of the whole fleet are left out.
pub fn render(statement: &Statement, days: &[DayCost], narrowed: Option<&str>) -> String {
    let days_of = |name: &str| days.iter().filter(|day| day.tenant == name).collect::<Vec<_>>();
    let all_days: Vec<&DayCost> = statement.tenants.iter().flat_map(|tenant| days_of(&tenant.tenant)).collect();
    let is_single_tenant = matches!(&statement.tenants[..], [only] if narrowed == Some(&only.tenant));
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title {
                    @if statement.status == Status::WhatIf { "What-if: " }
                    "GPU statement " (statement.month)
                    @if let Some(name) = narrowed { ": " (printable(name)) }
                }
                style { (PreEscaped(STYLE)) }
            }
            body {
                @if !is_single_tenant { (summary::page(statement, &all_days, narrowed)) }
                @for (index, total) in statement.tenants.iter().enumerate() {
                    (tenant::page(statement, total, index, &days_of(&total.tenant)))
                }
            }
        }
    };
    document.into_string() + "\n"
}

/// Writes the top of a page: whose it is, its total, and any warnings.
fn header(statement: &Statement, name: &str, subtitles: &[String], cost: Option<Decimal>, unpriced: Decimal) -> Markup {
    let (label, state) = match statement.status {
        Status::Open => ("Total so far", "Open: these figures may still change"),
        Status::Closed => ("Total", "Closed"),
        Status::WhatIf => ("What-if total", "Not a bill"),
    };
    let month_name = statement.month.first_day().format("%B %Y");
    html! {
        header {
            div {
                p.soft { (printable(&statement.issuer)) " · GPU statement for " (month_name) }
                h1 { (printable(name)) }
                p.soft { (printable(&subtitles.join(" · "))) }
            }
            div.due {
                p.soft { (label) }
                strong { (words::total(cost)) @if cost.is_some() { " " (statement.currency) } }
                p.soft { (state) }
            }
        }
        @if statement.status == Status::WhatIf { p.notice { (words::WHAT_IF) } }
        @if statement.simulated { p.notice { "Simulated: figures here come from the simulator, not from real GPUs." } }
        @if !unpriced.is_zero() {
            p.notice {
                (number(unpriced, words::hour_places(statement))) " GPU-hours have no price, and are not in the total."
            }
        }
    }
}

/// Writes the bottom of a page: the month's dates, and its hash once it is closed.
pub fn footer(statement: &Statement) -> Markup {
    html! {
        footer {
            p {
                "From " (statement.start) " until " (statement.end) ", by the calendar of " (statement.timezone) ". "
                "Each line is rounded once, and totals are sums of lines."
            }
            @if let Some(closed) = &statement.closed {
                p { "Closed at " (closed.at.floor(1_000)) ", with the hash " code { (closed.hash) } "." }
                @if let Some(reason) = &closed.override_reason {
                    p { "It was closed by override: " (printable(reason)) }
                }
            }
        }
    }
}
