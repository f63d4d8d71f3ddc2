//! Places the monotonic clock on the calendar.
//!
//! Records are dated by uptime plus an offset. The offset does not follow the wall clock's steps, as
//! a step back would book the same time twice and a step forward would leave a hole.

use gpuledger_model::time::{DAY_MS, QUARTER_MS, Timestamp};
use serde::{Deserialize, Serialize};

use crate::input::time::Now;

/// Two clocks read one after the other differ by a little, which is no step.
const JITTER_MS: i64 = 2_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timeline {
    offset_ms: i64,
    /// The dates from `earlier_until` to `since` were skipped, so nothing is booked on them.
    since: Timestamp,
    earlier_until: Option<Timestamp>,
    /// The dates that earlier leaps skipped, the latest first. A wrong clock may move on before it is set right.
    #[serde(default)]
    skipped_before: [Option<(Timestamp, Timestamp)>; 4],
}

impl Timeline {
    pub(super) fn new(now: Now, earlier_until: Option<Timestamp>) -> Self {
        Self { offset_ms: now.wall.0 - now.uptime_ms, since: now.wall, earlier_until, skipped_before: [None; 4] }
    }

    pub(super) fn is_sound(&self) -> bool {
        let skipped = self.skipped_before.iter().flatten().flat_map(|&(from, until)| [from, until]);
        let mut all = [Timestamp(self.offset_ms), self.since].into_iter().chain(self.earlier_until).chain(skipped);
        all.all(|own| own.0.unsigned_abs() < Timestamp::PLAUSIBLE.end.0.unsigned_abs())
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

    /// Takes note that the dates leapt from `reached` to `date`, if they are so far apart.
    pub(super) fn having_booked(&self, reached: Timestamp, date: Timestamp) -> Timeline {
        self.moved(reached, Now { wall: date.max(reached), uptime_ms: self.uptime_ms(date.max(reached)) }, DAY_MS)
            .unwrap_or(*self)
    }

    /// Whether `date` is one that it has yet to book, though it is over a day before `reached`.
    pub(super) fn could_go_back(&self, reached: Timestamp, date: Timestamp) -> bool {
        let there = Now { wall: date, uptime_ms: 0 };
        date < reached
            && self
                .moved(reached, there, 0)
                .is_some_and(|moved| moved.since == date && self.earlier_until != Some(date))
    }

    /// After a reboot, stays clear of the time that was booked before it.
    pub(super) fn after_reboot(&self, last_uptime_ms: i64, now: Now) -> Timeline {
        let booked_until = self.time(last_uptime_ms);
        let go_on = Self { offset_ms: booked_until.0 - now.uptime_ms, ..*self };
        self.moved(booked_until, now, 0).unwrap_or(go_on)
    }

    fn moved(&self, reached: Timestamp, mut now: Now, least_forward_ms: i64) -> Option<Timeline> {
        let latest = self.earlier_until.map(|from| (from, self.since));
        let skipped = || latest.into_iter().chain(self.skipped_before.into_iter().flatten());
        let earlier_until = if !Timestamp::PLAUSIBLE.contains(&now.wall) {
            return None;
        } else if now.wall - reached > least_forward_ms {
            Some(reached)
        } else if reached - now.wall <= DAY_MS {
            return None;
        } else if self.earlier_until.is_none() && now.wall < self.since {
            None
        } else {
            // The dates may have been some hours ahead before they leapt. Then they go on from there, clear of the last sample.
            let lead_ms = |from, until: Timestamp| if until - from > DAY_MS { DAY_MS / 2 } else { 0 };
            let (from, _) =
                skipped().find(|&(from, until)| (from + -lead_ms(from, until)..until).contains(&now.wall))?;
            if now.wall < from {
                now.wall = from + QUARTER_MS;
            }
            Some(from)
        };
        let mut leaps = skipped().filter(|&(from, until)| until - from > DAY_MS && until <= now.wall);
        Some(Self { skipped_before: std::array::from_fn(|_| leaps.next()), ..Self::new(now, earlier_until) })
    }
}
