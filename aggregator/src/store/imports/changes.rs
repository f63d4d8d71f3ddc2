//! Keeps `imported_usage` equal to the rows of the jobs that count, and sums the rows that a change concerns.

use std::ops::Range;

use duckdb::Connection;
use gpuledger_model::time::{Month, Timestamp};

use crate::store::StoreError;
use crate::store::month::{ImportedJob, stage_unmetered};
use crate::store::sql::{parse_stored, rows, visit_rows};
use crate::store::staging::{stage, temporary_table};

/// The condition for the rows that a change can concern: all rows of its tracks, and those rows without a track that
/// have one of its starts.
const CHANGED: &str = "(track IN (SELECT track FROM changed WHERE track <> '')
                        OR (track = '' AND start_ms IN (SELECT start_ms FROM changed WHERE track = '')))";

/// A slice of a GPU that two backfills have seen counts once for each moment, and so does a Slurm job on one node.
const PLACE: &str = "CASE kind WHEN 'slurm_job' THEN [cluster, track, node, tenant] ELSE [track] END";

/// The temporary table `changed`, which says what rows of `imported_usage` an import or its undoing can concern.
pub(crate) struct ChangedRows<'t> {
    connection: &'t Connection,
}

/// The temporary views `job` and `unmetered`, over the changed rows as `imported_usage` has them at present.
pub(crate) struct ChangedUsage<'t> {
    connection: &'t Connection,
    /// The rows lie between these two times.
    pub range: Range<Timestamp>,
}

/// A part of a month in which the tenant rules do not change.
pub(crate) struct MonthPeriod {
    pub month: Month,
    pub range: Range<Timestamp>,
    pub rules_from: Timestamp,
}

impl<'t> ChangedRows<'t> {
    /// `jobs` is a query for the numbers of the jobs that have changed.
    pub(super) fn new(connection: &'t Connection, jobs: &str) -> Result<ChangedRows<'t>, StoreError> {
        temporary_table(
            connection,
            "changed",
            &format!("SELECT DISTINCT track, start_ms FROM import_row WHERE job IN ({jobs})"),
        )?;
        Ok(ChangedRows { connection })
    }

    /// Works the changed rows of `imported_usage` out again.
    pub fn recount(&mut self) -> Result<(), StoreError> {
        Ok(self.connection.execute_batch(&format!(
        "DELETE FROM imported_usage WHERE {CHANGED};
         CREATE OR REPLACE TEMP TABLE counting_job AS
             SELECT job, min(import_id) AS import_id FROM import_row ANTI JOIN replaced_job USING (job) WHERE {CHANGED} GROUP BY job;
         CREATE OR REPLACE TEMP VIEW counting_row AS
             SELECT * EXCLUDE (job) FROM import_row SEMI JOIN counting_job USING (job, import_id);
         INSERT INTO imported_usage BY NAME FROM counting_row WHERE track = '';

         INSERT INTO imported_usage BY NAME
         WITH
         tracked AS (SELECT *, {PLACE} AS site FROM counting_row WHERE track <> '' AND start_ms < end_ms),
         taken AS (
             SELECT list_prepend(later.import_id::VARCHAR, site) AS place, start_ms, end_ms
             FROM (SELECT DISTINCT import_id, site FROM tracked) AS later JOIN tracked USING (site)
             WHERE tracked.import_id < later.import_id
         )
         SELECT tracked.* EXCLUDE (site) REPLACE (greatest(start_ms, from_ms) AS start_ms, least(end_ms, until_ms) AS end_ms)
         FROM tracked LEFT JOIN gaps('taken') ON place = list_prepend(import_id::VARCHAR, site)
         WHERE place IS NULL OR (from_ms < end_ms AND until_ms > start_ms)"
    ))?)
    }

    /// Returns the changed rows as they are now, or `None` if there are none.
    pub fn usage(&self) -> Result<Option<ChangedUsage<'_>>, StoreError> {
        stage_unmetered(self.connection, CHANGED)?;
        let span: (Option<i64>, Option<i64>) =
            self.connection.query_row("SELECT min(start_ms), max(end_ms) FROM job", [], |row| row.try_into())?;
        let (Some(first_ms), Some(last_ms)) = span else { return Ok(None) };
        Ok(Some(ChangedUsage { connection: self.connection, range: Timestamp(first_ms)..Timestamp(last_ms) }))
    }
}

impl ChangedUsage<'_> {
    /// Calls `visit` with the unmetered part-milliseconds of each month and each kind of job that rules can tell apart.
    pub fn sum_by_month(
        &self,
        periods: &[MonthPeriod],
        mut visit: impl FnMut(Month, ImportedJob, i128) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        stage(
            self.connection,
            "gain_period (month VARCHAR, from_ms BIGINT, until_ms BIGINT, rules_from_ms BIGINT)",
            periods.iter().map(|MonthPeriod { month, range, rules_from }| {
                (month.to_string(), range.start.0, range.end.0, rules_from.0)
            }),
        )?;

        let sql = "SELECT rules_from_ms, cluster, tenant, attributes, kind, month,
                          sum(parts::HUGEINT * (least(end_ms, until_ms) - greatest(start_ms, from_ms)))
                   FROM unmetered JOIN gain_period ON start_ms < until_ms AND end_ms > from_ms GROUP BY ALL";
        visit_rows(self.connection, sql, |row| {
            visit(parse_stored(&row.get::<_, String>(5)?)?, ImportedJob::from_row(row)?, row.get(6)?)
        })
    }

    /// Returns each node with the part-milliseconds of its rows that it had metered already.
    pub fn clipped_by_node(&self) -> Result<Vec<(String, i128)>, StoreError> {
        let sql = "SELECT node, sum(part_ms) FROM (
                       SELECT node, gpu_uuid, parts::HUGEINT * (end_ms - start_ms) AS part_ms FROM job
                       UNION ALL SELECT node, gpu_uuid, parts::HUGEINT * (start_ms - end_ms) FROM unmetered)
                   WHERE node <> '' OR gpu_uuid <> '' GROUP BY node";
        rows(self.connection, sql, |row| Ok(row.try_into()?))
    }
}
