//! What the exporter's threads share.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A panic in one thread must not stop the others from metering and serving.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A flag that is raised once, and that threads can sleep on.
#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *lock(&self.raised) = true;
        self.changed.notify_all();
    }

    /// Sleeps for `timeout` or until the flag is raised, and returns whether it is.
    pub fn wait(&self, timeout: Duration) -> bool {
        let woken = self.changed.wait_timeout_while(lock(&self.raised), timeout, |raised| !*raised);
        *woken.unwrap_or_else(PoisonError::into_inner).0
    }
}
