//! What is around every view, and the page that says no.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use gpuledger_billing::render::html::STYLE;
use gpuledger_model::text::printable;
use gpuledger_model::time::Month;
use gpuledger_service::http::Refusal;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::page::Page;
use crate::access::Caller;
use crate::server::api::gate::NO_TOKEN;
use crate::server::api::route::Reply;

const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 8 8'%3E\
    %3Cpath fill='%232563a8' d='M0 4h2v4H0zM3 0h2v8H3zM6 2h2v6H6z'/%3E%3C/svg%3E";

const VIEWS: [(&str, &str); 7] = [
    (".", "Overview"),
    ("tenants", "Tenants"),
    ("goodput", "Goodput"),
    ("contention", "Contention"),
    ("findings", "Findings"),
    ("nodes", "Nodes"),
    ("downloads", "Downloads"),
];

fn document(title: &str, bar: Markup, content: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) " · gpuledger" }
                link rel="icon" href=(ICON);
                style { (PreEscaped(STYLE)) (PreEscaped(include_str!("style.css"))) }
            }
            body { div.bar { div { a.brand href="." { "gpuledger" } (bar) } } main { (content) } }
        }
    };
    Html(page.into_string())
}

fn in_words(month: Month) -> String {
    month.first_day().format("%B %Y").to_string()
}

impl Page<'_> {
    /// `view` is the path of the one that it is listed under.
    pub fn show(&self, view: &str, title: &str, simulated: bool, content: Markup) -> Reply {
        let bar = html! {
            nav aria-label="Views" {
                @for (path, name) in VIEWS.into_iter().filter(|own| own.0 != "nodes" || self.is_for_fleet()) {
                    a href=(self.link(path, &[])) aria-current=[(path == view).then_some("page")] { (name) }
                }
            }
            @if let Caller::Browser(token) = &self.call.caller {
                form method="post" action="logout" {
                    span { (printable(token.grant.tenant.as_deref().unwrap_or(token.grant.role.into()))) }
                    button { "Sign out" }
                }
            }
        };
        let content = html! {
            div.top {
                h1 { (printable(title)) }
                @if view != "findings" { details.months {
                    summary.button { (in_words(self.month)) }
                    div { @for &own in self.months.iter().rev() { a href=(self.in_month(own)) { (in_words(own)) } } }
                } }
            }
            @if simulated { p.notice { "Simulated: figures here come from the simulator, not from real GPUs." } }
            (content)
        };
        Ok(document(title, bar, content).into_response())
    }

    /// A line is of one month, so the way leads to its tenant.
    fn in_month(&self, month: Month) -> String {
        let same = self.with("month", &month.to_string());
        if self.given("line").is_empty() { same } else { format!("tenant{same}") }
    }
}

pub(crate) fn refusal(Refusal { status, error }: &Refusal, has_tokens: bool) -> Response {
    let signs_in = *status == StatusCode::UNAUTHORIZED && has_tokens;
    let title = if signs_in { "Sign in" } else { status.canonical_reason().unwrap_or("Refused") };
    let mut letters = error.chars();
    let sentence = String::from_iter(letters.next().map(|own| own.to_ascii_uppercase())) + letters.as_str() + ".";
    let content = html! {
        section.narrow {
            h1 { (title) }
            @if error != NO_TOKEN { p.notice role="alert" { (sentence) } }
            @if signs_in {
                form.sign-in method="post" action="login" {
                    input hidden name="username" value="gpuledger" autocomplete="username";
                    label for="token" { "Your token" }
                    input #token type="password" name="token" autocomplete="current-password" required autofocus;
                    button { "Sign in" }
                }
                p.soft { "The fleet's operators make one with " code { "gpuledger token create" } "." }
            } @else {
                p { a href="." { "Back to the overview" } }
            }
        }
    };
    (*status, document(title, html! {}, content)).into_response()
}
