//! What the hooks and the shim's own thread do, and the state that they share.
//!
//! Each device has one lock, which is never held across a call to the driver. A call of the shim's own needs a
//! [`Permit`](crate::driver::permit::Permit), which is taken before the handles are read from that state.

mod ask;
mod budget;
pub mod capture;
mod device;
pub mod kernels;
pub mod launch;
pub mod lifetime;
mod link;
mod pages;
mod sampler;
mod timer;
pub mod wait;

use core::ffi::CStr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use gpuledger_shim_pages::messages::SOCKET_VARIABLE;

use crate::driver::Status;
use crate::system::thread::Inside;
use crate::system::{page, variable};

/// Makes the program's call to the driver.
pub type Forward<'a> = &'a mut dyn FnMut() -> Status;

const PATH_MAX: usize = 4096;

static SOCKET_PATH: AtomicPtr<[u8; PATH_MAX]> = AtomicPtr::new(core::ptr::null_mut());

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
