//! How a part of the exporter shows its status to the others.

use std::sync::{Arc, Mutex, MutexGuard};

use gpuledger_service::threads::lock;

/// A status that one producer keeps up to date, and that `/metrics` reads. Clones share the one value.
///
/// Nobody does I/O while holding it, so a scrape never waits for a disk or a network.
#[derive(Debug, Default)]
pub struct Published<T>(Arc<Mutex<T>>);

impl<T> Published<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.0)
    }
}

impl<T> Clone for Published<T> {
    fn clone(&self) -> Self {
        Published(self.0.clone())
    }
}
