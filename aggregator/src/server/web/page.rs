//! What every view starts from: its parameters, its month, its links and its paging.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuledger_model::finding::{Finding, Severity};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_service::http::ApiError;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::server::request::{CommaList, FindingFilter, Param, Repeated, RequestContext};

const ROWS_PER_PAGE: usize = 50;

/// The query parameters of the views. Each view uses those that apply to it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PageParams {
    pub month: Param<Month>,
    pub tenant: Param<String>,
    /// The day of the month that the contention view is narrowed to.
    pub day: Param<String>,
    /// The id of the statement line to explain.
    pub line: Param<String>,
    /// The workload that a line's explanation is narrowed to.
    pub workload: Param<String>,
    /// The node that findings are narrowed to.
    pub node: Param<String>,
    /// The kinds that findings are narrowed to.
    pub kind: CommaList<String>,
    /// The lowest severity of the findings to show.
    pub severity: Param<Severity>,
    /// The text in the search box.
    #[serde(rename = "q")]
    pub search: Repeated<String>,
    /// The column that a table is sorted by.
    pub sort: Repeated<String>,
    /// The number of the page of a long table, counted from 1.
    pub page: Repeated<String>,
}

/// One request for a view.
pub(crate) struct Page<'a> {
    pub context: &'a RequestContext,
    pub params: &'a PageParams,
    /// The tenants that the view is narrowed to. It is empty in a view of the whole fleet.
    pub scope: Vec<String>,
    pub month: Month,
    /// The months that the month menu offers.
    pub months: BTreeSet<Month>,
}

/// Builds a relative URL, and leaves out the parameters whose value is empty.
pub(super) fn url<'a>(path: &str, params: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let params = params.into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
    format!("{path}?{query}")
}

impl<'a> Page<'a> {
    /// If the request names no month, the page shows the latest one that has a statement.
    pub fn new(context: &'a RequestContext, params: &'a PageParams) -> Result<Page<'a>, ApiError> {
        let scope = context.tenant_scope(params.tenant.text())?;

        let mut months = context.ledger().months(context.config(), context.now)?;
        let current_month = context.current_month();
        let latest_month = months.range(..=current_month).last().copied();
        let month = params.month.value().or(latest_month).unwrap_or(current_month);
        months.insert(month);

        Ok(Page { context, params, scope, month, months })
    }

    /// Whether the caller may see the whole fleet.
    pub fn is_for_operator(&self) -> bool {
        self.context.caller.tenant().is_none()
    }

    pub fn month_range(&self) -> Range<Timestamp> {
        self.month.range(&self.context.config().timezone)
    }

    /// Returns the open findings that the request selects, and also those that have ended after `since`.
    pub fn findings(&self, since: Option<Timestamp>) -> Result<Vec<Finding>, ApiError> {
        let Page { context, params, .. } = self;
        context.query_findings(since, &FindingFilter::new(&params.tenant, &params.node, &params.kind, &params.severity))
    }

    /// Builds a link to another view, in the same month.
    pub fn link(&self, path: &str, params: &[(&str, &str)]) -> String {
        let month = self.month.to_string();
        url(path, [("month", month.as_str())].iter().chain(params).copied())
    }

    /// Builds a link to this view with one parameter changed. The page number is not carried over.
    pub fn link_with(&self, name: &str, value: &str) -> String {
        let month = self.month.to_string();
        let mut params = vec![
            ("month", month.as_str()),
            ("tenant", self.params.tenant.text().unwrap_or_default()),
            ("line", self.params.line.text().unwrap_or_default()),
            ("q", self.params.search.first_or_empty()),
            ("sort", self.params.sort.first_or_empty()),
        ];
        if name != "month" {
            params.push(("day", self.params.day.text().unwrap_or_default()));
        }

        params.retain(|(existing_name, _)| *existing_name != name);
        params.push((name, value));
        url("", params)
    }

    /// Whether `text` contains what is in the search box, in any case.
    pub fn matches_search(&self, text: &str) -> bool {
        let wanted = self.params.search.first_or_empty().trim().to_lowercase();
        text.to_lowercase().contains(&wanted)
    }

    pub fn search_box(&self, placeholder: &str) -> Markup {
        let carried_over =
            [("tenant", self.params.tenant.text().unwrap_or_default()), ("sort", self.params.sort.first_or_empty())];
        html! {
            form.search role="search" {
                input type="hidden" name="month" value=(self.month);
                @for (name, value) in carried_over {
                    @if !value.is_empty() { input type="hidden" name=(name) value=(value); }
                }
                input type="search" name="q" value=(self.params.search.first_or_empty())
                    placeholder=(placeholder) aria-label=(placeholder);
                button { "Search" }
            }
        }
    }

    /// Returns the rows on the requested page, and the links to the pages before and after it.
    pub fn paginate<'rows, Row>(&self, rows: &'rows [Row]) -> (&'rows [Row], Markup) {
        let last_page = rows.len().div_ceil(ROWS_PER_PAGE).max(1);
        let page_number = self.params.page.first_or_empty().parse().unwrap_or(1).clamp(1, last_page);
        let start = (page_number - 1) * ROWS_PER_PAGE;
        let end = rows.len().min(page_number * ROWS_PER_PAGE);

        let link_to = |number: usize| self.link_with("page", &number.to_string());
        let pager = html! {
            @if last_page > 1 {
                nav.pager aria-label="Pages" {
                    span.soft { (start + 1) "–" (end) " of " (rows.len()) }
                    @if page_number > 1 { a.button rel="prev" href=(link_to(page_number - 1)) { "Previous" } }
                    @if page_number < last_page { a.button rel="next" href=(link_to(page_number + 1)) { "Next" } }
                }
            }
        };
        (&rows[start..end], pager)
    }

    /// Formats a time to the minute, in the configured time zone.
    pub fn local_time(&self, time: Timestamp) -> String {
        self.context.config().timezone.clock_at(time).format("%Y-%m-%d %H:%M").to_string()
    }
}
