//! IANA time zones. The rules are built in, so that a bill does not depend on the host's copy of them.
//!
//! They are jiff's, of which only the zone in use is ever read. chrono-tz's tables are relocated whole when a program
//! starts, and would take a seventh of the exporter's memory.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, LocalResult, NaiveDate, NaiveDateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};
use serde::Deserialize;

use crate::time::{DAY_MS, Timestamp};

/// UTC by default.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(TimeZone);

impl Zone {
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// What the calendar says there at `instant`.
    pub fn date_at(&self, instant: Timestamp) -> NaiveDate {
        self.clock_at(instant).date()
    }

    pub fn clock_at(&self, instant: Timestamp) -> NaiveDateTime {
        let local_ms = instant.0.saturating_add(millis(self.0.to_offset(within_rules(instant.0))));
        DateTime::from_timestamp_millis(local_ms).unwrap_or_default().naive_utc()
    }

    /// When the clocks there show `local`: once, never, or twice with the earlier first.
    pub fn instants(&self, local: NaiveDateTime) -> LocalResult<Timestamp> {
        let local_ms = local.and_utc().timestamp_millis();
        let at = |offset| Timestamp(local_ms - millis(offset));
        match self.0.to_ambiguous_timestamp(Offset::UTC.to_datetime(within_rules(local_ms))).offset() {
            AmbiguousOffset::Unambiguous { offset } => LocalResult::Single(at(offset)),
            AmbiguousOffset::Gap { .. } => LocalResult::None,
            AmbiguousOffset::Fold { before, after } => LocalResult::Ambiguous(at(before), at(after)),
        }
    }
}

fn millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * 1_000
}

/// The rules end with the year 9999, and their last offset holds from there on.
fn within_rules(ms: i64) -> jiff::Timestamp {
    let last_ms = jiff::Timestamp::MAX.as_millisecond() - 2 * DAY_MS;
    jiff::Timestamp::from_millisecond(ms.clamp(-last_ms, last_ms)).unwrap_or_default()
}

impl Default for Zone {
    fn default() -> Self {
        Zone(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = String;

    /// Case does not count.
    fn from_str(name: &str) -> Result<Self, String> {
        // The database also has two names for "nobody knows".
        let known = |zone: &TimeZone| !zone.is_unknown() && zone.iana_name() != Some("Factory");
        let zone = TimeZoneDatabase::bundled().get(name).ok().filter(known).map(Zone);
        zone.ok_or_else(|| format!("{name:?} is not an IANA time zone, such as \"UTC\" or \"Europe/Berlin\""))
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use chrono::{TimeDelta, TimeZone as _};

    use super::*;

    #[test]
    fn a_zone_is_named_as_the_database_spells_it() {
        for (given, name) in [("utc", "UTC"), ("europe/BERLIN", "Europe/Berlin"), ("US/Pacific", "US/Pacific")] {
            assert_eq!(given.parse::<Zone>().unwrap().name(), name);
        }
        for name in ["", "Berlin", "PST", "+01:00", "Etc/Unknown", "Factory", "../UTC"] {
            assert!(name.parse::<Zone>().is_err(), "{name}");
        }
    }

    /// chrono-tz is a second reading of the same database. Its copy may be older, so only past years are compared.
    #[test]
    fn every_zone_agrees_with_chrono_tz() {
        for theirs in chrono_tz::TZ_VARIANTS {
            let ours: Zone = theirs.name().parse().unwrap();
            assert_eq!(ours.name(), theirs.name());
            let whole_year = ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"].contains(&ours.name());
            let first = NaiveDate::from_ymd_opt(2024, 1, 1).unwrap().into();
            let times = (0..366 * 96).step_by(if whole_year { 1 } else { 499 });
            for local in times.map(|quarter| NaiveDateTime::and_utc(&first) + TimeDelta::minutes(15 * quarter)) {
                let expected = theirs.from_local_datetime(&local.naive_utc());
                assert_eq!(ours.instants(local.naive_utc()), expected.map(|own| Timestamp(own.timestamp_millis())));
                let date = local.with_timezone(&theirs).date_naive();
                assert_eq!(ours.date_at(Timestamp(local.timestamp_millis())), date, "{ours}");
            }
        }
    }
}
