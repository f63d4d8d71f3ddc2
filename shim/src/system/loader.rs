//! The dynamic loader: the driver's real functions, and which libraries are loaded.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::NonNull;

use super::{bytes_at, c_string, contains};

const RTLD_LAZY_NOLOAD: c_int = 5;
/// The oldest version of `dlsym`, which every glibc has.
const DLSYM_VERSION: &core::ffi::CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;

/// The start of `struct dl_phdr_info`.
#[repr(C)]
struct LoadedLibrary {
    address: usize,
    path: *const c_char,
}

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> Option<NonNull<c_void>>;
    fn dlvsym(library: *mut c_void, name: *const c_char, version: *const c_char) -> Option<Dlsym>;
    safe fn dlerror() -> *const c_char;
    safe fn dl_iterate_phdr(visit: extern "C" fn(&LoadedLibrary, usize, usize) -> c_int, data: usize) -> c_int;
}

/// A library that is already loaded.
pub struct Library {
    handle: NonNull<c_void>,
    /// The C library's own `dlsym`. Another interposer's would answer with its wrappers.
    dlsym: Dlsym,
}

impl Library {
    pub fn find(name: &str) -> Option<Library> {
        let name = c_string::<64>(name.as_bytes())?;
        // SAFETY: All names are C strings, nothing new is loaded, and `dlsym` has this type.
        unsafe {
            let loader = dlopen(c"libdl.so.2".as_ptr(), RTLD_LAZY_NOLOAD)?;
            let dlsym = dlvsym(loader.as_ptr(), c"dlsym".as_ptr(), DLSYM_VERSION.as_ptr())?;
            Some(Library { handle: dlopen(name.as_ptr().cast(), RTLD_LAZY_NOLOAD)?, dlsym })
        }
    }

    /// Returns the address of a function, or 0.
    pub fn address(&self, name: &str) -> usize {
        let Some(name) = c_string::<64>(name.as_bytes()) else { return 0 };
        // SAFETY: The handle is open, and the name is a C string.
        let address = unsafe { (self.dlsym)(self.handle.as_ptr(), name.as_ptr().cast()) };
        if address == 0 {
            // The program would take the message for one of its own.
            dlerror();
        }
        address
    }
}

pub fn is_nccl_loaded() -> bool {
    extern "C" fn is_nccl(library: &LoadedLibrary, _size: usize, _data: usize) -> c_int {
        // SAFETY: The loader keeps the path while it visits the library.
        contains(unsafe { bytes_at(library.path) }, b"libnccl").into()
    }
    dl_iterate_phdr(is_nccl, 0) != 0
}
