//! A summary of the things that a ledger never loses. It shows whether one ledger is a later state of another, so that
//! a new, a foreign or a restored ledger cannot take the place of an archived one unnoticed.

use duckdb::types::FromSql;
use duckdb::{Connection, OptionalExt, params};
use serde::{Deserialize, Serialize};

use super::sql::exists;
use super::{StoreError, Transaction};

/// How far a ledger had come at one instant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watermark {
    booked_ms: i64,
    /// The id and the key of the newest series.
    series: Option<(i64, String)>,
    /// The position and the time of the newest entry in the audit log.
    audit: Option<(i64, i64)>,
    /// The month that was closed last, and its hash.
    closed: Option<(String, String)>,
}

/// Reads the two columns of the last row. `sql` ends with the column that orders the rows.
fn newest<A: FromSql, B: FromSql>(connection: &Connection, sql: &str) -> duckdb::Result<Option<(A, B)>> {
    connection.query_row(&format!("{sql} DESC LIMIT 1"), [], |row| Ok((row.get(0)?, row.get(1)?))).optional()
}

impl Transaction<'_> {
    pub fn watermark(self) -> Result<Watermark, StoreError> {
        let booked = "SELECT coalesce(sum(end_ms - start_ms), 0)::BIGINT FROM booked";
        Ok(Watermark {
            booked_ms: self.connection.query_row(booked, [], |row| row.get(0))?,
            series: newest(self.connection, "SELECT series_id, series_key::VARCHAR FROM series ORDER BY series_id")?,
            audit: newest(self.connection, "SELECT position, at_ms FROM audit ORDER BY position")?,
            closed: newest(self.connection, "SELECT month, hash FROM closed_month ORDER BY link")?,
        })
    }

    /// Describes what the ledger lacks of the state `earlier`. `current` is the ledger's own watermark.
    pub fn missing_since(self, earlier: &Watermark, current: &Watermark) -> Result<Vec<String>, StoreError> {
        let has = |source: &str, values: &[&dyn duckdb::ToSql]| exists(self.connection, source, values);
        let mut missing = Vec::new();
        if current.booked_ms < earlier.booked_ms {
            missing.push(format!("{:.3} metered GPU-hours", (earlier.booked_ms - current.booked_ms) as f64 / 3.6e6));
        } else if let Some((id, key)) = &earlier.series
            && !has("series WHERE series_id = ? AND series_key = ?::HUGEINT", params![id, key])?
        {
            missing.push("some of the metered usage".to_owned());
        }
        if let Some((month, hash)) = &earlier.closed
            && !has("closed_month WHERE hash = ?", params![hash])?
        {
            missing.push(format!("the close of {month}"));
        }
        if let Some((position, at_ms)) = earlier.audit
            && !has("audit WHERE position = ? AND at_ms = ?", params![position, at_ms])?
        {
            missing.push("the last change that an administrator made".to_owned());
        }
        Ok(missing)
    }
}
