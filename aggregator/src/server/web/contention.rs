//! Who was slowed, when, and what the control loop did about it.

use std::cmp::Reverse;

use gpuledger_model::finding::contention::Evidence;
use gpuledger_model::time::Timestamp;
use maud::html;

use super::page::Page;
use super::parts::{empty, tile};
use super::timeline::timeline;
use crate::access::evidence_of;
use crate::server::api::call::Call;
use crate::server::api::route::Reply;

pub(crate) fn contention(call: &Call) -> Reply {
    let (page, zone) = (Page::new(call)?, &call.config().timezone);
    let day = call.read("day", "a day of the month", |own| {
        chrono::Datelike::with_day(&page.month.first_day(), own.parse().ok()?)
    })?;
    let midnight = |own| Timestamp::start_of_day(own, zone);
    let window = day.map_or(page.range(), |own| midnight(own)..midnight(own + chrono::Days::new(1)));
    let mut all = call.own_findings(call.store().findings(Some(window.start), call.config(), call.now)?)?;
    all.retain(|own| {
        let within = own.start < window.end && own.end.unwrap_or(call.now) >= window.start;
        within && (own.kind == "contention" || own.harm.is_some() || own.action.is_some())
    });
    all.sort_by_key(|own| Reverse(own.start));

    let harms = || all.iter().filter_map(|own| own.harm.as_ref());
    let measured = all.iter().filter(|finding| evidence_of(finding) >= Some(Evidence::Measured)).count();
    let lost = harms().filter_map(|own| own.lost_gpu_hours).reduce(|a, b| a + b);
    let (dry, real): (Vec<_>, Vec<_>) = all.iter().filter_map(|own| own.action.as_ref()).partition(|own| own.dry_run);
    let episodes = all.len() - dry.len() - real.len();
    let (shown, pager) = page.paged(&all);
    let content = html! {
        @if let Some(day) = day { p.links { b { (day.format("%A, %-d %B")) } a href=(page.with("day", "")) { "The whole month" } } }
        @if all.is_empty() {
            section { (empty("Nothing was found in this time. Harm is measured only for workloads that report their progress.")) }
        } @else {
            div.tiles {
                (tile("Episodes", &episodes.to_string(), &format!("{measured} with harm that was measured")))
                (tile("GPU-hours lost", &lost.map_or("unknown".to_owned(), |own| format!("{own:.2}")), "Estimated, over each episode's whole length"))
                (tile("Changes of a cap", &real.len().to_string(), &format!("And {} in dry runs", dry.len())))
            }
            section { h2 { "Timeline, by the clocks of " (zone) } (timeline(&page, &window, day.is_some(), &all)) }
            section { h2 { "Episodes and control actions, the latest first" } (page.finding_list(shown)) (pager) }
        }
    };
    let title = call.text("tenant")?.map_or("Contention".to_owned(), |own| format!("Contention of {own}"));
    page.show("contention", &title, all.iter().any(|own| own.simulated), content)
}
