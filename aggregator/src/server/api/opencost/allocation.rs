//! One allocation in OpenCost's form, and the running totals that it is made from.

use std::collections::BTreeMap;

use gpuledger_model::time::{HOUR_MS, Timestamp, rfc3339};
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::property::DimensionValues;
use super::unmetered::Unmetered;
use crate::ledger::usage::{IdleCapacity, UsageRow};

/// The allocations of one step, by name.
pub(super) type AllocationSet = BTreeMap<String, Allocation>;

/// A period of time. Its end is exclusive.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub(super) struct Window {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
}

/// The GPU usage and cost of one group of workloads in one step. Its `start` and `end` cover as much of `window` as
/// has passed.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Allocation {
    name: String,
    /// The properties that all of the allocation's usage has in common.
    properties: Value,
    window: Window,
    #[serde(flatten)]
    elapsed: Window,
    minutes: f64,
    /// The number of GPUs held, on average over `minutes`. A MIG slice or a shared GPU counts as its fraction.
    gpu_count: f64,
    gpu_request_average: f64,
    /// The average number of active GPUs, as far as activity is known.
    gpu_usage_average: Option<f64>,
    gpu_hours: f64,
    /// This is null if none of the usage has a price.
    gpu_cost: Option<f64>,
    /// This is always 0, because corrections appear only on statements.
    gpu_cost_adjustment: f64,
    /// The part of `gpuCost` that `shareIdle` has added.
    gpu_cost_idle: f64,
    /// Active time divided by held time, for the time in which activity is known.
    gpu_efficiency: Option<f64>,
    /// This is the same as `gpuCost`.
    total_cost: Option<f64>,
    /// The part of `gpuHours` that has no price. OpenCost does not have this field.
    gpu_unpriced_hours: f64,
    /// Held time that was added or removed after its month was closed. It is not in `gpuHours`, and a correction
    /// carries its cost. OpenCost does not have this field.
    gpu_corrected_hours: f64,
    /// `gpuHours`, divided by how the hours were obtained. OpenCost does not have this field.
    gpu_basis: BTreeMap<Basis, f64>,
    #[serde(flatten)]
    unmetered: Unmetered,
}

/// The sums of the rows that have been added to an allocation so far.
#[derive(Default)]
pub(super) struct Totals {
    /// The values on which all of those rows agree. This is `None` before the first row.
    common_values: Option<DimensionValues>,
    hours_by_basis: BTreeMap<Basis, Decimal>,
    held_hours: f64,
    active_hours: Option<f64>,
    /// The part of `held_hours` for which activity is known.
    activity_known_hours: f64,
    unpriced_hours: f64,
    corrected_hours: f64,
    cost: Option<f64>,
    shared_idle_cost: f64,
}

impl Totals {
    pub fn add_usage(&mut self, row: &UsageRow, shared_idle_cost: f64) {
        self.keep_common_values(&row.by);
        for (&basis, &hours) in &row.basis {
            *self.hours_by_basis.entry(basis).or_default() += hours;
        }

        self.held_hours += row.gpu_hours.as_f64();
        self.activity_known_hours += (row.gpu_hours - row.activity_unknown_gpu_hours).as_f64();
        self.corrected_hours += row.corrected_gpu_hours.as_f64();
        self.unpriced_hours += row.unpriced_gpu_hours.as_f64();
        self.shared_idle_cost += shared_idle_cost;
        add_if_known(&mut self.active_hours, row.active_gpu_hours.map(|hours| hours.as_f64()));
        add_if_known(&mut self.cost, row.cost.map(|cost| cost.as_f64()));
    }

    pub fn add_idle(&mut self, row: &IdleCapacity, pool: &DimensionValues) {
        self.keep_common_values(pool);
        self.held_hours += row.gpu_hours;
        if row.cost.is_none() {
            self.unpriced_hours += row.gpu_hours;
        }
        add_if_known(&mut self.cost, row.cost);
    }

    fn keep_common_values(&mut self, values: &DimensionValues) {
        let common_values = self.common_values.get_or_insert_with(|| values.clone());
        common_values.retain(|name, value| values.get(name) == Some(value));
    }

    pub fn into_allocation(self, name: String, window: Window, now: Timestamp) -> Allocation {
        let mut elapsed = window;
        if (window.start..window.end).contains(&now) {
            elapsed.end = now.floor(1_000) + 1_000;
        }
        let elapsed_hours = (elapsed.end - elapsed.start) as f64 / HOUR_MS as f64;

        let cost = self.cost.map(|cost| round(cost + self.shared_idle_cost));
        let gpu_efficiency = match self.active_hours {
            Some(hours) if self.activity_known_hours > 0.0 => Some(round(hours / self.activity_known_hours)),
            _ => None,
        };
        Allocation {
            name,
            properties: opencost_properties(self.common_values.unwrap_or_default()),
            window,
            elapsed,
            minutes: round(elapsed_hours * 60.0),
            gpu_count: round(self.held_hours / elapsed_hours),
            gpu_request_average: round(self.held_hours / elapsed_hours),
            gpu_usage_average: self.active_hours.map(|hours| round(hours / elapsed_hours)),
            gpu_hours: round(self.held_hours),
            gpu_cost: cost,
            gpu_cost_adjustment: 0.0,
            gpu_cost_idle: round(self.shared_idle_cost),
            gpu_efficiency,
            total_cost: cost,
            gpu_unpriced_hours: round(self.unpriced_hours),
            gpu_corrected_hours: round(self.corrected_hours),
            gpu_basis: self.hours_by_basis.into_iter().map(|(basis, hours)| (basis, hours.as_f64())).collect(),
            unmetered: Unmetered,
        }
    }
}

/// Adds to a sum that stays unknown until one of its terms is known.
fn add_if_known(sum: &mut Option<f64>, term: Option<f64>) {
    if let Some(term) = term {
        *sum = Some(sum.map_or(term, |sum| sum + term));
    }
}

/// Rounds to six decimal places.
fn round(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

/// Arranges the values of dimensions as OpenCost's `properties` object.
fn opencost_properties(values: DimensionValues) -> Value {
    let mut properties = json!({});
    for (dimension, value) in values {
        let Some(value) = value else { continue };

        if let Some((tag, key)) = dimension.split_once(':') {
            let group = if tag == "namespace_label" { "namespaceLabels".to_owned() } else { format!("{tag}s") };
            properties[group][key] = json!(value);
        } else if dimension == "controller"
            && let Some((kind, name)) = value.split_once('/')
        {
            properties["controllerKind"] = json!(kind.to_lowercase());
            properties["controller"] = json!(name);
        } else {
            properties[dimension] = json!(value);
        }
    }
    properties
}
