//! The pieces of HTML and text that several views share.

use gpuledger_billing::Statement;
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::render::words;
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Impact;
use gpuledger_model::text::printable;
use maud::{Markup, html};
use rust_decimal::{Decimal, RoundingStrategy};

use super::page::Page;

pub(super) const UNKNOWN: &str = "unknown";

/// How many characters of a GPU's UUID are shown.
const SHORT_UUID_CHARS: usize = 12;

/// Formats a share as a percentage. It is rounded down, so that nothing with a gap shows as 100%.
pub(super) fn percent(share: Option<Decimal>) -> String {
    let Some(share) = share else {
        return UNKNOWN.to_owned();
    };
    let percentage = (share * Decimal::ONE_HUNDRED).round_dp_with_strategy(1, RoundingStrategy::ToZero);
    format!("{}%", percentage.normalize())
}

/// Draws a box with one large figure, its label above it and a note below it.
pub(super) fn tile(label: &str, figure: &str, note: &str) -> Markup {
    html! { div.tile { span.soft { (label) } strong { (figure) } small { (note) } } }
}

/// Draws the message that is shown instead of a table with no rows.
pub(super) fn empty_state(message: &str) -> Markup {
    html! { p.empty { (message) } }
}

/// Draws two tiles: what a statement costs, and how many GPU-hours that pays for.
pub(super) fn spend_tiles(statement: &Statement) -> Markup {
    let places = words::hour_places(statement);
    let cost = match statement.priced_total() {
        Some(total) => format!("{} {}", words::money(total), statement.currency),
        None => words::total(None),
    };

    let status = if statement.closed.is_some() { "Closed" } else { "Open: it may still change" };
    let note = if statement.unpriced_gpu_hours.is_zero() {
        status.to_owned()
    } else {
        let unpriced_hours = number(statement.unpriced_gpu_hours, places);
        format!("{status}. {unpriced_hours} GPU-hours have no price, and are not included")
    };

    html! {
        (tile("Spend", &cost, &note))
        (tile("GPU-hours", &number(statement.gpu_hours, places), &words::basis(&statement.coverage.basis)))
    }
}

/// Names a GPU by its node and the start of its UUID.
pub(super) fn gpu_label(node: Option<&str>, gpu_uuid: Option<&str>) -> String {
    let short_uuid: Option<String> = gpu_uuid.map(|uuid| uuid.chars().take(SHORT_UUID_CHARS).collect());
    let parts: Vec<&str> = [node, short_uuid.as_deref()].into_iter().flatten().collect();
    printable(&parts.join(" "))
}

/// Names a workload. A job's number or a user's name gets a prefix, since it does not say what it is.
pub(super) fn workload_label(kind: &str, name: &str) -> String {
    match kind {
        "slurm_job" => printable(&format!("Slurm job {name}")),
        "pbs_job" => printable(&format!("PBS job {name}")),
        "user" => printable(&format!("User {name}")),
        _ => printable(name),
    }
}

/// Returns the HTML id of a finding's entry in a list, which the timeline links to.
pub(super) fn finding_anchor(finding: &Finding) -> String {
    format!("f{}-{}", finding.id, finding.start.0)
}

/// Formats a duration in seconds, minutes or hours, whichever suits its length.
pub(super) fn duration(length_ms: i64) -> String {
    match length_ms / 1_000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3_600.0),
    }
}

impl Page<'_> {
    pub(super) fn tenant_link(&self, tenant: &str) -> Markup {
        html! { a href=(self.link("tenant", &[("tenant", tenant)])) { (printable(tenant)) } }
    }

    pub(super) fn finding_list(&self, findings: &[Finding]) -> Markup {
        html! { @for finding in findings { (self.finding_entry(finding)) } }
    }

    fn finding_entry(&self, finding: &Finding) -> Markup {
        let length_ms = finding.end.map(|end| end - finding.start);
        html! {
            div.finding id=(finding_anchor(finding)) {
                p {
                    span class={ "chip " (finding.severity) } { (finding.severity) } " "
                    b { (printable(&finding.kind.replace('_', " "))) } " "
                    span.soft {
                        (gpu_label(finding.node.as_deref(), finding.gpu_uuid.as_deref())) " · "
                        @if finding.end.is_none() { "since " }
                        (self.local_time(finding.start))
                        @if let Some(length_ms @ 1_000..) = length_ms { " for " (duration(length_ms)) }
                    }
                }
                p { (printable(&finding.summary)) }
                @if let Some(loss) = finding.impact.as_ref().and_then(Impact::describe_loss) { small { (loss) } }
                @if let Some(accepted) = &finding.accepted {
                    small { "Accepted until " (self.local_time(accepted.until)) ": " (printable(&accepted.reason)) }
                } @else if finding.end.is_none() {
                    small { (printable(&finding.advice)) }
                }
            }
        }
    }
}
