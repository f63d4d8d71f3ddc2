//! Cohorts: rollups over all the jobs that no usual rule tells apart. A statement that reads them takes no longer for
//! a million jobs than for a thousand.

use duckdb::Connection;
use gpuledger_billing::Terms;
use gpuledger_model::config::BillBy;
use gpuledger_model::time::{DAY_MS, QUARTER_MS};
use gpuledger_model::workload::Attribute::{self, *};

use super::staging::stage;
use super::{StoreError, rows};

const JOIN_COHORTS: &str = include_str!("../../../queries/steps/join_cohorts.sql");

/// Ledgers keep cohorts that were made without these, so none may ever be taken off the list.
const PARTICULAR: [Attribute; 12] = [
    Pod,
    PodUid,
    VclusterPod,
    Controller,
    Container,
    ContainerId,
    Image,
    SlurmJob,
    PbsJob,
    NomadAllocation,
    NomadTask,
    Cgroup,
];

/// Gives a bounded number of series their `cohort_id`, and says whether any still lacks one.
fn join_some(connection: &Connection) -> Result<bool, StoreError> {
    let patch: serde_json::Value = PARTICULAR.iter().map(|own| (own.key(), ())).collect();
    stage(connection, "particular (patch VARCHAR)", [[patch.to_string()]])?;
    connection.execute_batch(JOIN_COHORTS)?;
    any_lacks_one(connection)
}

fn any_lacks_one(connection: &Connection) -> Result<bool, StoreError> {
    Ok(connection.query_row("SELECT EXISTS (FROM series WHERE cohort_id IS NULL)", [], |row| row.get(0))?)
}

/// Gives each series that has none its `cohort_id`.
pub(super) fn join(connection: &Connection) -> Result<(), StoreError> {
    while join_some(connection)? {}
    Ok(())
}

/// For a ledger from before there were cohorts. The rollups are made along with the last series' id, so a run that is
/// cut short goes on the next time.
pub(super) fn make_if_lacking(database: &mut Connection) -> Result<(), StoreError> {
    let mut lacking = any_lacks_one(database)?;
    while lacking {
        let transaction = database.transaction()?;
        lacking = join_some(&transaction)?;
        if !lacking {
            roll_up_again(&transaction)?;
        }
        transaction.execute_batch("DROP TABLE newcomer; DROP TABLE alike")?;
        transaction.commit()?;
    }
    Ok(())
}

fn roll_up_again(connection: &Connection) -> Result<(), StoreError> {
    connection.execute_batch("DELETE FROM cohort_quarter; DELETE FROM cohort_day")?;
    for day in
        rows(connection, "SELECT DISTINCT start_ms FROM usage_day ORDER BY ALL", |row| Ok(row.get::<_, i64>(0)?))?
    {
        for (step, step_ms) in [("quarter", QUARTER_MS), ("day", DAY_MS)] {
            connection.execute_batch(&format!(
                "CREATE TEMP VIEW by_cohort AS
                     SELECT own.* REPLACE (cohort_id AS series_id) FROM usage_{step} AS own JOIN series USING (series_id)
                     WHERE start_ms >= {day} AND start_ms < {day} + {DAY_MS};
                 INSERT INTO cohort_{step} FROM summed('by_cohort', {step_ms}) ORDER BY start_ms;
                 DROP VIEW by_cohort"
            ))?;
        }
    }
    Ok(())
}

/// Whether nothing in the month's terms tells one job of a cohort from another.
pub(super) fn suffice(connection: &Connection, terms: &Terms) -> Result<bool, StoreError> {
    let sql = "SELECT EXISTS (FROM reassignment WHERE month = ?)";
    let reassigned: bool = connection.query_row(sql, [terms.month.to_string()], |row| row.get(0))?;
    let by_job = PARTICULAR.iter().any(|own| terms.config.tenants.look_at(own.key()));
    Ok(!reassigned && !by_job && !terms.bills_by(BillBy::Larger))
}

/// Makes the views that the steps read usage through.
pub(super) fn choose(connection: &Connection, by_cohort: bool) -> Result<(), StoreError> {
    let tables = match by_cohort {
        true => ["cohort_workload", "cohort_series", "cohort_quarter", "cohort_day"],
        false => ["workload", "series", "usage_quarter", "usage_day"],
    };
    let views = ["workload", "series", "quarter", "day"].into_iter().zip(tables);
    let sql: String =
        views.map(|(name, table)| format!("CREATE OR REPLACE TEMP VIEW chosen_{name} AS FROM {table};")).collect();
    Ok(connection.execute_batch(&sql)?)
}
