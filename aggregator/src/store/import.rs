//! Stores a file's rows, all or none, and never the same row twice.

use std::sync::PoisonError;

use arrow_array::RecordBatch;
use duckdb::{Connection, OptionalExt, params};
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::staging::stage_tables;
use super::{Store, StoreError};

/// EXCEPT ALL counts copies: a row that the file has three times and the ledger twice is new once.
const FIND_NEW_ROWS: &str = "CREATE OR REPLACE TEMP TABLE new_row AS
    SELECT * EXCLUDE (position) FROM file_row EXCEPT ALL SELECT * EXCLUDE (import_id) FROM imported_usage";

/// Which file was imported, and how it was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportRun {
    pub file: String,
    pub sha256: String,
    pub mapping: String,
    pub reading: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportCounts {
    pub added: usize,
    /// Rows that took the place of a stored one with their id.
    pub replaced: usize,
    /// Those of them that have another start, as when ids are only row numbers.
    pub moved: usize,
    pub unchanged: usize,
    /// Rows whose id comes again further down the file.
    pub superseded: usize,
    /// Stored rows that came from this same file when it was read differently, as in another zone.
    pub withdrawn: usize,
    /// Added rows that have a stored row's times and GPUs, and differ in its descriptions.
    pub look_alikes: usize,
}

impl Store {
    /// `tables` come from [`crate::import::parse`].
    pub fn import(&self, run: &ImportRun, tables: &[RecordBatch], now: Timestamp) -> Result<ImportCounts, StoreError> {
        let _one_writer = self.importing.lock().unwrap_or_else(PoisonError::into_inner);
        self.transaction(|connection| {
            let count = |rows: &str| {
                connection.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get::<_, usize>(0))
            };
            stage_tables(
                connection,
                "file_row AS SELECT * RENAME (import_id AS position) FROM imported_usage LIMIT 0",
                tables,
            )?;
            let superseded = connection.execute(
                "DELETE FROM file_row WHERE position IN (
                     SELECT position FROM file_row WHERE id IS NOT NULL
                     QUALIFY position < max(position) OVER (PARTITION BY cluster, id))",
                [],
            )?;
            connection.execute_batch(FIND_NEW_ROWS)?;
            let withdrawn =
                if count("new_row WHERE id IS NULL")? > 0 { withdraw_earlier_reading(connection, run)? } else { 0 };

            let moved =
                count("new_row JOIN imported_usage AS old USING (cluster, id) WHERE old.start_ms <> new_row.start_ms")?;
            let replaced = connection.execute(
                "DELETE FROM imported_usage AS stored USING new_row
                 WHERE stored.id = new_row.id AND stored.cluster = new_row.cluster",
                [],
            )?;
            let look_alikes = count(
                "new_row SEMI JOIN (SELECT * EXCLUDE (import_id) FROM imported_usage
                                    EXCEPT ALL SELECT * EXCLUDE (position) FROM file_row)
                 USING (tenant, start_ms, end_ms, parts)",
            )?;
            let (fresh, shared_rows) =
                (count("new_row")?, count("file_row WHERE id IS NULL")? - count("new_row WHERE id IS NULL")?);
            store(connection, run, fresh, shared_rows, now)?;
            let unchanged = count("file_row")? - fresh;
            Ok(ImportCounts { added: fresh - replaced, replaced, moved, unchanged, superseded, withdrawn, look_alikes })
        })
    }
}

/// The same file in another zone or format is a correction. A stored row names only the import that
/// added it, so the correction is safe only while no file shares rows with another.
fn withdraw_earlier_reading(connection: &Connection, run: &ImportRun) -> Result<usize, StoreError> {
    let earlier: Option<(i64, String)> = connection
        .query_row(
            "SELECT import_id, reading FROM import_run WHERE sha256 = ? AND mapping = ? AND reading <> ? ORDER BY ALL",
            [&run.sha256, &run.mapping, &run.reading],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
        .optional()?;
    let Some((import_id, reading)) = earlier else { return Ok(0) };
    let sql = "SELECT count(*) > 0 FROM import_run WHERE import_id >= ? AND shared_rows > 0";
    if connection.query_row(sql, [import_id], |row| row.get(0))? {
        return Err(StoreError::ReadDifferently(reading));
    }
    let withdrawn = connection.execute("DELETE FROM imported_usage WHERE import_id = ?", [import_id])?;
    connection.execute("DELETE FROM import_run WHERE import_id = ?", [import_id])?;
    connection.execute_batch(FIND_NEW_ROWS)?;
    Ok(withdrawn)
}

/// Notes the import and adds its new rows. A mere repeat leaves no trace.
fn store(
    connection: &Connection,
    run: &ImportRun,
    fresh: usize,
    shared_rows: usize,
    now: Timestamp,
) -> duckdb::Result<()> {
    let sql = "SELECT count(*) > 0 FROM import_run WHERE sha256 = ? AND mapping = ?";
    if fresh == 0 && connection.query_row(sql, [&run.sha256, &run.mapping], |row| row.get(0))? {
        return Ok(());
    }
    let import_id: i64 = connection.query_row(
        "INSERT INTO import_run (imported_ms, file, sha256, mapping, reading, shared_rows)
         VALUES (?, ?, ?, ?, ?, ?) RETURNING import_id",
        params![now.0, run.file, run.sha256, run.mapping, run.reading, shared_rows],
        |row| row.get(0),
    )?;
    connection.execute("INSERT INTO imported_usage SELECT ?, * FROM new_row ORDER BY start_ms", [import_id]).map(drop)
}
