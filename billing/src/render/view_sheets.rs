//! Makes the rows of the SQL views that are computed in Rust, which `docs/reference/sql.md` describes. Users' queries
//! read them, so a column is never removed or renamed.

use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Impact;
use gpuledger_model::finding::control::Action;
use gpuledger_model::time::{HOUR_MS, Month, Timestamp};
use gpuledger_model::units::Parts;
use rust_decimal::Decimal;
use serde_json::json;

use super::sheet::Type::{Flag, Number, Text, Time};
use super::sheet::{Column, HOURS, MONEY, Sheet, Value};
use crate::budgets::BudgetStatus;
use crate::mig::Offer;
use crate::statement::{Payer, Statement};
use crate::terms::Terms;

/// A larger figure is shown as unknown, so that it cannot overflow its SQL column.
const MAX_MAGNITUDE: f64 = 1e15;

fn hours_passed(statement: &Statement, now: Timestamp) -> Decimal {
    let passed_ms = (now.min(statement.end) - statement.start).max(0);
    (Decimal::from(passed_ms) / Decimal::from(HOUR_MS)).round_dp(6)
}

fn gpus(parts: Parts) -> Decimal {
    (Decimal::from(parts.0) / Decimal::from(Parts::DEVICE.0)).round_dp(6)
}

/// Makes the view that has one row for each statement.
pub fn statements(statements: &[Statement], now: Timestamp) -> Sheet {
    let columns: [Column<(&Statement, Timestamp)>; 15] = [
        ("month", Text, |(statement, _)| statement.month.into()),
        ("status", Text, |(statement, _)| statement.status.to_string().into()),
        ("currency", Text, |(statement, _)| (&statement.currency).into()),
        ("timezone", Text, |(statement, _)| (&statement.timezone).into()),
        ("start_utc", Time, |(statement, _)| statement.start.into()),
        ("end_utc", Time, |(statement, _)| statement.end.into()),
        ("hours_passed", HOURS, |(statement, now)| hours_passed(statement, *now).into()),
        ("total", MONEY, |(statement, _)| statement.total.into()),
        ("corrections_total", MONEY, |(statement, _)| statement.corrections_total.into()),
        ("operator_cost", MONEY, |(statement, _)| statement.operator.cost.into()),
        ("gpu_hours", HOURS, |(statement, _)| statement.gpu_hours.into()),
        ("unpriced_gpu_hours", HOURS, |(statement, _)| statement.unpriced_gpu_hours.into()),
        ("coverage", HOURS, |(statement, _)| statement.coverage.share.into()),
        ("hash", Text, |(statement, _)| statement.closed.as_ref().map(|closed| &closed.hash).into()),
        ("simulated", Flag, |(statement, _)| statement.simulated.into()),
    ];
    Sheet::new(&columns, statements.iter().map(|statement| (statement, now)))
}

/// What a month's terms say of a tenant at the month's end.
pub struct TenantPlace {
    payer: Payer,
    gpu_quota: Option<Parts>,
}

impl TenantPlace {
    pub fn new(terms: &Terms, tenant: &str) -> TenantPlace {
        let rules = &terms.config.tenants;
        TenantPlace {
            payer: Payer::in_force(rules, tenant, terms.last_instant()),
            gpu_quota: rules.policy(tenant).and_then(|policy| policy.gpu_quota),
        }
    }
}

/// Makes the view that has one row for each tenant and month.
pub fn tenant_months(rows: Vec<(Month, TenantPlace, BudgetStatus)>) -> Sheet {
    let columns: [Column<(Month, TenantPlace, BudgetStatus)>; 14] = [
        ("month", Text, |(month, _, _)| (*month).into()),
        ("tenant", Text, |(_, _, status)| (&status.tenant).into()),
        ("parent", Text, |(_, place, _)| place.payer.ancestors.first().into()),
        ("cost_centre", Text, |(_, place, _)| place.payer.only_cost_centre().into()),
        ("gpu_hours", HOURS, |(_, _, status)| status.gpu_hours.into()),
        ("cost", MONEY, |(_, _, status)| status.cost.into()),
        ("group_gpu_hours", HOURS, |(_, _, status)| status.group_gpu_hours.into()),
        ("group_cost", MONEY, |(_, _, status)| status.spend.into()),
        ("budget", MONEY, |(_, _, status)| status.budget.into()),
        ("gpu_quota", HOURS, |(_, place, _)| place.gpu_quota.map(gpus).into()),
        ("fair_share_target", HOURS, |(_, _, status)| status.fair_share.as_ref().map(|share| share.target).into()),
        ("fair_share_held", HOURS, |(_, _, status)| status.fair_share.as_ref().and_then(|share| share.actual).into()),
        ("borrowed_gpu_hours", HOURS, |(_, _, status)| {
            status.fair_share.as_ref().map(|share| share.borrowed_gpu_hours).into()
        }),
        ("lent_gpu_hours", HOURS, |(_, _, status)| status.fair_share.as_ref().map(|share| share.lent_gpu_hours).into()),
    ];
    Sheet::new(&columns, rows)
}

/// Makes the view of MIG prices. Each offer comes with its month, and with its tenant, cluster and model.
pub fn mig_offers(rows: Vec<(Month, [String; 3], Offer)>) -> Sheet {
    let columns: [Column<(Month, [String; 3], Offer)>; 8] = [
        ("month", Text, |(month, _, _)| (*month).into()),
        ("tenant", Text, |(_, [tenant, _, _], _)| tenant.into()),
        ("cluster", Text, |(_, [_, cluster, _], _)| cluster.into()),
        ("model", Text, |(_, [_, _, model], _)| model.into()),
        ("profile", Text, |(_, _, offer)| offer.profile.into()),
        ("memory_mib", Number(0), |(_, _, offer)| offer.memory_mib.into()),
        ("gpus", HOURS, |(_, _, offer)| gpus(offer.weight).into()),
        ("price_per_hour", Number(9), |(_, _, offer)| offer.per_hour.into()),
    ];
    Sheet::new(&columns, rows)
}

/// Returns a field of a contention finding's evidence. Other findings have none.
fn impact_value<'a, T: Into<Value>>(finding: &'a Finding, field: impl FnOnce(&'a Impact) -> Option<T>) -> Value {
    finding.impact.as_ref().and_then(field).into()
}

fn decimal(value: f64, places: u32) -> Option<Decimal> {
    if value.abs() >= MAX_MAGNITUDE {
        return None;
    }
    Decimal::try_from(value).ok().map(|number| number.round_dp(places))
}

/// Makes the view that has one row for each finding.
pub fn findings<'a>(findings: impl Iterator<Item = &'a Finding>) -> Sheet {
    let columns: [Column<&Finding>; 23] = [
        ("id", Text, |finding| (&finding.id).into()),
        ("kind", Text, |finding| (&finding.kind).into()),
        ("severity", Text, |finding| finding.severity.to_string().into()),
        ("start_utc", Time, |finding| finding.start.into()),
        ("end_utc", Time, |finding| finding.end.into()),
        ("cluster", Text, |finding| finding.cluster.as_ref().into()),
        ("node", Text, |finding| finding.node.as_ref().into()),
        ("gpu_uuid", Text, |finding| finding.gpu_uuid.as_ref().into()),
        ("tenants", Text, |finding| json!(finding.tenants).to_string().into()),
        ("workload", Text, |finding| finding.workload.as_ref().into()),
        ("summary", Text, |finding| (&finding.summary).into()),
        ("details", Text, |finding| json!(finding.details).to_string().into()),
        ("accepted", Flag, |finding| finding.accepted.is_some().into()),
        ("simulated", Flag, |finding| finding.simulated.into()),
        ("victim", Text, |finding| impact_value(finding, |impact| Some(&impact.victim))),
        ("aggressor", Text, |finding| impact_value(finding, |impact| impact.aggressor.as_ref())),
        ("aggressor_workload", Text, |finding| impact_value(finding, |impact| impact.aggressor_workload.as_ref())),
        ("resource", Text, |finding| impact_value(finding, |impact| Some(impact.resource.to_string()))),
        ("evidence", Text, |finding| impact_value(finding, |impact| Some(impact.evidence.to_string()))),
        ("slowdown", Number(3), |finding| impact_value(finding, |impact| decimal(impact.slowdown?, 3))),
        ("lost_gpu_hours", HOURS, |finding| impact_value(finding, |impact| decimal(impact.lost_gpu_hours?, 6))),
        ("lost_cost", Number(6), |finding| impact_value(finding, |impact| impact.lost_cost)),
        ("currency", Text, |finding| impact_value(finding, |impact| impact.currency.as_ref())),
    ];
    Sheet::new(&columns, findings)
}

/// Makes the view that has one row for each action of a node's control loop, and for each job's time under a limit.
pub fn control_actions<'a>(findings: impl Iterator<Item = &'a Finding>) -> Sheet {
    let columns: [Column<(&Finding, &Action)>; 25] = [
        ("id", Text, |(finding, _)| (&finding.id).into()),
        ("start_utc", Time, |(finding, _)| finding.start.into()),
        ("end_utc", Time, |(finding, _)| finding.end.into()),
        ("cluster", Text, |(finding, _)| finding.cluster.as_ref().into()),
        ("node", Text, |(finding, _)| finding.node.as_ref().into()),
        ("gpu_uuid", Text, |(finding, _)| finding.gpu_uuid.as_ref().into()),
        ("slice", Text, |(_, action)| Value::unless_empty(&action.slice)),
        ("tenant", Text, |(_, action)| (&action.tenant).into()),
        ("step", Text, |(_, action)| action.step.to_string().into()),
        ("from_percent", Number(0), |(_, action)| action.from_percent.into()),
        ("to_percent", Number(0), |(_, action)| action.to_percent.into()),
        ("memory_mib", Number(0), |(_, action)| action.memory_mib.map(Decimal::from).into()),
        ("way", Text, |(_, action)| action.mechanism.map(|mechanism| mechanism.to_string()).into()),
        ("stage", Text, |(_, action)| action.stage.to_string().into()),
        ("outcome", Text, |(_, action)| action.outcome.map(|outcome| outcome.to_string()).into()),
        ("reason", Text, |(_, action)| (&action.reason).into()),
        ("remark", Text, |(_, action)| action.remark.as_ref().into()),
        ("restarts", Number(0), |(_, action)| action.restarts.into()),
        ("victim", Text, |(_, action)| action.victim.as_ref().into()),
        ("slowdown_before", Number(3), |(_, action)| {
            action.slowdown_before.and_then(|slowdown| decimal(slowdown, 3)).into()
        }),
        ("slowdown_after", Number(3), |(_, action)| {
            action.slowdown_after.and_then(|slowdown| decimal(slowdown, 3)).into()
        }),
        ("dry_run", Flag, |(_, action)| action.dry_run.into()),
        ("simulated", Flag, |(finding, _)| finding.simulated.into()),
        ("applied", Flag, |(_, action)| action.is_applied().into()),
        ("workload", Text, |(finding, _)| finding.workload.as_ref().into()),
    ];
    Sheet::new(&columns, findings.filter_map(|finding| Some((finding, finding.action.as_deref()?))))
}
