//! The CUDA shim: a library named `libcuda.so.1` that stands before the real driver, counts a process's launches and
//! holds them back when the exporter says so. `docs/concepts/shim.md` describes it from the outside.
//!
//! It runs inside other people's jobs, so it has no standard library and no allocator, and nothing in it can panic.
//!
//! | Module | Job |
//! |---|---|
//! | [`hooks`] | The exported functions |
//! | `process` | What the hooks and the shim's own thread do, and the state that they share |
//! | `work` | The pure part: what is outstanding, bursts, and the pacing law |
//! | `driver` | The calls that the shim itself makes to the driver |
//! | `system` | The C library and the kernel |

#![cfg_attr(not(test), no_std)]

mod driver;
pub mod hooks;
mod process;
mod system;
mod units;
mod work;

/// The linker drops this, since nothing can panic. A test checks that the library does not import `abort`.
#[cfg(shared_library)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

/// The loader calls this after it has initialised the driver.
#[cfg(shared_library)]
#[unsafe(link_section = ".init_array")]
#[used]
static ON_LOAD: extern "C" fn() = hooks::load;

/// The loader calls this before it finalises the driver. Under `dlmopen` no other exit handler runs.
#[cfg(shared_library)]
#[unsafe(link_section = ".fini_array")]
#[used]
static ON_UNLOAD: extern "C" fn() = process::lifetime::on_exit;
