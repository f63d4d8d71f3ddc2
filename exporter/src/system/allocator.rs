//! Makes glibc's allocator return the memory of a flush or a long list to the system.
//!
//! By default, each thread's arena keeps blocks as large as the largest that was ever freed. A service then stays as
//! large as the sum of its threads' peaks.

#![allow(unsafe_code)]

/// Sets the allocator's thresholds so that it keeps little free memory. Call it before any thread is started.
#[cfg(target_env = "gnu")]
pub fn configure() {
    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

    // An operator's own tuning wins.
    if std::env::var_os("GLIBC_TUNABLES").is_some_and(|tunables| tunables.to_string_lossy().contains("glibc.malloc.")) {
        return;
    }
    // A usual node's scrape is smaller than these sizes, so its pages need not be requested again each time.
    for (setting, value) in [(M_MMAP_THRESHOLD, 256 << 10), (M_TRIM_THRESHOLD, 512 << 10), (M_ARENA_MAX, 2)] {
        // SAFETY: it takes two integers, and no other thread is allocating.
        unsafe { mallopt(setting, value) };
    }
}

/// Returns free memory to the system, including the pages that lie between blocks in use.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and any thread may call it at any time.
    unsafe {
        nix::libc::malloc_trim(0)
    };
}

#[cfg(not(target_env = "gnu"))]
pub fn configure() {}
