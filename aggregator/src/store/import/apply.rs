//! What the rows in `file_row` add to `imported_usage`.

use duckdb::Connection;

use crate::store::StoreError;
use crate::store::staging::temporary_table;

/// Whether the rows `own` and `stored` are of one track. A job's id is unique within its cluster, if that is given.
pub(super) const SAME_TRACK: &str = "own.track <> '' AND own.track = stored.track
    AND (own.kind <> 'slurm_job' OR own.cluster = stored.cluster OR '' IN (own.cluster, stored.cluster))";

/// Whether `running` is of the run that has ended in `ended`. A start in the repeated hour may have been read as the other.
fn same_run(running: &str, ended: &str) -> String {
    format!("{SAME_TRACK} AND {ended}.running_since_ms IS NULL
             AND ({running}.running_since_ms = {ended}.start_ms
                  OR ({ended}.start_ms - {running}.running_since_ms = 3600000 AND {running}.end_ms > {ended}.start_ms))")
}

/// A row of a track counts for the time that the ledger has no row of that track for.
fn new_track_rows() -> String {
    format!(
        "WITH taken AS (SELECT [own.cluster, own.track] AS place, stored.start_ms, stored.end_ms
                        FROM (SELECT DISTINCT cluster, track, kind FROM file_row) AS own JOIN imported_usage AS stored ON {SAME_TRACK})
         SELECT own.* REPLACE (greatest(start_ms, from_ms) AS start_ms, least(end_ms, until_ms) AS end_ms)
         FROM (FROM file_row AS own ANTI JOIN imported_usage AS stored ON {} WHERE track <> '') AS own
         LEFT JOIN gaps('taken') ON place[1] = cluster AND place[2] = track
         WHERE place IS NULL OR (from_ms < end_ms AND until_ms > start_ms)",
        same_run("own", "stored")
    )
}

/// Only a row that has a stored row's times can be a repeat, so only those are compared whole, and the others are never
/// copied. EXCEPT ALL counts copies: a row that the file has three times and the ledger twice is new once.
const NEW_ROWS: &str = "
    CREATE OR REPLACE TEMP TABLE met_time AS
        SELECT DISTINCT start_ms, end_ms FROM file_row SEMI JOIN imported_usage USING (start_ms, end_ms);
    CREATE OR REPLACE TEMP TABLE new_at_met_time AS
        SELECT * EXCLUDE (position) FROM file_row SEMI JOIN met_time USING (start_ms, end_ms) WHERE track = ''
        EXCEPT ALL
        SELECT * EXCLUDE (import_id) FROM imported_usage SEMI JOIN met_time USING (start_ms, end_ms) WHERE track = '';
    CREATE OR REPLACE TEMP VIEW new_row AS
        SELECT * EXCLUDE (position) FROM file_row ANTI JOIN met_time USING (start_ms, end_ms) WHERE track = ''
        UNION ALL FROM new_at_met_time
        UNION ALL SELECT * EXCLUDE (position) FROM new_track_row";

pub(super) fn count(connection: &Connection, rows: &str) -> Result<usize, StoreError> {
    Ok(connection.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0))?)
}

/// Makes `new_row`, after removing what was stored of running jobs that have now ended.
pub(super) fn find_new_rows(connection: &Connection) -> Result<(), StoreError> {
    connection.execute(
        &format!("DELETE FROM imported_usage AS stored USING file_row AS own WHERE {}", same_run("stored", "own")),
        [],
    )?;
    temporary_table(connection, "new_track_row", &new_track_rows())?;
    Ok(connection.execute_batch(NEW_ROWS)?)
}

pub(super) fn remove_replaced(connection: &Connection) -> Result<usize, StoreError> {
    let sql = "DELETE FROM imported_usage AS stored USING new_row WHERE stored.id = new_row.id AND stored.cluster = new_row.cluster";
    Ok(connection.execute(sql, [])?)
}

pub(super) fn add_new_rows(connection: &Connection, import_id: i64) -> Result<(), StoreError> {
    connection.execute("INSERT INTO imported_usage SELECT ?, * FROM new_row", [import_id])?;
    Ok(())
}
