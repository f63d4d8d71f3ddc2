//! Hands values to SQL as tables. No value is ever written into SQL text.

use duckdb::{Appender, AppenderParams, Connection};

/// Makes an empty temporary table from `name (column TYPE, ...)`, and returns its appender.
pub(super) fn temporary<'a>(connection: &'a Connection, definition: &str) -> duckdb::Result<Appender<'a>> {
    connection.execute_batch(&format!("CREATE OR REPLACE TEMP TABLE {definition}"))?;
    let name = definition.split_whitespace().next().unwrap_or_default();
    connection.appender_to_catalog_and_db(name, "temp", "main")
}

/// Appends `rows`, and flushes them: an appender that is only dropped hides its errors.
pub(super) fn fill<P: AppenderParams>(mut appender: Appender, rows: impl IntoIterator<Item = P>) -> duckdb::Result<()> {
    appender.append_rows(rows)?;
    appender.flush()
}

pub(super) fn stage<P: AppenderParams>(
    connection: &Connection,
    definition: &str,
    rows: impl IntoIterator<Item = P>,
) -> duckdb::Result<()> {
    fill(temporary(connection, definition)?, rows)
}
