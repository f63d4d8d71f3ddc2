//! The bounds that collectors hold readings to, and that the rest of this crate relies on.

/// Each device takes a thread, and no node has more than this.
pub const MAX_DEVICES: u32 = 256;
/// No device has this much memory. The driver's blank values read as far more.
pub const MAX_MEMORY_BYTES: u64 = 1 << 41;
/// The driver's blank 64-bit values begin just below 2^63.
pub const MAX_ENERGY_MJ: u64 = 1 << 62;
/// No MIG device has more compute or memory slices than this.
pub const MAX_SLICES: u32 = 64;
/// No report of a shim has more launches than this. A busy process makes as many in about two years.
pub const MAX_REPORTED_LAUNCHES: u64 = 1 << 40;
/// No kernel, burst or wait that a shim reports has lasted for more than a day.
pub const MAX_KERNEL_NS: u64 = 86_400_000_000_000;
/// No report of a shim has more holds than this.
pub const MAX_HOLDS: usize = 4_096;
