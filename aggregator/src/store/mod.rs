//! The ledger's tables in DuckDB: SQL and rows, and no decisions. No other module talks to the database.
//!
//! All work happens in a [`Transaction`], and each file here gives that type the queries of one subject. Some results
//! are too large for memory and stay in temporary tables. Each such table has a Rust type that borrows the transaction.
//! Only the step that makes the table returns that type, and the steps that read the table take it, so the compiler
//! checks their order. `month` and `imports` have the longest chains of such steps.

mod ageing;
pub(crate) mod amendments;
mod audit;
pub(crate) mod batches;
mod catalogue;
pub(crate) mod closed_months;
pub(crate) mod cohorts;
mod control;
mod cost_moves;
mod database;
mod export;
pub(crate) mod findings;
pub(crate) mod imports;
mod migrate;
pub(crate) mod month;
pub(crate) mod nodes;
pub(crate) mod outbox;
mod partition;
mod rebuild;
mod sandbox;
pub mod sent_statements;
pub(crate) mod set_aside;
mod sheets;
mod sql;
mod staging;
mod tokens;
mod verify;
pub(crate) mod views;
mod watermark;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use duckdb::Connection;
use gpuledger_model::config;

pub use self::audit::AuditEntry;
pub use self::catalogue::Column;
use self::database::{Database, Lease};
pub use self::export::{ExportedTable, LedgerFacts};
pub use self::month::GoodputRow;
pub use self::outbox::{Attempt, OutboxEntry};
pub use self::partition::Partition;
pub use self::rebuild::{Rebuild, check_backup};
pub use self::sandbox::Sandbox;
pub use self::sheets::{parquet, parquet_column};
pub use self::watermark::Watermark;

/// The name of the database file in a data folder.
pub const DATABASE_FILE: &str = "ledger.duckdb";

/// DuckDB's classes of error that are caused by the values in a statement, and so would happen again.
const VALUE_ERRORS: [&str; 4] = ["Conversion Error", "Out of Range Error", "Invalid Input Error", "Constraint Error"];

/// Why the ledger could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot open the ledger {}: {cause}", path.display())]
    Open { path: PathBuf, cause: String },
    #[error("the ledger has schema version {found}, and this program knows up to {known}; upgrade gpuledger")]
    Newer { found: usize, known: usize },
    #[error(
        "the ledger has schema version {found}, which only development builds wrote; this program opens version \
         {oldest} and later. Open it once with a gpuledger that has schema version {oldest}, or start a new ledger"
    )]
    Older { found: usize, oldest: usize },
    #[error("the ledger holds a value that this program cannot read: {0}")]
    Unreadable(String),
    /// A command cannot be carried out as it was given. The message tells the user why.
    #[error("{0}")]
    Refused(String),
    #[error("the database failed: {0}")]
    Database(String),
}

impl StoreError {
    /// Makes the error for a stored value that cannot be parsed.
    pub(crate) fn unreadable(cause: impl ToString) -> StoreError {
        StoreError::Unreadable(cause.to_string())
    }

    /// Returns the database's message if it rejected the values that it was given.
    pub(crate) fn rejected_values(&self) -> Option<&str> {
        match self {
            StoreError::Database(cause) if VALUE_ERRORS.iter().any(|class| cause.contains(class)) => Some(cause),
            _ => None,
        }
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        matches!(self, StoreError::Database(cause) if cause.contains("Out of Memory Error"))
    }
}

impl From<duckdb::Error> for StoreError {
    fn from(error: duckdb::Error) -> Self {
        StoreError::Database(error.to_string())
    }
}

/// The open database. Each transaction reads a snapshot, so a reader waits for nobody. The tables have no unique
/// indexes, so the caller must admit only one writer to a table at a time.
pub(crate) struct Store {
    database: Mutex<Box<Database>>,
}

/// An open transaction on a connection of its own. Its temporary tables end with it.
#[derive(Clone, Copy)]
pub(crate) struct Transaction<'t> {
    connection: &'t Connection,
}

impl Store {
    /// Opens the ledger in `data_dir`, creating it or bringing its schema up to date.
    pub fn open(data_dir: &Path) -> Result<Store, StoreError> {
        let path = data_dir.join(DATABASE_FILE);
        migrate::refuse_unsupported(&path)?;
        Store::new(database::open(path.clone(), config::Ledger::default().memory)?, Some(path))
    }

    /// Makes an empty ledger that is never written to disk.
    pub fn in_memory() -> Result<Store, StoreError> {
        Store::new(database::open_in_memory()?, None)
    }

    fn new(mut connection: Connection, path: Option<PathBuf>) -> Result<Store, StoreError> {
        migrate::run(&mut connection, migrate::MIGRATIONS)?;
        views::drop_from_restored(&connection)?;
        cohorts::make_if_missing(&mut connection)?;
        Ok(Store { database: Mutex::new(Database::new(connection, path).into()) })
    }

    /// Sets how much memory DuckDB may use before it spills to disk.
    pub fn limit_memory(&self, bytes: u64) -> Result<(), StoreError> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner).limit_memory(bytes)
    }

    /// Runs `work` in a transaction, and commits it if `work` succeeds.
    pub fn transaction<T>(&self, work: impl FnOnce(Transaction) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let mut connection = self.connection()?;
        let transaction = connection.transaction()?;
        let result = work(Transaction { connection: &transaction })?;
        match transaction.commit() {
            // Only the checkpoint after the commit has failed. A caller who saw an error would repeat the command.
            Err(error) if error.to_string().contains("COMMIT succeeded and is durable") => tracing::error!("{error}"),
            committed => committed?,
        }
        Ok(result)
    }

    /// Empties the write-ahead log, so that the database file can be moved by itself.
    pub fn checkpoint(&self) -> Result<(), StoreError> {
        Ok(self.connection()?.execute_batch("CHECKPOINT")?)
    }

    fn connection(&self) -> Result<Lease, StoreError> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner).lease()
    }
}

impl Transaction<'_> {
    /// Undoes all that the transaction has written, temporary tables included, and begins an empty one in its place.
    pub fn roll_back(self) -> Result<(), StoreError> {
        Ok(self.connection.execute_batch("ROLLBACK; BEGIN")?)
    }
}
