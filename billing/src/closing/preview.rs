//! What a dry run of a close shows beside the statement, so that a mistake is seen before it is frozen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::{Rate, RatePrice, RateUnit};
use gpuledger_model::time::Month;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::exact::gpu_hours;
use crate::pricing::{PriceSource, PricedMonth};
use crate::statement::{LineRate, Origin, Statement, TenantTotal};
use crate::terms::{Terms, is_pool};

const MAX_CHANGES: usize = 10;

/// A comparison of a month with the month before it, and the rates that the month did not use.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    pub previous_month: Month,
    pub previous_currency: String,
    pub previous_total: Decimal,
    /// The ten tenants whose cost changed most, the largest change first.
    pub changes: Vec<TenantChange>,
    /// The rates that priced nothing.
    pub unused_rates: Vec<UnusedRate>,
}

/// One tenant's cost and usage in two months. A cost is null where all of the tenant's usage is unpriced.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantChange {
    pub tenant: String,
    pub previous_cost: Option<Decimal>,
    pub cost: Option<Decimal>,
    /// The difference in cost. It is null if either cost is, or if the currency has changed.
    pub cost_change: Option<Decimal>,
    pub previous_gpu_hours: Decimal,
    pub gpu_hours: Decimal,
}

/// A rate that priced nothing in the month, which may mean that its pattern has a mistake.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnusedRate {
    /// The number of the `[[rate]]` in the configuration, counted from 1.
    pub entry: usize,
    /// The line of the configuration on which it starts.
    pub line: usize,
    /// Its price and what it matches, in the keys of the configuration.
    pub terms: String,
    /// Whether it was in force at any time in the month.
    pub in_force: bool,
}

/// Makes the preview of `statement`, which was assembled from `priced`. `previous` is that of the month before.
pub fn preview_close(terms: &Terms, priced: &PricedMonth, statement: &Statement, previous: &Statement) -> Preview {
    Preview {
        previous_month: previous.month,
        previous_currency: previous.currency.clone(),
        previous_total: previous.total,
        changes: largest_changes(statement, previous),
        unused_rates: unused_rates(terms, priced, statement),
    }
}

fn largest_changes(statement: &Statement, previous: &Statement) -> Vec<TenantChange> {
    let current_tenants = tenants_by_name(statement);
    let previous_tenants = tenants_by_name(previous);
    let names: BTreeSet<&str> = current_tenants.keys().chain(previous_tenants.keys()).copied().collect();

    let mut changes = Vec::new();
    for name in names {
        let before = previous_tenants.get(name);
        let now = current_tenants.get(name);
        let previous_cost = before.map_or(Some(previous.money(0)), |tenant| tenant.cost);
        let cost = now.map_or(Some(statement.money(0)), |tenant| tenant.cost);
        let cost_change = match (cost, previous_cost) {
            (Some(cost), Some(previous_cost)) if statement.currency == previous.currency => Some(cost - previous_cost),
            _ => None,
        };
        changes.push(TenantChange {
            tenant: name.to_owned(),
            previous_cost,
            cost,
            cost_change,
            previous_gpu_hours: before.map_or(gpu_hours(0), |tenant| tenant.gpu_hours),
            gpu_hours: now.map_or(gpu_hours(0), |tenant| tenant.gpu_hours),
        });
    }

    changes.retain(|change| change.cost != change.previous_cost || change.gpu_hours != change.previous_gpu_hours);
    changes.sort_by_key(|change| {
        Reverse((change.cost_change.map(|sum| sum.abs()), (change.gpu_hours - change.previous_gpu_hours).abs()))
    });
    changes.truncate(MAX_CHANGES);
    changes
}

fn tenants_by_name(statement: &Statement) -> BTreeMap<&str, &TenantTotal> {
    statement.tenants.iter().map(|tenant| (tenant.tenant.as_str(), tenant)).collect()
}

fn unused_rates(terms: &Terms, priced: &PricedMonth, statement: &Statement) -> Vec<UnusedRate> {
    let used = used_rates(terms, priced, statement);
    let mut unused = Vec::new();
    for (index, rate) in terms.config.rates.iter().enumerate() {
        if !used.contains(&index) {
            unused.push(UnusedRate {
                entry: index + 1,
                line: rate.line,
                terms: describe(rate, statement),
                in_force: !terms.elapsed(rate.from, rate.until).is_empty(),
            });
        }
    }
    unused
}

/// Returns the indices of the rates that priced usage, idle time or a correction.
fn used_rates(terms: &Terms, priced: &PricedMonth, statement: &Statement) -> BTreeSet<usize> {
    let rates = &terms.config.rates;
    let mut used = BTreeSet::new();
    for charge in &priced.charges {
        if let PriceSource::Rate(index) = charge.key.source {
            used.insert(index);
        }
    }

    // A pool that has only idle time recovers nothing, so it counts as unused.
    let for_idle_time = priced.cells.iter().filter(|cell| cell.is_idle()).filter_map(|cell| terms.rate_for(cell));
    used.extend(for_idle_time.filter(|&index| !is_pool(&rates[index])));

    let corrections = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
    for applied in corrections.filter_map(|correction| correction.line.rate.as_ref()) {
        if let Some(index) = rates.iter().position(|rate| is_later_rate(applied, rate)) {
            used.insert(index);
        }
    }
    used
}

/// Whether `rate` gave its price to a closed month's usage that had none.
fn is_later_rate(applied: &LineRate, rate: &Rate) -> bool {
    applied.origin == Origin::LaterRate
        && matches!(rate.price, RatePrice::Fixed(price) if price.decimal() == applied.price)
        && applied.from == rate.from.map(|time| time.to_string())
        && applied.until == rate.until.map(|time| time.to_string())
}

/// Describes a rate in the keys of the configuration.
fn describe(rate: &Rate, statement: &Statement) -> String {
    let mut keys = vec![match rate.price {
        RatePrice::Recover(minor_units) => format!("recover_per_month = {}", statement.money(minor_units)),
        RatePrice::Fixed(price) if rate.unit == RateUnit::InstanceHour => format!("per_instance_hour = {price}"),
        RatePrice::Fixed(price) => format!("per_gpu_hour = {price}"),
    }];
    for (key, pattern) in [("model", &rate.model), ("profile", &rate.profile), ("cluster", &rate.cluster)] {
        if let Some(pattern) = pattern {
            keys.push(format!("{key} = {:?}", pattern.as_str()));
        }
    }
    if let Some(sharing) = rate.sharing {
        keys.push(format!("sharing = {:?}", <&str>::from(sharing)));
    }
    if let Some(priority) = rate.priority {
        keys.push(format!("priority = {}", serde_json::json!(priority)));
    }
    for (key, time) in [("from", rate.from), ("until", rate.until)] {
        if let Some(time) = time {
            keys.push(format!("{key} = {time}"));
        }
    }
    keys.join(", ")
}
