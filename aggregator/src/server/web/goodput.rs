//! What came of held time, rung by rung.

use std::cmp::Reverse;

use gpuledger_billing::render::html::charts;
use gpuledger_billing::render::numbers::number;
use gpuledger_model::text::printable;
use maud::{Markup, html};
use rust_decimal::Decimal;

use super::page::Page;
use super::parts::{UNKNOWN, empty};
use crate::server::api::call::Call;
use crate::server::api::route::Reply;
use crate::store::Ladder;

const RUNGS: [&str; 5] = ["Resident", "Active", "SM-active", "Tensor-active", "Productive"];

fn rung(name: &str, percent: Option<Decimal>, unknown: Decimal, held: Decimal) -> Markup {
    let known = (held - unknown).checked_div(held).filter(|own| *own < Decimal::new(995, 3));
    html! {
        td.rung data-name=(name) {
            @if let Some(percent) = percent {
                (number(percent, 0)) "%" (charts::bar(Some(percent.min(Decimal::ONE_HUNDRED)), Decimal::ONE_HUNDRED))
                @if let Some(known) = known { small { "of " (number(known * Decimal::ONE_HUNDRED, 0)) "% known" } }
            } @else { span.soft { (UNKNOWN) } }
        }
    }
}

fn row(page: &Page, own: &Ladder) -> Markup {
    let rungs = [
        (own.resident_percent, own.resident_unknown_gpu_hours),
        (own.active_percent, own.activity_unknown_gpu_hours),
        (own.sm_active_percent, own.sm_unknown_gpu_hours),
        (own.tensor_active_percent, own.sm_unknown_gpu_hours),
        (own.productive_percent, own.productive_unknown_gpu_hours),
    ];
    html! { tr {
        td {
            @if let Some(name) = &own.workload { (printable(name)) }
            @else { a href=(page.link("goodput", &[("tenant", &own.tenant)])) { (printable(&own.tenant)) } }
            small {
                (number(own.held_gpu_hours, 2)) " GPU-hours held"
                @if let Some(basis) = &own.active_basis { " · activity " (basis.replace(' ', ", ")) }
                @if let Some(cost) = own.cost_per_active_gpu_hour { " · " (number(cost, 2)) "\u{a0}" (own.currency) " an active hour" }
            }
        }
        @for (name, (percent, unknown)) in RUNGS.into_iter().zip(rungs) { (rung(name, percent, unknown, own.held_gpu_hours)) }
    } }
}

pub(crate) fn goodput(call: &Call) -> Reply {
    let page = Page::new(call)?;
    let tenant = call.text("tenant")?;
    let mut all = call.store().goodput(page.month, tenant.is_some(), &call.under()?, call.config(), call.now)?;
    let (simulated, any) = (all.iter().any(|own| own.simulated), !all.is_empty());
    all.retain(|own| page.finds(own.workload.as_ref().unwrap_or(&own.tenant)));
    all.sort_by_key(|own| Reverse(own.held_gpu_hours));
    let ((shown, pager), what) = (page.paged(&all), if tenant.is_some() { "Workload" } else { "Tenant" });
    let content = html! {
        section {
            @if !any { (empty("No GPU was held in this month.")) } @else {
                (page.search(what))
                @if shown.is_empty() { (empty("Nothing matches.")) } @else {
                    table.ladder {
                        thead { tr { th { (what) } @for name in RUNGS { th { (name) } } } }
                        tbody { @for own in shown { (row(&page, own)) } }
                    }
                    (pager)
                }
                p.soft.more {
                    "Each rung is a share of the held time for which it is known: a process had memory on the GPU, its kernels ran, "
                    "they used the SMs, and the tensor cores. Productive time is reported by the application, and is never billed."
                }
            }
        }
    };
    page.show("goodput", &tenant.map_or("Goodput".to_owned(), |own| format!("Goodput of {own}")), simulated, content)
}
