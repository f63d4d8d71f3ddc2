//! Raises findings for tenants that are near or over their budget, or over their fair share.

use std::collections::{BTreeSet, HashSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::time::{DAY_MS, Timestamp};
use rust_decimal::Decimal;

use super::BudgetStatus;
use crate::statement::Statement;
use crate::thresholds::threshold_findings;

/// Returns the findings of the budgets and fair shares. `open_ids` has the ids of those that were open at the last review.
pub fn budget_findings(
    statement: &Statement,
    statuses: &[BudgetStatus],
    config: &Config,
    open_ids: &HashSet<String>,
    now: Timestamp,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for status in statuses {
        if let Some(finding) = over_budget(statement, status, now) {
            findings.push(finding);
        }
        findings.extend(at_thresholds(statement, status, config, open_ids, now));
        if let Some(finding) = over_fair_share(statement, status, config, now) {
            findings.push(finding);
        }
    }
    findings
}

fn over_budget(statement: &Statement, status: &BudgetStatus, now: Timestamp) -> Option<Finding> {
    let Statement { month, currency, .. } = statement;
    let BudgetStatus { tenant, forecast, .. } = status;
    let spend = status.spend?;
    let budget = status.budget?;

    let spent = format!("Tenant {tenant} has spent {spend} {currency} of its budget of {budget} in {month}");
    let (kind, summary) = if spend > budget {
        (Kind::OverBudget, format!("{spent}."))
    } else {
        let forecast = forecast.filter(|&forecast| forecast > budget)?;
        (Kind::BudgetForecast, format!("{spent}, and at this pace will spend {forecast}."))
    };
    let finding = new_finding(statement, tenant, kind, summary, now);
    Some(finding.with("spend", spend).with("forecast", forecast).with("budget", budget))
}

fn at_thresholds(
    statement: &Statement,
    status: &BudgetStatus,
    config: &Config,
    open_ids: &HashSet<String>,
    now: Timestamp,
) -> Vec<Finding> {
    let Statement { month, currency, .. } = statement;
    let BudgetStatus { tenant, spend: Some(spend), budget: Some(budget), .. } = status else { return Vec::new() };
    threshold_findings(&config.findings.budget_thresholds, *spend, *budget, spend > budget, open_ids, |percent| {
        let summary = format!(
            "Tenant {tenant} has spent {spend} {currency} of its budget of {budget} in {month}, and has reached the \
             threshold of {percent}%."
        );
        let subject = format!("{percent}% {month} {tenant}");
        let finding = finding_about(statement, tenant, Kind::BudgetThreshold, &subject, summary, now);
        finding.with("spend", spend).with("forecast", status.forecast).with("budget", budget)
    })
}

fn over_fair_share(statement: &Statement, status: &BudgetStatus, config: &Config, now: Timestamp) -> Option<Finding> {
    let fair_share = status.fair_share.as_ref()?;
    let actual = fair_share.actual?;
    let tolerance = Decimal::ONE + config.billing.fair_share_tolerance.decimal() / Decimal::ONE_HUNDRED;
    // Shares swing too much on a month's first day to mean anything.
    if actual <= fair_share.target * tolerance || now - statement.start < DAY_MS {
        return None;
    }

    let percent = |share: Decimal| (share * Decimal::ONE_HUNDRED).round_dp(1).normalize();
    let summary = format!(
        "Tenant {} has held {}% of the shared GPU time in {}, and its share is {}%.",
        status.tenant,
        percent(actual),
        statement.month,
        percent(fair_share.target)
    );
    let finding = new_finding(statement, &status.tenant, Kind::OverFairShare, summary, now)
        .with("share", actual)
        .with("target", fair_share.target)
        .with("borrowed_gpu_hours", fair_share.borrowed_gpu_hours);
    Some(finding)
}

fn new_finding(statement: &Statement, tenant: &str, kind: Kind, summary: String, now: Timestamp) -> Finding {
    finding_about(statement, tenant, kind, &format!("{} {tenant}", statement.month), summary, now)
}

fn finding_about(
    statement: &Statement,
    tenant: &str,
    kind: Kind,
    subject: &str,
    summary: String,
    now: Timestamp,
) -> Finding {
    Finding {
        tenants: BTreeSet::from([tenant.to_owned()]),
        simulated: statement.simulated,
        ..Finding::new(kind, FindingLocation::default(), subject, summary, now).with("month", statement.month)
    }
}
