//! What every layer needs from the operating system: clocks, files that survive a crash, child processes, and a way to
//! publish a status. Nothing here knows about GPUs.

pub(crate) mod allocator;
pub(crate) mod child;
pub(crate) mod clock;
pub mod file;
pub mod health;
pub mod published;
pub(crate) mod socket;
pub(crate) mod state_file;
#[cfg(any(test, feature = "test-hooks"))]
pub mod watch;
