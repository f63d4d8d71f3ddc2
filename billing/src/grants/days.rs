//! Divides what statements have billed into what each tenant was charged on each day.
//!
//! A line's days are those of its detail. A correction counts for the month that it corrects, and its cost has no day
//! in the detail. If it adds or withdraws usage, it falls on the days of that usage. Otherwise, like a credit, it is
//! divided among the days of the line that it is for, or of the tenant's whole month, in proportion to their cost.

use std::collections::{BTreeMap, BTreeSet};

use chrono::NaiveDate;
use gpuledger_model::config::{Config, GrantMeasure};
use gpuledger_model::time::Month;
use gpuledger_model::units::PART_MS_PER_GPU_HOUR;
use rust_decimal::Decimal;

use super::charges::{Charge, DatedCharges};
use crate::exact::{PRICE_PLACES, apportion, ratio};

/// What one tenant was charged on one day, under one line of ancestors.
pub(super) struct DayCharge<'a> {
    pub day: NaiveDate,
    pub lineage: &'a [String],
    pub held_part_ms: i128,
    /// The known cost, in minor units of the present currency.
    pub cost: Option<i128>,
    pub unpriced_part_ms: i128,
    /// The currencies of the charges that are not in `cost`.
    pub unconverted: BTreeSet<&'a str>,
}

impl<'a> DayCharge<'a> {
    pub fn tenant(&self) -> &'a str {
        self.lineage.first().map_or("", String::as_str)
    }

    pub fn amount(&self, measure: GrantMeasure) -> i128 {
        match measure {
            GrantMeasure::Money => self.cost.unwrap_or(0),
            GrantMeasure::GpuTime => self.held_part_ms,
        }
    }
}

/// A figure for each of some days.
type Daily = BTreeMap<NaiveDate, i128>;

/// A tenant's lines by their ids. The credits that name no line count as one line without an id.
type LinesById<'a> = BTreeMap<Option<&'a str>, CorrectedLine<'a>>;

/// The lines of each month and lineage.
type Months<'a> = BTreeMap<(Month, &'a [String]), LinesById<'a>>;

/// One line as it stands with its corrections.
#[derive(Default)]
struct CorrectedLine<'a> {
    is_usage: bool,
    held: Daily,
    /// A day whose cost is unknown has no entry.
    cost: Daily,
    /// The corrections and credits that have no days of their own.
    undated_cost: i128,
    unpriced_gpu_hours: Decimal,
    unconverted: BTreeSet<&'a str>,
}

impl<'a> CorrectedLine<'a> {
    fn add(&mut self, charge: &'a Charge, config: &Config) {
        self.is_usage |= charge.is_usage;
        self.unpriced_gpu_hours += charge.unpriced_gpu_hours;
        let held: Daily = charge.days.iter().map(|day| (day.day, day.held_part_ms)).collect();
        add_to(&mut self.held, &held);

        let Some(cost) = charge.cost else { return };
        let Some(cost) = in_present_currency(cost, &charge.currency, config) else {
            self.unconverted.insert(&charge.currency);
            return;
        };
        let gains = held.values().any(|&part_ms| part_ms > 0);
        let loses = held.values().any(|&part_ms| part_ms < 0);
        if !charge.is_correction {
            let billed: Daily = charge.days.iter().filter_map(|day| Some((day.day, day.cost_minor_units?))).collect();
            add_to(&mut self.cost, &divide(cost, &billed, charge.month));
        } else if gains && loses {
            // Usage has moved between days, and only the net cost is known, so the line's whole cost follows its hours.
            self.cost = divide(cost + self.cost.values().sum::<i128>(), &self.held, charge.month);
        } else if gains || loses {
            add_to(&mut self.cost, &divide(cost, &held, charge.month));
        } else {
            self.undated_cost += cost;
        }
    }
}

/// Returns what each tenant was charged on each day, in the order of the days and then of the tenants' names.
pub(super) fn by_day<'a>(statements: &[&'a DatedCharges], config: &Config) -> Vec<DayCharge<'a>> {
    let charges = statements.iter().flat_map(|statement| &statement.charges);
    let (corrections, billed): (Vec<&Charge>, Vec<&Charge>) = charges.partition(|charge| charge.is_correction);
    let mut months: Months = BTreeMap::new();
    for charge in billed {
        add_charge(&mut months, charge, &charge.lineage, config);
    }
    let lineages: Vec<&[String]> =
        corrections.iter().map(|&correction| lineage_as_billed(correction, &months)).collect();
    for (correction, lineage) in corrections.into_iter().zip(lineages) {
        add_charge(&mut months, correction, lineage, config);
    }

    let mut days: Vec<DayCharge> = months
        .into_iter()
        .flat_map(|((month, lineage), lines)| sum_lines(month, lineage, lines.into_values()))
        .collect();
    days.sort_by_key(|charge| (charge.day, charge.lineage));
    days
}

fn add_charge<'a>(months: &mut Months<'a>, charge: &'a Charge, lineage: &'a [String], config: &Config) {
    let lines = months.entry((charge.month, lineage)).or_default();
    lines.entry(charge.line_id.as_deref()).or_default().add(charge, config);
}

/// Returns the lineage that a correction counts under. `billed` has the months' lines without any correction.
///
/// If a month was closed before its tenant had a parent, the statement shows a correction under the present parent.
/// The charges that it corrects have drawn on none of that parent's grants, and it must count where they did.
fn lineage_as_billed<'a>(correction: &'a Charge, billed: &Months<'a>) -> &'a [String] {
    let lineage = correction.lineage.as_slice();
    let without_parent = &lineage[..1];
    let Some(lines) = billed.get(&(correction.month, without_parent)) else { return lineage };
    let corrects_one_of_them = lines.contains_key(&correction.line_id.as_deref());
    let has_no_other_days = correction.days.is_empty() && !billed.contains_key(&(correction.month, lineage));
    if corrects_one_of_them || has_no_other_days { without_parent } else { lineage }
}

/// Adds up the lines that one tenant had in one month, under one line of ancestors.
fn sum_lines<'a>(
    month: Month,
    lineage: &'a [String],
    lines: impl Iterator<Item = CorrectedLine<'a>>,
) -> Vec<DayCharge<'a>> {
    let mut held = Daily::new();
    let mut cost = Daily::new();
    let mut unpriced = Daily::new();
    let mut unconverted: BTreeMap<NaiveDate, BTreeSet<&str>> = BTreeMap::new();
    let mut undated_cost = 0;
    for line in lines {
        add_to(&mut cost, &line.cost);
        if line.cost.values().all(|&cost| cost == 0) {
            undated_cost += line.undated_cost;
        } else {
            add_to(&mut cost, &divide(line.undated_cost, &line.cost, month));
        }
        if line.is_usage {
            add_to(&mut held, &line.held);
        }
        if line.unpriced_gpu_hours > Decimal::ZERO {
            add_to(&mut unpriced, &divide(part_ms(line.unpriced_gpu_hours), &line.held, month));
        }
        if !line.unconverted.is_empty() {
            for day in weighted_days(&line.held, month).0 {
                unconverted.entry(day).or_default().extend(&line.unconverted);
            }
        }
    }
    let mut cost = without_negative_days(cost, month);
    if undated_cost != 0 {
        let parts = divide(undated_cost, &cost, month);
        add_to(&mut cost, &parts);
    }

    let days: BTreeSet<NaiveDate> =
        held.keys().chain(cost.keys()).chain(unpriced.keys()).chain(unconverted.keys()).copied().collect();
    let day_charge = |day| DayCharge {
        day,
        lineage,
        held_part_ms: held.get(&day).copied().unwrap_or(0),
        cost: cost.get(&day).copied(),
        unpriced_part_ms: unpriced.get(&day).copied().unwrap_or(0),
        unconverted: unconverted.remove(&day).unwrap_or_default(),
    };
    days.into_iter().map(day_charge).collect()
}

/// Takes what some days have below zero off the month's other days, unless the whole month is below zero.
///
/// A correction is rounded apart from its line, so it can take more from a day than that day was charged. A grant
/// that has not yet been drawn on could not be given that back, and would then differ from the statements.
fn without_negative_days(costs: Daily, month: Month) -> Daily {
    let total: i128 = costs.values().sum();
    if total < 0 || costs.values().all(|&cost| cost >= 0) {
        return costs;
    }
    let charged: Daily = costs.into_iter().map(|(day, cost)| (day, cost.max(0))).collect();
    divide(total, &charged, month)
}

fn add_to(sums: &mut Daily, figures: &Daily) {
    for (&day, figure) in figures {
        *sums.entry(day).or_default() += figure;
    }
}

/// Returns the days and the sizes of their figures. If all those are zero, the days weigh the same, and if there is no
/// day, the month's first stands for it.
fn weighted_days(figures: &Daily, month: Month) -> (Vec<NaiveDate>, Vec<i128>) {
    if figures.is_empty() {
        return (vec![month.first_day()], vec![1]);
    }
    let all_zero = figures.values().all(|&figure| figure == 0);
    figures.iter().map(|(&day, figure)| (day, if all_zero { 1 } else { figure.abs() })).unzip()
}

/// Divides `total`, which may be negative, among the days in proportion to `figures`.
fn divide(total: i128, figures: &Daily, month: Month) -> Daily {
    let (days, weights) = weighted_days(figures, month);
    let parts = apportion(total.abs(), &weights).into_iter().map(|part| part * total.signum());
    days.into_iter().zip(parts).collect()
}

fn part_ms(gpu_hours: Decimal) -> i128 {
    ratio(&[gpu_hours.mantissa(), PART_MS_PER_GPU_HOUR.into()], &[10_i128.pow(gpu_hours.scale())])
}

/// Converts a sum to minor units of the configured currency, unless it is in another that has no exchange rate.
fn in_present_currency(sum: Decimal, currency: &str, config: &Config) -> Option<i128> {
    let billionths = if currency == config.currency.code() {
        10_i128.pow(PRICE_PLACES)
    } else {
        config.billing.exchange_rates.get(currency)?.billionths()
    };
    let divisor = 10_i128.pow(sum.scale() + PRICE_PLACES - config.currency.decimals());
    Some(sum.mantissa().signum() * ratio(&[sum.mantissa().abs(), billionths], &[divisor]))
}
