//! Lists imports, and leaves the ledger as if one had never been made.

use duckdb::Connection;
use gpuledger_model::time::{Month, Timestamp, rfc3339};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::apply;
use crate::billing::gpu_hours;
use crate::store::staging::temporary_table;
use crate::store::{Store, StoreError, rows, word};

#[derive(Debug, Serialize, Deserialize)]
pub struct PastImport {
    pub id: i64,
    #[serde(with = "rfc3339")]
    pub imported: Timestamp,
    pub source: String,
    pub reading: String,
    /// What it gave, whether or not that counts.
    pub rows: u64,
    pub gpu_hours: Decimal,
    #[serde(with = "rfc3339::optional")]
    pub start: Option<Timestamp>,
    #[serde(with = "rfc3339::optional")]
    pub end: Option<Timestamp>,
    /// The closed month that keeps it from being undone.
    pub billed_in: Option<Month>,
}

fn list(connection: &Connection) -> Result<Vec<PastImport>, StoreError> {
    let sql = "SELECT import_id, imported_ms, file, reading, billed_in,
                      count(parts), coalesce(sum(parts::HUGEINT * (end_ms - start_ms)), 0), min(start_ms), max(end_ms)
               FROM import_run LEFT JOIN import_row USING (import_id) GROUP BY ALL ORDER BY import_id";
    rows(connection, sql, |row| {
        Ok(PastImport {
            id: row.get(0)?,
            imported: Timestamp(row.get(1)?),
            source: row.get(2)?,
            reading: row.get(3)?,
            billed_in: row.get::<_, Option<String>>(4)?.as_deref().map(word).transpose()?,
            rows: row.get(5)?,
            gpu_hours: gpu_hours(row.get(6)?),
            start: row.get::<_, Option<i64>>(7)?.map(Timestamp),
            end: row.get::<_, Option<i64>>(8)?.map(Timestamp),
        })
    })
}

/// Applies all the other imports again, in order: a row that this one replaced, or that a later one shared, comes back.
fn withdraw(connection: &Connection, import_id: i64) -> Result<usize, StoreError> {
    // Before schema 3, an import did not keep the rows that it shared.
    if apply::count(connection, &format!("import_run WHERE import_id > {import_id} AND shared_rows > 0"))? > 0 {
        return Err(StoreError::Refused(format!(
            "import {import_id} shares rows with a later one; undo that one first"
        )));
    }
    let withdrawn = connection.execute("DELETE FROM import_row WHERE import_id = ?", [import_id])?;
    connection.execute("DELETE FROM import_run WHERE import_id = ?", [import_id])?;
    connection.execute("DELETE FROM imported_usage", [])?;
    for other in rows(connection, "SELECT import_id FROM import_run ORDER BY ALL", |row| Ok(row.get::<_, i64>(0)?))? {
        temporary_table(
            connection,
            "file_row",
            &format!("SELECT * RENAME (import_id AS position) FROM import_row WHERE import_id = {other}"),
        )?;
        apply::find_new_rows(connection)?;
        apply::remove_replaced(connection)?;
        apply::add_new_rows(connection, other)?;
    }
    Ok(withdrawn)
}

/// Withdraws an earlier reading of a file. In a closed month that makes a correction.
pub(super) fn reread(connection: &Connection, import_id: i64) -> Result<usize, StoreError> {
    let sharing = format!(
        "import_row AS own SEMI JOIN (FROM import_row WHERE import_id <> {import_id}) AS other
         ON (own.tenant, own.start_ms, own.end_ms, own.parts, own.model, own.track)
            = (other.tenant, other.start_ms, other.end_ms, other.parts, other.model, other.track)
         WHERE own.import_id = {import_id}"
    );
    if apply::count(connection, &sharing)? > 0 {
        let sql = "SELECT reading FROM import_run WHERE import_id = ?";
        let reading: String = connection.query_row(sql, [import_id], |row| row.get(0))?;
        return Err(StoreError::Refused(format!(
            "nothing was imported: this file was imported before with other options ({reading:?}), and another import \
             has some of those rows too, so its jobs would count twice; undo both first with `gpuledger imports undo`"
        )));
    }
    withdraw(connection, import_id)
}

impl Store {
    pub fn imports(&self) -> Result<Vec<PastImport>, StoreError> {
        self.transaction(list)
    }

    pub fn undo_import(&self, import_id: i64) -> Result<PastImport, StoreError> {
        self.decide(|connection| match list(connection)?.into_iter().find(|own| own.id == import_id) {
            None => Err(StoreError::Refused(format!("there is no import {import_id}; see `gpuledger imports`"))),
            Some(PastImport { billed_in: Some(month), .. }) => Err(StoreError::Refused(format!(
                "import {import_id} cannot be undone: it was billed in {month}, which is closed; see `gpuledger credit`"
            ))),
            Some(import) => withdraw(connection, import_id).map(|_| import),
        })
    }
}
