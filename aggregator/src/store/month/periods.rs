//! The first steps of a month: its periods, and the usage in them.

use std::ops::Range;

use duckdb::Connection;
use gpuledger_billing::Period;
use gpuledger_model::time::{DAY_MS, Timestamp};

use crate::store::sql::{overlaps, rows};
use crate::store::staging::{stage, temporary_table};
use crate::store::{StoreError, Transaction};

const UNMETERED: &str = include_str!("../../../../queries/steps/unmetered.sql");
const MONTH_USAGE: &str = include_str!("../../../../queries/steps/month_usage.sql");

/// Which of the two sets of rollups a month is read from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rollups {
    /// These keep each workload and each device apart.
    Workloads,
    /// These are far smaller: see [`crate::store::cohorts`].
    Cohorts,
}

/// The temporary table `billing_period`: all periods of one month.
#[derive(Clone, Copy)]
pub(crate) struct BillingPeriods<'t> {
    pub(super) connection: &'t Connection,
}

/// The temporary table `month_usage`: what was used in the periods of the view `current_period`.
pub(crate) struct MonthUsage<'t> {
    pub(super) connection: &'t Connection,
}

/// Makes the view `job` of the imported rows that meet `condition`, and the view `unmetered` of their parts that no
/// exporter has metered. A row that has no id is identified by its tenant and its name.
pub(in crate::store) fn stage_unmetered(connection: &Connection, condition: &str) -> Result<(), StoreError> {
    Ok(connection.execute_batch(&format!(
        "CREATE OR REPLACE TEMP VIEW job AS
         SELECT *, coalesce(id, CASE kind WHEN 'imported' THEN tenant || '/' ELSE '' END || workload) AS job_id,
                coalesce(nullif(workload, ''), id, 'unnamed jobs') AS job_name
         FROM imported_usage WHERE {condition};
         CREATE OR REPLACE TEMP VIEW unmetered AS {UNMETERED}"
    ))?)
}

impl<'t> Transaction<'t> {
    pub fn stage_periods(self, periods: &[Period]) -> Result<BillingPeriods<'t>, StoreError> {
        stage(
            self.connection,
            "billing_period (start_ms BIGINT, end_ms BIGINT, whole_days_start_ms BIGINT, whole_days_end_ms BIGINT,
                             rules_from_ms BIGINT, day DATE)",
            periods.iter().map(|Period { range: all, whole_days, rules_from, day }| {
                (all.start.0, all.end.0, whole_days.start.0, whole_days.end.0, rules_from.0, day.to_string())
            }),
        )?;
        Ok(BillingPeriods { connection: self.connection })
    }

    /// Counts the daily rollups and the imported rows that `range` touches.
    pub fn count_usage_rows(self, range: &Range<Timestamp>) -> Result<u64, StoreError> {
        let sql = format!(
            "SELECT (SELECT count(*) FROM usage_day WHERE start_ms > ? AND start_ms < ?)
              + (SELECT count(*) FROM imported_usage WHERE {})",
            overlaps(range)
        );
        Ok(self.connection.query_row(&sql, [range.start.0 - DAY_MS, range.end.0], |row| row.get(0))?)
    }

    /// Returns whether any metered or imported time lies in `range`.
    pub fn has_usage(self, range: &Range<Timestamp>) -> Result<bool, StoreError> {
        let during = overlaps(range);
        let sql = format!("SELECT EXISTS (FROM booked WHERE {during}) OR EXISTS (FROM imported_usage WHERE {during})");
        Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
    }

    /// Returns when the earliest metered or imported usage began, or 1970 if there is none.
    pub fn first_usage_start(self) -> Result<Timestamp, StoreError> {
        let sql =
            "SELECT coalesce(least((SELECT min(start_ms) FROM booked), (SELECT min(start_ms) FROM imported_usage)), 0)";
        Ok(Timestamp(self.connection.query_row(sql, [], |row| row.get(0))?))
    }

    /// Returns ranges that cover all usage: one from the first metered record until at least `now`, and one for each
    /// imported job, widened to quarters of an hour.
    pub fn usage_ranges(self, now: Timestamp) -> Result<Vec<Range<Timestamp>>, StoreError> {
        let sql = format!(
        "SELECT min(start_ms), greatest(max(end_ms), {}) FROM booked HAVING count(*) > 0
         UNION SELECT DISTINCT start_ms // 900000 * 900000, (end_ms + 899999) // 900000 * 900000 FROM imported_usage WHERE start_ms < end_ms",
        now.0
    );
        rows(self.connection, &sql, |row| Ok(Timestamp(row.get(0)?)..Timestamp(row.get(1)?)))
    }
}

impl<'t> BillingPeriods<'t> {
    /// Sums the usage of the periods in `part`, which is the whole month or some of its days.
    pub fn usage(self, part: &Range<Timestamp>, rollups: Rollups) -> Result<MonthUsage<'t>, StoreError> {
        let during = overlaps(part);
        let [workload, series, quarter, day] = match rollups {
            Rollups::Cohorts => ["cohort_workload", "cohort_series", "cohort_quarter", "cohort_day"],
            Rollups::Workloads => ["workload", "series", "usage_quarter", "usage_day"],
        };
        self.connection.execute_batch(&format!(
            "CREATE OR REPLACE TEMP VIEW current_period AS FROM billing_period WHERE {during};
             CREATE OR REPLACE TEMP VIEW chosen_workload AS FROM {workload};
             CREATE OR REPLACE TEMP VIEW chosen_series AS FROM {series};
             CREATE OR REPLACE TEMP VIEW chosen_quarter AS FROM {quarter};
             CREATE OR REPLACE TEMP VIEW chosen_day AS FROM {day}"
        ))?;
        stage_unmetered(self.connection, &during)?;
        temporary_table(self.connection, "month_usage", MONTH_USAGE)?;
        Ok(MonthUsage { connection: self.connection })
    }
}
