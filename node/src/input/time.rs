//! Time as the node is told it. The node reads no clock.

use gpuledger_model::config;
use gpuledger_model::time::Timestamp;

/// Both clocks at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    pub uptime_ms: i64,
}

/// Readings further apart than this have a gap between them.
pub fn gap_ms(settings: &config::Meter) -> i64 {
    (3 * settings.interval.as_millis() as i64).max(2_000)
}
