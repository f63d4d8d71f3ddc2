//! Places the monotonic clock on the calendar.
//!
//! A record's dates are its uptimes plus an offset. The offset does not follow the wall clock's small steps, since a
//! step back would book the same time twice, and a step forward would leave a hole. So durations are always right,
//! even while the dates are a little off.
//!
//! A wall clock that is over a day away is another matter: then either it or the dates are plainly wrong, and the
//! dates *leap* to it. A leap forward skips a range of dates, on which nothing is ever booked, and the timeline
//! remembers that range. A leap back is made only into such a range, or to before anything was booked. So a clock
//! that runs a year ahead for a minute and is then set right does no lasting harm, and no date is used twice.

use gpuledger_model::time::{DAY_MS, QUARTER_MS, Timestamp};
use serde::{Deserialize, Serialize};

use crate::input::time::Now;

/// Two clocks that are read one after the other differ by up to this much, which is not a step.
const JITTER_MS: i64 = 2_000;

/// The present offset from uptimes to dates, and the ranges of dates that leaps have skipped.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timeline {
    offset_ms: i64,
    /// The date at which the present offset came into use.
    since: Timestamp,
    /// Where the dates stood before that, if any were booked. The dates from here to `since` were skipped.
    earlier_until: Option<Timestamp>,
    /// The dates that earlier leaps skipped, the latest first. A wrong clock may move on before it is set right.
    #[serde(default)]
    skipped_before: [Option<(Timestamp, Timestamp)>; 4],
}

impl Timeline {
    pub(super) fn new(now: Now, earlier_until: Option<Timestamp>) -> Self {
        Self { offset_ms: now.wall.0 - now.uptime_ms, since: now.wall, earlier_until, skipped_before: [None; 4] }
    }

    /// Returns whether all its numbers are small enough to be added without overflow.
    pub(super) fn is_plausible(&self) -> bool {
        let skipped = self.skipped_before.iter().flatten().flat_map(|&(from, until)| [from, until]);
        let mut times = [Timestamp(self.offset_ms), self.since].into_iter().chain(self.earlier_until).chain(skipped);
        times.all(|time| time.0.unsigned_abs() < Timestamp::PLAUSIBLE.end.0.unsigned_abs())
    }

    /// Returns the date of an uptime.
    pub fn time(&self, uptime_ms: i64) -> Timestamp {
        Timestamp(uptime_ms + self.offset_ms)
    }

    pub(super) fn uptime_ms(&self, time: Timestamp) -> i64 {
        time.0 - self.offset_ms
    }

    /// Returns how far the wall clock is ahead of the records' dates.
    pub fn skew_ms(&self, now: Now) -> i64 {
        now.wall - self.time(now.uptime_ms)
    }

    /// Returns the timeline to move to, if the wall clock is over a day away and the dates can leap to it.
    pub fn after_large_step(&self, now: Now) -> Option<Timeline> {
        self.leap(self.time(now.uptime_ms), now, DAY_MS)
    }

    /// Returns the timeline for a restart, at which the dates also move forward by less than a day.
    pub(super) fn caught_up(&self, now: Now) -> Timeline {
        self.leap(self.time(now.uptime_ms), now, JITTER_MS).unwrap_or(*self)
    }

    /// Records that the dates leapt from `reached` to `date`, if those are over a day apart. The offset stays.
    pub(super) fn having_booked(&self, reached: Timestamp, date: Timestamp) -> Timeline {
        let wall = date.max(reached);
        self.leap(reached, Now { wall, uptime_ms: self.uptime_ms(wall) }, DAY_MS).unwrap_or(*self)
    }

    /// Returns whether the dates could have leapt back from `reached` to `date`, because nothing is booked there.
    pub(super) fn could_go_back(&self, reached: Timestamp, date: Timestamp) -> bool {
        let leapt = self.leap(reached, Now { wall: date, uptime_ms: 0 }, 0);
        date < reached && self.earlier_until != Some(date) && leapt.is_some_and(|leapt| leapt.since == date)
    }

    /// Returns the timeline for a new boot, which stays clear of the time that was booked before it.
    pub(super) fn after_reboot(&self, last_uptime_ms: i64, now: Now) -> Timeline {
        let booked_until = self.time(last_uptime_ms);
        let continued = Self { offset_ms: booked_until.0 - now.uptime_ms, ..*self };
        self.leap(booked_until, now, 0).unwrap_or(continued)
    }

    /// Returns the ranges of dates that leaps have skipped, the latest first.
    fn skipped(&self) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let latest = self.earlier_until.map(|from| (from, self.since));
        latest.into_iter().chain(self.skipped_before.into_iter().flatten())
    }

    /// Returns the timeline after a leap from the date `reached` to the wall clock, if such a leap is due and safe.
    /// A leap forward is due beyond `min_forward_ms`, and a leap back beyond a day.
    fn leap(&self, reached: Timestamp, mut now: Now, min_forward_ms: i64) -> Option<Timeline> {
        if !Timestamp::PLAUSIBLE.contains(&now.wall) {
            return None;
        }
        let earlier_until = if now.wall - reached > min_forward_ms {
            Some(reached)
        } else if reached - now.wall <= DAY_MS {
            return None;
        } else if self.earlier_until.is_none() && now.wall < self.since {
            // The clock has gone back to before the first date that was booked.
            None
        } else {
            // The dates may have been some hours ahead of the true time before they leapt. So a clock that is a little
            // before a skipped range counts as in it, and the dates go on from its start, clear of the last sample.
            let contains_clock = |&(from, until): &(Timestamp, Timestamp)| {
                let lead_ms = if until - from > DAY_MS { DAY_MS / 2 } else { 0 };
                (from + -lead_ms..until).contains(&now.wall)
            };
            let (from, _) = self.skipped().find(contains_clock)?;
            if now.wall < from {
                now.wall = from + QUARTER_MS;
            }
            Some(from)
        };

        let mut still_skipped = self.skipped().filter(|&(from, until)| until - from > DAY_MS && until <= now.wall);
        Some(Self { skipped_before: std::array::from_fn(|_| still_skipped.next()), ..Self::new(now, earlier_until) })
    }
}
