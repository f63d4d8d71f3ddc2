//! Cohorts: rollups over all the jobs that no usual rule tells apart. A statement that reads them takes no longer for
//! a million jobs than for a thousand.

use duckdb::Connection;
use gpuledger_model::config::BillBy;
use gpuledger_model::time::{DAY_MS, QUARTER_MS};
use gpuledger_model::workload::Attribute::{self, *};

use super::StoreError;
use super::staging::stage;
use crate::billing::Terms;

const JOIN_COHORTS: &str = include_str!("../../../queries/steps/join_cohorts.sql");

/// Ledgers keep cohorts that were made without these, so none may ever be taken off the list.
const PARTICULAR: [Attribute; 8] = [Pod, PodUid, VclusterPod, Controller, Container, ContainerId, Image, SlurmJob];

/// Gives each series that has none its `cohort_id`.
pub(super) fn join(connection: &Connection) -> Result<(), StoreError> {
    let patch: serde_json::Value = PARTICULAR.iter().map(|own| (own.key(), ())).collect();
    stage(connection, "particular (patch VARCHAR)", [[patch.to_string()]])?;
    Ok(connection.execute_batch(JOIN_COHORTS)?)
}

/// For a ledger from before there were cohorts.
pub(super) fn make_if_lacking(database: &mut Connection) -> Result<(), StoreError> {
    if !database.query_row("SELECT EXISTS (FROM series WHERE cohort_id IS NULL)", [], |row| row.get(0))? {
        return Ok(());
    }
    let transaction = database.transaction()?;
    join(&transaction)?;
    transaction.execute_batch(&format!(
        "CREATE TEMP VIEW by_cohort AS
             SELECT usage_quarter.* REPLACE (cohort_id AS series_id) FROM usage_quarter JOIN series USING (series_id);
         DELETE FROM cohort_quarter;
         DELETE FROM cohort_day;
         INSERT INTO cohort_quarter FROM summed('by_cohort', {QUARTER_MS}) ORDER BY start_ms;
         INSERT INTO cohort_day FROM summed('cohort_quarter', {DAY_MS}) ORDER BY start_ms;
         DROP VIEW by_cohort; DROP TABLE newcomer; DROP TABLE alike"
    ))?;
    Ok(transaction.commit()?)
}

/// Whether nothing in the month's terms tells one job of a cohort from another.
fn suffice(connection: &Connection, terms: &Terms) -> Result<bool, StoreError> {
    let sql = "SELECT EXISTS (FROM reassignment WHERE month = ?)";
    let reassigned: bool = connection.query_row(sql, [terms.month.to_string()], |row| row.get(0))?;
    let by_job = PARTICULAR.iter().any(|own| terms.config.tenants.look_at(own.key()));
    Ok(!reassigned && !by_job && !terms.bills_by(BillBy::Larger))
}

/// Makes the views that the steps read usage through: of cohorts if those will do, and else of single workloads.
pub(super) fn choose(connection: &Connection, terms: &Terms, each_workload: bool) -> Result<(), StoreError> {
    let tables = match !each_workload && suffice(connection, terms)? {
        true => ["cohort_workload", "cohort_series", "cohort_quarter", "cohort_day"],
        false => ["workload", "series", "usage_quarter", "usage_day"],
    };
    let views = ["workload", "series", "quarter", "day"].into_iter().zip(tables);
    let sql: String =
        views.map(|(name, table)| format!("CREATE OR REPLACE TEMP VIEW chosen_{name} AS FROM {table};")).collect();
    Ok(connection.execute_batch(&sql)?)
}
