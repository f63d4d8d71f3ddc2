//! The statement as one self-contained page, with a sheet for each tenant.

pub mod charts;
pub mod summary;
pub mod tenant;

use gpuledger_model::text::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rust_decimal::Decimal;

use super::words;
use crate::explanation::DayCost;
use crate::{Statement, Status};

/// The tables' and charts' looks, which the web page shares.
pub const STYLE: &str = include_str!("style.css");

/// With `narrowed`, the name that the statement was narrowed to, it leaves out what is the whole fleet's.
pub fn render(statement: &Statement, days: &[DayCost], narrowed: Option<&str>) -> String {
    let days_of = |name: &str| days.iter().filter(|day| day.tenant == name).collect::<Vec<_>>();
    let all_days: Vec<&DayCost> = statement.tenants.iter().flat_map(|own| days_of(&own.tenant)).collect();
    let alone = matches!(&statement.tenants[..], [only] if narrowed == Some(&only.tenant));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { @if statement.status == Status::WhatIf { "What-if: " } "GPU statement " (statement.month) @if let Some(name) = narrowed { ": " (printable(name)) } }
                style { (PreEscaped(STYLE)) }
            }
            body {
                @if !alone { (summary::sheet(statement, &all_days, narrowed)) }
                @for (index, own) in statement.tenants.iter().enumerate() {
                    (tenant::sheet(statement, own, index, &days_of(&own.tenant)))
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn head(statement: &Statement, name: &str, about: &[String], cost: Option<Decimal>, unpriced: Decimal) -> Markup {
    let (label, state) = match statement.status {
        Status::Open => ("Total so far", "Open: these figures may still change"),
        Status::Closed => ("Total", "Closed"),
        Status::WhatIf => ("What-if total", "Not a bill"),
    };
    html! {
        header {
            div {
                p.soft { (printable(&statement.issuer)) " · GPU statement for " (statement.month.first_day().format("%B %Y")) }
                h1 { (printable(name)) }
                p.soft { (printable(&about.join(" · "))) }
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
            p.notice { (crate::render::numbers::number(unpriced, words::places(statement))) " GPU-hours have no price, and are not in the total." }
        }
    }
}

pub fn foot(statement: &Statement) -> Markup {
    html! {
        footer {
            p { "From " (statement.start) " until " (statement.end) ", by the calendar of " (statement.timezone) ". Each line is rounded once, and totals are sums of lines." }
            @if let Some(closed) = &statement.closed {
                p { "Closed at " (closed.at.floor(1_000)) ", with the hash " code { (closed.hash) } "." }
                @if let Some(reason) = &closed.override_reason { p { "It was closed by override: " (printable(reason)) } }
            }
        }
    }
}
