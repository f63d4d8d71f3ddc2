//! Raises findings for the grants in force that have reached a threshold, or are spent.

use std::collections::{BTreeSet, HashSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::time::Timestamp;
use rust_decimal::Decimal;

use super::{GPU_HOURS, GrantState, GrantStatus};
use crate::thresholds::threshold_findings;

/// Returns the grants' findings. `open_ids` has the ids of the findings that were open at the last review.
pub fn grant_findings(
    statuses: &[GrantStatus],
    config: &Config,
    open_ids: &HashSet<String>,
    now: Timestamp,
) -> Vec<Finding> {
    // A grant that is spent has a kind of its own.
    let mut thresholds = config.findings.grant_thresholds.clone();
    thresholds.retain(|threshold| threshold.decimal() < Decimal::ONE_HUNDRED);

    let mut findings = Vec::new();
    for status in statuses.iter().filter(|status| status.is_in_force()) {
        let GrantStatus { name, tenant, unit, amount, .. } = status;
        let Some(used) = status.used else { continue };
        let is_spent = status.state == GrantState::Spent;

        let written = |figure: Decimal| if unit == GPU_HOURS { figure.normalize() } else { figure };
        let size = format!("{} {unit}", written(*amount));
        let has_used = format!("Tenant {tenant} has used {} of the {size} of its grant {name}", written(used));
        findings.extend(threshold_findings(&thresholds, used, *amount, is_spent, open_ids, |percent| {
            let outlook = status.runs_out_on.as_ref().map(|day| format!(" At this pace it will run out on {day}."));
            let summary =
                format!("{has_used}, and has reached the threshold of {percent}%.{}", outlook.unwrap_or_default());
            new_finding(Kind::GrantThreshold, status, &format!("{percent}% {name}"), summary, now)
        }));
        if let Some(day) = &status.ran_out_on {
            let overdraft = if status.overdrawn.is_zero() {
                String::new()
            } else {
                format!(", and is overdrawn by {} {unit}", written(status.overdrawn))
            };
            let summary = format!("Tenant {tenant} has spent its grant {name} of {size} on {day}{overdraft}.");
            findings.push(new_finding(Kind::GrantSpent, status, name, summary, now));
        }
    }
    findings
}

fn new_finding(kind: Kind, status: &GrantStatus, subject: &str, summary: String, now: Timestamp) -> Finding {
    let finding = Finding::new(kind, FindingLocation::default(), subject, summary, now)
        .with("grant", &status.name)
        .with("unit", &status.unit)
        .with("amount", status.amount)
        .with("used", status.used)
        .with("overdrawn", status.overdrawn)
        .with("ran_out_on", &status.ran_out_on)
        .with("runs_out_on", &status.runs_out_on);
    Finding { tenants: BTreeSet::from([status.tenant.clone()]), simulated: status.simulated, ..finding }
}
