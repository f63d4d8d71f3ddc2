//! The C library and the kernel, on x86-64 and AArch64.
//!
//! Only functions that glibc 2.17 has are imported. System calls are made by number, because glibc's wrappers are
//! cancellation points, and some are newer than that.

pub mod descriptor;
pub mod loader;
pub mod lock;
pub mod page;
pub mod socket;
pub mod thread;

use core::ffi::{CStr, c_char, c_int, c_long};
use core::sync::atomic::AtomicU32;

use crate::units::SECOND;

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the CUDA shim is written for Linux on x86-64 and AArch64");

const AT_FDCWD: isize = -100;
const CLOCK_BOOTTIME: c_int = 7;
const FUTEX_WAIT_PRIVATE: usize = 128;
const FUTEX_WAKE_PRIVATE: usize = 129;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn getenv(name: *const c_char) -> *const c_char;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

/// A system call, by its numbers on x86-64 and on AArch64.
#[derive(Clone, Copy)]
struct Call(c_long, c_long);

impl Call {
    const CLOSE: Call = Call(3, 57);
    const CONNECT: Call = Call(42, 203);
    const FCNTL: Call = Call(72, 25);
    const FSTAT: Call = Call(5, 80);
    const FTRUNCATE: Call = Call(77, 46);
    const FUTEX: Call = Call(202, 98);
    const GETRLIMIT: Call = Call(97, 163);
    const MEMFD_CREATE: Call = Call(319, 279);
    const MMAP: Call = Call(9, 222);
    const MUNMAP: Call = Call(11, 215);
    const NEWFSTATAT: Call = Call(262, 79);
    const OPENAT: Call = Call(257, 56);
    const PRCTL: Call = Call(157, 167);
    const READLINKAT: Call = Call(267, 78);
    const RECVMSG: Call = Call(47, 212);
    const SENDMSG: Call = Call(46, 211);
    const SOCKET: Call = Call(41, 198);

    /// Makes the call, and returns its result or its `errno`.
    ///
    /// # Safety
    /// The arguments must be what the call's manual asks for.
    unsafe fn make<const COUNT: usize>(self, arguments: [usize; COUNT]) -> Result<usize, c_int> {
        let number = if cfg!(target_arch = "x86_64") { self.0 } else { self.1 };
        let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
        // SAFETY: The caller vouches for the arguments.
        let result = unsafe { syscall(number, at(0), at(1), at(2), at(3), at(4), at(5)) };
        if result == -1 { Err(Errno::save().value) } else { Ok(result as usize) }
    }
}

/// A saved value of this thread's `errno`.
pub struct Errno {
    place: *mut c_int,
    value: c_int,
}

impl Errno {
    pub fn save() -> Errno {
        let mut errno = Errno { place: __errno_location(), value: 0 };
        errno.save_again();
        errno
    }

    pub fn save_again(&mut self) {
        // SAFETY: The place is valid while the thread lives, and the pointer keeps this value from leaving it.
        self.value = unsafe { *self.place };
    }

    pub fn restore(&self) {
        // SAFETY: As above.
        unsafe { *self.place = self.value }
    }
}

/// Returns the time on the clock of the pages.
pub fn now_ns() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_BOOTTIME, &mut time);
    time[0] * SECOND + time[1]
}

/// Sleeps while the word has this value, until it is woken, a signal comes, or the time has passed.
pub fn sleep_on(word: &AtomicU32, value: u32, duration_ns: u64) {
    let timeout = [duration_ns / SECOND, duration_ns % SECOND];
    let arguments = [word.as_ptr() as usize, FUTEX_WAIT_PRIVATE, value as usize, timeout.as_ptr() as usize];
    // SAFETY: The word and the timeout outlive the call.
    let _ = unsafe { Call::FUTEX.make(arguments) };
}

/// Wakes one thread that sleeps on the word.
pub fn wake(word: &AtomicU32) {
    // SAFETY: The kernel only uses the word's address.
    let _ = unsafe { Call::FUTEX.make([word.as_ptr() as usize, FUTEX_WAKE_PRIVATE, 1]) };
}

/// Sleeps for this long, or until a signal comes. Callers therefore look at the clock again.
pub fn sleep(duration_ns: u64) {
    sleep_on(&AtomicU32::new(0), 0, duration_ns);
}

/// Copies the text into a zeroed buffer, so that it ends in a zero byte. It fails if the text is too long.
pub fn c_string<const SIZE: usize>(text: &[u8]) -> Option<[u8; SIZE]> {
    let mut buffer = [0; SIZE];
    for (place, byte) in buffer.iter_mut().zip(text) {
        *place = *byte;
    }
    (text.len() < SIZE).then_some(buffer)
}

/// Returns a copy of an environment variable, unless it is unset, empty or too long.
pub fn variable<const SIZE: usize>(name: &str) -> Option<[u8; SIZE]> {
    let name = c_string::<64>(name.as_bytes())?;
    // SAFETY: The name ends in a zero byte, and so does any value. The value is copied at once.
    let value = unsafe { bytes_at(getenv(name.as_ptr().cast())) };
    if value.is_empty() { None } else { c_string(value) }
}

/// Returns the bytes of a C string, or none for a null pointer.
///
/// # Safety
/// The pointer must be null, or point at a C string that outlives the result.
pub unsafe fn bytes_at<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: The caller vouches for the string.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

pub fn contains<const LENGTH: usize>(text: &[u8], part: &[u8; LENGTH]) -> bool {
    text.array_windows().any(|window| window == part)
}
