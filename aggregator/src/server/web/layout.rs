//! The layout around every view.

use axum::response::Html;
use gpuledger_billing::render::html::STYLE;
use gpuledger_model::text::printable;
use gpuledger_model::time::Month;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::page::Page;
use crate::server::auth::{CHOICE_PARAMETER, Caller, Person};

const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 8 8'%3E\
    %3Cpath fill='%232563a8' d='M0 4h2v4H0zM3 0h2v8H3zM6 2h2v6H6z'/%3E%3C/svg%3E";

/// The path and the label of each tab in the navigation bar.
const TABS: [(&str, &str); 7] = [
    (".", "Overview"),
    ("tenants", "Tenants"),
    ("goodput", "Goodput"),
    ("contention", "Contention"),
    ("findings", "Findings"),
    ("nodes", "Nodes"),
    ("downloads", "Downloads"),
];

pub(super) fn document(title: &str, navigation: Markup, content: Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) " · gpuledger" }
                link rel="icon" href=(ICON);
                style { (PreEscaped(STYLE)) (PreEscaped(include_str!("style.css"))) }
            }
            body {
                div.bar { div { a.brand href="." { "gpuledger" } (navigation) } }
                main { (content) }
            }
        }
    };
    Html(document.into_string())
}

fn month_name(month: Month) -> String {
    month.first_day().format("%B %Y").to_string()
}

impl Page<'_> {
    /// Puts a view's content into the layout. `tab` is the path of the tab that is marked as current.
    pub(super) fn layout(&self, tab: &str, title: &str, is_simulated: bool, content: Markup) -> Html<String> {
        let content = html! {
            div.top {
                h1 { (printable(title)) }
                @if tab != "findings" { (self.month_menu()) }
            }
            @if is_simulated { p.notice { "Simulated: figures here come from the simulator, not from real GPUs." } }
            (content)
        };
        document(title, self.navigation(tab), content)
    }

    fn navigation(&self, current_tab: &str) -> Markup {
        html! {
            nav aria-label="Views" {
                @for (path, label) in TABS {
                    @if path != "nodes" || self.is_for_operator() {
                        a href=(self.link(path, &[])) aria-current=[(path == current_tab).then_some("page")] { (label) }
                    }
                }
            }
            @if let Caller::Browser(token) = &self.context.caller {
                form method="post" action="logout" {
                    span { (printable(token.grant.tenant.as_deref().unwrap_or(token.grant.role.into()))) }
                    button { "Sign out" }
                }
            }
            @if let Caller::Person(person) = &self.context.caller { (self.person_menu(person)) }
        }
    }

    /// Shows who is signed in and for which tenant, and offers the person's other tenants.
    fn person_menu(&self, Person { token, tenants }: &Person) -> Markup {
        let current = printable(token.grant.tenant.as_deref().unwrap_or(token.grant.role.into()));
        let name = printable(token.grant.name.as_deref().unwrap_or_default());
        html! {
            form method="post" action="logout" {
                details.months.person {
                    summary.button { span { (current) } }
                    div {
                        p { "Signed in as " (name) }
                        @if tenants.len() > 1 {
                            @for tenant in tenants {
                                a href=(self.link(".", &[(CHOICE_PARAMETER, tenant)])) { (printable(tenant)) }
                            }
                        }
                    }
                }
                button { "Sign out" }
            }
        }
    }

    fn month_menu(&self) -> Markup {
        html! {
            details.months {
                summary.button { (month_name(self.month)) }
                div {
                    @for &month in self.months.iter().rev() { a href=(self.link_to_month(month)) { (month_name(month)) } }
                }
            }
        }
    }

    /// Links to this view in another month. A line exists in only one month, so from a line the link goes to its tenant.
    fn link_to_month(&self, month: Month) -> String {
        let query = self.link_with("month", &month.to_string());
        if self.params.line.text().is_some() { format!("tenant{query}") } else { query }
    }
}
