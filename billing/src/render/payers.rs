//! Says who pays a tenant's lines, where its own parent and cost centre do not say it all.

use chrono::NaiveTime;
use gpuledger_model::text::table::layout;
use gpuledger_model::text::{join_with_and, printable};
use gpuledger_model::time::Timestamp;
use gpuledger_model::time::zone::Zone;
use maud::{Markup, html};

use super::numbers::number;
use super::words;
use crate::statement::{CostCentreTotal, CostShare, Line, Statement, TenantTotal};

/// Describes the payer of a line, such as "from 2026-10-16, part of product, paid by 4711 (60) and 4712 (40)". The
/// text is empty for a line that has its tenant's usual payer.
pub(super) fn remark(statement: &Statement, line: &Line) -> String {
    let Some(payer) = &line.payer else { return String::new() };
    let zone: Zone = statement.timezone.parse().unwrap_or_default();

    let mut facts = Vec::new();
    facts.extend(payer.from.map(|from| format!("from {}", local_time(from, &zone))));
    facts.extend(payer.until.map(|until| format!("before {}", local_time(until, &zone))));
    facts.extend(payer.ancestors.first().map(|parent| format!("part of {parent}")));
    facts.push(match payer.cost_centres.as_slice() {
        [] => "no cost centre".to_owned(),
        [only] => format!("paid by {}", only.name),
        shares => {
            let with_weight = |share: &CostShare| format!("{} ({})", share.name, share.share.normalize());
            format!("paid by {}", join_with_and(shares.iter().map(with_weight)))
        }
    });
    printable(&facts.join(", "))
}

/// Appends the remark on a line's payer to `text`.
pub(super) fn after(text: String, statement: &Statement, line: &Line) -> String {
    let remarks = [text, remark(statement, line)];
    remarks.into_iter().filter(|remark| !remark.is_empty()).collect::<Vec<_>>().join("; ")
}

fn local_time(time: Timestamp, zone: &Zone) -> String {
    let clock = zone.clock_at(time);
    if clock.time() == NaiveTime::MIN { clock.date().to_string() } else { clock.to_string() }
}

/// Returns the tenant's charges by cost centre if they fall on several, and otherwise nothing.
fn shared_totals(statement: &Statement, tenant: &TenantTotal) -> Vec<CostCentreTotal> {
    let totals = tenant.cost_centres(&statement.currency);
    if totals.len() > 1 { totals } else { Vec::new() }
}

fn centre_name(total: &CostCentreTotal) -> String {
    printable(total.name.as_deref().unwrap_or("(none)"))
}

/// Writes a section on the tenants whose charges fall on several cost centres, if there are any.
pub(super) fn text(statement: &Statement, places: u32) -> String {
    let mut rows = Vec::new();
    for tenant in &statement.tenants {
        let mut name = printable(&tenant.tenant);
        for total in shared_totals(statement, tenant) {
            let hours = number(total.gpu_hours, places);
            rows.push(vec![std::mem::take(&mut name), centre_name(&total), hours, words::total(total.cost)]);
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    let header = ["Tenant", "Cost centre", "GPU-hours", "Cost"].map(str::to_owned).into();
    format!("\nCharges that fall on several cost centres\n\n{}\n", layout(header, rows, 2..4))
}

/// Writes a table of one tenant's cost centres, if it has several.
pub(super) fn html(statement: &Statement, tenant: &TenantTotal, places: u32) -> Markup {
    let totals = shared_totals(statement, tenant);
    html! {
        @if !totals.is_empty() {
            h2 { "Cost centres" }
            div.wide { table {
                thead { tr { th { "Cost centre" } th.n { "GPU-hours" } th.n { "Cost" } } }
                tbody { @for total in &totals { tr {
                    td { (centre_name(total)) }
                    td.n { (number(total.gpu_hours, places)) }
                    td.n { (words::total(total.cost)) }
                } } }
            } }
        }
    }
}
