//! The findings that stand.

use maud::html;

use super::page::Page;
use super::parts::empty;
use crate::server::api::call::Call;
use crate::server::api::route::Reply;

pub(crate) fn findings(call: &Call) -> Reply {
    let page = Page::new(call)?;
    let mut all = call.own_findings(call.store().findings(None, call.config(), call.now)?)?;
    let (simulated, any) = (all.iter().any(|own| own.simulated), !all.is_empty());
    all.retain(|own| {
        [&own.summary, &own.kind.replace('_', " ")].into_iter().chain(&own.node).any(|own| page.finds(own))
    });
    let (shown, pager) = page.paged(&all);
    let content = html! {
        section {
            @if !any { (empty("No finding stands now.")) } @else {
                (page.search("Kind, tenant or node"))
                @if shown.is_empty() { (empty("No finding matches.")) } @else { (page.finding_list(shown)) (pager) }
            }
        }
    };
    page.show("findings", "Findings that stand now", simulated, content)
}
