//! The open database file. DuckDB refuses all further work after a checkpoint fails, as it does on a full disk, so the
//! file is then opened again.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;

use duckdb::Connection;
use gpuledger_model::config::Ledger;

use super::StoreError;

/// With less memory than this, a thread cannot hold its share of a join or a sort, even one that spills to disk.
const MIN_BYTES_PER_THREAD: u64 = 256 << 20;

/// A DuckDB instance, which hands out connections.
pub(super) struct Database {
    /// This is `None` for a database in memory.
    path: Option<PathBuf>,
    /// This is `None` while the file cannot be opened again.
    root: Option<Connection>,
    /// Two instances must never have the file open at once, so the leases are counted.
    leases: Arc<()>,
    memory_bytes: u64,
}

/// A connection that one caller has to itself. Its temporary tables end with it.
pub(super) struct Lease {
    connection: Connection,
    _counted: Arc<()>,
}

/// The product runs without a network, so DuckDB must never go looking for an extension.
pub(super) fn settings() -> duckdb::Result<duckdb::Config> {
    duckdb::Config::default().enable_autoload_extension(false)
}

pub(super) fn open_in_memory() -> Result<Connection, StoreError> {
    Ok(Connection::open_in_memory_with_flags(settings()?)?)
}

pub(super) fn open(path: PathBuf, memory_bytes: u64) -> Result<Connection, StoreError> {
    let opened = Connection::open_with_flags(&path, settings()?);
    let root = opened.map_err(|error| StoreError::Open { path, cause: error.to_string() })?;
    // With the default threshold, every commit of a large fleet causes a checkpoint, which rewrites all that it changed.
    root.execute_batch("SET GLOBAL checkpoint_threshold = '128MiB'")?;
    set_limits(&root, memory_bytes)?;
    Ok(root)
}

fn set_limits(root: &Connection, memory_bytes: u64) -> Result<(), StoreError> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let threads = (memory_bytes / MIN_BYTES_PER_THREAD).clamp(1, cores);
    Ok(root.execute_batch(&format!("SET GLOBAL memory_limit = '{memory_bytes}B'; SET GLOBAL threads = {threads}"))?)
}

impl Database {
    pub fn new(root: Connection, path: Option<PathBuf>) -> Database {
        Database { path, root: Some(root), leases: Arc::default(), memory_bytes: Ledger::default().memory }
    }

    pub fn limit_memory(&mut self, bytes: u64) -> Result<(), StoreError> {
        if bytes != self.memory_bytes {
            set_limits(&*self.lease()?, bytes)?;
            self.memory_bytes = bytes;
        }
        Ok(())
    }

    /// Returns a new connection. If the instance has failed and no lease is out, the file is opened again first.
    pub fn lease(&mut self) -> Result<Lease, StoreError> {
        if let Some(path) = &self.path
            && Arc::strong_count(&self.leases) == 1
        {
            if let Some(root) = &self.root
                && let Err(cause) = root.execute_batch("SELECT 1")
            {
                tracing::warn!("opening the ledger again: {cause}");
                self.root = None;
            }
            if self.root.is_none() {
                self.root = Some(open(path.clone(), self.memory_bytes)?);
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
    use crate::store::Store;

    #[test]
    fn the_database_keeps_to_the_configured_memory() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let limit = || {
            let sql = "SELECT current_setting('memory_limit')";
            store.connection().unwrap().query_row(sql, [], |row| row.get::<_, String>(0)).unwrap()
        };
        assert_eq!(limit(), "768.0 MiB");
        let config = gpuledger_model::config::Config::parse("ledger.memory = '3GiB'").unwrap();
        store.limit_memory(config.ledger.memory).unwrap();
        assert_eq!(limit(), "3.0 GiB");
    }
}
