//! What every view starts from: its month, its links and its paging.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuledger_model::time::{Month, Timestamp};
use gpuledger_service::http::Refusal;
use maud::{Markup, html};

use crate::server::api::call::Call;

const ROWS: usize = 50;

pub(super) struct Page<'a> {
    pub call: &'a Call,
    pub month: Month,
    pub months: BTreeSet<Month>,
}

pub(super) fn address<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let pairs = pairs.into_iter().filter(|own| !own.1.is_empty());
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

impl<'a> Page<'a> {
    /// With no month named, it is the latest that has anything to show.
    pub fn new(call: &'a Call) -> Result<Page<'a>, Refusal> {
        call.under()?;
        let (mut months, named) = (call.store().months(call.config(), call.now)?, call.named_month()?);
        let present = Month::of(call.now, &call.config().timezone);
        let month = named.or(months.range(..=present).last().copied()).unwrap_or(present);
        months.insert(month);
        Ok(Page { call, month, months })
    }

    pub fn is_for_fleet(&self) -> bool {
        self.call.caller.tenant().is_none()
    }

    pub fn range(&self) -> Range<Timestamp> {
        self.month.range(&self.call.config().timezone)
    }

    pub fn given(&self, name: &str) -> &'a str {
        self.call.all(name).next().unwrap_or_default()
    }

    /// To another view, in the same month.
    pub fn link(&self, path: &str, pairs: &[(&str, &str)]) -> String {
        address(path, [("month", self.month.to_string().as_str())].iter().chain(pairs).copied())
    }

    /// To this view with one thing changed, and so to its first page.
    pub fn with(&self, name: &str, value: &str) -> String {
        let month = self.month.to_string();
        let kept = ["tenant", "line", "q", "sort"].into_iter().chain((name != "month").then_some("day"));
        let kept = [("month", month.as_str())].into_iter().chain(kept.map(|own| (own, self.given(own))));
        address("", kept.filter(|own| own.0 != name).chain([(name, value)]))
    }

    /// Whether `text` has what was searched for.
    pub fn finds(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.given("q").trim().to_lowercase())
    }

    pub fn search(&self, what: &str) -> Markup {
        html! {
            form.search role="search" {
                input type="hidden" name="month" value=(self.month);
                @for name in ["tenant", "sort"].into_iter().filter(|own| !self.given(own).is_empty()) {
                    input type="hidden" name=(name) value=(self.given(name));
                }
                input type="search" name="q" value=(self.given("q")) placeholder=(what) aria-label=(what);
                button { "Search" }
            }
        }
    }

    /// The rows of the page that is asked for, and the way to the others.
    pub fn paged<'b, T>(&self, all: &'b [T]) -> (&'b [T], Markup) {
        let last = all.len().div_ceil(ROWS).max(1);
        let number = self.given("page").parse().unwrap_or(1).clamp(1, last);
        let (from, until) = ((number - 1) * ROWS, all.len().min(number * ROWS));
        let to = |number: usize| self.with("page", &number.to_string());
        let pager = html! {
            @if last > 1 { nav.pager aria-label="Pages" {
                span.soft { (from + 1) "–" (until) " of " (all.len()) }
                @if number > 1 { a.button rel="prev" href=(to(number - 1)) { "Previous" } }
                @if number < last { a.button rel="next" href=(to(number + 1)) { "Next" } }
            } }
        };
        (&all[from..until], pager)
    }

    /// To the minute, on the clocks of the configured zone.
    pub fn clock(&self, time: Timestamp) -> String {
        self.call.config().timezone.clock_at(time).format("%Y-%m-%d %H:%M").to_string()
    }
}
