//! What a ledger never loses. It tells whether one is a later state of another, so that a new, a foreign or a restored
//! ledger cannot take the place of an archived one unnoticed.

use duckdb::{Connection, OptionalExt, params};
use serde::{Deserialize, Serialize};

use super::StoreError;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marks {
    booked_ms: i64,
    /// The id and the key of the newest.
    series: Option<(i64, String)>,
    /// The position and the time of the newest entry.
    audit: Option<(i64, i64)>,
    /// The month that was closed last, and its hash.
    closed: Option<(String, String)>,
}

impl Marks {
    pub(super) fn of(connection: &Connection) -> Result<Marks, StoreError> {
        fn newest<A: duckdb::types::FromSql, B: duckdb::types::FromSql>(
            connection: &Connection,
            sql: &str,
        ) -> duckdb::Result<Option<(A, B)>> {
            connection.query_row(&format!("{sql} DESC LIMIT 1"), [], |row| Ok((row.get(0)?, row.get(1)?))).optional()
        }
        let booked = "SELECT coalesce(sum(end_ms - start_ms), 0)::BIGINT FROM booked";
        Ok(Marks {
            booked_ms: connection.query_row(booked, [], |row| row.get(0))?,
            series: newest(connection, "SELECT series_id, series_key::VARCHAR FROM series ORDER BY series_id")?,
            audit: newest(connection, "SELECT position, at_ms FROM audit ORDER BY position")?,
            closed: newest(connection, "SELECT month, hash FROM closed_month ORDER BY link")?,
        })
    }

    /// What the ledger, whose own marks these are, lacks of `earlier`.
    pub(super) fn lacks(&self, connection: &Connection, earlier: &Marks) -> Result<Vec<String>, StoreError> {
        let has = |rows: &str, values: &[&dyn duckdb::ToSql]| {
            connection.query_row(&format!("SELECT EXISTS (FROM {rows})"), values, |row| row.get::<_, bool>(0))
        };
        let mut lacks = Vec::new();
        if self.booked_ms < earlier.booked_ms {
            lacks.push(format!("{:.3} metered GPU-hours", (earlier.booked_ms - self.booked_ms) as f64 / 3.6e6));
        } else if let Some((id, key)) = &earlier.series
            && !has("series WHERE series_id = ? AND series_key = ?::HUGEINT", params![id, key])?
        {
            lacks.push("some of the metered usage".to_owned());
        }
        if let Some((month, hash)) = &earlier.closed
            && !has("closed_month WHERE hash = ?", params![hash])?
        {
            lacks.push(format!("the close of {month}"));
        }
        if let Some((position, at_ms)) = earlier.audit
            && !has("audit WHERE position = ? AND at_ms = ?", params![position, at_ms])?
        {
            lacks.push("the last change that an administrator made".to_owned());
        }
        Ok(lacks)
    }
}
