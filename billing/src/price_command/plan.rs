//! The step `plan`, which tells the caller what to group.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::PriceError;
use super::compatibility::read_ledgers;
use super::ledger::{MonthToPrice, Pass};
use super::snapshot::{ReassignmentRow, Snapshot, StoredTerms};
use crate::terms::{Period, deciding_attributes};

/// The month to make a statement for, and the aggregators that it covers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PlanRequest {
    month: Month,
    snapshots: Vec<Snapshot>,
    /// Whether a reservation or a pool that several aggregators have is due in each of them.
    #[serde(default)]
    allow_repeated_terms: bool,
}

/// The usage that a statement needs.
#[derive(Serialize)]
pub(super) struct Plan {
    /// The start of the earliest month that the statement can bill usage of.
    start_ms: Timestamp,
    /// The end of the statement's month.
    end_ms: Timestamp,
    /// The months to group, by aggregator. An aggregator that has closed the statement's month has none.
    months: BTreeMap<String, Vec<MonthPlan>>,
}

/// How to group one month of one aggregator.
#[derive(Serialize)]
struct MonthPlan {
    month: Month,
    start_ms: Timestamp,
    end_ms: Timestamp,
    /// The terms to pass to `payers` and to `reserved-cells`.
    terms: StoredTerms,
    /// The only attributes of a workload that `payers` reads. Dropping the others leaves far fewer to ask about.
    attributes: BTreeSet<String>,
    /// Whether a reservation is in force. If none is, `reserved-cells` and the sums by the hour are not needed.
    has_reservations: bool,
    periods: Vec<PeriodPlan>,
    /// The month is summed into cells once for each of these.
    passes: Vec<PassPlan>,
}

/// The JSON form of a [`Period`].
#[derive(Serialize)]
struct PeriodPlan {
    start_ms: Timestamp,
    end_ms: Timestamp,
    whole_days_start_ms: Timestamp,
    whole_days_end_ms: Timestamp,
    rules_from_ms: Timestamp,
}

#[derive(Serialize)]
struct PassPlan {
    /// The workloads whose tenant is not the one that `payers` names.
    reassigned: Vec<ReassignedWorkload>,
}

/// The latest reassignment of a workload, or of the part of it that the rules give to the tenant `only_of`.
#[derive(Serialize)]
struct ReassignedWorkload {
    cluster: String,
    workload_kind: String,
    workload_id: String,
    only_of: Option<String>,
    position: i64,
    tenant: String,
}

pub(super) fn plan(request: PlanRequest) -> Result<Plan, PriceError> {
    let ledgers = read_ledgers(&request.snapshots, request.month, request.allow_repeated_terms)?;
    let range = ledgers[0].terms().range;

    let mut plan = Plan { start_ms: range.start, end_ms: range.end, months: BTreeMap::new() };
    for ledger in &ledgers {
        let mut months = ledger.months_to_correct();
        if ledger.chain.get(ledger.month).is_none() {
            months.push(ledger.own_month());
        }
        for month in &months {
            plan.start_ms = plan.start_ms.min(month.terms.range.start);
        }
        let month_plans = months.iter().map(|month| month_plan(ledger.snapshot, month)).collect();
        plan.months.insert(ledger.snapshot.aggregator.clone(), month_plans);
    }
    Ok(plan)
}

fn month_plan(snapshot: &Snapshot, month: &MonthToPrice) -> MonthPlan {
    let terms = &month.terms;
    MonthPlan {
        month: terms.month,
        start_ms: terms.range.start,
        end_ms: terms.range.end,
        terms: month.stored_terms.clone(),
        attributes: deciding_attributes(&terms.config.tenants),
        has_reservations: terms.has_reservation_fees(),
        periods: month.periods().iter().map(period_plan).collect(),
        passes: month.passes.iter().map(|&pass| pass_plan(snapshot, terms.month, pass)).collect(),
    }
}

fn period_plan(period: &Period) -> PeriodPlan {
    PeriodPlan {
        start_ms: period.range.start,
        end_ms: period.range.end,
        whole_days_start_ms: period.whole_days.start,
        whole_days_end_ms: period.whole_days.end,
        rules_from_ms: period.rules_from,
    }
}

fn pass_plan(snapshot: &Snapshot, month: Month, pass: Pass) -> PassPlan {
    let applies =
        |row: &&ReassignmentRow| row.month == month && (pass == Pass::AllReassignments || row.billed_in.is_some());
    let mut rows: Vec<&ReassignmentRow> = snapshot.reassignments.iter().filter(applies).collect();
    rows.sort_by_key(|row| row.position);

    let mut latest = BTreeMap::new();
    for row in rows {
        latest.insert((&row.cluster, &row.workload_kind, &row.workload_id, &row.only_of), row);
    }
    let reassigned = latest.into_values().map(|row| ReassignedWorkload {
        cluster: row.cluster.clone(),
        workload_kind: row.workload_kind.clone(),
        workload_id: row.workload_id.clone(),
        only_of: row.only_of.clone(),
        position: row.position,
        tenant: row.tenant.clone(),
    });
    PassPlan { reassigned: reassigned.collect() }
}
