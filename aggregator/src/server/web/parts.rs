//! Pieces that several views have.

use gpuledger_billing::Statement;
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Harm;
use gpuledger_model::text::printable;
use maud::{Markup, html};
use rust_decimal::{Decimal, RoundingStrategy};

use super::page::Page;

pub(super) const UNKNOWN: &str = "unknown";

/// Rounded down, so that nothing with a gap shows as whole.
pub(super) fn percent(share: Option<Decimal>) -> String {
    let down = |own: Decimal| (own * Decimal::ONE_HUNDRED).round_dp_with_strategy(1, RoundingStrategy::ToZero);
    share.map_or(UNKNOWN.to_owned(), |own| format!("{}%", down(own).normalize()))
}

pub(super) fn tile(name: &str, figure: &str, note: &str) -> Markup {
    html! { div.tile { span.soft { (name) } strong { (figure) } small { (note) } } }
}

pub(super) fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

/// The tiles of what is owed, and for how much.
pub(super) fn spend(statement: &Statement) -> Markup {
    let Statement { currency, unpriced_gpu_hours, .. } = statement;
    let places = words::places(statement);
    let figure =
        statement.priced_total().map_or_else(|| words::total(None), |own| format!("{} {currency}", words::money(own)));
    let state = if statement.closed.is_some() { "Closed" } else { "Open: it may still change" };
    let unpriced = format!(". {} GPU-hours have no price, and are not in it", number(*unpriced_gpu_hours, places));
    html! {
        (tile("Spend", &figure, &(state.to_owned() + if unpriced_gpu_hours.is_zero() { "" } else { &unpriced })))
        (tile("GPU-hours", &number(statement.gpu_hours, places), &words::basis(&statement.coverage.basis)))
    }
}

/// The node, and the start of the GPU's UUID.
pub(super) fn place(node: Option<&String>, gpu_uuid: Option<&String>) -> String {
    let gpu = gpu_uuid.map(|own| String::from_iter(own.chars().take(12)));
    printable(&Vec::from_iter(node.cloned().into_iter().chain(gpu)).join(" "))
}

/// A job's number or a user's name alone does not say what it is.
pub(super) fn workload(kind: &str, name: &str) -> String {
    match kind {
        "slurm_job" => printable(&format!("Slurm job {name}")),
        "pbs_job" => printable(&format!("PBS job {name}")),
        "user" => printable(&format!("User {name}")),
        _ => printable(name),
    }
}

impl Page<'_> {
    pub fn tenant_link(&self, name: &str) -> Markup {
        html! { a href=(self.link("tenant", &[("tenant", name)])) { (printable(name)) } }
    }

    pub fn finding_list(&self, findings: &[Finding]) -> Markup {
        html! {
            @for own in findings { div.finding id=(anchor(own)) {
                p {
                    span class={ "chip " (own.severity) } { (own.severity) } " "
                    b { (printable(&own.kind.replace('_', " "))) } " "
                    span.soft {
                        (place(own.node.as_ref(), own.gpu_uuid.as_ref())) " · "
                        @if own.end.is_none() { "since " } (self.clock(own.start))
                        @if let Some(ms @ 1_000..) = own.end.map(|end| end - own.start) { " for " (length(ms)) }
                    }
                }
                p { (printable(&own.summary)) }
                @if let Some(loss) = own.harm.as_ref().and_then(Harm::loss_in_words) { small { (loss) } }
                @if let Some(accepted) = &own.accepted {
                    small { "Accepted until " (self.clock(accepted.until)) ": " (printable(&accepted.reason)) }
                } @else if own.end.is_none() { small { (printable(&own.advice)) } }
            } }
        }
    }
}

pub(super) fn anchor(finding: &Finding) -> String {
    format!("f{}-{}", finding.id, finding.start.0)
}

pub(super) fn length(ms: i64) -> String {
    match ms / 1_000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3_600.0),
    }
}
