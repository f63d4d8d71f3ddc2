//! Compares each tenant's month with its budget and its fair share. Neither of them changes a bill.

mod findings;

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_model::tenant::TenantRules;
use gpuledger_model::time::{DAY_MS, Timestamp};
use rust_decimal::{Decimal, RoundingStrategy};

pub use self::findings::budget_findings;
use crate::statement::{Line, Origin, Statement, TenantTotal};

/// A tenant's spending and usage in a month, beside its budget and its fair share.
#[derive(Clone, Debug)]
pub struct BudgetStatus {
    pub tenant: String,
    /// The tenant's own cost with its corrections, or `None` if all of its usage is unpriced.
    pub cost: Option<Decimal>,
    pub gpu_hours: Decimal,
    /// The cost of the tenant and its descendants together.
    pub spend: Option<Decimal>,
    /// What `spend` will be at the month's end, at the pace so far. It is `None` on the first day.
    pub forecast: Option<Decimal>,
    /// The GPU-hours of the tenant and its descendants together.
    pub group_gpu_hours: Decimal,
    pub budget: Option<Decimal>,
    pub fair_share: Option<FairShare>,
}

/// A tenant's share of the GPU time that all the tenants with a `fair_share` have held between them.
#[derive(Clone, Debug)]
pub struct FairShare {
    pub target: Decimal,
    /// The share that it has held, or `None` while none of those tenants has held anything.
    pub actual: Option<Decimal>,
    /// The hours that it has held above its target.
    pub borrowed_gpu_hours: Decimal,
    /// The hours by which it is below its target.
    pub lent_gpu_hours: Decimal,
}

/// Returns the status of each tenant that is configured or is in the statement.
///
/// `since` is when the ledger begins. If that is within the month, the pace of spending counts from then.
pub fn budget_statuses(statement: &Statement, config: &Config, since: Timestamp, now: Timestamp) -> Vec<BudgetStatus> {
    let rules = &config.tenants;
    let no_cost = config.currency.to_decimal(0);
    let fair_shares = fair_shares(statement, rules);

    // A tenant's family is the tenant itself and its present descendants, whose pace is what it will pay for.
    let mut families: BTreeMap<&str, Vec<&TenantTotal>> = rules.names().map(|name| (name, Vec::new())).collect();
    for tenant in &statement.tenants {
        for name in lineage(tenant) {
            families.entry(name).or_default().push(tenant);
        }
    }
    let last_instant = now.min(statement.end + -1);
    let parents = statement.parents.iter().filter_map(|group| group.name.as_deref());
    for name in parents.chain(rules.known_names().filter(|name| rules.budget(name, last_instant).is_some())) {
        families.entry(name).or_default();
    }

    let mut statuses = Vec::new();
    for (name, family) in families {
        let tenant = family.iter().find(|member| member.tenant == name);
        let cost = tenant.map_or(Some(no_cost), |tenant| tenant.cost);
        let gpu_hours = tenant.map(|tenant| tenant.gpu_hours).unwrap_or_default();
        let (spend, group_gpu_hours) = statement.family_totals(name).unwrap_or((cost, gpu_hours));
        let still_to_come = cost_to_come(statement, &family, since, now)
            .map(|cost| cost.round_dp_with_strategy(no_cost.scale(), RoundingStrategy::MidpointAwayFromZero));
        statuses.push(BudgetStatus {
            tenant: name.to_owned(),
            cost,
            gpu_hours,
            spend,
            forecast: spend.zip(still_to_come).map(|(spend, still_to_come)| spend + still_to_come),
            group_gpu_hours,
            budget: rules.budget(name, last_instant).map(|budget| config.currency.to_decimal(budget)),
            fair_share: fair_shares.get(name).cloned(),
        });
    }
    statuses
}

/// Returns the name of the tenant, and then those of its ancestors.
fn lineage(tenant: &TenantTotal) -> impl Iterator<Item = &str> {
    std::iter::once(&tenant.tenant).chain(&tenant.ancestors).map(String::as_str)
}

/// Estimates what a family will spend in the rest of the month. Less than a day of usage gives no estimate.
///
/// Corrections come only once, so they set no pace.
fn cost_to_come(statement: &Statement, family: &[&TenantTotal], since: Timestamp, now: Timestamp) -> Option<Decimal> {
    let since = since.max(statement.start);
    let now = now.min(statement.end);
    if now - since < DAY_MS {
        return None;
    }

    // Reservations and pools are charged from the month's start, whatever is used.
    let is_fixed = |line: &&Line| {
        line.rate.as_ref().is_some_and(|rate| matches!(rate.origin, Origin::Reservation | Origin::Recovery))
    };
    let (fixed_lines, usage_lines): (Vec<&Line>, Vec<&Line>) =
        family.iter().flat_map(|member| &member.lines).partition(is_fixed);

    let extrapolate = |lines: &[&Line], elapsed_ms: i64| {
        let cost: Decimal = lines.iter().filter_map(|line| line.cost).sum();
        cost.checked_mul((statement.end - now).into())?.checked_div(elapsed_ms.into())
    };
    Some(extrapolate(&usage_lines, now - since)? + extrapolate(&fixed_lines, now - statement.start)?)
}

/// Works out the share of each tenant that has a `fair_share`.
fn fair_shares<'a>(statement: &Statement, rules: &'a TenantRules) -> BTreeMap<&'a str, FairShare> {
    let weights: BTreeMap<&str, u32> = rules.names().filter_map(|name| Some((name, rules.fair_share(name)?))).collect();
    let total_weight: u64 = weights.values().copied().map(u64::from).sum();

    // Usage counts once, for the tenant itself or for its nearest ancestor at the time that has a share.
    let mut held_by_name: BTreeMap<&str, Decimal> = BTreeMap::new();
    for tenant in &statement.tenants {
        for ancestors in tenant.distinct_ancestors() {
            let mut names = std::iter::once(&tenant.tenant).chain(ancestors).map(String::as_str);
            if let Some(name) = names.find(|name| weights.contains_key(name)) {
                *held_by_name.entry(name).or_default() += tenant.gpu_hours_while(|other| other == ancestors);
            }
        }
    }
    let total_held: Decimal = held_by_name.values().sum();

    let mut shares = BTreeMap::new();
    for (&name, &weight) in &weights {
        let Some(target) = Decimal::from(weight).checked_div(total_weight.into()) else { continue };
        let held = held_by_name.get(name).copied().unwrap_or_default();
        let above_target = (held - target * total_held).round_dp(6);
        let share = FairShare {
            target: target.round_dp(6),
            actual: held.checked_div(total_held).map(|share| share.round_dp(6)),
            borrowed_gpu_hours: above_target.max(Decimal::ZERO),
            lent_gpu_hours: (-above_target).max(Decimal::ZERO).abs(),
        };
        shares.insert(name, share);
    }
    shares
}
