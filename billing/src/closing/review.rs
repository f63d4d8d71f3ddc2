//! Finds the reasons why a month should not close yet.
//!
//! A month that is closed by override keeps these texts in its statement.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::{Config, IdleCost};
use gpuledger_model::money::Percent;
use gpuledger_model::text::join_with_and;
use rust_decimal::Decimal;

use crate::exact::{gpu_hours, quotient};
use crate::statement::{Line, Statement};

const NO_RATE: &str = "no [[rate]] matches them";
const NO_LATER_RATE: &str =
    "that month is closed, so they need a [[rate]] for its dates with a fixed price in its currency";

/// One node's capacity in the month, and the parts of it that are not accounted for, in part-milliseconds.
pub struct NodeGap {
    pub name: String,
    pub capacity: i128,
    pub unattributed: i128,
    pub unobserved: i128,
}

impl NodeGap {
    fn unknown(&self) -> i128 {
        self.unattributed + self.unobserved
    }
}

/// What the checks before a close have found.
pub struct Review {
    /// The reasons that block the close, unless an operator overrides them.
    pub objections: Vec<String>,
    /// The unattributed and unobserved time of each node that has any, the largest first.
    pub gaps: Vec<String>,
}

/// Checks a month's statement for unpriced usage, missing cost centres, and too much time that is not accounted for.
pub fn review_close(statement: &Statement, config: &Config, nodes: Vec<NodeGap>) -> Review {
    let mut objections = unpriced_usage(statement, config);
    if let Some(objection) = missing_cost_centres(statement, config) {
        objections.push(objection);
    }
    if let Some(objection) = too_much_unknown_time(&nodes, config.billing.max_unknown) {
        objections.push(objection);
    }
    Review { objections, gaps: describe_gaps(nodes) }
}

/// Returns an objection for each kind of GPU that has time without a price.
fn unpriced_usage(statement: &Statement, config: &Config) -> Vec<String> {
    let gpu_name =
        |line: &Line| format!("{} {}", line.model, line.profile.as_deref().unwrap_or_default()).trim_end().to_owned();
    let mut hours_by_subject: BTreeMap<(String, &str), Decimal> = BTreeMap::new();
    for tenant in &statement.tenants {
        for line in tenant.lines.iter().filter(|line| line.is_unpriced()) {
            *hours_by_subject.entry((gpu_name(line), NO_RATE)).or_default() += line.unpriced_gpu_hours();
        }
        for correction in &tenant.corrections {
            let hours = correction.line.unpriced_gpu_hours();
            if hours > Decimal::ZERO {
                let subject = format!("{} in {}", gpu_name(&correction.line), correction.corrects.month);
                *hours_by_subject.entry((subject, NO_LATER_RATE)).or_default() += hours;
            }
        }
    }
    // Idle time needs a price only if tenants pay for it.
    if config.billing.idle != IdleCost::Operator {
        for line in statement.operator.lines.iter().filter(|line| !line.unpriced_gpu_hours.is_zero()) {
            hours_by_subject.insert((format!("idle {}", line.model), NO_RATE), line.unpriced_gpu_hours);
        }
    }

    hours_by_subject
        .into_iter()
        .map(|((subject, reason), hours)| {
            format!("{} GPU-hours of {subject} are unpriced: {reason}", hours.normalize())
        })
        .collect()
}

/// Where most tenants have a cost centre, a charge that has none is an oversight that finance cannot book.
fn missing_cost_centres(statement: &Statement, config: &Config) -> Option<String> {
    let mut is_funded: BTreeMap<&str, bool> = BTreeMap::new();
    for tenant in statement.tenants.iter().filter(|tenant| !tenant.lines.is_empty()) {
        let has_centres = tenant.lines.iter().all(|line| !tenant.payer_of(line).cost_centres.is_empty());
        is_funded.insert(&tenant.tenant, has_centres);
    }
    let has_centre = |name: &str| {
        is_funded.get(name).copied().unwrap_or_else(|| !config.tenants.funding(name, statement.end + -1).is_empty())
    };
    let most_have_one = |names: &BTreeSet<&str>| 2 * names.iter().filter(|name| has_centre(name)).count() > names.len();

    let charged = statement.tenants.iter().filter(|tenant| tenant.cost != Some(Decimal::ZERO));
    let charged: BTreeSet<&str> = charged.map(|tenant| tenant.tenant.as_str()).collect();
    // In a quiet month few of the configured tenants are charged, so all of them are counted as well.
    let known: BTreeSet<&str> = config.tenants.names().chain(charged.iter().copied()).collect();
    let is_customary = most_have_one(&charged) || most_have_one(&known);

    let lacking: Vec<String> =
        charged.iter().filter(|name| !has_centre(name)).map(|name| format!("{name:?}")).collect();
    if lacking.is_empty() || !is_customary {
        return None;
    }
    Some(format!(
        "Most tenants have a cost centre, but there is none for {}. Give each a [[tenant]] with a `match` and a \
         `cost_centre`, or a [[funding]] for the whole month, or match its workloads to another tenant.",
        join_with_and(lacking)
    ))
}

fn too_much_unknown_time(nodes: &[NodeGap], max_unknown: Percent) -> Option<String> {
    let capacity: i128 = nodes.iter().map(|node| node.capacity).sum();
    let unknown: i128 = nodes.iter().map(NodeGap::unknown).sum();
    if unknown * Percent::WHOLE <= capacity * max_unknown.millionths() {
        return None;
    }
    Some(format!(
        "{} GPU-hours are unattributed or unobserved: {}% of capacity, and billing.max_unknown is {}%",
        gpu_hours(unknown).normalize(),
        quotient(unknown * 100, capacity, 4).normalize(),
        max_unknown.decimal()
    ))
}

fn describe_gaps(mut nodes: Vec<NodeGap>) -> Vec<String> {
    nodes.retain(|node| node.unknown() > 0);
    nodes.sort_by_cached_key(|node| (-node.unknown(), node.name.clone()));

    let mut gaps = Vec::new();
    for node in nodes {
        let unattributed = gpu_hours(node.unattributed).normalize();
        let unobserved = gpu_hours(node.unobserved).normalize();
        gaps.push(format!("{}: {unattributed} GPU-hours unattributed, {unobserved} unobserved", node.name));
    }
    gaps
}
