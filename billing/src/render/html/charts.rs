//! Charts that need no script.

use std::collections::BTreeMap;

use gpuledger_model::usage::record::Basis;
use maud::{Markup, html};
use rust_decimal::Decimal;

use crate::Statement;
use crate::explanation::DayCost;
use crate::render::numbers::number;
use crate::render::words;

/// The next of 1, 2 and 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|own| own * power).find(|&own| own >= value).unwrap_or(10.0 * power)
}

/// A bar for each day: its cost, or its GPU-hours if nothing has a price.
pub fn by_day(statement: &Statement, days: &[&DayCost]) -> Markup {
    let priced = days.iter().any(|day| day.cost.is_some_and(|cost| !cost.is_zero()));
    let month = statement.month;
    let dates = month.first_day().iter_days().take_while(|&day| day < month.next().first_day());
    let mut values: BTreeMap<String, Decimal> = dates.map(|day| (day.to_string(), Decimal::ZERO)).collect();
    for day in days {
        *values.entry(day.day.clone()).or_default() +=
            if priced { day.cost.unwrap_or_default() } else { day.gpu_hours };
    }
    let most = values.values().max().map_or(0.0, |own| own.as_f64());
    if most <= 0.0 {
        return html! {};
    }
    let step = round_up(most / 4.0);
    let (steps, places) = ((most / step).ceil() as u32, (-step.log10().floor()).max(0.0) as u32);
    let (left, floor, width) = (64.0, 150.0, 756.0 / values.len() as f64);
    let y = |value: f64| floor - 140.0 * value / (step * f64::from(steps));
    let at = |value: f64| format!("{value:.1}");
    let title = if priced { format!("Cost by day, in {}", statement.currency) } else { "GPU-hours by day".to_owned() };
    html! {
        h2 { (title) }
        figure.wide {
            svg viewBox="0 0 820 170" role="img" aria-label=(title) {
                @for value in (0..=steps).map(|own| f64::from(own) * step) {
                    line x1=(left) x2="820" y1=(at(y(value))) y2=(at(y(value))) {}
                    text x=(left - 8.0) y=(at(y(value) + 4.0)) text-anchor="end" {
                        (number(Decimal::try_from(value).unwrap_or_default(), places))
                    }
                }
                @for (index, (day, value)) in values.iter().enumerate() {
                    @let (x, top) = (left + width * index as f64, y(value.as_f64()));
                    rect x=(at(x + 3.0)) y=(at(top)) width=(at(width - 6.0)) height=(at(floor - top)) {
                        title { (day) ": " (words::money(*value)) }
                    }
                    text x=(at(x + width / 2.0)) y="165" text-anchor="middle" { (day[day.len() - 2..].trim_start_matches('0')) }
                }
            }
        }
    }
}

pub fn by_basis(hours: &BTreeMap<Basis, Decimal>, places: u32) -> Markup {
    let all: Decimal = hours.values().sum();
    html! {
        figure {
            div.track role="img" aria-label=(words::basis(hours)) {
                @for (basis, own) in hours {
                    span class=(<&str>::from(basis)) style=(share(*own, all)) {}
                }
            }
            div.key {
                @for (basis, own) in hours {
                    div { i class=(<&str>::from(basis)) {} (number(*own, places)) " GPU-hours " (<&str>::from(basis)) }
                }
            }
        }
    }
}

/// A bar as long as `own` is of `most`.
pub fn bar(own: Option<Decimal>, most: Decimal) -> Markup {
    html! { div.track { @if let Some(own) = own.filter(|own| *own > Decimal::ZERO) { span style=(share(own, most)) {} } } }
}

/// A style for a width.
pub fn share(own: Decimal, all: Decimal) -> String {
    format!("width:{}%", (own * Decimal::ONE_HUNDRED).checked_div(all).unwrap_or_default().round_dp(2))
}
