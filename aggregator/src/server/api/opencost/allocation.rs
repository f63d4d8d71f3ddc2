//! Adds one step's usage up into OpenCost's allocations.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuledger_model::time::{Timestamp, rfc3339};
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::filter::Filter;
use super::property::{Property, Values};
use super::unmetered::Unmetered;
use crate::ledger::usage::{Idle, UsageRow};

pub(super) const UNALLOCATED: &str = "__unallocated__";
const IDLE: &str = "__idle__";

pub(super) type Set = BTreeMap<String, Allocation>;

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub(super) struct Window {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Allocation {
    name: String,
    /// Those that all of its usage has in common.
    properties: Value,
    window: Window,
    /// As much of the window as has passed.
    #[serde(flatten)]
    passed: Window,
    minutes: f64,
    /// Held, on average over `minutes`. A MIG slice or a shared GPU counts as its fraction.
    gpu_count: f64,
    gpu_request_average: f64,
    /// Active GPUs on average, as far as that is known.
    gpu_usage_average: Option<f64>,
    gpu_hours: f64,
    /// Null if none of it has a price.
    gpu_cost: Option<f64>,
    /// Always 0: corrections are on statements.
    gpu_cost_adjustment: f64,
    /// The part of `gpuCost` that `shareIdle` has added.
    gpu_cost_idle: f64,
    /// Active over held, where activity is known.
    gpu_efficiency: Option<f64>,
    /// The same as `gpuCost`.
    total_cost: Option<f64>,
    /// Not OpenCost's, like the next two: the part of `gpuHours` that has no price.
    gpu_unpriced_hours: f64,
    /// Held time that came or went after its month was closed. It is not in `gpuHours`, and a correction has its cost.
    gpu_corrected_hours: f64,
    /// `gpuHours` by how they were obtained.
    gpu_basis: BTreeMap<Basis, f64>,
    #[serde(flatten)]
    unmetered: Unmetered,
}

#[derive(Default)]
struct Sums {
    common: Option<Values>,
    basis: BTreeMap<Basis, Decimal>,
    hours: f64,
    active: Option<f64>,
    known: f64,
    cost: Option<f64>,
    idle_cost: f64,
    unpriced: f64,
    corrected: f64,
}

impl Sums {
    fn meet(&mut self, values: &Values) {
        self.common.get_or_insert_with(|| values.clone()).retain(|name, own| values.get(name) == Some(own));
    }

    fn add(&mut self, row: &UsageRow) {
        let add = |sum: Option<f64>, own: Option<Decimal>| {
            own.map(|own| own.as_f64()).into_iter().chain(sum).reduce(|a, b| a + b)
        };
        self.meet(&row.by);
        row.basis.iter().for_each(|(&basis, &own)| *self.basis.entry(basis).or_default() += own);
        self.hours += row.gpu_hours.as_f64();
        self.known += (row.gpu_hours - row.activity_unknown_gpu_hours).as_f64();
        self.corrected += row.corrected_gpu_hours.as_f64();
        self.unpriced += row.unpriced_gpu_hours.as_f64();
        (self.active, self.cost) = (add(self.active, row.active_gpu_hours), add(self.cost, row.cost));
    }
}

fn properties(common: Values) -> Value {
    let mut all = json!({});
    for (name, value) in common.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        match (name.split_once(':'), value.split_once('/').filter(|_| name == "controller")) {
            (Some(("namespace_label", key)), _) => all["namespaceLabels"][key] = json!(value),
            (Some((tag, key)), _) => all[format!("{tag}s")][key] = json!(value),
            (_, Some((kind, own))) => {
                (all["controllerKind"], all["controller"]) = (json!(kind.to_lowercase()), json!(own))
            }
            _ => all[name] = json!(value),
        }
    }
    all
}

pub(super) struct Recipe {
    pub aggregate: Vec<Property>,
    pub filter: Filter,
    pub share: bool,
    pub by_node: bool,
    /// Without it, all idle capacity has the one name `__idle__`, which kubectl-cost depends on.
    pub split_idle: bool,
    pub now: Timestamp,
}

impl Recipe {
    /// The cluster, and the node if idle capacity is kept apart by that.
    fn place(&self, cluster: Option<&String>, node: Option<&String>) -> Values {
        let node = self.by_node.then(|| ("node".to_owned(), node.cloned()));
        [("cluster".to_owned(), cluster.cloned())].into_iter().chain(node).collect()
    }

    pub fn set(&self, step: &Range<Timestamp>, rows: &[UsageRow], idle: &[Idle]) -> Set {
        let place_of =
            |row: &UsageRow| self.place(row.by["cluster"].as_ref(), row.by.get("node").and_then(Option::as_ref));
        let cost_of = |row: &UsageRow| row.cost.unwrap_or_default().as_f64().max(0.0);
        let (mut busy, mut spare) = (BTreeMap::<Values, f64>::new(), BTreeMap::<Values, f64>::new());
        rows.iter().for_each(|row| *busy.entry(place_of(row)).or_default() += cost_of(row));
        let mut all: BTreeMap<String, Sums> = BTreeMap::new();
        for own in idle {
            let place = self.place(Some(&own.cluster), own.node.as_ref());
            if self.share && busy.get(&place).is_some_and(|&cost| cost > 0.0) {
                *spare.entry(place).or_default() += own.cost.unwrap_or_default();
            } else if self.filter.admits(&place) {
                let front =
                    self.aggregate.iter().filter(|_| self.split_idle).filter_map(|property| property.of(&place));
                let sums = all.entry(Vec::from_iter(front.chain([IDLE.to_owned()])).join("/")).or_default();
                sums.meet(&place);
                sums.hours += own.gpu_hours;
                sums.unpriced += if own.cost.is_none() { own.gpu_hours } else { 0.0 };
                sums.cost = sums.cost.into_iter().chain(own.cost).reduce(|a, b| a + b);
            }
        }
        for row in rows.iter().filter(|row| self.filter.admits(&row.by)) {
            let name = self.aggregate.iter().map(|own| own.of(&row.by).unwrap_or_else(|| UNALLOCATED.to_owned()));
            let (sums, place) = (all.entry(Vec::from_iter(name).join("/")).or_default(), place_of(row));
            sums.add(row);
            sums.idle_cost += spare.get(&place).map_or(0.0, |cost| cost * cost_of(row) / busy[&place]);
        }
        all.into_iter().map(|(name, sums)| (name.clone(), self.finish(name, step, sums))).collect()
    }

    fn finish(&self, name: String, step: &Range<Timestamp>, sums: Sums) -> Allocation {
        let window = Window { start: step.start, end: step.end };
        let passed =
            if step.contains(&self.now) { Window { end: self.now.floor(1_000) + 1_000, ..window } } else { window };
        let hours = (passed.end - passed.start) as f64 / 3_600_000.0;
        let round = |own: f64| (own * 1e6).round() / 1e6;
        let cost = sums.cost.map(|own| round(own + sums.idle_cost));
        Allocation {
            name,
            properties: properties(sums.common.unwrap_or_default()),
            window,
            passed,
            minutes: round(hours * 60.0),
            gpu_count: round(sums.hours / hours),
            gpu_request_average: round(sums.hours / hours),
            gpu_usage_average: sums.active.map(|own| round(own / hours)),
            gpu_hours: round(sums.hours),
            gpu_cost: cost,
            gpu_cost_adjustment: 0.0,
            gpu_cost_idle: round(sums.idle_cost),
            gpu_efficiency: sums.active.filter(|_| sums.known > 0.0).map(|own| round(own / sums.known)),
            total_cost: cost,
            gpu_unpriced_hours: round(sums.unpriced),
            gpu_corrected_hours: round(sums.corrected),
            gpu_basis: sums.basis.into_iter().map(|(basis, own)| (basis, own.as_f64())).collect(),
            unmetered: Unmetered,
        }
    }
}
