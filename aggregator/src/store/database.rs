//! The open database. DuckDB gives up for good when a checkpoint fails, as on a full disk, so it is then opened again.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;

use duckdb::Connection;

use super::{StoreError, settings};

pub(super) struct Database {
    /// `None` for one in memory.
    path: Option<PathBuf>,
    /// `None` while it cannot be opened again.
    root: Option<Connection>,
    /// Two instances must never have the file at once, so the leases are counted.
    leases: Arc<()>,
}

/// A connection of its own, whose temporary tables end with it.
pub(super) struct Lease {
    connection: Connection,
    _counted: Arc<()>,
}

pub(super) fn open(path: PathBuf) -> Result<Connection, StoreError> {
    Connection::open_with_flags(&path, settings()?).map_err(|error| StoreError::Open { path, cause: error.to_string() })
}

impl Database {
    pub fn new(root: Connection, path: Option<PathBuf>) -> Database {
        Database { path, root: Some(root), leases: Arc::default() }
    }

    pub fn lease(&mut self) -> Result<Lease, StoreError> {
        if let Some(path) = self.path.clone().filter(|_| Arc::strong_count(&self.leases) == 1) {
            if let Some(Err(cause)) = self.root.as_ref().map(|root| root.execute_batch("SELECT 1")) {
                tracing::warn!("opening the ledger again: {cause}");
                self.root = None;
            }
            if self.root.is_none() {
                self.root = Some(open(path)?);
            }
        }
        let root = self.root.as_ref().ok_or_else(|| StoreError::Database("it is closed".into()))?;
        Ok(Lease { connection: root.try_clone()?, _counted: self.leases.clone() })
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
