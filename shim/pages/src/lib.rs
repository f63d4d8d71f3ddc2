//! All that the CUDA shim and the exporter have in common: three pages of shared memory, and the messages that hand
//! them over.
//!
//! A process has one connection to the exporter for each device that it launches on, and three pages with it:
//!
//! | Page | Written by | Read by |
//! |---|---|---|
//! | [`counters`] | The shim | The exporter, which trusts none of it |
//! | [`presence`] | The shim | The shims of neighbours that give way to this process |
//! | [`control`] | The exporter | The shim |
//!
//! Each page is a memfd that is sealed against a change of size, and holds 64-bit words in the machine's byte order.
//! No page has a lock, so a process that is killed at any moment blocks nobody. All times are nanoseconds of
//! `CLOCK_BOOTTIME`.

#![no_std]

pub mod control;
pub mod counters;
pub mod messages;

/// The page on which a process shows whether it has work outstanding. It is sealed so that only its maker can write.
pub mod presence {
    /// The size of the page, in words.
    pub const WORDS: usize = 1;
    /// The index of the time until which the process counts as having work outstanding.
    ///
    /// While work is outstanding, the shim keeps this up to [`MAX_LEAD_NS`] ahead of the clock. When the work is done,
    /// it writes the present time. A process that is killed or stopped therefore soon counts as resting.
    pub const BUSY_UNTIL: usize = 0;
    /// A reader takes a time that is further ahead than this for a bad page, which holds nobody.
    pub const MAX_LEAD_NS: u64 = 100_000_000;
}
