//! Has glibc's allocator give back the memory of a flush or a long list.
//!
//! By default it takes the largest block that was ever freed as the size of block to keep, in each thread's arena. A
//! service then stays as large as the sum of its threads' worst moments.

#![allow(unsafe_code)]

/// Call it before any thread is started.
#[cfg(target_env = "gnu")]
pub fn keep_little() {
    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

    // An operator's own tuning stands.
    if std::env::var_os("GLIBC_TUNABLES").is_some_and(|own| own.to_string_lossy().contains("glibc.malloc.")) {
        return;
    }
    // A usual node's scrape is below these sizes, so its pages are not asked for again each time.
    for (setting, value) in [(M_MMAP_THRESHOLD, 256 << 10), (M_TRIM_THRESHOLD, 512 << 10), (M_ARENA_MAX, 2)] {
        // SAFETY: it takes two integers, and no other thread is allocating.
        unsafe { mallopt(setting, value) };
    }
}

/// Also gives back the free pages that lie between blocks in use.
#[cfg(target_env = "gnu")]
pub fn give_back() {
    // SAFETY: it takes an integer, and any thread may call it at any time.
    unsafe { nix::libc::malloc_trim(0) };
}

#[cfg(not(target_env = "gnu"))]
pub fn keep_little() {}

#[cfg(not(target_env = "gnu"))]
pub fn give_back() {}
