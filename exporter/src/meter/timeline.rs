//! Places the monotonic clock on the calendar.
//!
//! Records are dated by uptime plus an offset. The offset does not follow the wall clock's steps, as
//! a step back would book the same time twice and a step forward would leave a hole.

use gpuledger_model::time::{DAY_MS, Timestamp};
use serde::{Deserialize, Serialize};

/// Two clocks read one after the other differ by a little, which is no step.
const JITTER_MS: i64 = 2_000;

/// Both clocks at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    pub uptime_ms: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timeline {
    offset_ms: i64,
}

impl Timeline {
    pub(super) fn new(now: Now) -> Self {
        Self { offset_ms: now.wall.0 - now.uptime_ms }
    }

    pub(super) fn time(&self, uptime_ms: i64) -> Timestamp {
        Timestamp(uptime_ms + self.offset_ms)
    }

    pub(super) fn uptime_ms(&self, time: Timestamp) -> i64 {
        time.0 - self.offset_ms
    }

    /// How far the wall clock is ahead of the records' dates.
    pub fn skew_ms(&self, now: Now) -> i64 {
        now.wall - self.time(now.uptime_ms)
    }

    /// Moves to the wall clock if that is more than a day away: the dates were then plainly wrong,
    /// as after a boot with an unset clock. Durations do not change. Returns whether it moved.
    pub fn follow_large_step(&mut self, now: Now) -> bool {
        let large = self.skew_ms(now).abs() > DAY_MS;
        if large {
            *self = Self::new(now);
        }
        large
    }

    /// At a restart, moves forward to a wall clock that has stepped ahead.
    pub(super) fn catch_up(&mut self, now: Now) {
        if self.skew_ms(now) > JITTER_MS {
            *self = Self::new(now);
        }
    }

    /// After a reboot, stays clear of the time that was booked before it.
    pub(super) fn start_after(&mut self, booked_until: Timestamp, now: Now) {
        *self = Self::new(Now { wall: now.wall.max(booked_until), ..now });
        self.follow_large_step(now);
    }
}
