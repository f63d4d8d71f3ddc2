//! Helpers for starting threads, sharing state between them, and waiting for them.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Locks a mutex even if it is poisoned, since a panic in one thread must not stop the others from metering and
/// serving.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread with a name.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(work)
}

/// Waits for up to `limit` until `done` is true, and returns whether it is. A thread that is stuck in the driver or the
/// network cannot be stopped, so no thread is waited for without a limit.
pub fn wait_until(limit: Duration, done: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !done() && began.elapsed() < limit {
        thread::sleep(Duration::from_millis(2));
    }
    done()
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
        let (raised, _) = woken.unwrap_or_else(PoisonError::into_inner);
        *raised
    }
}
