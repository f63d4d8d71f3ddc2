//! The tables of imports.
//!
//! `import_row` has every import's rows as it gave them, each with the number of its job. `job_replacement` says which
//! jobs have given way to which others. `imported_usage`, which statements read, follows from those two, so an import
//! is undone by deleting its rows.
//!
//! An import passes through temporary tables. Each step returns a value that stands for its table, and the next step
//! takes the value:
//!
//! ```text
//! FileRows ─► FileJobs ─┬─► Candidates, for the comparison of jobs
//!                       └─► NewReplacements ─► ChangedRows ─► ChangedUsage
//! ```

mod changes;
mod jobs;
mod metered;
mod replacements;
mod undo;

use duckdb::{OptionalExt, params};
use gpuledger_model::time::Timestamp;

pub(crate) use self::changes::{ChangedRows, MonthPeriod};
pub(crate) use self::jobs::{FileJobs, JobRow, StoredJobs};
pub(crate) use self::replacements::{NewReplacements, Replacement};
pub(crate) use self::undo::ImportTotals;
use super::sql::rows;
use super::{StoreError, Transaction};

/// A row of `import_run`.
pub(crate) struct ImportRun<'a> {
    pub imported: Timestamp,
    pub file: &'a str,
    pub sha256: &'a str,
    pub bytes_sha256: Option<&'a str>,
    pub mapping: &'a str,
    pub reading: &'a str,
    pub unmetered: bool,
    pub resolution: Option<&'static str>,
}

impl Transaction<'_> {
    /// Returns the id of the last import of the file that has either of these hashes.
    pub fn last_import_of(self, sha256: &str, bytes_sha256: Option<&str>) -> Result<Option<i64>, StoreError> {
        let sql = "SELECT import_id FROM import_run WHERE sha256 = ? OR bytes_sha256 = ? ORDER BY import_id DESC";
        Ok(self.connection.query_row(sql, params![sha256, bytes_sha256], |row| row.get(0)).optional()?)
    }

    /// Returns how the operator resolved the import's doubtful jobs, if it had any.
    pub fn import_resolution(self, import_id: i64) -> Result<Option<String>, StoreError> {
        let sql = "SELECT resolution FROM import_run WHERE import_id = ?";
        Ok(self.connection.query_row(sql, [import_id], |row| row.get(0))?)
    }

    /// Returns each import's id, with the options that its file was read with.
    pub fn import_readings(self) -> Result<Vec<(i64, String)>, StoreError> {
        rows(self.connection, "SELECT import_id, reading FROM import_run", |row| Ok(row.try_into()?))
    }

    /// Records that no exporter meters the GPUs of the import's jobs.
    pub fn mark_unmetered(self, import_id: i64) -> Result<(), StoreError> {
        self.connection.execute("UPDATE import_run SET unmetered = true WHERE import_id = ?", [import_id])?;
        Ok(())
    }

    /// Stores an import, and returns its id.
    pub fn add_import_run(self, run: ImportRun) -> Result<i64, StoreError> {
        let ImportRun { imported, file, sha256, bytes_sha256, mapping, reading, unmetered, resolution } = run;
        Ok(self.connection.query_row(
            "INSERT INTO import_run (imported_ms, file, sha256, bytes_sha256, mapping, reading, unmetered, resolution)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING import_id",
            params![imported.0, file, sha256, bytes_sha256, mapping, reading, unmetered, resolution],
            |row| row.get(0),
        )?)
    }
}
