//! The tables and sequences that the ledger has, as the database itself lists them.

use std::collections::BTreeMap;

use duckdb::Connection;
use serde::{Deserialize, Serialize};

use super::StoreError;
use super::sql::{quoted_name, rows, visit_rows};

/// A column of one of the ledger's tables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The column's type, as DuckDB names it.
    #[serde(rename = "type")]
    pub kind: String,
}

impl Column {
    /// Returns the SQL expression that gives the column as it is written to Parquet. Parquet would round a 128-bit
    /// number to a double, and not every reader knows its UUID type, so both become text.
    pub(super) fn portable(&self) -> String {
        let kind = self.kind.replace("UHUGEINT", "VARCHAR").replace("HUGEINT", "VARCHAR").replace("UUID", "VARCHAR");
        format!("{}::{kind}", quoted_name(&self.name))
    }
}

/// Returns each table's columns, in order.
pub(super) fn tables(connection: &Connection) -> Result<BTreeMap<String, Vec<Column>>, StoreError> {
    let sql = "SELECT table_name, column_name, data_type
               FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (database_name, schema_name, table_name)
               WHERE database_name = current_database() ORDER BY column_index";
    let mut tables: BTreeMap<String, Vec<Column>> = BTreeMap::new();
    visit_rows(connection, sql, |row| {
        tables.entry(row.get(0)?).or_default().push(Column { name: row.get(1)?, kind: row.get(2)? });
        Ok(())
    })?;
    Ok(tables)
}

/// Returns the value that each sequence will give next.
pub(super) fn sequences(connection: &Connection) -> Result<BTreeMap<String, i64>, StoreError> {
    let sql = "SELECT sequence_name, greatest(start_value, last_value + increment_by)
               FROM duckdb_sequences() WHERE database_name = current_database()";
    Ok(rows(connection, sql, |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect())
}

/// Returns the ledger's schema version, which is 0 before the first migration.
pub(super) fn schema_version(connection: &Connection) -> Result<usize, StoreError> {
    Ok(connection.query_row("SELECT coalesce(max(version), 0) FROM migration", [], |row| row.get(0))?)
}
