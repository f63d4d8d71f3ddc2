//! The calls that the shim itself makes to the driver. The driver may lack any of them.

pub mod permit;

use core::ffi::{c_char, c_int, c_uint};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::system::bytes_at;
use crate::system::loader::Library;

/// `CUresult`.
pub type Status = c_int;
/// A context, stream, event, function or graph. The shim never looks behind one.
pub type Handle = usize;

pub const SUCCESS: Status = 0;
pub const NOT_FOUND: Status = 500;

/// Declares each function by its exports, of which the first that the driver has is used.
macro_rules! functions {
    ($($function:ident = $exports:expr, fn($($argument:ident: $type:ty),*);)*) => {
        struct Addresses {
            $($function: AtomicUsize,)*
        }

        static ADDRESSES: Addresses = Addresses { $($function: AtomicUsize::new(0),)* };

        /// Looks the functions up.
        pub fn load(driver: &Library) {
            $(
                let address = $exports.iter().map(|name| driver.address(name)).find(|address| *address != 0);
                ADDRESSES.$function.store(address.unwrap_or(0), Relaxed);
            )*
        }

        $(fn $function($($argument: $type),*) -> Status {
            type Function = unsafe extern "C" fn($($type),*) -> Status;
            // SAFETY: The address is 0, or that of a function with this signature in NVIDIA's `cuda.h`.
            let function = unsafe { core::mem::transmute::<usize, Option<Function>>(ADDRESSES.$function.load(Relaxed)) };
            // SAFETY: Results go to references, and handles are the program's or the driver's own.
            function.map_or(NOT_FOUND, |function| unsafe { function($($argument),*) })
        })*
    };
}

functions! {
    get_context = ["cuCtxGetCurrent"], fn(context: &mut Handle);
    get_device = ["cuCtxGetDevice"], fn(ordinal: &mut c_int);
    // Only the second version names a MIG instance rather than its GPU.
    get_uuid = ["cuDeviceGetUuid_v2", "cuDeviceGetUuid"], fn(uuid: &mut [u8; 16], ordinal: c_int);
    is_capturing = ["cuStreamIsCapturing"], fn(stream: Handle, status: &mut c_uint);
}

pub fn current_device() -> Option<c_int> {
    let mut ordinal = 0;
    (get_device(&mut ordinal) == SUCCESS).then_some(ordinal)
}

pub fn device_uuid(ordinal: c_int) -> Option<[u8; 16]> {
    let mut uuid = [0; 16];
    (get_uuid(&mut uuid, ordinal) == SUCCESS).then_some(uuid)
}

pub fn is_captured(stream: Handle) -> bool {
    let mut status = 0;
    is_capturing(stream, &mut status) == SUCCESS && status != 0
}
