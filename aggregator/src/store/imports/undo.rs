//! Lists imports, and deletes one.

use gpuledger_model::time::Timestamp;

use super::ChangedRows;
use crate::store::sql::{optional_time, rows};
use crate::store::{StoreError, Transaction};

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

/// An import, with the sums of all the jobs that it gave.
pub(crate) struct ImportTotals {
    pub id: i64,
    pub imported: Timestamp,
    pub file: String,
    pub reading: String,
    pub jobs: usize,
    pub part_ms: i128,
    pub replaced_jobs: u64,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}

impl<'t> Transaction<'t> {
    /// Returns all imports, the oldest first.
    pub fn imports(self) -> Result<Vec<ImportTotals>, StoreError> {
        let sql = "SELECT import_id, imported_ms, file, reading, count(DISTINCT import_row.job),
                      coalesce(sum(parts::HUGEINT * (end_ms - start_ms)), 0), count(DISTINCT replaced_job.job),
                      min(start_ms), max(end_ms)
               FROM import_run LEFT JOIN import_row USING (import_id) LEFT JOIN replaced_job ON replaced_job.job = import_row.job
               GROUP BY ALL ORDER BY import_id";
        rows(self.connection, sql, |row| {
            Ok(ImportTotals {
                id: row.get(0)?,
                imported: Timestamp(row.get(1)?),
                file: row.get(2)?,
                reading: row.get(3)?,
                jobs: row.get(4)?,
                part_ms: row.get(5)?,
                replaced_jobs: row.get(6)?,
                start: optional_time(row, 7)?,
                end: optional_time(row, 8)?,
            })
        })
    }

    /// Deletes an import and its rows. The caller must then recount the rows that this returns.
    pub fn delete_import(self, import_id: i64) -> Result<ChangedRows<'t>, StoreError> {
        let its_jobs = format!("SELECT job FROM import_row WHERE import_id = {import_id}");
        let changed_jobs = format!("{its_jobs} UNION SELECT job FROM job_replacement WHERE by_job IN ({its_jobs})");
        let changed = ChangedRows::new(self.connection, &changed_jobs)?;
        for table in ["import_row", "import_run"] {
            self.connection.execute(&format!("DELETE FROM {table} WHERE import_id = ?"), [import_id])?;
        }
        self.connection.execute_batch(BRIDGE_REPLACEMENTS)?;
        Ok(changed)
    }
}
