//! The view that offers a month's figures as files.

use maud::html;

use super::ViewResult;
use super::page::{Page, url};
use crate::server::auth::Caller;

/// One form in which the statement can be downloaded.
struct Download {
    /// The value of the API's parameter `format`.
    format: &'static str,
    /// The value of the API's parameter `by`, or an empty text for none.
    by: &'static str,
    label: &'static str,
    note: &'static str,
}

#[rustfmt::skip]
const STATEMENT_DOWNLOADS: [Download; 9] = [
    Download { format: "html", by: "", label: "HTML", note: "To read or print, with a sheet for each tenant" },
    Download { format: "csv", by: "", label: "CSV", note: "A row for each line and correction" },
    Download { format: "csv", by: "parent", label: "CSV by parent", note: "Tenants added up under their parents" },
    Download { format: "csv", by: "cost-centre", label: "CSV by cost centre", note: "A row for each cost centre" },
    Download { format: "parquet", by: "", label: "Parquet", note: "The lines, with exact decimals" },
    Download { format: "json", by: "", label: "JSON", note: "The whole statement" },
    Download { format: "focus", by: "", label: "FOCUS 1.2 CSV", note: "For a FinOps tool; it leaves unpriced lines out" },
    Download { format: "focus-parquet", by: "", label: "FOCUS 1.2 Parquet", note: "The same rows as the FOCUS CSV" },
    Download { format: "journal", by: "", label: "Journal", note: "Double entries; a draft until the month is closed" },
];

pub(crate) fn view(page: &Page) -> ViewResult {
    // A person's links name the team, which they may since have switched in another tab.
    let caller = &page.context.caller;
    let chosen_team = caller.tenant().filter(|_| matches!(caller, Caller::Person(_)));
    let tenant = page.params.tenant.text().or(chosen_team).unwrap_or_default();
    let statement_path = format!("api/v1/statements/{}", page.month);
    let usage_url = page.link("api/v1/usage", &[("step", "day"), ("by", "tenant,model"), ("tenant", tenant)]);
    let goodput_url = page.link("api/v1/goodput", &[("by", "workload"), ("tenant", tenant)]);

    let content = html! {
        section {
            h2 { "The statement" }
            div.files {
                @for Download { format, by, label, note } in STATEMENT_DOWNLOADS {
                    a href=(url(&statement_path, [("format", format), ("by", by), ("tenant", tenant)])) {
                        b { (label) } small { (note) }
                    }
                }
            }
        }
        section {
            h2 { "As JSON" }
            div.files {
                a href=(usage_url) download="usage.json" { b { "Usage by day" } }
                a href=(goodput_url) download="goodput.json" { b { "Goodput by workload" } }
                a href="api/v1/openapi.json" download="openapi.json" { b { "The API's description, in OpenAPI" } }
            }
        }
    };
    let title = if tenant.is_empty() { "Downloads".to_owned() } else { format!("Downloads for {tenant}") };
    Ok(page.layout("downloads", &title, false, content))
}
