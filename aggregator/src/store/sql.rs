//! Small helpers for running queries and reading their rows.

use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use duckdb::{Connection, Params, Row};
use gpuledger_model::time::Timestamp;
use serde::de::DeserializeOwned;

use super::StoreError;

/// Reads all rows of a query.
pub(super) fn rows<T>(
    connection: &Connection,
    sql: &str,
    read: impl FnMut(&Row) -> Result<T, StoreError>,
) -> Result<Vec<T>, StoreError> {
    connection.prepare(sql)?.query_and_then([], read)?.collect()
}

/// Calls `visit` with each row of a query, and stops at its first error.
pub(super) fn visit_rows(
    connection: &Connection,
    sql: &str,
    visit: impl FnMut(&Row) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    connection.prepare(sql)?.query_and_then([], visit)?.collect()
}

/// Reads a query that has one column of text.
pub(super) fn strings(connection: &Connection, sql: &str, values: impl Params) -> Result<Vec<String>, StoreError> {
    Ok(connection.prepare(sql)?.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// Counts rows. `source` is the SQL that follows `FROM`.
pub(super) fn count(connection: &Connection, source: &str) -> Result<usize, StoreError> {
    Ok(connection.query_row(&format!("SELECT count(*) FROM {source}"), [], |row| row.get(0))?)
}

/// Returns whether there is any row. `source` is the SQL that follows `FROM`.
pub(super) fn exists(connection: &Connection, source: &str, values: impl Params) -> Result<bool, StoreError> {
    Ok(connection.query_row(&format!("SELECT EXISTS (FROM {source})"), values, |row| row.get(0))?)
}

/// Returns the SQL condition that a row's `start_ms` and `end_ms` overlap `range`.
pub(super) fn overlaps(range: &Range<Timestamp>) -> String {
    format!("start_ms < {} AND end_ms > {}", range.end.0, range.start.0)
}

/// Quotes the name of a table or a column.
pub(super) fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a path as an SQL string, for the few statements that take no parameter.
pub(super) fn quoted_path(path: &Path) -> Result<String, StoreError> {
    let text = path.to_str().ok_or_else(|| StoreError::Refused(format!("the path {} is not UTF-8", path.display())))?;
    Ok(format!("'{}'", text.replace('\'', "''")))
}

/// Parses a value that is stored as text, such as a month or the name of a variant.
pub(super) fn parse_stored<T: FromStr>(text: &str) -> Result<T, StoreError> {
    text.parse().map_err(|_| StoreError::unreadable(text))
}

/// Reads a column that holds JSON.
pub(super) fn json_column<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T, StoreError> {
    serde_json::from_str(&row.get::<_, String>(column)?).map_err(StoreError::unreadable)
}

/// Reads a column that holds milliseconds since 1970, or null.
pub(super) fn optional_time(row: &Row, column: usize) -> Result<Option<Timestamp>, StoreError> {
    Ok(row.get::<_, Option<i64>>(column)?.map(Timestamp))
}
