//! What compiled Rust expects from a C library and from `std`.
//!
//! The loops use volatile accesses, or the compiler would turn each into a call of the function that it is in.

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::{c_char, c_int};

use crate::system;

/// Gives each allocation pages of its own and frees none, since the process is about to be replaced.
struct Pages;

// SAFETY: each allocation is new memory, and nothing here is aligned to more than a page.
unsafe impl GlobalAlloc for Pages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        system::map_memory(layout.size())
    }

    unsafe fn dealloc(&self, _memory: *mut u8, _layout: Layout) {}
}

#[global_allocator]
static ALLOCATOR: Pages = Pages;

/// Only a lack of memory panics. The loader would end the process for that too, with this status.
#[panic_handler]
fn panic(_panic: &core::panic::PanicInfo) -> ! {
    system::exit(127)
}

/// The precompiled `alloc` names these two, although nothing unwinds here.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

#[unsafe(no_mangle)]
extern "C" fn _Unwind_Resume() -> ! {
    system::exit(127)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(target: *mut u8, source: *const u8, length: usize) -> *mut u8 {
    for step in 0..length {
        let index = if target.cast_const() < source { step } else { length - 1 - step };
        // SAFETY: both have that length.
        unsafe { target.add(index).write_volatile(source.add(index).read_volatile()) };
    }
    target
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(target: *mut u8, source: *const u8, length: usize) -> *mut u8 {
    for index in 0..length {
        // SAFETY: both have that length.
        unsafe { target.add(index).write_volatile(source.add(index).read_volatile()) };
    }
    target
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(target: *mut u8, byte: c_int, length: usize) -> *mut u8 {
    for index in 0..length {
        // SAFETY: the target has that length.
        unsafe { target.add(index).write_volatile(byte as u8) };
    }
    target
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, length: usize) -> c_int {
    // SAFETY: both have that length.
    let byte = |bytes: *const u8, index| c_int::from(unsafe { bytes.add(index).read_volatile() });
    (0..length).map(|index| byte(left, index) - byte(right, index)).find(|&difference| difference != 0).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, length: usize) -> c_int {
    // SAFETY: both have that length.
    (0..length).any(|index| unsafe { left.add(index).read_volatile() != right.add(index).read_volatile() }).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(string: *const c_char) -> usize {
    // SAFETY: nothing is read beyond the zero byte that ends the string.
    (0..).take_while(|&index| unsafe { string.add(index).read_volatile() } != 0).count()
}
