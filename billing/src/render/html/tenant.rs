//! One tenant's sheet. It shows nothing of any other tenant.

use gpuledger_model::usage::record::Basis;
use maud::{Markup, html};

use super::{charts, foot, head};
use crate::explanation::DayCost;
use crate::render::numbers::number;
use crate::render::words;
use crate::{Line, Statement, TenantTotal, Throttle};

fn meaning(basis: Basis) -> &'static str {
    match basis {
        Basis::Measured => {
            "Measured: the workload had the GPU or MIG instance alone, or exactly the fraction that it declared."
        }
        Basis::Sampled => "Sampled: a shared GPU, divided by the driver's figures for each process.",
        Basis::Estimated => "Estimated: a shared GPU whose division the driver cannot measure, as under MPS.",
        Basis::Bridged => "Bridged: a gap in metering, with the same workload seen on both sides of it.",
        Basis::Imported => "Imported: taken from a file or from another system's history.",
        Basis::Reported => "Reported: stated by the application.",
    }
}

pub fn sheet(statement: &Statement, tenant: &TenantTotal, index: usize, days: &[&DayCost]) -> Markup {
    let about: Vec<String> = words::about(tenant).collect();
    html! {
        article id={ "tenant-" (index) } {
            (head(statement, &tenant.tenant, &about, tenant.cost, tenant.unpriced_gpu_hours))
            (charges(statement, tenant, &|_| None))
            (charts::by_day(statement, days))
            (caps(tenant))
            (basis(statement, tenant))
            (foot(statement))
        }
    }
}

/// Its lines and corrections, each of which `link` may give an address.
pub fn charges(statement: &Statement, tenant: &TenantTotal, link: &dyn Fn(&Line) -> Option<String>) -> Markup {
    let places = words::places(statement);
    let subject = |line: &Line| match link(line) {
        Some(link) => html! { a href=(link) { (words::subject(line)) } },
        None => html! { (words::subject(line)) },
    };
    html! {
        @if !tenant.lines.is_empty() {
            h2 { "Charges" }
            div.wide { table {
                thead { tr { th { "For" } th.n { "GPU-hours" } th.n { "Rate" } th.n { "Cost" } } }
                tbody {
                    @for line in &tenant.lines { tr {
                        td {
                            (subject(line))
                            @if let Some(sharing) = line.sharing { span.soft { " · " (<&str>::from(sharing).replace('_', "-")) } }
                            small { code { (line.id) } " " (words::remarks(line, places)) }
                        }
                        td.n { (words::hours(line, places)) }
                        td.n { (words::rate(line, places)) }
                        td.n { (words::cost(line)) }
                    } }
                    tr.sum {
                        td { "This month" } td.n { (number(tenant.gpu_hours, places)) } td {}
                        td.n { (words::total(tenant.lines.iter().filter_map(|line| line.cost).reduce(|a, b| a + b))) }
                    }
                }
            } }
        }
        @if !tenant.corrections.is_empty() {
            h2 { "Corrections" }
            div.wide { table {
                thead { tr { th { "For" } th.n { "GPU-hours" } th.n { "Rate" } th.n { "Cost" } } }
                tbody {
                    @for own in &tenant.corrections { tr {
                        td {
                            (subject(&own.line)) span.soft { " · " (words::cause(own)) }
                            small { code { (own.line.id) } " corrects " code { (words::corrects(own)) } }
                        }
                        td.n { (words::hours(&own.line, places)) }
                        td.n { (words::rate(&own.line, places)) }
                        td.n { (words::corrected_cost(own, &statement.currency)) }
                    } }
                    tr.sum { td { "Total with corrections" } td {} td {} td.n { (words::total(tenant.cost)) } }
                }
            } }
        }
    }
}

pub fn caps(tenant: &TenantTotal) -> Markup {
    html! {
        @if !tenant.throttles.is_empty() {
            h2 { "MPS caps" }
            p { "A cap is the share of a GPU's threads that your clients may use together. It changes no charge." }
            div.wide { table {
                thead { tr { th { "Began" } th.n { "Cap" } th.n { "Restarts" } th.n { "Outcome" } } }
                tbody {
                    @for [began, place, change, restarts, outcome, reason] in tenant.throttles.iter().map(Throttle::in_words) { tr {
                        td { (began) span.soft { " · " (place) } small { "Because " (reason) "." } }
                        td.n { (change) } td.n { (restarts) } td.n { (outcome) }
                    } }
                }
            } }
        }
    }
}

pub fn basis(statement: &Statement, tenant: &TenantTotal) -> Markup {
    let places = words::places(statement);
    html! {
        h2 { "What the figures rest on" }
        @if !tenant.basis.is_empty() { (charts::by_basis(&tenant.basis, places)) }
        p { (words::coverage(statement)) " Time that nobody watched is not billed." }
        @for &basis in tenant.basis.keys() { small { (meaning(basis)) } }
    }
}
