//! Draws charts in SVG and CSS, so that they need no script.

use std::collections::BTreeMap;

use gpuledger_model::usage::record::Basis;
use maud::{Markup, html};
use rust_decimal::Decimal;

use crate::explanation::DayCost;
use crate::render::numbers::number;
use crate::render::words;
use crate::statement::Statement;

// The layout of the chart by day, in the units of its `viewBox`.
const PLOT_LEFT: f64 = 64.0;
const PLOT_WIDTH: f64 = 756.0;
const PLOT_BOTTOM: f64 = 150.0;
const PLOT_HEIGHT: f64 = 140.0;

/// Rounds up to the next value that is 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    let mut candidates = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    candidates.find(|&candidate| candidate >= value).unwrap_or(10.0 * power)
}

/// Sums the cost, or else the GPU-hours, of each date of the month.
fn daily_sums(statement: &Statement, days: &[&DayCost], of_cost: bool) -> BTreeMap<String, Decimal> {
    let month = statement.month;
    let dates = month.first_day().iter_days().take_while(|&date| date < month.next().first_day());
    let mut sums: BTreeMap<String, Decimal> = dates.map(|date| (date.to_string(), Decimal::ZERO)).collect();
    for day in days {
        let value = if of_cost { day.cost.unwrap_or_default() } else { day.gpu_hours };
        *sums.entry(day.day.clone()).or_default() += value;
    }
    sums
}

/// Draws a bar for each day: its cost, or its GPU-hours if nothing has a price.
pub fn by_day(statement: &Statement, days: &[&DayCost]) -> Markup {
    let is_priced = days.iter().any(|day| day.cost.is_some_and(|cost| !cost.is_zero()));
    let sums = daily_sums(statement, days, is_priced);
    let largest = sums.values().max().map_or(0.0, |sum| sum.as_f64());
    if largest <= 0.0 {
        return html! {};
    }

    let tick_step = round_up(largest / 4.0);
    let tick_count = (largest / tick_step).ceil() as u32;
    let tick_places = (-tick_step.log10().floor()).max(0.0) as u32;
    let day_width = PLOT_WIDTH / sums.len() as f64;
    let y_of = |value: f64| PLOT_BOTTOM - PLOT_HEIGHT * value / (tick_step * f64::from(tick_count));
    let rounded = |coordinate: f64| format!("{coordinate:.1}");
    let title =
        if is_priced { format!("Cost by day, in {}", statement.currency) } else { "GPU-hours by day".to_owned() };

    html! {
        h2 { (title) }
        figure.wide {
            svg viewBox="0 0 820 170" role="img" aria-label=(title) {
                @for tick in 0..=tick_count {
                    @let value = f64::from(tick) * tick_step;
                    line x1=(PLOT_LEFT) x2="820" y1=(rounded(y_of(value))) y2=(rounded(y_of(value))) {}
                    text x=(PLOT_LEFT - 8.0) y=(rounded(y_of(value) + 4.0)) text-anchor="end" {
                        (number(Decimal::try_from(value).unwrap_or_default(), tick_places))
                    }
                }
                @for (index, (date, sum)) in sums.iter().enumerate() {
                    @let left = PLOT_LEFT + day_width * index as f64;
                    @let top = y_of(sum.as_f64());
                    @let day_of_month = date[date.len() - 2..].trim_start_matches('0');
                    rect x=(rounded(left + 3.0)) y=(rounded(top))
                        width=(rounded(day_width - 6.0)) height=(rounded(PLOT_BOTTOM - top)) {
                        title { (date) ": " (words::money(*sum)) }
                    }
                    text x=(rounded(left + day_width / 2.0)) y="165" text-anchor="middle" { (day_of_month) }
                }
            }
        }
    }
}

/// Draws one bar that is divided by how the hours were obtained, with its legend.
pub fn by_basis(hours_by_basis: &BTreeMap<Basis, Decimal>, places: u32) -> Markup {
    let total: Decimal = hours_by_basis.values().sum();
    html! {
        figure {
            div.track role="img" aria-label=(words::basis(hours_by_basis)) {
                @for (basis, &hours) in hours_by_basis {
                    span class=(<&str>::from(basis)) style=(width_style(hours, total)) {}
                }
            }
            div.key {
                @for (basis, &hours) in hours_by_basis {
                    @let name = <&str>::from(basis);
                    div { i class=(name) {} (number(hours, places)) " GPU-hours " (name) }
                }
            }
        }
    }
}

/// Draws a horizontal bar, which has its full width when `value` is `largest`.
pub fn bar(value: Option<Decimal>, largest: Decimal) -> Markup {
    let value = value.unwrap_or_default();
    html! {
        div.track {
            @if value > Decimal::ZERO { span style=(width_style(value, largest)) {} }
        }
    }
}

/// Returns the CSS that makes an element as wide as `part` is of `whole`.
pub fn width_style(part: Decimal, whole: Decimal) -> String {
    format!("width:{}%", (part * Decimal::ONE_HUNDRED).checked_div(whole).unwrap_or_default().round_dp(2))
}
