//! A statement's line, down to its workloads, devices and intervals.

use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_billing::{Kind, Status};
use maud::html;
use rust_decimal::Decimal;

use super::corrections;
use super::page::Page;
use super::parts::{empty, length, place, tile, workload};
use crate::server::api::call::Call;
use crate::server::api::money::own_line;
use crate::server::api::route::Reply;

const INTERVALS_SHOWN: usize = 3;

pub(crate) fn line(call: &Call) -> Reply {
    let page = Page::new(call)?;
    let found = own_line(call, page.month)?;
    let (line, (shown, pager)) = (&found.line, page.paged(&found.holdings));
    let places = if line.gpu_hours.abs() < Decimal::new(1, 1) { 6 } else { 2 };
    let cost = line.cost.map_or_else(|| words::cost(line), |own| format!("{} {}", words::money(own), found.currency));
    let content = html! {
        p.links {
            span { "Line " code { (line.id) } " of " (page.tenant_link(&found.tenant)) }
            @if let Some(own) = &found.correction { span.soft { "Corrects " (words::corrects(own)) ": " (words::cause(own)) } }
        }
        div.tiles {
            (tile("Cost", &cost, &format!("The month is {}", found.status)))
            @if line.kind == Kind::Usage { (tile("GPU-hours", &words::hours(line, places), &words::remarks(line, places))) }
            @if let Some(rate) = &line.rate {
                @let note = Some(words::rate(line, places)).filter(|own| *own != rate.price.to_string());
                (tile("Rate", &rate.price.to_string(), note.as_deref().unwrap_or("For each GPU-hour")))
            }
        }
        @if found.status == Status::Closed {
            (corrections::later(&page, |later| later.correction.corrects.line.as_ref() == Some(&line.id))?)
        }
        section {
            h2 { "Workloads" }
            @if shown.is_empty() { (empty("This line is not for any one workload.")) } @else {
                div.wide { table {
                    thead { tr { th { "Workload" } th { "Held" } th.n { "GPU-hours" } th.n { "Cost" } } }
                    tbody { @for own in shown { tr {
                        td { (workload(&own.workload_kind, &own.workload)) small { (place(own.node.as_ref(), own.gpu_uuid.as_ref())) " · " (own.basis.join(", ")) } }
                        td {
                            @for held in own.intervals.iter().take(INTERVALS_SHOWN) {
                                small { (page.clock(held.start)) " for " (length(held.end - held.start)) }
                            }
                            @if own.intervals.len() > INTERVALS_SHOWN { small { "and " (own.intervals.len() - INTERVALS_SHOWN) " more" } }
                        }
                        td.n { (number(own.gpu_hours, places)) }
                        td.n { @if found.correction.is_none() { (words::total(own.cost)) } }
                    } } }
                } }
                (pager)
                @if let Some(omitted) = &found.omitted {
                    small { "These are the longest of " (found.holding_count) ". The rest come to " (words::omitted(omitted)) "." }
                }
            }
            p.more { a href={ "api/v1/statements/" (page.month) "/lines/" (line.id) } { "As JSON, with every interval" } }
        }
    };
    page.show("tenants", &words::subject(line), found.simulated, content)
}
