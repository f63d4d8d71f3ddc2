//! What a dry run of a close shows beside the statement, so that a mistake is seen before it is frozen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::{Rate, RatePrice, RateUnit};
use gpuledger_model::time::Month;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::charge::Source;
use super::exact::gpu_hours;
use super::{LineRate, Origin, Priced, Statement, TenantTotal, Terms};

const MAX_CHANGES: usize = 10;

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

/// A cost is null where all of the tenant's usage is unpriced.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantChange {
    pub tenant: String,
    pub previous_cost: Option<Decimal>,
    pub cost: Option<Decimal>,
    /// Null also after a change of currency.
    pub cost_change: Option<Decimal>,
    pub previous_gpu_hours: Decimal,
    pub gpu_hours: Decimal,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnusedRate {
    /// Which `[[rate]]` it is, from 1.
    pub entry: usize,
    /// Where the configuration has it.
    pub line: usize,
    /// Its price and what it matches.
    pub terms: String,
    /// At any time in the month.
    pub in_force: bool,
}

/// `priced` is the month of `statement`, and `previous` is the statement of the month before.
pub fn preview(terms: &Terms, priced: &Priced, statement: &Statement, previous: &Statement) -> Preview {
    Preview {
        previous_month: previous.month,
        previous_currency: previous.currency.clone(),
        previous_total: previous.total,
        changes: largest_changes(statement, previous),
        unused_rates: unused_rates(terms, priced, statement),
    }
}

fn largest_changes(statement: &Statement, previous: &Statement) -> Vec<TenantChange> {
    let mut by_name: BTreeMap<&str, [Option<&TenantTotal>; 2]> = BTreeMap::new();
    for (side, month) in [previous, statement].into_iter().enumerate() {
        for tenant in &month.tenants {
            by_name.entry(&tenant.tenant).or_default()[side] = Some(tenant);
        }
    }
    let change = |(name, [before, now]): (&str, [Option<&TenantTotal>; 2])| {
        let previous_cost = before.map_or(Some(previous.sum(0)), |tenant| tenant.cost);
        let cost = now.map_or(Some(statement.sum(0)), |tenant| tenant.cost);
        let comparable = cost.zip(previous_cost).filter(|_| statement.currency == previous.currency);
        TenantChange {
            tenant: name.to_owned(),
            previous_cost,
            cost,
            cost_change: comparable.map(|(cost, previous_cost)| cost - previous_cost),
            previous_gpu_hours: before.map_or(gpu_hours(0), |tenant| tenant.gpu_hours),
            gpu_hours: now.map_or(gpu_hours(0), |tenant| tenant.gpu_hours),
        }
    };
    let mut changes: Vec<TenantChange> = by_name.into_iter().map(change).collect();
    changes.retain(|change| change.cost != change.previous_cost || change.gpu_hours != change.previous_gpu_hours);
    changes.sort_by_key(|change| {
        Reverse((change.cost_change.map(|sum| sum.abs()), (change.gpu_hours - change.previous_gpu_hours).abs()))
    });
    changes.truncate(MAX_CHANGES);
    changes
}

fn unused_rates(terms: &Terms, priced: &Priced, statement: &Statement) -> Vec<UnusedRate> {
    let rates = &terms.config.rates;
    let mut used = BTreeSet::new();
    for charge in &priced.charges {
        if let Source::Rate(position) = charge.key.source {
            used.insert(position);
        }
    }
    // A pool that has only idle time recovers nothing.
    let for_idle_time = priced.cells.iter().filter(|cell| cell.is_idle()).filter_map(|cell| terms.rate_for(cell));
    used.extend(for_idle_time.filter(|&position| matches!(rates[position].price, RatePrice::Fixed(_))));
    let corrections = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
    for late in corrections.filter_map(|correction| correction.line.rate.as_ref()) {
        used.extend(rates.iter().position(|rate| is_later_rate(late, rate)));
    }
    let unused = |(position, rate): (usize, &Rate)| UnusedRate {
        entry: position + 1,
        line: rate.line,
        terms: described(rate, statement),
        in_force: !terms.elapsed([rate.from, rate.until]).is_empty(),
    };
    rates.iter().enumerate().filter(|(position, _)| !used.contains(position)).map(unused).collect()
}

/// Whether `rate` gave its price to a closed month's usage that had none.
fn is_later_rate(applied: &LineRate, rate: &Rate) -> bool {
    let [from, until] = [rate.from, rate.until].map(|time| time.map(|time| time.to_string()));
    applied.origin == Origin::LaterRate
        && matches!(rate.price, RatePrice::Fixed(price) if price.decimal() == applied.price)
        && (&applied.from, &applied.until) == (&from, &until)
}

/// In the keys of the configuration.
fn described(rate: &Rate, statement: &Statement) -> String {
    let mut keys = vec![match rate.price {
        RatePrice::Recover(minor_units) => format!("recover_per_month = {}", statement.sum(minor_units)),
        RatePrice::Fixed(price) if rate.unit == RateUnit::InstanceHour => format!("per_instance_hour = {price}"),
        RatePrice::Fixed(price) => format!("per_gpu_hour = {price}"),
    }];
    for (key, glob) in [("model", &rate.model), ("profile", &rate.profile), ("cluster", &rate.cluster)] {
        keys.extend(glob.as_ref().map(|glob| format!("{key} = {:?}", glob.as_str())));
    }
    keys.extend(rate.sharing.map(|sharing| format!("sharing = {:?}", <&str>::from(sharing))));
    keys.extend(rate.priority.map(|priority| format!("priority = {}", serde_json::json!(priority))));
    for (key, time) in [("from", rate.from), ("until", rate.until)] {
        keys.extend(time.map(|time| format!("{key} = {time}")));
    }
    keys.join(", ")
}
