//! What later statements have corrected of a closed month, which itself stays as it was closed.

use gpuledger_billing::explanation::LaterCorrection;
use gpuledger_billing::render::words;
use gpuledger_model::text::printable;
use gpuledger_service::http::Refusal;
use maud::{Markup, html};

use super::page::{Page, address};

/// A section with those that the caller may see and that `is_wanted` picks; nothing if there are none.
pub(super) fn later(page: &Page, is_wanted: impl Fn(&LaterCorrection) -> bool) -> Result<Markup, Refusal> {
    let call = page.call;
    let mut corrections = call.store().later_corrections(page.month, &call.under()?, call.config(), call.now)?;
    corrections.retain(is_wanted);
    Ok(html! {
        @if !corrections.is_empty() { section {
            h2 { "Corrections on later statements" }
            p { "This month is shown as it was closed. These changes came afterwards, and are not in its figures." }
            ul { @for LaterCorrection { billed_in, tenant, correction } in &corrections { li {
                @let (month, line) = (billed_in.to_string(), &correction.line);
                a href=(address("line", [("month", month.as_str()), ("tenant", tenant), ("line", &line.id)])) {
                    "Correction " (line.id) " in " (month)
                }
                ": " (printable(tenant)) ", " (words::subject(line)) ", " (words::cause_alone(correction.cause)) ", "
                (words::cost(line)) @if line.cost.is_some() { " " (correction.currency) }
            } } }
        } }
    })
}
