//! Lists imports, and leaves the ledger as if one had never been made.

use duckdb::Connection;
use gpuledger_billing::gpu_hours;
use gpuledger_model::config::Config;
use gpuledger_model::time::{Timestamp, rfc3339};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::{Gain, counted, gain};
use crate::store::{Store, StoreError, rows, take_back};

/// Removes the jobs that no import gives any more from `job_replacement`. What such a job had replaced passes to whatever
/// has replaced it in turn.
const BRIDGE_REPLACEMENTS: &str = "
    CREATE OR REPLACE TEMP TABLE gone AS
        (SELECT job FROM job_replacement UNION SELECT by_job FROM job_replacement) EXCEPT SELECT job FROM import_row;
    INSERT INTO job_replacement
        WITH RECURSIVE bridge AS (
            FROM job_replacement WHERE by_job IN (FROM gone)
            UNION
            SELECT bridge.job, next.by_job FROM bridge JOIN job_replacement AS next ON next.job = bridge.by_job
            WHERE next.job IN (FROM gone)
        )
        FROM bridge EXCEPT FROM job_replacement;
    DELETE FROM job_replacement WHERE job IN (FROM gone) OR by_job IN (FROM gone)";

#[derive(Debug, Serialize, Deserialize)]
pub struct PastImport {
    pub id: i64,
    #[serde(with = "rfc3339")]
    pub imported: Timestamp,
    pub source: String,
    pub reading: String,
    /// The jobs that it gave, and their GPU-hours, whether or not they count.
    pub rows: usize,
    pub gpu_hours: Decimal,
    /// Those of its jobs that others have replaced.
    pub replaced_rows: u64,
    #[serde(with = "rfc3339::optional")]
    pub start: Option<Timestamp>,
    #[serde(with = "rfc3339::optional")]
    pub end: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UndoOrder {
    pub import_id: i64,
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undone {
    pub import: PastImport,
    pub gain: Gain,
}

fn list(connection: &Connection) -> Result<Vec<PastImport>, StoreError> {
    let sql = "SELECT import_id, imported_ms, file, reading, count(DISTINCT import_row.job),
                      coalesce(sum(parts::HUGEINT * (end_ms - start_ms)), 0), count(DISTINCT replaced_job.job),
                      min(start_ms), max(end_ms)
               FROM import_run LEFT JOIN import_row USING (import_id) LEFT JOIN replaced_job ON replaced_job.job = import_row.job
               GROUP BY ALL ORDER BY import_id";
    rows(connection, sql, |row| {
        Ok(PastImport {
            id: row.get(0)?,
            imported: Timestamp(row.get(1)?),
            source: row.get(2)?,
            reading: row.get(3)?,
            rows: row.get(4)?,
            gpu_hours: gpu_hours(row.get(5)?),
            replaced_rows: row.get(6)?,
            start: row.get::<_, Option<i64>>(7)?.map(Timestamp),
            end: row.get::<_, Option<i64>>(8)?.map(Timestamp),
        })
    })
}

impl Store {
    pub fn imports(&self) -> Result<Vec<PastImport>, StoreError> {
        self.transaction(list)
    }

    /// In a closed month that makes a correction.
    pub fn undo_import(&self, order: &UndoOrder, config: &Config, now: Timestamp) -> Result<Undone, StoreError> {
        let UndoOrder { import_id, dry_run } = *order;
        self.decide(|connection| {
            let missing = || StoreError::Refused(format!("there is no import {import_id}; see `gpuledger imports`"));
            let import = list(connection)?.into_iter().find(|import| import.id == import_id).ok_or_else(missing)?;
            let its_jobs = format!("SELECT job FROM import_row WHERE import_id = {import_id}");
            let changed = format!("{its_jobs} UNION SELECT job FROM job_replacement WHERE by_job IN ({its_jobs})");
            counted::stage_changes(connection, &changed)?;
            for table in ["import_row", "import_run"] {
                connection.execute(&format!("DELETE FROM {table} WHERE import_id = ?"), [import_id])?;
            }
            connection.execute_batch(BRIDGE_REPLACEMENTS)?;
            let gain = gain::recount(connection, config, now)?;
            if dry_run {
                take_back(connection)?;
            }
            Ok(Undone { import, gain })
        })
    }
}
