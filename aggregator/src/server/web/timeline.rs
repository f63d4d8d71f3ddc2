//! Episodes on a time axis, with a lane for each GPU.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use gpuledger_model::finding::Finding;
use gpuledger_model::text::printable;
use gpuledger_model::time::{HOUR_MS, Timestamp};
use maud::{Markup, html};

use super::page::Page;
use super::parts::place;

const LANES: usize = 24;
const MARKS_IN_A_LANE: usize = 200;
const KEY: [(&str, &str); 3] =
    [("high", "harm that was measured"), ("medium", "suspected, or only pressure"), ("cap", "a change of an MPS cap")];

fn class(finding: &Finding) -> &'static str {
    match finding.severity {
        _ if finding.action.is_some() => "cap",
        own if own >= gpuledger_model::finding::Severity::High => "high",
        _ => "medium",
    }
}

/// `window` is a day or the page's month, and `findings` has the latest first.
pub(super) fn timeline(page: &Page, window: &Range<Timestamp>, is_day: bool, findings: &[Finding]) -> Markup {
    let zone = &page.call.config().timezone;
    let at = |time: Timestamp| {
        100.0 * (time.clamp(window.start, window.end) - window.start) as f64 / (window.end - window.start) as f64
    };
    let span = |from: Timestamp, until: Timestamp| format!("left:{:.3}%;width:{:.3}%", at(from), at(until) - at(from));
    let day_of = |time: Timestamp| page.with("day", &zone.date_at(time).format("%-d").to_string());
    let mut lanes: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    findings.iter().for_each(|own| lanes.entry((&own.cluster, &own.node, &own.gpu_uuid)).or_default().push(own));
    let mut lanes = Vec::from_iter(lanes);
    let is_cut = lanes.len() > LANES || lanes.iter().any(|own| own.1.len() > MARKS_IN_A_LANE);
    lanes.sort_by_key(|own| Reverse(own.1.len()));
    lanes.truncate(LANES);
    lanes.sort_by_key(|own| own.0);
    let ticks: Vec<Timestamp> = match is_day {
        true => (0..).map(|hour| window.start + hour * HOUR_MS).take_while(|own| window.contains(own)).collect(),
        false => {
            let days = page.month.first_day().iter_days().map(|own| Timestamp::start_of_day(own, zone));
            days.take_while(|own| window.contains(own)).collect()
        }
    };
    html! {
        figure.timeline {
            @for ((_, node, gpu), own) in &lanes {
                span.name { (place(node.as_ref(), gpu.as_ref())) }
                div.lane { @for own in own.iter().take(MARKS_IN_A_LANE) {
                    a class=(class(own)) style=(span(own.start, own.end.unwrap_or(page.call.now)))
                        href={ (day_of(own.start.max(window.start))) "#" (super::parts::anchor(own)) }
                        title={ (page.clock(own.start)) " " (printable(&own.summary)) } {}
                } }
            }
            span {}
            div.axis { @for (index, &tick) in ticks.iter().enumerate() {
                @let (style, clock) = (span(tick, ticks.get(index + 1).copied().unwrap_or(window.end)), zone.clock_at(tick));
                @if is_day { span style=(style) { (clock.format("%H")) } }
                @else { a style=(style) href=(day_of(tick)) { (clock.format("%-d")) } }
            } }
        }
        div.key { @for (class, text) in KEY { div { i class=(class) {} (text) } } }
        @if is_cut { small { "Only the " (LANES) " GPUs with the most episodes are drawn, each with its latest " (MARKS_IN_A_LANE) "." } }
    }
}
