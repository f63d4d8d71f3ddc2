//! Stores an import's rows, all or none, and never the same usage twice.

mod apply;
mod clipped;
mod undo;

use arrow_array::RecordBatch;
use duckdb::{OptionalExt, params};
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::clipped::Clipped;
pub use self::undo::PastImport;
use super::staging::stage_tables;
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
    /// `None` for a mere repeat, which leaves no trace.
    pub import_id: Option<i64>,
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
    /// Rows of a job or GPU that the ledger has with another tenant, model or node, or at a shifted time.
    pub disputed: usize,
    pub clipped: Clipped,
}

impl Store {
    /// `tables` come from [`crate::import`].
    pub fn import(&self, run: &ImportRun, tables: &[RecordBatch], now: Timestamp) -> Result<ImportCounts, StoreError> {
        self.decide(|connection| {
            let count = |rows: &str| apply::count(connection, rows);
            let stage = || {
                stage_tables(connection, "file_row AS SELECT * RENAME (import_id AS position) FROM imported_usage LIMIT 0", tables)?;
                let superseded = connection.execute(
                    "DELETE FROM file_row WHERE position IN (
                         SELECT position FROM file_row
                         WHERE id IS NOT NULL AND hash(id) IN (SELECT hash(id) FROM file_row GROUP BY ALL HAVING count(id) > 1)
                         QUALIFY position < max(position) OVER (PARTITION BY cluster, id))",
                    [],
                )?;
                apply::find_new_rows(connection).map(|()| superseded)
            };
            let earlier = |same_reading: bool| {
                let sql = "SELECT import_id FROM import_run WHERE sha256 = ? AND mapping = ? AND (reading = ?) = ? ORDER BY ALL";
                connection.query_row(sql, params![run.sha256, run.mapping, run.reading, same_reading], |row| row.get(0)).optional()
            };
            let (superseded, mut withdrawn) = (stage()?, 0);
            // The same file in another zone or format is a correction. Rows with an id simply replace their own.
            const READ_OTHERWISE: &str = "(SELECT * EXCLUDE (position) FROM file_row WHERE id IS NULL
                                           EXCEPT ALL SELECT * EXCLUDE (import_id) FROM import_row)";
            if let Some(import_id) = earlier(false)?
                && count(READ_OTHERWISE)? > 0
            {
                withdrawn = undo::reread(connection, import_id)?;
                stage()?;
            }

            let moved = count("new_row JOIN imported_usage AS old USING (cluster, id) WHERE old.start_ms <> new_row.start_ms")?;
            let replaced = apply::remove_replaced(connection)?;
            let look_alikes = count(
                "new_row SEMI JOIN (SELECT * EXCLUDE (import_id) FROM imported_usage WHERE track = ''
                                    EXCEPT ALL
                                    SELECT * EXCLUDE (position) FROM file_row SEMI JOIN met_time USING (start_ms, end_ms))
                 USING (tenant, start_ms, end_ms, parts)",
            )?;
            let meets = |more: &str| {
                format!("EXISTS (FROM imported_usage AS stored
                                 WHERE {} AND stored.start_ms < own.end_ms AND stored.end_ms > own.start_ms AND {more})", apply::SAME_TRACK)
            };
            let disputed = count(&format!(
                "file_row AS own WHERE track <> '' AND (({} AND NOT {}) OR {})",
                meets("true"),
                meets("(stored.tenant, stored.model, stored.node) = (own.tenant, own.model, own.node)"),
                meets("own.kind = 'slurm_job' AND stored.start_ms <> own.start_ms AND stored.end_ms - stored.start_ms = own.end_ms - own.start_ms")
            ))?;
            let fresh = count("new_row WHERE track = ''")? + count("(SELECT DISTINCT position FROM new_track_row)")?;
            let mut counts = ImportCounts {
                added: fresh - replaced,
                unchanged: count("file_row")? - fresh,
                replaced,
                moved,
                superseded,
                withdrawn,
                look_alikes,
                disputed,
                ..ImportCounts::default()
            };
            if fresh == 0 && (earlier(true)?.or(earlier(false)?).is_some() || counts.unchanged == 0) {
                return Ok(counts);
            }
            let import_id: i64 = connection.query_row(
                "INSERT INTO import_run (imported_ms, file, sha256, mapping, reading, shared_rows)
                 VALUES (?, ?, ?, ?, ?, 0) RETURNING import_id",
                params![now.0, run.file, run.sha256, run.mapping, run.reading],
                |row| row.get(0),
            )?;
            connection.execute("INSERT INTO import_row SELECT ?, * EXCLUDE (position) FROM file_row", [import_id])?;
            apply::add_new_rows(connection, import_id)?;
            (counts.import_id, counts.clipped) = (Some(import_id), clipped::of(connection, import_id)?);
            Ok(counts)
        })
    }
}
