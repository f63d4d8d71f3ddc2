//! The view of goodput: how much of the held GPU time reached each level of use, from resident up to productive.

use std::cmp::Reverse;

use gpuledger_billing::render::html::charts;
use gpuledger_billing::render::numbers::number;
use gpuledger_model::text::printable;
use maud::{Markup, html};
use rust_decimal::Decimal;

use super::ViewResult;
use super::components::{UNKNOWN, empty_state};
use super::page::Page;
use crate::store::GoodputRow;

const LEVELS: [&str; 5] = ["Resident", "Active", "SM-active", "Tensor-active", "Productive"];

const EXPLANATION: &str = "Each figure is a share of the held time for which it is known. Resident means that a \
    process had memory on the GPU, and active that its kernels ran. SM-active and tensor-active show how much they \
    used the SMs and the tensor cores. Productive time is reported by the application, and is never billed.";

pub(crate) fn view(page: &Page) -> ViewResult {
    let context = page.context;
    let tenant = page.params.tenant.text();
    let by_workload = tenant.is_some();

    let mut rows = context.ledger().goodput(page.month, by_workload, &page.scope, context.config(), context.now)?;
    let is_simulated = rows.iter().any(|row| row.simulated);
    let has_rows = !rows.is_empty();

    rows.retain(|row| page.matches_search(row.workload.as_ref().unwrap_or(&row.tenant)));
    rows.sort_by_key(|row| Reverse(row.held_gpu_hours));
    let (shown, pager) = page.paginate(&rows);

    let subject = if by_workload { "Workload" } else { "Tenant" };
    let content = html! {
        section {
            @if has_rows {
                (page.search_box(subject))
                @if shown.is_empty() {
                    (empty_state("Nothing matches."))
                } @else {
                    table.goodput {
                        thead { tr { th { (subject) } @for level in LEVELS { th { (level) } } } }
                        tbody { @for row in shown { (table_row(page, row)) } }
                    }
                    (pager)
                }
                p.soft.more { (EXPLANATION) }
            } @else {
                (empty_state("No GPU was held in this month."))
            }
        }
    };
    let title = match tenant {
        Some(tenant) => format!("Goodput of {tenant}"),
        None => "Goodput".to_owned(),
    };
    Ok(page.layout("goodput", &title, is_simulated, content))
}

fn table_row(page: &Page, row: &GoodputRow) -> Markup {
    let figures = [
        (row.resident_percent, row.resident_unknown_gpu_hours),
        (row.active_percent, row.activity_unknown_gpu_hours),
        (row.sm_active_percent, row.sm_unknown_gpu_hours),
        (row.tensor_active_percent, row.sm_unknown_gpu_hours),
        (row.productive_percent, row.productive_unknown_gpu_hours),
    ];
    html! {
        tr {
            td {
                @if let Some(workload) = &row.workload {
                    (printable(workload))
                } @else {
                    a href=(page.link("goodput", &[("tenant", &row.tenant)])) { (printable(&row.tenant)) }
                }
                small {
                    (number(row.held_gpu_hours, 2)) " GPU-hours held"
                    @if let Some(basis) = &row.active_basis { " · activity " (basis.replace(' ', ", ")) }
                    @if let Some(cost) = row.cost_per_active_gpu_hour {
                        " · " (number(cost, 2)) "\u{a0}" (row.currency) " per active hour"
                    }
                }
                @if let Some(percent) = row.launching_percent {
                    small {
                        "Launching for " (number(percent, 0)) "% of the "
                        (number(row.held_gpu_hours - row.launching_unknown_gpu_hours, 2)) " GPU-hours that the shim reported"
                    }
                }
            }
            @for (level, (percent, unknown_hours)) in LEVELS.into_iter().zip(figures) {
                (level_cell(level, percent, unknown_hours, row.held_gpu_hours))
            }
        }
    }
}

/// Draws one level's percentage. If it is known for only a part of the held time, the cell says for how much.
fn level_cell(level: &str, percent: Option<Decimal>, unknown_hours: Decimal, held_hours: Decimal) -> Markup {
    // A share from 99.5% up would be printed as 100%, which is not worth a note.
    let known_share =
        (held_hours - unknown_hours).checked_div(held_hours).filter(|share| *share < Decimal::new(995, 3));
    html! {
        td.level data-name=(level) {
            @if let Some(percent) = percent {
                (number(percent, 0)) "%" (charts::bar(Some(percent.min(Decimal::ONE_HUNDRED)), Decimal::ONE_HUNDRED))
                @if let Some(share) = known_share { small { "of " (number(share * Decimal::ONE_HUNDRED, 0)) "% known" } }
            } @else {
                span.soft { (UNKNOWN) }
            }
        }
    }
}
