//! IANA time zones. The rules are built in, so that a bill does not depend on the host's copy of them.
//!
//! The rules come from jiff, which reads only the zone in use and so costs the exporter little memory. chrono supplies
//! only the calendar types.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, LocalResult, NaiveDate, NaiveDateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};
use serde::Deserialize;

use crate::time::{DAY_MS, Timestamp};

/// An IANA time zone. The default is UTC.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(TimeZone);

impl Zone {
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Returns the local date at `instant`.
    pub fn date_at(&self, instant: Timestamp) -> NaiveDate {
        self.clock_at(instant).date()
    }

    /// Returns the local date and time at `instant`.
    pub fn clock_at(&self, instant: Timestamp) -> NaiveDateTime {
        let local_ms = instant.0.saturating_add(millis(self.0.to_offset(within_rules(instant.0))));
        DateTime::from_timestamp_millis(local_ms).unwrap_or_default().naive_utc()
    }

    /// Returns when the local clocks show `local`: once, never, or twice with the earlier first.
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

    /// Looks a zone up by its name, ignoring case.
    fn from_str(name: &str) -> Result<Self, String> {
        // The database also has two placeholders for an unknown zone, which are refused.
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

    const OFFSETS_2024: &str = include_str!("offsets_2024.txt");
    /// 2024-01-01 in UTC.
    const START_OF_2024_MS: i64 = 1_704_067_200_000;

    /// A zone's offsets from UTC, in milliseconds, as one line of [`OFFSETS_2024`] gives them.
    struct Offsets {
        /// Each offset, after the instant from which it applies.
        changes: Vec<(i64, i64)>,
    }

    impl Offsets {
        fn parse(text: &str) -> Offsets {
            let seconds: Vec<i64> = text.split(' ').map(|number| number.parse().unwrap()).collect();
            let mut changes = vec![(i64::MIN, seconds[0] * 1_000)];
            changes.extend(seconds[1..].chunks(2).map(|change| (change[0] * 1_000, change[1] * 1_000)));
            Offsets { changes }
        }

        fn at(&self, instant_ms: i64) -> i64 {
            let (_, offset_ms) = self.changes.iter().rfind(|(since_ms, _)| *since_ms <= instant_ms).unwrap();
            *offset_ms
        }

        fn instants(&self, local_ms: i64) -> LocalResult<Timestamp> {
            let mut instants: Vec<i64> = self.changes.iter().map(|(_, offset_ms)| local_ms - offset_ms).collect();
            instants.retain(|&instant_ms| instant_ms + self.at(instant_ms) == local_ms);
            instants.sort_unstable();
            instants.dedup();
            match instants[..] {
                [] => LocalResult::None,
                [only] => LocalResult::Single(Timestamp(only)),
                [earlier, .., later] => LocalResult::Ambiguous(Timestamp(earlier), Timestamp(later)),
            }
        }
    }

    /// The table is an independent reading of the same database. It has a past year, whose rules no release changes.
    #[test]
    fn every_zone_agrees_with_an_independent_table_of_offsets() {
        let naive = |ms| DateTime::from_timestamp_millis(ms).unwrap().naive_utc();
        let lines: Vec<&str> = OFFSETS_2024.lines().filter(|line| !line.starts_with('#')).collect();
        assert!(lines.len() > 590);

        for line in lines {
            let (name, offsets) = line.split_once(' ').unwrap();
            let offsets = Offsets::parse(offsets);
            let zone: Zone = name.parse().unwrap();
            assert_eq!(zone.name(), name);

            let every_quarter = ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"].contains(&name);
            for quarter in (0..366 * 96).step_by(if every_quarter { 1 } else { 499 }) {
                let ms = START_OF_2024_MS + quarter * crate::time::QUARTER_MS;
                assert_eq!(zone.instants(naive(ms)), offsets.instants(ms), "{name} at {}", naive(ms));
                assert_eq!(zone.date_at(Timestamp(ms)), naive(ms + offsets.at(ms)).date(), "{name}");
            }
        }
    }
}
