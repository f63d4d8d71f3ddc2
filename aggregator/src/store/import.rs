//! Stores a file's rows, all or none, and never the same row twice.

use std::sync::PoisonError;

use arrow_array::RecordBatch;
use duckdb::{Connection, params};
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::staging::temporary;
use super::{Store, StoreError};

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
    pub unchanged: usize,
    /// Rows whose id comes again further down the file.
    pub superseded: usize,
    /// Stored rows that came from this same file when it was read differently, as in another zone.
    pub withdrawn: usize,
    /// The other mapping with which this same file was imported before, if any.
    pub earlier_mapping: Option<String>,
}

impl Store {
    /// `tables` come from [`crate::import::parse`].
    pub fn import(
        &self,
        run: &ImportRun,
        tables: Vec<RecordBatch>,
        now: Timestamp,
    ) -> Result<ImportCounts, StoreError> {
        let _one_writer = self.importing.lock().unwrap_or_else(PoisonError::into_inner);
        self.transaction(|connection| {
            let row_count: usize = tables.iter().map(RecordBatch::num_rows).sum();
            let definition = "file_row AS SELECT * RENAME (import_id AS position) FROM imported_usage LIMIT 0";
            let mut appender = temporary(connection, definition)?;
            tables.into_iter().try_for_each(|table| appender.append_record_batch(table))?;
            appender.flush()?;

            let withdrawn = connection.execute(
                "DELETE FROM imported_usage
                 WHERE import_id IN (SELECT import_id FROM import_run WHERE sha256 = ? AND mapping = ? AND reading <> ?)",
                [&run.sha256, &run.mapping, &run.reading],
            )?;
            let earlier_mapping = connection.query_row(
                "SELECT arg_max(mapping, import_id) FROM import_run WHERE sha256 = ? AND mapping <> ?",
                [&run.sha256, &run.mapping],
                |row| row.get(0),
            )?;
            let superseded = connection.execute(
                "DELETE FROM file_row WHERE position IN (
                     SELECT position FROM file_row WHERE id IS NOT NULL
                     QUALIFY position < max(position) OVER (PARTITION BY cluster, id))",
                [],
            )?;
            // EXCEPT ALL counts copies: a row that the file has three times and the ledger twice is new once.
            connection.execute_batch(
                "CREATE TEMP TABLE new_row AS
                 SELECT * EXCLUDE (position) FROM file_row EXCEPT ALL SELECT * EXCLUDE (import_id) FROM imported_usage",
            )?;
            let replaced = connection.execute(
                "DELETE FROM imported_usage AS stored USING new_row
                 WHERE stored.id = new_row.id AND stored.cluster = new_row.cluster",
                [],
            )?;
            let stored = store_new_rows(connection, run, now)?;
            let (added, unchanged) = (stored - replaced, row_count - superseded - stored);
            Ok(ImportCounts { added, replaced, unchanged, superseded, withdrawn, earlier_mapping })
        })
    }
}

fn store_new_rows(connection: &Connection, run: &ImportRun, now: Timestamp) -> duckdb::Result<usize> {
    if connection.query_row("SELECT count(*) = 0 FROM new_row", [], |row| row.get(0))? {
        return Ok(0);
    }
    let import_id: i64 = connection.query_row(
        "INSERT INTO import_run (imported_ms, file, sha256, mapping, reading) VALUES (?, ?, ?, ?, ?) RETURNING import_id",
        params![now.0, run.file, run.sha256, run.mapping, run.reading],
        |row| row.get(0),
    )?;
    connection.execute("INSERT INTO imported_usage SELECT ?, * FROM new_row ORDER BY start_ms", [import_id])
}
