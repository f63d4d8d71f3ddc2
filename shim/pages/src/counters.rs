//! The counter page, on which the shim reports what one process does on one device.
//!
//! The launching threads add to [`LAUNCHES`] and to the [`MIX`]. The shim's own thread wakes at random instants, and
//! appends a [`Tick`] to a ring each time. Every count is cumulative, so a reader that falls behind loses only detail.

/// The index of the number of kernels and graphs that the driver has accepted. Captured launches do not count.
pub const LAUNCHES: usize = 0;
/// The index of the number of ticks that have been written. It is stored after the tick itself.
pub const TICKS_WRITTEN: usize = 1;
/// The index of the [`flags`].
pub const FLAGS: usize = 2;

/// The index of the first of the words that count launches by a hash of their kernel and grid, or of their graph.
pub const MIX: usize = 8;
pub const MIX_BUCKETS: usize = 256;

/// The index of the first word of the ring. Tick number `n` is in slot `n % RING_TICKS`.
pub const RING: usize = MIX + MIX_BUCKETS;
pub const RING_TICKS: usize = 512;
pub const TICK_WORDS: usize = 8;

/// The size of the page, in words.
pub const WORDS: usize = RING + RING_TICKS * TICK_WORDS;

/// What keeps the shim from doing all of its work in this process.
pub mod flags {
    /// The process has launched on more than one device.
    pub const SEVERAL_GPUS: u64 = 1;
    /// The process has launched a kernel of NCCL.
    pub const NCCL: u64 = 1 << 1;
    /// The driver lacks what is needed to ask whether work is outstanding.
    pub const NO_QUERIES: u64 = 1 << 2;
    /// The driver lacks what is needed to time a kernel.
    pub const NO_TIMING: u64 = 1 << 3;
    /// The control page makes no sense at present, so the shim ignores it.
    pub const BAD_CONTROL_PAGE: u64 = 1 << 4;
    /// The shim could not start its thread, so it only counts launches.
    pub const NO_THREAD: u64 = 1 << 5;
}

/// The state of a process at one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tick {
    pub at_ns: u64,
    pub launches: u64,
    /// The sum of the lengths of all bursts that have ended in a wait.
    ///
    /// A *burst* begins with a launch that finds no work outstanding. It counts here only if it ends in a wait that
    /// really blocks, since its end is then known exactly. Time for which the shim held the process is left out.
    pub burst_ns: u64,
    /// The number of launches in those bursts.
    pub burst_launches: u64,
    /// The time for which the shim has held launches back.
    pub held_ns: u64,
    /// Whether the process had work outstanding on the device, if that could be asked.
    pub is_outstanding: Option<bool>,
    /// The launch whose timing has come in since the tick before, if any has.
    pub timing: Option<Timing>,
}

/// How long one sampled kernel or graph took on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// A hash of the kernel and its grid, or of the graph.
    pub key: u32,
    /// This is never 0.
    pub duration_ns: u64,
}

impl Tick {
    pub fn encode(&self) -> [u64; TICK_WORDS] {
        let outstanding = self.is_outstanding.map_or(0, |is_outstanding| 1 + u64::from(is_outstanding));
        let Timing { key, duration_ns } = self.timing.unwrap_or(Timing { key: 0, duration_ns: 0 });
        [
            self.at_ns,
            self.launches,
            self.burst_ns,
            self.burst_launches,
            self.held_ns,
            outstanding,
            key.into(),
            duration_ns,
        ]
    }

    /// Any words give a tick. The reader must check that it follows from the one before.
    pub fn decode(words: [u64; TICK_WORDS]) -> Tick {
        let [at_ns, launches, burst_ns, burst_launches, held_ns, outstanding, key, duration_ns] = words;
        Tick {
            at_ns,
            launches,
            burst_ns,
            burst_launches,
            held_ns,
            is_outstanding: (outstanding != 0).then_some(outstanding == 2),
            timing: (duration_ns != 0).then_some(Timing { key: key as u32, duration_ns }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_is_read_as_it_was_written() {
        let counts = Tick { at_ns: 1, launches: 2, burst_ns: 3, burst_launches: 4, held_ns: 5, ..Tick::default() };
        for is_outstanding in [None, Some(false), Some(true)] {
            for timing in [None, Some(Timing { key: 0, duration_ns: 1 }), Some(Timing { key: !0, duration_ns: 6 })] {
                let tick = Tick { is_outstanding, timing, ..counts };
                assert_eq!(Tick::decode(tick.encode()), tick);
            }
        }
    }
}
