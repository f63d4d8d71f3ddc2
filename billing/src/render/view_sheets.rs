//! The rows of the short SQL views. `docs/reference/sql.md` describes them, and a column is never removed or renamed.

use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Harm;
use gpuledger_model::finding::control::Action;
use gpuledger_model::tenant::Policy;
use gpuledger_model::time::{HOUR_MS, Month, Timestamp};
use gpuledger_model::units::Parts;
use rust_decimal::Decimal;
use serde_json::json;

use super::sheet::Type::{Flag, Number, Text, Time};
use super::sheet::{Column, HOURS, MONEY, Sheet, Value};
use crate::mig::Offer;
use crate::{Standing, Statement};

fn gpus(parts: Parts) -> Decimal {
    (Decimal::from(parts.0) / Decimal::from(Parts::DEVICE.0)).round_dp(6)
}

pub fn statements(statements: &[Statement], now: Timestamp) -> Sheet {
    let columns: [Column<(&Statement, Timestamp)>; 15] = [
        ("month", Text, |row| row.0.month.into()),
        ("status", Text, |row| row.0.status.to_string().into()),
        ("currency", Text, |row| (&row.0.currency).into()),
        ("timezone", Text, |row| (&row.0.timezone).into()),
        ("start_utc", Time, |row| row.0.start.into()),
        ("end_utc", Time, |row| row.0.end.into()),
        ("hours_passed", HOURS, |(own, now)| {
            (Decimal::from((*now.min(&own.end) - own.start).max(0)) / Decimal::from(HOUR_MS)).round_dp(6).into()
        }),
        ("total", MONEY, |row| row.0.total.into()),
        ("corrections_total", MONEY, |row| row.0.corrections_total.into()),
        ("operator_cost", MONEY, |row| row.0.operator.cost.into()),
        ("gpu_hours", HOURS, |row| row.0.gpu_hours.into()),
        ("unpriced_gpu_hours", HOURS, |row| row.0.unpriced_gpu_hours.into()),
        ("coverage", HOURS, |row| row.0.coverage.share.into()),
        ("hash", Text, |row| row.0.closed.as_ref().map(|own| &own.hash).into()),
        ("simulated", Flag, |row| row.0.simulated.into()),
    ];
    Sheet::of(&columns, statements.iter().map(|statement| (statement, now)))
}

pub fn tenant_months(rows: Vec<(Month, Option<Policy>, Standing)>) -> Sheet {
    let columns: [Column<(Month, Option<Policy>, Standing)>; 14] = [
        ("month", Text, |row| row.0.into()),
        ("tenant", Text, |row| (&row.2.tenant).into()),
        ("parent", Text, |row| row.1.as_ref().and_then(|own| own.ancestors.first()).into()),
        ("cost_centre", Text, |row| row.1.as_ref().and_then(|own| own.cost_centre.as_ref()).into()),
        ("gpu_hours", HOURS, |row| row.2.gpu_hours.into()),
        ("cost", MONEY, |row| row.2.cost.into()),
        ("group_gpu_hours", HOURS, |row| row.2.group_gpu_hours.into()),
        ("group_cost", MONEY, |row| row.2.spend.into()),
        ("budget", MONEY, |row| row.2.budget.into()),
        ("gpu_quota", HOURS, |row| row.1.as_ref().and_then(|own| own.gpu_quota).map(gpus).into()),
        ("fair_share_target", HOURS, |row| row.2.fair.as_ref().map(|own| own.target).into()),
        ("fair_share_held", HOURS, |row| row.2.fair.as_ref().and_then(|own| own.actual).into()),
        ("borrowed_gpu_hours", HOURS, |row| row.2.fair.as_ref().map(|own| own.borrowed_gpu_hours).into()),
        ("lent_gpu_hours", HOURS, |row| row.2.fair.as_ref().map(|own| own.lent_gpu_hours).into()),
    ];
    Sheet::of(&columns, rows)
}

/// Each with its tenant, cluster and model.
pub fn mig_offers(rows: Vec<(Month, [String; 3], Offer)>) -> Sheet {
    let columns: [Column<(Month, [String; 3], Offer)>; 8] = [
        ("month", Text, |row| row.0.into()),
        ("tenant", Text, |row| (&row.1[0]).into()),
        ("cluster", Text, |row| (&row.1[1]).into()),
        ("model", Text, |row| (&row.1[2]).into()),
        ("profile", Text, |row| row.2.profile.into()),
        ("memory_mib", Number(0), |row| row.2.memory_mib.into()),
        ("gpus", HOURS, |row| gpus(row.2.weight).into()),
        ("price_per_hour", Number(9), |row| row.2.per_hour.into()),
    ];
    Sheet::of(&columns, rows)
}

fn of_harm<'a, T: Into<Value>>(finding: &'a Finding, cell: impl FnOnce(&'a Harm) -> Option<T>) -> Value {
    finding.harm.as_ref().and_then(cell).into()
}

fn decimal(value: f64, places: u32) -> Option<Decimal> {
    Decimal::try_from(value).ok().filter(|_| value.abs() < 1e15).map(|own| own.round_dp(places))
}

pub fn findings<'a>(findings: impl Iterator<Item = &'a Finding>) -> Sheet {
    let columns: [Column<&Finding>; 23] = [
        ("id", Text, |own| (&own.id).into()),
        ("kind", Text, |own| (&own.kind).into()),
        ("severity", Text, |own| own.severity.to_string().into()),
        ("start_utc", Time, |own| own.start.into()),
        ("end_utc", Time, |own| own.end.into()),
        ("cluster", Text, |own| own.cluster.as_ref().into()),
        ("node", Text, |own| own.node.as_ref().into()),
        ("gpu_uuid", Text, |own| own.gpu_uuid.as_ref().into()),
        ("tenants", Text, |own| json!(own.tenants).to_string().into()),
        ("workload", Text, |own| own.workload.as_ref().into()),
        ("summary", Text, |own| (&own.summary).into()),
        ("details", Text, |own| json!(own.details).to_string().into()),
        ("accepted", Flag, |own| own.accepted.is_some().into()),
        ("simulated", Flag, |own| own.simulated.into()),
        ("victim", Text, |own| of_harm(own, |harm| Some(&harm.victim))),
        ("aggressor", Text, |own| of_harm(own, |harm| harm.aggressor.as_ref())),
        ("aggressor_workload", Text, |own| of_harm(own, |harm| harm.aggressor_workload.as_ref())),
        ("resource", Text, |own| of_harm(own, |harm| Some(harm.resource.to_string()))),
        ("evidence", Text, |own| of_harm(own, |harm| Some(harm.evidence.to_string()))),
        ("slowdown", Number(3), |own| of_harm(own, |harm| decimal(harm.slowdown?, 3))),
        ("lost_gpu_hours", HOURS, |own| of_harm(own, |harm| decimal(harm.lost_gpu_hours?, 6))),
        ("lost_cost", Number(6), |own| of_harm(own, |harm| harm.lost_cost)),
        ("currency", Text, |own| of_harm(own, |harm| harm.currency.as_ref())),
    ];
    Sheet::of(&columns, findings)
}

pub fn control_actions<'a>(findings: impl Iterator<Item = &'a Finding>) -> Sheet {
    let columns: [Column<(&Finding, &Action)>; 23] = [
        ("id", Text, |row| (&row.0.id).into()),
        ("start_utc", Time, |row| row.0.start.into()),
        ("end_utc", Time, |row| row.0.end.into()),
        ("cluster", Text, |row| row.0.cluster.as_ref().into()),
        ("node", Text, |row| row.0.node.as_ref().into()),
        ("gpu_uuid", Text, |row| row.0.gpu_uuid.as_ref().into()),
        ("slice", Text, |row| Some(&row.1.slice).filter(|own| !own.is_empty()).into()),
        ("tenant", Text, |row| (&row.1.tenant).into()),
        ("step", Text, |row| row.1.step.to_string().into()),
        ("from_percent", Number(0), |row| row.1.from_percent.into()),
        ("to_percent", Number(0), |row| row.1.to_percent.into()),
        ("memory_mib", Number(0), |row| row.1.memory_mib.map(Decimal::from).into()),
        ("way", Text, |row| row.1.way.map(|own| own.to_string()).into()),
        ("stage", Text, |row| row.1.stage.to_string().into()),
        ("outcome", Text, |row| row.1.outcome.map(|own| own.to_string()).into()),
        ("reason", Text, |row| (&row.1.reason).into()),
        ("remark", Text, |row| row.1.remark.as_ref().into()),
        ("restarts", Number(0), |row| row.1.restarts.into()),
        ("victim", Text, |row| row.1.victim.as_ref().into()),
        ("slowdown_before", Number(3), |row| row.1.slowdown_before.and_then(|own| decimal(own, 3)).into()),
        ("slowdown_after", Number(3), |row| row.1.slowdown_after.and_then(|own| decimal(own, 3)).into()),
        ("dry_run", Flag, |row| row.1.dry_run.into()),
        ("simulated", Flag, |row| row.0.simulated.into()),
    ];
    Sheet::of(&columns, findings.filter_map(|own| Some((own, own.action.as_deref()?))))
}
