//! The web page.
//!
//! Each view is a function from a [`Page`] to one HTML document. A document has no script and loads no outside asset,
//! and its links are relative, so it works under any prefix that a proxy gives it.

mod components;
pub(super) mod contention;
mod corrections;
pub(super) mod downloads;
pub(super) mod findings;
pub(super) mod goodput;
mod layout;
pub(super) mod line;
pub(super) mod nodes;
pub(super) mod oidc_sign_in;
pub(super) mod overview;
mod page;
pub(super) mod sign_in;
mod sign_in_page;
pub(super) mod tenant;
pub(super) mod tenants;
mod timeline;

use axum::response::Html;
use gpuledger_service::http::ApiError;

use self::page::Page;
pub(super) use self::page::PageParams;
pub(super) use self::sign_in_page::error_page;
use super::request::{Reply, RequestContext};

/// The policy that every response carries. It allows inline styles and the inline icon, and nothing else.
pub(super) const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// A finished HTML document, or the error to show in its place.
type ViewResult = Result<Html<String>, ApiError>;

/// A function that draws one view.
pub(super) type View = fn(&Page) -> ViewResult;

/// Draws a view. That takes queries of the ledger, so it runs as a report.
pub(super) async fn render(context: RequestContext, params: PageParams, view: View) -> Reply<Html<String>> {
    context.run_report(move |context| view(&Page::new(context, &params)?)).await
}
