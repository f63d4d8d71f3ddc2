//! What the rows in `file_row` add to `imported_usage`.

use duckdb::Connection;

use crate::store::StoreError;
use crate::store::staging::temporary_table;

/// A row of a track counts for the time that the ledger has no row of that track for.
const NEW_TRACK_ROWS: &str = "WITH taken AS (
        SELECT track AS place, start_ms, end_ms FROM imported_usage WHERE track <> '' AND track IN (SELECT track FROM file_row))
    SELECT file_row.* REPLACE (greatest(start_ms, from_ms) AS start_ms, least(end_ms, until_ms) AS end_ms)
    FROM file_row LEFT JOIN gaps('taken') ON place = track
    WHERE track <> '' AND (place IS NULL OR (from_ms < end_ms AND until_ms > start_ms))";

/// EXCEPT ALL counts copies: a row that the file has three times and the ledger twice is new once.
const NEW_ROWS: &str = "(SELECT * EXCLUDE (position) FROM file_row WHERE track = ''
                         EXCEPT ALL SELECT * EXCLUDE (import_id) FROM imported_usage WHERE track = '')
                        UNION ALL SELECT * EXCLUDE (position) FROM new_track_row";

pub(super) fn count(connection: &Connection, rows: &str) -> Result<usize, StoreError> {
    Ok(connection.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0))?)
}

/// Makes `new_row`.
pub(super) fn find_new_rows(connection: &Connection) -> Result<(), StoreError> {
    temporary_table(connection, "new_track_row", NEW_TRACK_ROWS)?;
    temporary_table(connection, "new_row", NEW_ROWS)
}

pub(super) fn remove_replaced(connection: &Connection) -> Result<usize, StoreError> {
    let sql = "DELETE FROM imported_usage AS stored USING new_row WHERE stored.id = new_row.id AND stored.cluster = new_row.cluster";
    Ok(connection.execute(sql, [])?)
}

pub(super) fn add_new_rows(connection: &Connection, import_id: i64) -> Result<(), StoreError> {
    connection.execute("INSERT INTO imported_usage SELECT ?, * FROM new_row ORDER BY start_ms", [import_id])?;
    Ok(())
}
