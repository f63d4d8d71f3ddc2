//! The view of contention: which workloads were slowed, when, and what the control loop did about it.

use std::cmp::Reverse;

use chrono::{Datelike, Days, NaiveDate};
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Evidence;
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::ApiError;
use maud::{Markup, html};

use super::ViewResult;
use super::components::{UNKNOWN, empty_state, tile};
use super::page::Page;
use super::timeline::timeline;
use crate::access::evidence_of;

const NOTHING_FOUND: &str =
    "Nothing was found in this period. Harm is measured only for workloads that report their progress.";

pub(crate) fn view(page: &Page) -> ViewResult {
    let zone = &page.context.config().timezone;
    let day = requested_day(page)?;
    let window = match day {
        Some(day) => Timestamp::start_of_day(day, zone)..Timestamp::start_of_day(day + Days::new(1), zone),
        None => page.month_range(),
    };

    let mut findings = page.findings(Some(window.start))?;
    findings.retain(|finding| {
        let overlaps_window = finding.start < window.end && finding.end.unwrap_or(page.context.now) >= window.start;
        overlaps_window && (finding.kind == "contention" || finding.impact.is_some() || finding.action.is_some())
    });
    findings.sort_by_key(|finding| Reverse(finding.start));
    let (shown, pager) = page.paginate(&findings);

    let content = html! {
        @if let Some(day) = day {
            p.links { b { (day.format("%A, %-d %B")) } a href=(page.link_with("day", "")) { "The whole month" } }
        }
        @if findings.is_empty() {
            section { (empty_state(NOTHING_FOUND)) }
        } @else {
            (summary_tiles(&findings))
            section { h2 { "Timeline, in the time zone " (zone) } (timeline(page, &window, day.is_some(), &findings)) }
            section { h2 { "Episodes and control actions, the latest first" } (page.finding_list(shown)) (pager) }
        }
    };
    let title = match page.params.tenant.text() {
        Some(tenant) => format!("Contention of {tenant}"),
        None => "Contention".to_owned(),
    };
    let is_simulated = findings.iter().any(|finding| finding.simulated);
    Ok(page.layout("contention", &title, is_simulated, content))
}

fn requested_day(page: &Page) -> Result<Option<NaiveDate>, ApiError> {
    let Some(text) = page.params.day.text() else {
        return Ok(None);
    };
    match text.parse().ok().and_then(|number| page.month.first_day().with_day(number)) {
        Some(day) => Ok(Some(day)),
        None => Err(ApiError::bad_request("`day`: expected a day of the month")),
    }
}

/// Counts the episodes, the GPU time that they cost, and the control actions.
fn summary_tiles(findings: &[Finding]) -> Markup {
    let actions = || findings.iter().filter_map(|finding| finding.action.as_ref());
    let dry_runs = actions().filter(|action| action.dry_run).count();
    let cap_changes = actions().filter(|action| !action.dry_run && action.job.is_none()).count();

    let episodes = findings.len() - actions().count();
    let measured = findings.iter().filter(|finding| evidence_of(finding) >= Some(Evidence::Measured)).count();

    let losses = findings.iter().filter_map(|finding| finding.impact.as_ref()?.lost_gpu_hours);
    let lost_hours = match losses.reduce(|sum, hours| sum + hours) {
        Some(hours) => format!("{hours:.2}"),
        None => UNKNOWN.to_owned(),
    };

    html! {
        div.tiles {
            (tile("Episodes", &episodes.to_string(), &format!("{measured} with harm that was measured")))
            (tile("GPU-hours lost", &lost_hours, "Estimated over each episode's whole length"))
            (tile("Cap changes", &cap_changes.to_string(), &format!("{dry_runs} more in dry runs")))
        }
    }
}
