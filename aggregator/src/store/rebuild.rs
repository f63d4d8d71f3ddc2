//! Makes a ledger anew from Parquet files, and checks a backup before it becomes one.

use std::collections::BTreeMap;
use std::path::Path;

use duckdb::{Connection, params};

use super::catalogue::{self, Column, quoted_name};
use super::migrate::{self, MIGRATIONS};
use super::staging::expect_rows;
use super::{DATABASE_FILE, LedgerFacts, Store, StoreError, database, quoted_path};

/// Beyond it, DuckDB writes out what it has loaded.
const MEMORY: u64 = 1 << 30;

/// A ledger that is being filled. It has the schema of its source, which [`Store::open`] then brings up to date.
pub struct Rebuild {
    database: Connection,
    loaded: BTreeMap<String, usize>,
}

fn open(folder: &Path) -> Result<Connection, StoreError> {
    database::open(folder.join(DATABASE_FILE), MEMORY)
}

/// Counts by reading every value, which also checks the checksum of each block.
fn scan(database: &Connection, table: &str) -> Result<usize, StoreError> {
    let sql = format!("SELECT count(*) FILTER (hash(own) >= 0), max(hash(own)) FROM {} AS own", quoted_name(table));
    Ok(database.query_row(&sql, [], |row| row.get(0))?)
}

impl Rebuild {
    /// `folder` is empty.
    pub fn start(
        folder: &Path,
        facts: &LedgerFacts,
        tables: &BTreeMap<String, Vec<Column>>,
    ) -> Result<Rebuild, StoreError> {
        let (found, known) = (facts.schema_version, MIGRATIONS.len());
        let migrations = MIGRATIONS.get(..found).ok_or(StoreError::Newer { found, known })?;
        let mut database = open(folder)?;
        migrate::run(&mut database, migrations)?;
        let own = catalogue::tables(&database)?;
        if let Some(odd) = own.keys().chain(tables.keys()).find(|&name| own.get(name) != tables.get(name)) {
            return Err(StoreError::Refused(format!("its table {odd:?} is not as schema version {found} has it")));
        }
        // A migration may have given a table its first rows.
        own.keys().try_for_each(|table| database.execute_batch(&format!("DELETE FROM {}", quoted_name(table))))?;
        for (name, start) in catalogue::sequences(&database)? {
            let missing = || StoreError::Refused(format!("it lacks the sequence {name:?}"));
            let next = *facts.sequences.get(&name).ok_or_else(missing)?;
            if next > start {
                database.query_row(&format!("SELECT setval('{name}', ?)"), params![next - 1], |_| Ok(()))?;
            }
        }
        Ok(Rebuild { database, loaded: own.into_keys().map(|table| (table, 0)).collect() })
    }

    pub fn load(&mut self, table: &str, file: &Path, rows: usize) -> Result<(), StoreError> {
        // A folder's name could be taken for a pattern, or for a column.
        let pattern = file.to_string_lossy().replace('[', "[[]").replace('*', "[*]").replace('?', "[?]");
        let (name, file) = (quoted_name(table), quoted_path(Path::new(&pattern))?);
        let sql = format!("INSERT INTO {name} BY NAME FROM read_parquet({file}, hive_partitioning = false)");
        expect_rows(table, rows, self.database.execute(&sql, [])?)?;
        *self.loaded.entry(table.to_owned()).or_default() += rows;
        Ok(())
    }

    pub fn finish(self) -> Result<(), StoreError> {
        self.database.execute_batch("CHECKPOINT")?;
        self.loaded.iter().try_for_each(|(table, &rows)| expect_rows(table, rows, scan(&self.database, table)?))
    }
}

/// Reads all of the copy of a backup that is in `folder`.
pub fn check_backup(folder: &Path) -> Result<(), StoreError> {
    let database = open(folder)?;
    let tables = catalogue::tables(&database)?;
    if !["migration", "booked"].iter().all(|&own| tables.contains_key(own)) {
        return Err(StoreError::Refused("it is a DuckDB database, but no ledger".to_owned()));
    }
    tables.keys().try_for_each(|table| scan(&database, table).map(drop))
}

impl Store {
    /// Whether no node and no administrator has put anything in it.
    pub fn is_empty(&self) -> Result<bool, StoreError> {
        let tables = ["spool", "booked", "set_aside", "import_run", "closed_month", "token", "audit"];
        let sql = format!("SELECT {}", tables.map(|own| format!("NOT EXISTS (FROM {own})")).join(" AND "));
        Ok(self.connection()?.query_row(&sql, [], |row| row.get(0))?)
    }

    /// Leaves nothing in the write-ahead log, so that the database file can be moved by itself.
    pub fn checkpoint(&self) -> Result<(), StoreError> {
        Ok(self.connection()?.execute_batch("CHECKPOINT")?)
    }
}
