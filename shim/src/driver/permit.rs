//! Keeps the shim's own queries and events away from the driver while they could do harm: during a capture, while a
//! stream or a context is destroyed, across a fork, and after the exit has begun.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use crate::system::{now_ns, sleep};
use crate::units::{MICROSECOND, SECOND};

/// The program is not kept waiting for longer than this by a call of ours that hangs in the driver.
const MAX_PAUSE_WAIT_NS: u64 = 2 * SECOND;

static PERMITS: AtomicU32 = AtomicU32::new(0);
static PAUSES: AtomicU32 = AtomicU32::new(0);

/// While this lives, no capture begins and no handle is destroyed. Nobody sleeps while holding one.
pub struct Permit(());

impl Permit {
    /// Returns a permit, unless the shim's calls are paused.
    pub fn take() -> Option<Permit> {
        PERMITS.fetch_add(1, SeqCst);
        let permit = Permit(());
        (PAUSES.load(SeqCst) == 0).then_some(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        PERMITS.fetch_sub(1, SeqCst);
    }
}

/// Refuses new permits until [`resume`] is called, and waits for those that are out.
pub fn pause() {
    PAUSES.fetch_add(1, SeqCst);
    let deadline_ns = now_ns() + MAX_PAUSE_WAIT_NS;
    while PERMITS.load(SeqCst) != 0 && now_ns() < deadline_ns {
        sleep(20 * MICROSECOND);
    }
}

pub fn resume() {
    // A fork may have reset the count since the pause.
    let _ = PAUSES.try_update(SeqCst, SeqCst, |pauses| pauses.checked_sub(1));
}

pub fn is_paused() -> bool {
    PAUSES.load(SeqCst) != 0
}

/// Returns whether the caller's pause is the only one, and no permit is out. The caller may then call the driver.
pub fn is_only_pause() -> bool {
    PAUSES.load(SeqCst) == 1 && PERMITS.load(SeqCst) == 0
}

/// Forgets the permits and pauses of the parent's threads, in the child of a fork.
pub fn reset() {
    PERMITS.store(0, SeqCst);
    PAUSES.store(0, SeqCst);
}
