//! Groups one step's usage and idle capacity into named allocations.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::time::Timestamp;

use super::allocation::{AllocationSet, Totals, Window};
use super::filter::Filter;
use super::property::{DimensionValues, Property, UNALLOCATED};
use crate::ledger::usage::{Dimension, IdleCapacity, UsageRow};

const IDLE: &str = "__idle__";

/// How a request wants usage to be grouped.
///
/// Idle capacity is accounted for in pools. A pool is a cluster or, with `idle_by_node`, a node.
pub(super) struct Aggregation {
    /// The properties whose values, joined by slashes, name an allocation.
    pub properties: Vec<Property>,
    pub filter: Filter,
    /// Whether a pool's idle cost is spread over the usage in that pool.
    pub share_idle: bool,
    pub idle_by_node: bool,
    /// Without this, all idle capacity has the one name `__idle__`, which kubectl-cost depends on.
    pub split_idle: bool,
}

impl Aggregation {
    /// Returns the dimensions that the usage query must be grouped by.
    pub fn dimensions(&self) -> Vec<Dimension> {
        let properties = self.properties.iter().chain(self.filter.properties());
        let mut dimensions: BTreeSet<Dimension> = properties.flat_map(Property::sources).cloned().collect();

        // An allocation also names the node and the namespace that contain it, which adds no rows to the query.
        let has = |name: &str| dimensions.iter().any(|dimension| dimension.name() == name);
        let needs_node = self.idle_by_node || has("pod");
        let needs_namespace = has("pod") || has("container") || has("controller");

        dimensions.insert(Dimension::column("cluster"));
        if needs_node {
            dimensions.insert(Dimension::column("node"));
        }
        if needs_namespace {
            dimensions.insert(Dimension::column("namespace"));
        }
        dimensions.into_iter().collect()
    }

    /// Builds the allocations of one step from that step's rows.
    pub fn allocate(&self, window: Window, usage: &[UsageRow], idle: &[IdleCapacity], now: Timestamp) -> AllocationSet {
        // Usage that the filter rejects counts here too, so that a filter does not change anyone's share of idle cost.
        let mut used_cost: BTreeMap<DimensionValues, f64> = BTreeMap::new();
        for row in usage {
            *used_cost.entry(self.pool_of(row)).or_default() += share_weight(row);
        }

        let mut totals: BTreeMap<String, Totals> = BTreeMap::new();
        let mut cost_to_share: BTreeMap<DimensionValues, f64> = BTreeMap::new();
        for row in idle {
            let pool = self.pool(Some(&row.cluster), row.node.as_ref());
            if self.share_idle && used_cost.get(&pool).is_some_and(|&cost| cost > 0.0) {
                *cost_to_share.entry(pool).or_default() += row.cost.unwrap_or_default();
            } else if self.filter.matches(&pool) {
                totals.entry(self.idle_name(&pool)).or_default().add_idle(row, &pool);
            }
        }

        for row in usage.iter().filter(|row| self.filter.matches(&row.by)) {
            let pool = self.pool_of(row);
            let idle_share = cost_to_share.get(&pool).map_or(0.0, |cost| cost * share_weight(row) / used_cost[&pool]);
            totals.entry(self.usage_name(row)).or_default().add_usage(row, idle_share);
        }

        totals.into_iter().map(|(name, totals)| (name.clone(), totals.into_allocation(name, window, now))).collect()
    }

    fn pool(&self, cluster: Option<&String>, node: Option<&String>) -> DimensionValues {
        let mut pool = DimensionValues::from([("cluster".to_owned(), cluster.cloned())]);
        if self.idle_by_node {
            pool.insert("node".to_owned(), node.cloned());
        }
        pool
    }

    fn pool_of(&self, row: &UsageRow) -> DimensionValues {
        self.pool(row.by["cluster"].as_ref(), row.by.get("node").and_then(Option::as_ref))
    }

    fn usage_name(&self, row: &UsageRow) -> String {
        let values = self.properties.iter().map(|property| property.value_in(&row.by));
        let parts: Vec<String> = values.map(|value| value.unwrap_or_else(|| UNALLOCATED.to_owned())).collect();
        parts.join("/")
    }

    fn idle_name(&self, pool: &DimensionValues) -> String {
        if !self.split_idle {
            return IDLE.to_owned();
        }
        let mut parts: Vec<String> = self.properties.iter().filter_map(|property| property.value_in(pool)).collect();
        parts.push(IDLE.to_owned());
        parts.join("/")
    }
}

/// A row's share of idle cost is in proportion to its own cost. An unpriced or negative cost gets no share.
fn share_weight(row: &UsageRow) -> f64 {
    row.cost.unwrap_or_default().as_f64().max(0.0)
}
