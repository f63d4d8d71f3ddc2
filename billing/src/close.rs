//! Whether a month may close, and the hash that then seals it.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::{Config, IdleCost};
use gpuledger_model::ids::Digest;
use gpuledger_model::money::Percent;
use gpuledger_model::text::in_words;
use rust_decimal::Decimal;

use super::exact::{gpu_hours, quotient};
use super::{Line, Statement};

const NO_RATE: &str = "no [[rate]] matches them";
const NO_LATER_RATE: &str =
    "that month is closed, so they need a [[rate]] for its dates with a fixed price in its currency";

/// Of one node in the month, in part-milliseconds.
pub struct NodeGap {
    pub name: String,
    pub capacity: i128,
    pub unattributed: i128,
    pub unobserved: i128,
}

pub struct Review {
    pub objections: Vec<String>,
    /// The unattributed and unobserved time of each node that has any, the most first.
    pub gaps: Vec<String>,
}

pub fn review(statement: &Statement, config: &Config, mut nodes: Vec<NodeGap>) -> Review {
    let mut unpriced: BTreeMap<(String, &str), Decimal> = BTreeMap::new();
    let mut note = |line: &Line, when: String, why| {
        let gpu = format!("{} {}", line.model, line.profile.as_deref().unwrap_or_default());
        *unpriced.entry((format!("{}{when}", gpu.trim_end()), why)).or_default() += line.unpriced_gpu_hours();
    };
    for tenant in &statement.tenants {
        tenant.lines.iter().filter(|line| line.is_unpriced()).for_each(|line| note(line, String::new(), NO_RATE));
        let late = tenant.corrections.iter().filter(|own| own.line.unpriced_gpu_hours() > Decimal::ZERO);
        late.for_each(|own| note(&own.line, format!(" in {}", own.corrects.month), NO_LATER_RATE));
    }
    let idle = statement.operator.lines.iter().filter(|_| config.billing.idle != IdleCost::Operator);
    let idle = idle.filter(|line| !line.unpriced_gpu_hours.is_zero());
    unpriced.extend(idle.map(|line| ((format!("idle {}", line.model), NO_RATE), line.unpriced_gpu_hours)));
    let objection = |((gpu, why), hours): ((String, &str), Decimal)| {
        format!("{} GPU-hours of {gpu} are unpriced: {why}", hours.normalize())
    };
    let mut objections: Vec<String> = unpriced.into_iter().map(objection).collect();
    objections.extend(missing_cost_centres(statement, config));

    let unknown = |node: &NodeGap| node.unattributed + node.unobserved;
    let (capacity, all): (i128, i128) = (nodes.iter().map(|node| node.capacity).sum(), nodes.iter().map(unknown).sum());
    let most = config.billing.max_unknown;
    if all * Percent::WHOLE > capacity * most.millionths() {
        objections.push(format!(
            "{} GPU-hours are unattributed or unobserved: {}% of capacity, and billing.max_unknown is {}%",
            gpu_hours(all).normalize(),
            quotient(all * 100, capacity, 4).normalize(),
            most.decimal()
        ));
    }
    nodes.retain(|node| unknown(node) > 0);
    nodes.sort_by_cached_key(|node| (-unknown(node), node.name.clone()));
    let gap = |node: NodeGap| {
        let [unattributed, unobserved] = [node.unattributed, node.unobserved].map(|own| gpu_hours(own).normalize());
        format!("{}: {unattributed} GPU-hours unattributed, {unobserved} unobserved", node.name)
    };
    Review { objections, gaps: nodes.into_iter().map(gap).collect() }
}

/// Where most tenants have a cost centre, a charge that has none is an oversight that finance cannot book.
fn missing_cost_centres(statement: &Statement, config: &Config) -> Option<String> {
    let has_one = |name: &str| config.tenants.policy(name).is_some_and(|policy| policy.cost_centre.is_some());
    let most_have_one = |names: &BTreeSet<&str>| 2 * names.iter().filter(|name| has_one(name)).count() > names.len();
    let charged = statement.tenants.iter().filter(|tenant| tenant.cost != Some(Decimal::ZERO));
    let charged: BTreeSet<&str> = charged.map(|tenant| tenant.tenant.as_str()).collect();
    // In a quiet month, few of the configured tenants are charged.
    let known: BTreeSet<&str> = config.tenants.names().chain(charged.iter().copied()).collect();
    let lacking: Vec<String> = charged.iter().filter(|name| !has_one(name)).map(|name| format!("{name:?}")).collect();
    (!lacking.is_empty() && (most_have_one(&charged) || most_have_one(&known))).then(|| {
        format!(
            "Most tenants have a cost centre, but there is none for {}. Give each a [[tenant]] with a `match` and a \
             `cost_centre`, or match its workloads to another tenant.",
            in_words(lacking)
        )
    })
}

/// The statement's text holds the hash of the month before. Ledgers keep these, so the recipe is fixed.
pub fn link_hash(config: &str, statement: &str, detail_sha256: &str) -> String {
    let text = format!("{}\n{}\n{detail_sha256}\n", Digest::of(config.as_bytes()), Digest::of(statement.as_bytes()));
    Digest::of(text.as_bytes()).to_string()
}
