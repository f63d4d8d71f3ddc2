//! One tenant's page, which shows nothing about any other tenant. The web page uses its sections too.

use gpuledger_model::usage::record::Basis;
use maud::{Markup, html};

use super::{charts, footer, header};
use crate::exact::known_sum;
use crate::explanation::DayCost;
use crate::render::numbers::number;
use crate::render::{overview, payers, words};
use crate::statement::{Line, Statement, TenantTotal, Throttle};

/// Explains a basis to a tenant.
fn basis_meaning(basis: Basis) -> &'static str {
    match basis {
        Basis::Measured => {
            "Measured: the workload had the GPU or MIG instance alone, or exactly the fraction that it declared."
        }
        Basis::Sampled => "Sampled: a shared GPU, divided by the driver's figures for each process.",
        Basis::Estimated => "Estimated: a shared GPU whose division the driver cannot measure, as under MPS.",
        Basis::Bridged => "Bridged: a gap in metering, with the same workload seen on both sides of it.",
        Basis::Imported => "Imported: taken from a file or from another system's history.",
        Basis::Reported => "Reported: a GPU under MPS, divided by the activity that the shims in its clients reported.",
    }
}

/// Writes a tenant's page. `index` is its position in the statement, which the summary links to.
pub(super) fn page(statement: &Statement, tenant: &TenantTotal, index: usize, days: &[&DayCost]) -> Markup {
    let subtitles: Vec<String> = words::affiliations(tenant).collect();
    html! {
        article id={ "tenant-" (index) } {
            (header(statement, &tenant.tenant, &subtitles, tenant.cost, tenant.unpriced_gpu_hours))
            (charges(statement, tenant, &|_| None))
            (overview::html(statement, tenant.overview.as_ref(), false))
            (charts::by_day(statement, days))
            (caps(tenant))
            (basis(statement, tenant))
            (footer(statement))
        }
    }
}

/// Writes the tables of a tenant's lines and corrections. `link` may give each line a URL to link to.
pub fn charges(statement: &Statement, tenant: &TenantTotal, link: &dyn Fn(&Line) -> Option<String>) -> Markup {
    let places = words::hour_places(statement);
    let subject = |line: &Line| match link(line) {
        Some(link) => html! { a href=(link) { (words::subject(line)) } },
        None => html! { (words::subject(line)) },
    };
    let payer = |line: &Line| html! { @if line.payer.is_some() { small { (payers::remark(statement, line)) } } };
    html! {
        @if !tenant.lines.is_empty() {
            h2 { "Charges" }
            div.wide { table {
                thead { tr { th { "For" } th.n { "GPU-hours" } th.n { "Rate" } th.n { "Cost" } } }
                tbody {
                    @for line in &tenant.lines { tr {
                        td {
                            (subject(line))
                            @if let Some(sharing) = line.sharing {
                                span.soft { " · " (<&str>::from(sharing).replace('_', "-")) }
                            }
                            small { code { (line.id) } " " (words::remarks(line, places)) }
                            (payer(line))
                        }
                        td.n { (words::hours(line, places)) }
                        td.n { (words::rate(line, places)) }
                        td.n { (words::cost(line)) }
                    } }
                    tr.sum {
                        td { "This month" } td.n { (number(tenant.gpu_hours, places)) } td {}
                        td.n { (words::total(known_sum(tenant.lines.iter().map(|line| line.cost)))) }
                    }
                }
            } }
        }
        @if !tenant.corrections.is_empty() {
            h2 { "Corrections" }
            div.wide { table {
                thead { tr { th { "For" } th.n { "GPU-hours" } th.n { "Rate" } th.n { "Cost" } } }
                tbody {
                    @for correction in &tenant.corrections { tr {
                        td {
                            (subject(&correction.line)) span.soft { " · " (words::cause(correction)) }
                            small { code { (correction.line.id) } " corrects " code { (words::corrects(correction)) } }
                            (payer(&correction.line))
                        }
                        td.n { (words::hours(&correction.line, places)) }
                        td.n { (words::rate(&correction.line, places)) }
                        td.n { (words::corrected_cost(correction, &statement.currency)) }
                    } }
                    tr.sum { td { "Total with corrections" } td {} td {} td.n { (words::total(tenant.cost)) } }
                }
            } }
        }
        (payers::html(statement, tenant, places))
    }
}

/// Writes the tables of a tenant's paces, its MPS caps and the MPS limits that its jobs had, where there were any.
pub fn caps(tenant: &TenantTotal) -> Markup {
    let (paces, mps_caps): (Vec<_>, Vec<_>) = tenant.throttles.iter().partition(|throttle| throttle.is_pace());
    html! {
        @if !paces.is_empty() {
            h2 { "Pacing" }
            p { "A pace is the share of a GPU's time in which your jobs may run. It changes no charge." }
            (changes(&paces))
        }
        @if !mps_caps.is_empty() {
            h2 { "MPS caps" }
            p { "A cap is the share of a GPU's threads that your clients may use together. It changes no charge." }
            (changes(&mps_caps))
        }
        @if !tenant.limits.is_empty() {
            h2 { "MPS limits that your jobs ran under" }
            p { "A job gets a limit only when it starts, and keeps it until it ends, even after the cap is removed." }
            div.wide { table {
                thead { tr { th { "Job" } th.n { "Limit of each client" } th.n { "From" } th.n { "Until" } } }
                tbody {
                    @for limit in &tenant.limits { tr {
                        @let [workload, location, limit, from, until] = limit.table_cells();
                        td { (workload) span.soft { " · " (location) } }
                        td.n { (limit) } td.n { (from) } td.n { (until) }
                    } }
                }
            } }
        }
    }
}

fn changes(throttles: &[&Throttle]) -> Markup {
    html! {
        div.wide { table {
            thead { tr { th { "Began" } th.n { "Cap" } th.n { "Restarts" } th.n { "Outcome" } } }
            tbody {
                @for throttle in throttles { tr {
                    @let [began, location, change, restarts, outcome, reason] = throttle.table_cells();
                    td { (began) span.soft { " · " (location) } small { "Because " (reason) "." } }
                    td.n { (change) } td.n { (restarts) } td.n { (outcome) }
                } }
            }
        } }
    }
}

/// Writes the section that says how the tenant's hours were obtained.
pub fn basis(statement: &Statement, tenant: &TenantTotal) -> Markup {
    let places = words::hour_places(statement);
    html! {
        h2 { "How the figures were obtained" }
        @if !tenant.basis.is_empty() { (charts::by_basis(&tenant.basis, places)) }
        p { (words::coverage(statement)) " Time that was not observed is not billed." }
        @for &basis in tenant.basis.keys() { small { (basis_meaning(basis)) } }
    }
}
