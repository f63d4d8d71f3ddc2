//! Cohorts, which keep a statement quick however many jobs there are.
//!
//! Most tenant rules look at a workload's namespace, account or user, and no price looks at its node. A cohort is all
//! the usage that differs only in its node, its device, and the attributes that tell one job from the next. Ingest adds
//! each record to two sets of rollups: those of single workloads, and those of cohorts. A month whose rules cannot tell
//! the jobs of a cohort apart is priced from the cohorts, and then takes no longer for a million jobs than for a
//! thousand. Both sets give the same statement.

use duckdb::Connection;
use gpuledger_model::time::{DAY_MS, QUARTER_MS};
use gpuledger_model::workload::Attribute;

use super::StoreError;
use super::sql::{exists, rows};
use super::staging::stage;

const JOIN_COHORTS: &str = include_str!("../../../queries/steps/join_cohorts.sql");

/// The attributes that tell one job from the next, which a cohort leaves out. Ledgers keep cohorts that were made
/// without these, so none may ever be taken off the list.
pub(crate) const PER_JOB_ATTRIBUTES: [Attribute; 12] = [
    Attribute::Pod,
    Attribute::PodUid,
    Attribute::VclusterPod,
    Attribute::Controller,
    Attribute::Container,
    Attribute::ContainerId,
    Attribute::Image,
    Attribute::SlurmJob,
    Attribute::PbsJob,
    Attribute::NomadAllocation,
    Attribute::NomadTask,
    Attribute::Cgroup,
];

/// Gives a bounded number of series their `cohort_id`, and returns whether any still lacks one.
fn assign_some(connection: &Connection) -> Result<bool, StoreError> {
    let patch: serde_json::Value = PER_JOB_ATTRIBUTES.iter().map(|attribute| (attribute.key(), ())).collect();
    stage(connection, "per_job_attributes (patch VARCHAR)", [[patch.to_string()]])?;
    connection.execute_batch(JOIN_COHORTS)?;
    any_unassigned(connection)
}

fn any_unassigned(connection: &Connection) -> Result<bool, StoreError> {
    exists(connection, "series WHERE cohort_id IS NULL", [])
}

/// Gives a `cohort_id` to each series that has none.
pub(super) fn assign_all(connection: &Connection) -> Result<(), StoreError> {
    while assign_some(connection)? {}
    Ok(())
}

/// Makes the cohorts and their rollups again if any series lacks one. That is so in a ledger whose series were loaded
/// by SQL, or whose upgrade to schema 8 was cut short. The rollups are made in the same transaction as the last
/// series' id, so an interrupted run goes on at the next opening.
pub(super) fn make_if_missing(database: &mut Connection) -> Result<(), StoreError> {
    let mut is_incomplete = any_unassigned(database)?;
    while is_incomplete {
        let transaction = database.transaction()?;
        is_incomplete = assign_some(&transaction)?;
        if !is_incomplete {
            roll_up_again(&transaction)?;
        }
        transaction.execute_batch("DROP TABLE unassigned; DROP TABLE generalised")?;
        transaction.commit()?;
    }
    Ok(())
}

fn roll_up_again(connection: &Connection) -> Result<(), StoreError> {
    connection.execute_batch("DELETE FROM cohort_quarter; DELETE FROM cohort_day")?;
    let days: Vec<i64> =
        rows(connection, "SELECT DISTINCT start_ms FROM usage_day ORDER BY ALL", |row| Ok(row.get(0)?))?;
    for day in days {
        for (step, step_ms) in [("quarter", QUARTER_MS), ("day", DAY_MS)] {
            connection.execute_batch(&format!(
                "CREATE TEMP VIEW by_cohort AS
                     SELECT summary.* REPLACE (cohort_id AS series_id) FROM usage_{step} AS summary JOIN series USING (series_id)
                     WHERE start_ms >= {day} AND start_ms < {day} + {DAY_MS};
                 INSERT INTO cohort_{step} FROM summed('by_cohort', {step_ms}) ORDER BY start_ms;
                 DROP VIEW by_cohort"
            ))?;
        }
    }
    Ok(())
}
