//! A month's figures as files.

use maud::html;

use super::page::{Page, address};
use crate::server::api::call::Call;
use crate::server::api::route::Reply;

const STATEMENTS: [(&str, &str, &str, &str); 8] = [
    ("html", "", "HTML", "To read or print, with a sheet for each tenant"),
    ("csv", "", "CSV", "A row for each line and correction"),
    ("csv", "parent", "CSV by parent", "Tenants added up under their parents"),
    ("csv", "cost-centre", "CSV by cost centre", "A row for each"),
    ("parquet", "", "Parquet", "The lines, with exact decimals"),
    ("json", "", "JSON", "The whole statement"),
    ("focus", "", "FOCUS 1.2 CSV", "For a FinOps tool; it leaves unpriced lines out"),
    ("focus-parquet", "", "FOCUS 1.2 Parquet", "The same rows"),
];

pub(crate) fn downloads(call: &Call) -> Reply {
    let (page, tenant) = (Page::new(call)?, call.text("tenant")?.unwrap_or_default());
    let statement = |format: &str, by: &str| {
        address(&format!("api/v1/statements/{}", page.month), [("format", format), ("by", by), ("tenant", tenant)])
    };
    let others = [
        (
            "usage",
            "Usage by day",
            page.link("api/v1/usage", &[("step", "day"), ("by", "tenant,model"), ("tenant", tenant)]),
        ),
        ("goodput", "Goodput by workload", page.link("api/v1/goodput", &[("by", "workload"), ("tenant", tenant)])),
        ("openapi", "The API's description, in OpenAPI", "api/v1/openapi.json".to_owned()),
    ];
    let content = html! {
        section {
            h2 { "The statement" }
            div.files { @for (format, by, name, about) in STATEMENTS { a href=(statement(format, by)) { b { (name) } small { (about) } } } }
        }
        section {
            h2 { "As JSON" }
            div.files { @for (file, name, link) in others { a href=(link) download={ (file) ".json" } { b { (name) } } } }
        }
    };
    page.show(
        "downloads",
        &if tenant.is_empty() { "Downloads".to_owned() } else { format!("Downloads for {tenant}") },
        false,
        content,
    )
}
