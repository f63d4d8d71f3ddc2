//! Takes usage to the aggregator. The meter loop writes it to the [`spool`], and the [`push`] thread sends each batch
//! to the [`upstream`] until that has acknowledged it.

pub(crate) mod pause;
pub mod push;
pub mod spool;
pub mod upstream;

use std::sync::Mutex;

use gpuledger_service::threads::lock;

use self::spool::{Spool, SpoolStatus};
use crate::system::published::Published;

/// The spool, as the meter loop and the push thread share it.
pub struct SharedSpool {
    spool: Mutex<Spool>,
    /// The spool is locked during disk writes, so its status is kept apart, where a scrape need not wait for those.
    pub status: Published<SpoolStatus>,
}

impl SharedSpool {
    pub fn new(spool: Spool) -> SharedSpool {
        let status = Published::default();
        *status.lock() = spool.status();
        SharedSpool { spool: Mutex::new(spool), status }
    }

    /// Runs `work` on the spool, and then publishes the spool's status.
    pub fn with<T>(&self, work: impl FnOnce(&mut Spool) -> T) -> T {
        let mut spool = lock(&self.spool);
        let result = work(&mut spool);
        let status = spool.status();
        *self.status.lock() = status;
        result
    }
}
