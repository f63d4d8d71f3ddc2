//! What the hooks and the shim's own thread do, and the state that they share.

pub mod capture;
mod device;
pub mod launch;
pub mod lifetime;
mod link;
mod sampler;
pub mod wait;

use core::ffi::CStr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use gpuledger_shim_pages::messages::SOCKET_VARIABLE;

use crate::driver::{Handle, Status};
use crate::system::thread::{self, Inside};
use crate::system::{page, variable};

/// Makes the program's call to the driver.
pub type Forward<'a> = &'a mut dyn FnMut() -> Status;

const PATH_MAX: usize = 4096;
const STREAM_LEGACY: Handle = 1;
const STREAM_PER_THREAD: Handle = 2;

static SOCKET_PATH: AtomicPtr<[u8; PATH_MAX]> = AtomicPtr::new(core::ptr::null_mut());

/// A stream, as the calling thread names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream {
    /// This is 0 for a default stream.
    pub handle: Handle,
    /// The thread whose own default stream this is, or 0 for any other stream.
    pub thread: usize,
}

impl Stream {
    /// In a function's per-thread twin, the handle 0 means the thread's own stream.
    pub fn new(handle: Handle, is_per_thread: bool) -> Stream {
        match (handle, is_per_thread) {
            (STREAM_PER_THREAD, _) | (0, true) => Stream { handle: 0, thread: thread::current() },
            (STREAM_LEGACY, _) => Stream { handle: 0, thread: 0 },
            _ => Stream { handle, thread: 0 },
        }
    }
}

/// Turns the shim on, if the environment names a socket. Otherwise the hooks only forward.
pub fn load() {
    if let Some(path) = variable::<PATH_MAX>(SOCKET_VARIABLE).and_then(page::leak) {
        SOCKET_PATH.store(core::ptr::from_ref(path).cast_mut(), Release);
        Inside::allow();
    }
}

fn socket_path() -> Option<&'static CStr> {
    // SAFETY: The pointer is null, or to memory that is never changed or freed.
    CStr::from_bytes_until_nul(unsafe { SOCKET_PATH.load(Acquire).as_ref() }?).ok()
}
