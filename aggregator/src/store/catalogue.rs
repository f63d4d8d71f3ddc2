//! The tables and sequences that the ledger has, as the database itself lists them.

use std::collections::BTreeMap;

use duckdb::Connection;
use serde::{Deserialize, Serialize};

use super::{StoreError, rows};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// DuckDB's name for it.
    #[serde(rename = "type")]
    pub kind: String,
}

impl Column {
    /// As SQL. Parquet would round a 128-bit number to a double, and not every reader knows its UUID, so both are text.
    pub(super) fn portable(&self) -> String {
        let kind = ["UHUGEINT", "HUGEINT", "UUID"].iter().fold(self.kind.clone(), |own, it| own.replace(it, "VARCHAR"));
        format!("{}::{kind}", quoted_name(&self.name))
    }
}

pub(super) fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn tables(connection: &Connection) -> Result<BTreeMap<String, Vec<Column>>, StoreError> {
    let sql = "SELECT table_name, column_name, data_type
               FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (database_name, schema_name, table_name)
               WHERE database_name = current_database() ORDER BY column_index";
    let mut tables: BTreeMap<String, Vec<Column>> = BTreeMap::new();
    for (table, column) in
        rows(connection, sql, |row| Ok((row.get(0)?, Column { name: row.get(1)?, kind: row.get(2)? })))?
    {
        tables.entry(table).or_default().push(column);
    }
    Ok(tables)
}

/// The value that each will give next.
pub(super) fn sequences(connection: &Connection) -> Result<BTreeMap<String, i64>, StoreError> {
    let sql = "SELECT sequence_name, greatest(start_value, last_value + increment_by)
               FROM duckdb_sequences() WHERE database_name = current_database()";
    Ok(rows(connection, sql, |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect())
}

pub(super) fn schema_version(connection: &Connection) -> Result<usize, StoreError> {
    Ok(connection.query_row("SELECT coalesce(max(version), 0) FROM migration", [], |row| row.get(0))?)
}
