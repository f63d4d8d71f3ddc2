//! The open database. DuckDB gives up for good when a checkpoint fails, as on a full disk, so it is then opened again.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;

use duckdb::Connection;
use gpuledger_model::config::Ledger;

use super::{StoreError, settings};

/// With less, a thread cannot hold its share of a join or a sort, even one that spills.
const BYTES_PER_THREAD: u64 = 256 << 20;

pub(super) struct Database {
    /// `None` for one in memory.
    path: Option<PathBuf>,
    /// `None` while it cannot be opened again.
    root: Option<Connection>,
    /// Two instances must never have the file at once, so the leases are counted.
    leases: Arc<()>,
    memory: u64,
}

/// A connection of its own, whose temporary tables end with it.
pub(super) struct Lease {
    connection: Connection,
    _counted: Arc<()>,
}

pub(super) fn open(path: PathBuf, memory: u64) -> Result<Connection, StoreError> {
    let opened = Connection::open_with_flags(&path, settings()?);
    let root = opened.map_err(|error| StoreError::Open { path, cause: error.to_string() })?;
    // By default a large fleet's every commit is followed by a checkpoint, which rewrites all that it changed.
    root.execute_batch("SET GLOBAL checkpoint_threshold = '128MiB'")?;
    limit(&root, memory).map(|()| root)
}

fn limit(root: &Connection, memory: u64) -> Result<(), StoreError> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let threads = (memory / BYTES_PER_THREAD).clamp(1, cores);
    Ok(root.execute_batch(&format!("SET GLOBAL memory_limit = '{memory}B'; SET GLOBAL threads = {threads}"))?)
}

impl Database {
    pub fn new(root: Connection, path: Option<PathBuf>) -> Database {
        Database { path, root: Some(root), leases: Arc::default(), memory: Ledger::default().memory }
    }

    pub fn limit_memory(&mut self, bytes: u64) -> Result<(), StoreError> {
        if bytes != self.memory {
            limit(&*self.lease()?, bytes)?;
            self.memory = bytes;
        }
        Ok(())
    }

    pub fn lease(&mut self) -> Result<Lease, StoreError> {
        if let Some(path) = self.path.clone().filter(|_| Arc::strong_count(&self.leases) == 1) {
            if let Some(Err(cause)) = self.root.as_ref().map(|root| root.execute_batch("SELECT 1")) {
                tracing::warn!("opening the ledger again: {cause}");
                self.root = None;
            }
            if self.root.is_none() {
                self.root = Some(open(path, self.memory)?);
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

#[cfg(test)]
mod tests {
    use gpuledger_model::config::Config;

    use crate::store::Store;

    #[test]
    fn the_database_keeps_to_the_configured_memory() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let limit = || {
            let sql = "SELECT current_setting('memory_limit')";
            store.transaction(|connection| Ok(connection.query_row(sql, [], |row| row.get::<_, String>(0))?)).unwrap()
        };
        assert_eq!(limit(), "768.0 MiB");
        store.limit_memory(&Config::parse("ledger.memory = '3GiB'").unwrap()).unwrap();
        assert_eq!(limit(), "3.0 GiB");
    }
}
