//! One statement for several aggregators, which the Spark job writes. Tenants of the same name are one tenant.

use std::collections::BTreeMap;

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use rust_decimal::Decimal;
use serde::Serialize;

use super::{Correction, Group, Line, Statement, Status, TenantTotal};
use crate::exact::{QUANTITY_PLACES, known_sum, with_places};

/// One aggregator's statement, and the snapshot that it was made from.
pub(crate) struct AggregatorStatement {
    pub aggregator: String,
    pub snapshot: u64,
    pub taken: Timestamp,
    /// The month's hash, if this aggregator has closed it.
    pub closed_hash: Option<String>,
    pub statement: Statement,
}

/// The sum of several aggregators' statements. This type is also its JSON form.
#[derive(Serialize)]
pub(crate) struct CombinedStatement<'a> {
    month: Month,
    #[serde(with = "rfc3339")]
    start: Timestamp,
    #[serde(with = "rfc3339")]
    end: Timestamp,
    currency: &'a str,
    #[serde(flatten)]
    pub totals: Totals,
    aggregators: Vec<AggregatorTotals<'a>>,
    pub tenants: Vec<CombinedTenant<'a>>,
    cost_centres: Vec<Group>,
}

/// The totals of one statement, or of several.
#[derive(Serialize)]
pub(crate) struct Totals {
    /// It is closed only if all the statements are.
    status: Status,
    simulated: bool,
    total: Decimal,
    corrections_total: Decimal,
    gpu_hours: Decimal,
    pub unpriced_gpu_hours: Decimal,
    operator: OperatorCost,
}

#[derive(Serialize)]
struct OperatorCost {
    cost: Decimal,
}

#[derive(Serialize)]
struct AggregatorTotals<'a> {
    aggregator: &'a str,
    snapshot: u64,
    #[serde(with = "rfc3339")]
    taken: Timestamp,
    #[serde(flatten)]
    totals: Totals,
    coverage: CoverageShare,
    closed: Option<ClosedHash<'a>>,
}

#[derive(Serialize)]
struct CoverageShare {
    share: Option<Decimal>,
}

#[derive(Serialize)]
struct ClosedHash<'a> {
    hash: &'a str,
}

/// One tenant's lines and corrections from all the aggregators.
#[derive(Default, Serialize)]
pub(crate) struct CombinedTenant<'a> {
    pub tenant: &'a str,
    gpu_hours: Decimal,
    unpriced_gpu_hours: Decimal,
    cost: Option<Decimal>,
    pub lines: Vec<FromAggregator<'a, Line>>,
    pub corrections: Vec<FromAggregator<'a, Correction>>,
}

/// A line or a correction, with the aggregator that it comes from.
#[derive(Serialize)]
pub(crate) struct FromAggregator<'a, T> {
    #[serde(flatten)]
    pub source: Source<'a>,
    #[serde(flatten)]
    pub entry: &'a T,
}

/// An aggregator, with its statement and one tenant's part of that.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Source<'a> {
    pub aggregator: &'a str,
    #[serde(skip)]
    pub statement: &'a Statement,
    #[serde(skip)]
    pub total: &'a TenantTotal,
}

impl<'a> CombinedStatement<'a> {
    /// Adds up one or more statements, which must have the same month and currency.
    pub fn new(parts: &'a [AggregatorStatement]) -> CombinedStatement<'a> {
        let first = &parts[0].statement;
        let aggregators = parts.iter().map(|part| AggregatorTotals {
            aggregator: &part.aggregator,
            snapshot: part.snapshot,
            taken: part.taken,
            totals: Totals::new(std::slice::from_ref(part)),
            coverage: CoverageShare { share: part.statement.coverage.share },
            closed: part.closed_hash.as_deref().map(|hash| ClosedHash { hash }),
        });
        CombinedStatement {
            month: first.month,
            start: first.start,
            end: first.end,
            currency: &first.currency,
            totals: Totals::new(parts),
            aggregators: aggregators.collect(),
            tenants: combine_tenants(parts),
            cost_centres: combine_cost_centres(parts),
        }
    }
}

impl Totals {
    fn new(parts: &[AggregatorStatement]) -> Totals {
        let money_places = parts[0].statement.total.scale();
        let sum = |figure: fn(&Statement) -> Decimal, places: u32| {
            with_places(parts.iter().map(|part| figure(&part.statement)).sum(), places)
        };
        let all_closed = parts.iter().all(|part| part.closed_hash.is_some());
        Totals {
            status: if all_closed { Status::Closed } else { Status::Open },
            simulated: parts.iter().any(|part| part.statement.simulated),
            total: sum(|statement| statement.total, money_places),
            corrections_total: sum(|statement| statement.corrections_total, money_places),
            gpu_hours: sum(|statement| statement.gpu_hours, QUANTITY_PLACES),
            unpriced_gpu_hours: sum(|statement| statement.unpriced_gpu_hours, QUANTITY_PLACES),
            operator: OperatorCost { cost: sum(|statement| statement.operator.cost, money_places) },
        }
    }
}

fn combine_tenants(parts: &[AggregatorStatement]) -> Vec<CombinedTenant<'_>> {
    let mut by_name: BTreeMap<&str, CombinedTenant> = BTreeMap::new();
    for AggregatorStatement { aggregator, statement, .. } in parts {
        for tenant in &statement.tenants {
            let name = tenant.tenant.as_str();
            let combined = by_name.entry(name).or_insert_with(|| CombinedTenant { tenant: name, ..Default::default() });

            combined.gpu_hours = with_places(combined.gpu_hours + tenant.gpu_hours, QUANTITY_PLACES);
            combined.unpriced_gpu_hours =
                with_places(combined.unpriced_gpu_hours + tenant.unpriced_gpu_hours, QUANTITY_PLACES);
            combined.cost =
                known_sum([combined.cost, tenant.cost]).map(|cost| with_places(cost, statement.total.scale()));
            let source = Source { aggregator, statement, total: tenant };
            for line in &tenant.lines {
                combined.lines.push(FromAggregator { source, entry: line });
            }
            for correction in &tenant.corrections {
                combined.corrections.push(FromAggregator { source, entry: correction });
            }
        }
    }
    // Throttles are not combined, so a tenant that has nothing else is left out.
    by_name.into_values().filter(|tenant| !tenant.lines.is_empty() || !tenant.corrections.is_empty()).collect()
}

/// Adds up the cost centres of the same name. The charges that fall on none come last.
fn combine_cost_centres(parts: &[AggregatorStatement]) -> Vec<Group> {
    let mut by_name: BTreeMap<(bool, &Option<String>), Group> = BTreeMap::new();
    for AggregatorStatement { statement, .. } in parts {
        for centre in &statement.cost_centres {
            let add = |sum: &mut Group| {
                sum.tenants.extend_from_slice(&centre.tenants);
                sum.tenants.sort();
                sum.tenants.dedup();
                sum.gpu_hours = with_places(sum.gpu_hours + centre.gpu_hours, QUANTITY_PLACES);
                sum.cost = known_sum([sum.cost, centre.cost]).map(|cost| with_places(cost, statement.total.scale()));
            };
            by_name.entry((centre.name.is_none(), &centre.name)).and_modify(add).or_insert_with(|| centre.clone());
        }
    }
    by_name.into_values().collect()
}
