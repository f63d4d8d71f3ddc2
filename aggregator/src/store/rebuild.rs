//! Makes a new ledger from Parquet files, and checks a backup before it becomes the ledger.

use std::collections::BTreeMap;
use std::path::Path;

use duckdb::{Connection, params};

use super::catalogue::{self, Column};
use super::sql::{quoted_name, quoted_path};
use super::staging::expect_rows;
use super::{DATABASE_FILE, LedgerFacts, Store, StoreError, database, migrate};

/// When it holds more than this, DuckDB writes out what it has loaded.
const MAX_MEMORY_BYTES: u64 = 1 << 30;

/// A ledger that is being filled. It has the schema of its source, and is brought up to date when it is next opened.
pub struct Rebuild {
    database: Connection,
    /// How many rows each table has been given.
    loaded: BTreeMap<String, usize>,
}

fn open(folder: &Path) -> Result<Connection, StoreError> {
    database::open(folder.join(DATABASE_FILE), MAX_MEMORY_BYTES)
}

/// Counts a table's rows by reading every value, which also checks the checksum of each block.
fn scan(database: &Connection, table: &str) -> Result<usize, StoreError> {
    let sql = format!(
        "SELECT count(*) FILTER (hash(whole_row) >= 0), max(hash(whole_row)) FROM {} AS whole_row",
        quoted_name(table)
    );
    Ok(database.query_row(&sql, [], |row| row.get(0))?)
}

impl Rebuild {
    /// Makes an empty ledger in `folder`, which must be empty, and checks that it has exactly the source's `tables`.
    pub fn start(
        folder: &Path,
        facts: &LedgerFacts,
        tables: &BTreeMap<String, Vec<Column>>,
    ) -> Result<Rebuild, StoreError> {
        let version = facts.schema_version;
        let migrations = migrate::up_to(version)?;
        let mut database = open(folder)?;
        migrate::run(&mut database, migrations)?;

        let expected = catalogue::tables(&database)?;
        if let Some(differing) =
            expected.keys().chain(tables.keys()).find(|&name| expected.get(name) != tables.get(name))
        {
            return Err(StoreError::Refused(format!(
                "its table {differing:?} is not as schema version {version} has it"
            )));
        }

        // A migration may have given a table its first rows.
        for table in expected.keys() {
            database.execute_batch(&format!("DELETE FROM {}", quoted_name(table)))?;
        }
        for (name, start) in catalogue::sequences(&database)? {
            let missing = || StoreError::Refused(format!("it lacks the sequence {name:?}"));
            let next = *facts.sequences.get(&name).ok_or_else(missing)?;
            if next > start {
                database.query_row(&format!("SELECT setval('{name}', ?)"), params![next - 1], |_| Ok(()))?;
            }
        }
        Ok(Rebuild { database, loaded: expected.into_keys().map(|table| (table, 0)).collect() })
    }

    /// Adds the rows of a Parquet file to `table`, and fails unless there are `rows` of them.
    pub fn load(&mut self, table: &str, file: &Path, rows: usize) -> Result<(), StoreError> {
        // DuckDB could take a folder's name for a glob pattern, or for a Hive column.
        let pattern = file.to_string_lossy().replace('[', "[[]").replace('*', "[*]").replace('?', "[?]");
        let source = quoted_path(Path::new(&pattern))?;
        let name = quoted_name(table);
        let sql = format!("INSERT INTO {name} BY NAME FROM read_parquet({source}, hive_partitioning = false)");
        expect_rows(table, rows, self.database.execute(&sql, [])?)?;
        *self.loaded.entry(table.to_owned()).or_default() += rows;
        Ok(())
    }

    /// Writes everything to disk, and reads it back to check it.
    pub fn finish(self) -> Result<(), StoreError> {
        self.database.execute_batch("CHECKPOINT")?;
        for (table, &rows) in &self.loaded {
            expect_rows(table, rows, scan(&self.database, table)?)?;
        }
        Ok(())
    }
}

/// Checks the copy of a backup that is in `folder` by reading all of it.
pub fn check_backup(folder: &Path) -> Result<(), StoreError> {
    let database = open(folder)?;
    let tables = catalogue::tables(&database)?;
    if !["migration", "booked"].iter().all(|&table| tables.contains_key(table)) {
        return Err(StoreError::Refused("it is a DuckDB database, but no ledger".to_owned()));
    }
    for table in tables.keys() {
        scan(&database, table)?;
    }
    Ok(())
}

impl Store {
    /// Returns whether no node and no administrator has put anything in the ledger.
    pub fn is_empty(&self) -> Result<bool, StoreError> {
        let tables = ["spool", "booked", "set_aside", "import_run", "closed_month", "token", "audit"];
        let sql = format!("SELECT {}", tables.map(|table| format!("NOT EXISTS (FROM {table})")).join(" AND "));
        Ok(self.connection()?.query_row(&sql, [], |row| row.get(0))?)
    }
}
