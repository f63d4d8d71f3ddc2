//! Where each tenant stands in a month against its budget and its fair share.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::time::{DAY_MS, Timestamp};
use rust_decimal::{Decimal, RoundingStrategy};

use super::{Line, Origin, Statement, TenantTotal};

#[derive(Clone, Debug)]
pub struct Standing {
    pub tenant: String,
    /// Its own, with corrections; `None` if all of it is unpriced.
    pub cost: Option<Decimal>,
    pub gpu_hours: Decimal,
    /// These three include its descendants.
    pub spend: Option<Decimal>,
    /// At the pace so far. `None` on the first day.
    pub forecast: Option<Decimal>,
    pub group_gpu_hours: Decimal,
    pub budget: Option<Decimal>,
    pub fair: Option<FairShare>,
}

/// Of the GPU time that the tenants with a `fair_share` have held between them.
#[derive(Clone, Debug)]
pub struct FairShare {
    pub target: Decimal,
    /// `None` while they have held none.
    pub actual: Option<Decimal>,
    pub borrowed_gpu_hours: Decimal,
    pub lent_gpu_hours: Decimal,
}

/// For each tenant that is configured or in the statement. The pace counts from `since`, when the ledger begins.
pub fn standings(statement: &Statement, config: &Config, since: Timestamp, now: Timestamp) -> Vec<Standing> {
    let (rules, zero) = (&config.tenants, config.currency.sum(0));
    let (since, now) = (since.max(statement.start), now.min(statement.end));
    let mut groups: BTreeMap<&str, Vec<&TenantTotal>> = rules.names().map(|name| (name, Vec::new())).collect();
    let mut shared: BTreeMap<&str, Decimal> = BTreeMap::new();
    for own in &statement.tenants {
        let lineage = || std::iter::once(&own.tenant).chain(&own.ancestors).map(String::as_str);
        lineage().for_each(|name| groups.entry(name).or_default().push(own));
        // Usage counts once, for the nearest that has a share.
        if let Some(name) = lineage().find(|name| rules.terms(name).fair_share.is_some()) {
            *shared.entry(name).or_default() += own.gpu_hours;
        }
    }
    let weights: u64 = rules.names().filter_map(|name| rules.terms(name).fair_share).map(u64::from).sum();
    let all_shared: Decimal = shared.values().sum();
    let fair = |name: &str| {
        let target = Decimal::from(rules.terms(name).fair_share?).checked_div(weights.into())?;
        let held = shared.get(name).copied().unwrap_or_default();
        let over = (held - target * all_shared).round_dp(6);
        Some(FairShare {
            target: target.round_dp(6),
            actual: held.checked_div(all_shared).map(|share| share.round_dp(6)),
            borrowed_gpu_hours: over.max(Decimal::ZERO),
            lent_gpu_hours: (-over).max(Decimal::ZERO).abs(),
        })
    };
    let standing = |(name, members): (&str, Vec<&TenantTotal>)| {
        let own = members.iter().find(|own| own.tenant == name);
        let known = members.is_empty() || members.iter().any(|own| own.cost.is_some());
        let spend = known.then(|| members.iter().filter_map(|own| own.cost).fold(zero, |a, b| a + b));
        // Corrections come once, and set no pace. Fees and pools run from the month's start, whatever is used.
        let to_come = |by_the_clock: bool, passed_ms: i64| {
            let is_fee = |line: &Line| {
                line.rate.as_ref().is_some_and(|own| matches!(own.origin, Origin::Reservation | Origin::Recovery))
            };
            let lines = members.iter().flat_map(|own| &own.lines).filter(|line| is_fee(line) == by_the_clock);
            lines
                .filter_map(|line| line.cost)
                .sum::<Decimal>()
                .checked_mul((statement.end - now).into())?
                .checked_div(passed_ms.into())
        };
        let forecast = spend.filter(|_| now - since >= DAY_MS).and_then(|spend| {
            let to_come = to_come(false, now - since)? + to_come(true, now - statement.start)?;
            Some(spend + to_come.round_dp_with_strategy(zero.scale(), RoundingStrategy::MidpointAwayFromZero))
        });
        Standing {
            tenant: name.to_owned(),
            cost: own.map_or(Some(zero), |own| own.cost),
            gpu_hours: own.map(|own| own.gpu_hours).unwrap_or_default(),
            spend,
            forecast,
            group_gpu_hours: members.iter().map(|own| own.gpu_hours).sum(),
            budget: rules.terms(name).budget_minor_units.map(|budget| config.currency.sum(budget)),
            fair: fair(name),
        }
    };
    groups.into_iter().map(standing).collect()
}

pub fn standing_findings(
    statement: &Statement,
    standings: &[Standing],
    config: &Config,
    now: Timestamp,
) -> Vec<Finding> {
    let (month, currency, mut findings) = (statement.month, &statement.currency, Vec::new());
    let tolerance = Decimal::ONE + config.billing.fair_share_tolerance.decimal() / Decimal::ONE_HUNDRED;
    for Standing { tenant, spend, forecast, budget, fair, .. } in standings {
        let finding = |kind, summary| Finding {
            tenants: BTreeSet::from([tenant.clone()]),
            simulated: statement.simulated,
            ..Finding::new(kind, Place::default(), &format!("{month} {tenant}"), summary, now).with("month", month)
        };
        if let Some((spend, budget)) = spend.zip(*budget) {
            let said = format!("Tenant {tenant} has spent {spend} {currency} of its budget of {budget} in {month}");
            let over = match forecast {
                _ if spend > budget => Some(finding(Kind::OverBudget, format!("{said}."))),
                Some(forecast) if *forecast > budget => {
                    Some(finding(Kind::BudgetForecast, format!("{said}, and at this pace will spend {forecast}.")))
                }
                _ => None,
            };
            findings.extend(over.map(|own| own.with("spend", spend).with("forecast", forecast).with("budget", budget)));
        }
        // Shares swing too much on a month's first day to mean anything.
        let Some((fair, actual)) = fair.as_ref().and_then(|own| Some((own, own.actual?))) else { continue };
        if actual > fair.target * tolerance && now - statement.start >= DAY_MS {
            let [share, target] = [actual, fair.target].map(|own| (own * Decimal::ONE_HUNDRED).round_dp(1).normalize());
            let summary = format!(
                "Tenant {tenant} has held {share}% of the shared GPU time in {month}, and its share is {target}%."
            );
            let over = finding(Kind::OverFairShare, summary).with("share", actual).with("target", fair.target);
            findings.push(over.with("borrowed_gpu_hours", fair.borrowed_gpu_hours));
        }
    }
    findings
}
