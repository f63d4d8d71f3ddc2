//! The functions that the shim exports. The loader finds all others in the real driver.
//!
//! Each hook calls the driver's function of the same name exactly once, with the same arguments, and returns its status
//! and its `errno`. `table.rs` lists them.

pub mod table;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use gpuledger_shim_pages::messages::DRIVER_ALIAS;

use self::table::HOOKS;
use crate::driver::{self, SUCCESS, Status};
use crate::process;
use crate::system::Errno;
use crate::system::loader::Library;
use crate::system::thread::Inside;

static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// One exported function.
struct Hook {
    name: &'static str,
    wrapper: *const (),
    /// The address of the driver's function, or 0 if it lacks one.
    next: &'static AtomicUsize,
}

// SAFETY: The pointer is the address of a function.
unsafe impl Sync for Hook {}

/// Finds the driver's functions, and reads the environment. Doing so twice does no harm.
pub extern "C" fn load() {
    if IS_LOADED.load(Acquire) {
        return;
    }
    let errno = Errno::save();
    if let Some(library) = Library::find(DRIVER_ALIAS) {
        for hook in HOOKS {
            let address = library.address(hook.name);
            // The alias may lead back here, if it names this library or an interposer that depends on it.
            let is_ours = HOOKS.iter().any(|other| other.wrapper as usize == address);
            hook.next.store(if is_ours { 0 } else { address }, Relaxed);
        }
        driver::load(&library);
        process::load();
    }
    IS_LOADED.store(true, Release);
    errno.restore();
}

/// Returns the address of the driver's function. A constructor may call a hook before ours has run.
fn next_address(next: &AtomicUsize) -> usize {
    if !IS_LOADED.load(Acquire) {
        load();
    }
    next.load(Relaxed)
}

/// Replaces the driver's answer to a look-up, if that is the address of a function that the shim hooks.
///
/// # Safety
/// After a success, `answer` must be null or point at what the driver wrote.
unsafe fn swap(status: Status, answer: *mut usize) -> Status {
    if status == SUCCESS
        // SAFETY: The caller vouches for the pointer.
        && let Some(answer) = unsafe { answer.as_mut() }
        && *answer != 0
        && let Some(hook) = HOOKS.iter().find(|hook| hook.next.load(Relaxed) == *answer)
    {
        *answer = hook.wrapper as usize;
    }
    status
}

/// Runs `around`, which makes the driver's call. If the shim is off, or the driver is calling itself, it only forwards.
#[inline(always)]
fn observe(forward: impl Fn() -> Status, around: impl FnOnce(process::Forward) -> Status) -> Status {
    let mut errno = Errno::save();
    let inside = Inside::enter();
    let mut call = || {
        errno.restore();
        let status = forward();
        errno.save_again();
        status
    };
    let status = if inside.is_some() { around(&mut call) } else { call() };
    drop(inside);
    errno.restore();
    status
}
