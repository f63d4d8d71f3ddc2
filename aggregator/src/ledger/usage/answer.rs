//! The answer to a query about usage.

use std::collections::BTreeMap;

use gpuledger_billing::{gpu_hours, quotient};
use gpuledger_model::time::{Month, Timestamp, rfc3339};
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Serialize;

use super::UsageQuery;
use crate::store::month::Figures;

/// The usage in a window.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Usage {
    /// The start of the window, after rounding to a quarter of an hour.
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
    pub simulated: bool,
    /// The months whose statements carry corrections of a closed month in the window.
    pub corrected_in: Vec<Month>,
    pub rows: Vec<UsageRow>,
}

/// The usage of one step and one combination of dimensions. Every figure but `corrected_gpu_hours` is as its month was
/// closed.
#[derive(Debug, Serialize, JsonSchema)]
pub struct UsageRow {
    /// The start of the row's step.
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
    /// Each dimension's value, or null where it has none.
    pub by: BTreeMap<String, Option<String>>,
    /// The held time.
    pub gpu_hours: Decimal,
    /// The GPU-hours by how they were obtained.
    pub basis: BTreeMap<Basis, Decimal>,
    pub active_gpu_hours: Option<Decimal>,
    /// The held time whose activity is unknown, and so is not in `active_gpu_hours`.
    pub activity_unknown_gpu_hours: Decimal,
    pub energy_kwh: Option<Decimal>,
    /// The row's part of the statements' lines, without corrections and credits. It is null if none of it has a price.
    pub cost: Option<Decimal>,
    pub currency: String,
    /// This is true if the cost is a part of a day's cost, in proportion to held time.
    pub prorated: bool,
    pub unpriced_gpu_hours: Decimal,
    /// The held time that was added or removed after its month was closed. It is not in `gpu_hours`, and a correction has
    /// its cost.
    pub corrected_gpu_hours: Decimal,
}

/// The idle and stranded capacity that the operator pays for, in one step, of a cluster or of one of its nodes.
pub struct IdleCapacity {
    pub start: Timestamp,
    pub cluster: String,
    pub node: Option<String>,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
}

/// What identifies a row of the answer. Rows are sorted by it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowKey {
    pub start: Timestamp,
    pub values: Vec<Option<String>>,
    pub currency: String,
    /// The decimal places of the currency's minor unit.
    pub decimals: u32,
}

/// The exact sums of a row, before they are rounded.
#[derive(Default)]
pub(super) struct RowSums {
    held_part_ms: BTreeMap<Basis, i128>,
    figures: Figures,
    prorated: bool,
}

impl RowSums {
    pub fn add(&mut self, held: Option<(Basis, i128)>, prorated: bool, figures: &Figures) {
        if let Some((basis, part_ms)) = held {
            *self.held_part_ms.entry(basis).or_default() += part_ms;
        }
        self.prorated |= prorated;
        add_known(&mut self.figures.active_part_ms, figures.active_part_ms);
        add_known(&mut self.figures.activity_unknown_part_ms, figures.activity_unknown_part_ms);
        add_known(&mut self.figures.energy_mj, figures.energy_mj);
        add_known(&mut self.figures.cost_millionths, figures.cost_millionths);
        add_known(&mut self.figures.unpriced_part_ms, figures.unpriced_part_ms);
        add_known(&mut self.figures.corrected_part_ms, figures.corrected_part_ms);
    }
}

/// A sum stays unknown until some amount is known.
fn add_known(sum: &mut Option<i128>, amount: Option<i128>) {
    if let Some(amount) = amount {
        *sum.get_or_insert(0) += amount;
    }
}

impl UsageRow {
    pub(super) fn new(query: &UsageQuery, key: RowKey, sums: RowSums) -> UsageRow {
        let RowKey { start, values, currency, decimals } = key;
        let RowSums { held_part_ms, figures, prorated } = sums;
        let hours_or_zero = |part_ms: Option<i128>| gpu_hours(part_ms.unwrap_or_default());
        let shown_decimals = if prorated { decimals + 4 } else { decimals };
        UsageRow {
            start,
            end: query.steps[query.steps.partition_point(|step| step.start < start)].end,
            by: query.by.iter().map(|dimension| dimension.name().to_owned()).zip(values).collect(),
            gpu_hours: gpu_hours(held_part_ms.values().sum()),
            basis: held_part_ms
                .into_iter()
                .filter(|&(_, part_ms)| part_ms != 0)
                .map(|(basis, part_ms)| (basis, gpu_hours(part_ms)))
                .collect(),
            active_gpu_hours: figures.active_part_ms.map(gpu_hours),
            activity_unknown_gpu_hours: hours_or_zero(figures.activity_unknown_part_ms),
            energy_kwh: figures.energy_mj.map(|energy_mj| quotient(energy_mj, 3_600_000_000, 6)),
            cost: figures.cost_millionths.map(|cost| quotient(cost, 10_i128.pow(6 + decimals), shown_decimals)),
            currency,
            prorated,
            unpriced_gpu_hours: hours_or_zero(figures.unpriced_part_ms),
            corrected_gpu_hours: hours_or_zero(figures.corrected_part_ms),
        }
    }
}
