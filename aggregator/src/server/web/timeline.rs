//! The timeline in the view of contention. It has a lane for each GPU, and a mark for each episode or control action.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use gpuledger_model::finding::{Finding, Severity};
use gpuledger_model::text::printable;
use gpuledger_model::time::{HOUR_MS, Timestamp};
use maud::{Markup, html};

use super::components::{finding_anchor, gpu_label};
use super::page::Page;

const MAX_LANES: usize = 24;
const MAX_MARKS_PER_LANE: usize = 200;

/// Each CSS class of a mark, with its meaning.
const LEGEND: [(&str, &str); 3] = [
    ("high", "harm that was measured"),
    ("medium", "suspected harm, or only pressure"),
    ("cap", "a change of an MPS cap"),
];

/// The GPU that a lane belongs to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LaneId<'a> {
    cluster: Option<&'a str>,
    node: Option<&'a str>,
    gpu_uuid: Option<&'a str>,
}

/// Draws the timeline. `window` is one day or the page's whole month, and `findings` has the latest first.
pub(super) fn timeline(page: &Page, window: &Range<Timestamp>, is_one_day: bool, findings: &[Finding]) -> Markup {
    let mut lanes = group_by_gpu(findings);
    let is_truncated = lanes.len() > MAX_LANES || lanes.iter().any(|(_, marks)| marks.len() > MAX_MARKS_PER_LANE);

    // Keep the busiest lanes, and then put them back in the order of their names.
    lanes.sort_by_key(|(_, marks)| Reverse(marks.len()));
    lanes.truncate(MAX_LANES);
    lanes.sort_by_key(|(id, _)| *id);

    html! {
        figure.timeline {
            @for (id, marks) in &lanes {
                span.name { (gpu_label(id.node, id.gpu_uuid)) }
                div.lane { @for finding in marks.iter().take(MAX_MARKS_PER_LANE) { (mark(page, window, finding)) } }
            }
            span {}
            (axis(page, window, is_one_day))
        }
        div.key { @for (class, meaning) in LEGEND { div { i class=(class) {} (meaning) } } }
        @if is_truncated {
            small {
                "Only the " (MAX_LANES) " GPUs with the most episodes are drawn, "
                "each with its latest " (MAX_MARKS_PER_LANE) "."
            }
        }
    }
}

fn group_by_gpu(findings: &[Finding]) -> Vec<(LaneId<'_>, Vec<&Finding>)> {
    let mut lanes: BTreeMap<LaneId, Vec<&Finding>> = BTreeMap::new();
    for finding in findings {
        let id = LaneId {
            cluster: finding.cluster.as_deref(),
            node: finding.node.as_deref(),
            gpu_uuid: finding.gpu_uuid.as_deref(),
        };
        lanes.entry(id).or_default().push(finding);
    }
    lanes.into_iter().collect()
}

/// Draws one finding, as a link to its entry in the list of its day.
fn mark(page: &Page, window: &Range<Timestamp>, finding: &Finding) -> Markup {
    let class = if finding.action.is_some() {
        "cap"
    } else if finding.severity >= Severity::High {
        "high"
    } else {
        "medium"
    };
    let end = finding.end.unwrap_or(page.context.now);
    html! {
        a class=(class) style=(position(window, finding.start..end))
            href={ (link_to_day(page, finding.start.max(window.start))) "#" (finding_anchor(finding)) }
            title={ (page.local_time(finding.start)) " " (printable(&finding.summary)) } {}
    }
}

/// Draws the hours of a day, or the days of a month with a link to each.
fn axis(page: &Page, window: &Range<Timestamp>, is_one_day: bool) -> Markup {
    let zone = &page.context.config().timezone;
    let ticks: Vec<Timestamp> = if is_one_day {
        let hours = (0..).map(|hour| window.start + hour * HOUR_MS);
        hours.take_while(|time| window.contains(time)).collect()
    } else {
        let midnights = page.month.first_day().iter_days().map(|day| Timestamp::start_of_day(day, zone));
        midnights.take_while(|time| window.contains(time)).collect()
    };

    html! {
        div.axis {
            @for (index, &tick) in ticks.iter().enumerate() {
                @let next_tick = ticks.get(index + 1).copied().unwrap_or(window.end);
                @let style = position(window, tick..next_tick);
                @let local_time = zone.clock_at(tick);
                @if is_one_day {
                    span style=(style) { (local_time.format("%H")) }
                } @else {
                    a style=(style) href=(link_to_day(page, tick)) { (local_time.format("%-d")) }
                }
            }
        }
    }
}

/// Returns the CSS that places `interval` in a lane that spans `window`.
fn position(window: &Range<Timestamp>, interval: Range<Timestamp>) -> String {
    let percent_at = |time: Timestamp| {
        let offset_ms = time.clamp(window.start, window.end) - window.start;
        100.0 * offset_ms as f64 / (window.end - window.start) as f64
    };
    let left = percent_at(interval.start);
    let width = percent_at(interval.end) - left;
    format!("left:{left:.3}%;width:{width:.3}%")
}

fn link_to_day(page: &Page, time: Timestamp) -> String {
    let date = page.context.config().timezone.date_at(time);
    page.link_with("day", &date.format("%-d").to_string())
}
