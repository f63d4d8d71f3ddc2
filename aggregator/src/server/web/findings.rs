//! The view of the findings that are open.

use gpuledger_model::finding::Finding;
use maud::html;

use super::ViewResult;
use super::components::empty_state;
use super::page::Page;

pub(crate) fn view(page: &Page) -> ViewResult {
    let mut findings = page.findings(None)?;
    let is_simulated = findings.iter().any(|finding| finding.simulated);
    let has_findings = !findings.is_empty();

    findings.retain(|finding| matches_search(page, finding));
    let (shown, pager) = page.paginate(&findings);

    let content = html! {
        section {
            @if has_findings {
                (page.search_box("Kind, tenant or node"))
                @if shown.is_empty() { (empty_state("No finding matches.")) } @else { (page.finding_list(shown)) (pager) }
            } @else {
                (empty_state("No finding is open."))
            }
        }
    };
    Ok(page.layout("findings", "Open findings", is_simulated, content))
}

fn matches_search(page: &Page, finding: &Finding) -> bool {
    page.matches_search(&finding.summary)
        || page.matches_search(&finding.kind.replace('_', " "))
        || finding.node.as_ref().is_some_and(|node| page.matches_search(node))
}
