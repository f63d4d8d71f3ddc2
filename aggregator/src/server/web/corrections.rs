//! The list of corrections that later statements have made to a closed month, which itself never changes.

use gpuledger_billing::explanation::LaterCorrection;
use gpuledger_billing::render::words;
use gpuledger_model::text::printable;
use gpuledger_service::http::ApiError;
use maud::{Markup, html};

use super::page::{Page, url};

/// Draws a section with the corrections that the caller may see and `is_wanted` accepts, if there are any.
pub(super) fn section(page: &Page, is_wanted: impl Fn(&LaterCorrection) -> bool) -> Result<Markup, ApiError> {
    let context = page.context;
    let mut corrections = context.ledger().later_corrections(page.month, &page.scope, context.config(), context.now)?;
    corrections.retain(is_wanted);

    Ok(html! {
        @if !corrections.is_empty() {
            section {
                h2 { "Corrections on later statements" }
                p { "This month is shown as it was closed. These changes came afterwards, and are not in its figures." }
                ul { @for correction in &corrections { (list_item(correction)) } }
            }
        }
    })
}

fn list_item(LaterCorrection { billed_in, tenant, correction }: &LaterCorrection) -> Markup {
    let month = billed_in.to_string();
    let line = &correction.line;
    html! {
        li {
            a href=(url("line", [("month", month.as_str()), ("tenant", tenant), ("line", &line.id)])) {
                "Correction " (line.id) " in " (month)
            }
            ": " (printable(tenant)) ", " (words::subject(line)) ", " (words::cause_name(correction.cause)) ", "
            (words::cost(line))
            @if line.cost.is_some() { " " (correction.currency) }
        }
    }
}
