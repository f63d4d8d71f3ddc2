//! The host's clocks, and the timer that polling threads share.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use gpuledger_node::input::time::Now;
use nix::time::ClockId;

/// Returns the time since boot, including suspends. It is the same clock for every process.
pub fn uptime_ms() -> i64 {
    (uptime_ns() / 1_000_000) as i64
}

/// Returns the same time in nanoseconds, as the shim's pages have it.
pub fn uptime_ns() -> u64 {
    let uptime = ClockId::CLOCK_BOOTTIME.now().expect("every supported kernel has CLOCK_BOOTTIME");
    Duration::from(uptime).as_nanos() as u64
}

/// Reads the wall clock and the uptime together.
pub fn now() -> Now {
    Now { wall: SystemTime::now().into(), uptime_ms: uptime_ms() }
}

/// Returns the time left until `deadline_ms` of uptime.
pub fn until(deadline_ms: i64) -> Duration {
    Duration::from_millis((deadline_ms - uptime_ms()).max(0) as u64)
}

/// Returns the time until the next multiple of `interval`. All polling threads wake on this same timer, so that the
/// machine wakes only once.
pub fn until_next_tick(interval: Duration) -> Duration {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let interval_ns = interval.as_nanos().max(1);
    Duration::from_nanos((interval_ns - FIRST.elapsed().as_nanos() % interval_ns) as u64)
}
