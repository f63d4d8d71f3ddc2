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
    /// The dates from `earlier_until` to `since` were skipped, so nothing is booked on them.
    since: Timestamp,
    earlier_until: Option<Timestamp>,
}

impl Timeline {
    pub(super) fn new(now: Now, earlier_until: Option<Timestamp>) -> Self {
        Self { offset_ms: now.wall.0 - now.uptime_ms, since: now.wall, earlier_until }
    }

    pub fn time(&self, uptime_ms: i64) -> Timestamp {
        Timestamp(uptime_ms + self.offset_ms)
    }

    pub(super) fn uptime_ms(&self, time: Timestamp) -> i64 {
        time.0 - self.offset_ms
    }

    /// How far the wall clock is ahead of the records' dates.
    pub fn skew_ms(&self, now: Now) -> i64 {
        now.wall - self.time(now.uptime_ms)
    }

    /// The timeline to move to if the wall clock is over a day away, which means that the dates were
    /// plainly wrong. It never goes back onto booked dates, and durations do not change.
    pub fn after_large_step(&self, now: Now) -> Option<Timeline> {
        self.moved(self.time(now.uptime_ms), now, DAY_MS)
    }

    /// At a restart, also moves forward by less than a day.
    pub(super) fn caught_up(&self, now: Now) -> Timeline {
        self.moved(self.time(now.uptime_ms), now, JITTER_MS).unwrap_or(*self)
    }

    /// After a reboot, stays clear of the time that was booked before it.
    pub(super) fn after_reboot(&self, last_uptime_ms: i64, now: Now) -> Timeline {
        let booked_until = self.time(last_uptime_ms);
        let go_on = Self { offset_ms: booked_until.0 - now.uptime_ms, ..*self };
        self.moved(booked_until, now, 0).unwrap_or(go_on)
    }

    fn moved(&self, reached: Timestamp, now: Now, least_forward_ms: i64) -> Option<Timeline> {
        if !Timestamp::PLAUSIBLE.contains(&now.wall) {
            None
        } else if now.wall - reached > least_forward_ms {
            Some(Self::new(now, Some(reached)))
        } else if reached - now.wall > DAY_MS && now.wall < self.since && self.earlier_until <= Some(now.wall) {
            Some(Self::new(now, self.earlier_until))
        } else {
            None
        }
    }
}
