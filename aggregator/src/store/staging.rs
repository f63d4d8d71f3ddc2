//! Hands values to SQL as temporary tables, so that no value from outside is ever written into SQL text.

use arrow_array::RecordBatch;
use duckdb::{Appender, AppenderParams, Connection};

use super::StoreError;
use super::sql::{quoted_name, rows};

/// DuckDB 2.0.0 loses rows without an error if an appender flushes a whole row group (122,880) into a
/// table that its transaction made with `AS SELECT ... LIMIT 0`: `count(*)` still has them, but no scan
/// finds them. So every append goes through this file, which flushes sooner and counts by scanning.
const ROWS_PER_FLUSH: usize = 65_536;

/// Makes a temporary table with `rows` in it. `definition` is `name (column TYPE, ...)` or `name AS query`.
pub(super) fn stage<P: AppenderParams>(
    connection: &Connection,
    definition: &str,
    rows: impl IntoIterator<Item = P>,
) -> Result<(), StoreError> {
    create_and_fill(connection, definition, |appender| fill(appender, rows))
}

/// Makes a temporary table that holds the result of a query.
pub(super) fn temporary_table(connection: &Connection, name: &str, query: &str) -> Result<(), StoreError> {
    Ok(connection.execute_batch(&format!("CREATE OR REPLACE TEMP TABLE {name} AS {query}"))?)
}

/// Returns the columns of a query's result, as they are written in `CREATE TABLE`.
///
/// A table that `INSERT` will fill is made from these. One that is made with `AS` from a query that has no rows can lose
/// a large insert in DuckDB 2.0.0, as it does an appender's flush: see [`ROWS_PER_FLUSH`].
pub(super) fn column_definitions(connection: &Connection, query: &str) -> Result<String, StoreError> {
    let columns = rows(connection, &format!("DESCRIBE {query}"), |row| {
        Ok(format!("{} {}", quoted_name(&row.get::<_, String>(0)?), row.get::<_, String>(1)?))
    })?;
    Ok(columns.join(", "))
}

/// Drops a large temporary table. DuckDB keeps a dropped table's rows until the commit, but not a dropped column's.
pub(super) fn discard(connection: &Connection, name: &str) -> Result<(), StoreError> {
    let columns = rows(connection, &format!("DESCRIBE {name}"), |row| Ok(quoted_name(&row.get::<_, String>(0)?)))?;
    let drops: String = columns.iter().map(|column| format!("ALTER TABLE {name} DROP COLUMN {column};")).collect();
    Ok(connection
        .execute_batch(&format!("ALTER TABLE {name} ADD COLUMN discarded BOOLEAN; {drops} DROP TABLE {name}"))?)
}

/// Makes a temporary table, as [`stage`] does, from Arrow record batches.
pub(super) fn stage_arrow(connection: &Connection, definition: &str, tables: &[RecordBatch]) -> Result<(), StoreError> {
    create_and_fill(connection, definition, |appender| {
        for table in tables {
            for first in (0..table.num_rows()).step_by(ROWS_PER_FLUSH) {
                appender.append_record_batch(table.slice(first, ROWS_PER_FLUSH.min(table.num_rows() - first)))?;
                appender.flush()?;
            }
        }
        Ok(tables.iter().map(RecordBatch::num_rows).sum())
    })
}

/// Adds `rows` to one of the ledger's tables.
pub(super) fn append<P: AppenderParams>(
    connection: &Connection,
    table: &str,
    rows: impl IntoIterator<Item = P>,
) -> Result<(), StoreError> {
    fill(&mut connection.appender(table)?, rows)?;
    Ok(())
}

/// Fails the transaction, so that nothing is acknowledged, unless all rows have arrived.
pub(super) fn expect_rows(table: &str, expected: usize, found: usize) -> Result<(), StoreError> {
    if found == expected {
        Ok(())
    } else {
        Err(StoreError::Database(format!("{table} took {found} of {expected} rows")))
    }
}

fn create_and_fill(
    connection: &Connection,
    definition: &str,
    fill: impl FnOnce(&mut Appender) -> duckdb::Result<usize>,
) -> Result<(), StoreError> {
    connection.execute_batch(&format!("CREATE OR REPLACE TEMP TABLE {definition}"))?;
    let name = definition.split_whitespace().next().unwrap_or_default();
    let expected = fill(&mut connection.appender_to_catalog_and_db(name, "temp", "main")?)?;
    let scan = format!("SELECT count(*) FILTER (random() < 2) FROM {name}");
    expect_rows(name, expected, connection.query_row(&scan, [], |row| row.get(0))?)
}

/// Appends `rows` and counts them. It ends with a flush, because an appender that is only dropped hides its errors.
fn fill<P: AppenderParams>(appender: &mut Appender, rows: impl IntoIterator<Item = P>) -> duckdb::Result<usize> {
    let mut count = 0_usize;
    for row in rows {
        appender.append_row(row)?;
        count += 1;
        if count.is_multiple_of(ROWS_PER_FLUSH) {
            appender.flush()?;
        }
    }
    appender.flush()?;
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    #[test]
    fn a_discarded_table_gives_its_memory_back_before_the_commit() {
        let growth = Store::in_memory().unwrap().transaction(|transaction| {
            let connection = transaction.connection;
            let bytes = || {
                connection
                    .query_row("SELECT sum(memory_usage_bytes) FROM duckdb_memory()", [], |row| row.get::<_, i128>(0))
            };
            let before = bytes()?;
            temporary_table(connection, "wide", "SELECT range, md5(range::VARCHAR) FROM range(200000)")?;
            let with = bytes()?;
            discard(connection, "wide")?;
            Ok([with - before, bytes()? - before])
        });
        let [with, without] = growth.unwrap();
        assert!(without < with / 5, "{without} of {with}");
    }

    #[test]
    fn more_rows_than_a_row_group_all_arrive() {
        let folder = tempfile::tempdir().unwrap();
        let sum = Store::open(folder.path()).unwrap().transaction(|transaction| {
            let connection = transaction.connection;
            stage(connection, "numbers AS SELECT start_ms AS n FROM usage LIMIT 0", (1..=150_000).map(|n| [n]))?;
            Ok(connection.query_row("SELECT sum(n) FROM numbers", [], |row| row.get::<_, i128>(0))?)
        });
        assert_eq!(sum.unwrap(), 75_000 * 150_001);
    }
}
