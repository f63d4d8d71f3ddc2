//! Instants, and calendar months in a billing zone.

pub mod zone;

use std::fmt;
use std::ops::{Add, Range, Sub};
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime, SecondsFormat, TimeDelta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::zone::Zone;

/// Parses a duration such as `90s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, humantime::DurationError> {
    // humantime panics on a sum of just 2^64 seconds, which no text within these limits can reach.
    let is_unit = |character: char| !character.is_ascii_digit() && character != '.' && !character.is_whitespace();
    let whole_digits =
        |number: &str| number.chars().take_while(|&character| character != '.').filter(char::is_ascii_digit).count();
    if text.len() > 200 || text.split(is_unit).any(|number| whole_digits(number) > 10) {
        return Err(humantime::DurationError::NumberOverflow);
    }
    humantime::parse_duration(text)
}

/// A quarter of an hour. Every zone's midnight falls on a quarter of a UTC hour. No record crosses one, so months and
/// rates in any zone cut the ledger exactly.
pub const QUARTER_MS: i64 = 15 * 60 * 1_000;
pub const HOUR_MS: i64 = 4 * QUARTER_MS;
pub const DAY_MS: i64 = 96 * QUARTER_MS;

/// Milliseconds since 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The years 2000 to 2099. A time outside them comes from an unset clock or a misread column.
    pub const PLAUSIBLE: Range<Timestamp> = Timestamp(946_684_800_000)..Timestamp(4_102_444_800_000);

    /// Rounds down to a multiple of `step_ms`.
    pub fn floor(self, step_ms: i64) -> Timestamp {
        Timestamp(self.0 - self.0.rem_euclid(step_ms))
    }

    /// Whether this is from `from` and before `until`. A bound that is `None` is open.
    pub fn is_within(self, from: Option<Timestamp>, until: Option<Timestamp>) -> bool {
        from.is_none_or(|from| from <= self) && until.is_none_or(|until| self < until)
    }

    /// Rounds up to a multiple of `step_ms`.
    pub fn ceil(self, step_ms: i64) -> Timestamp {
        (self + (step_ms - 1)).floor(step_ms)
    }

    /// The first instant of `date` in `zone`: its midnight, the earlier one where the clocks repeat
    /// it, and the end of the jump where they skip it.
    pub fn start_of_day(date: NaiveDate, zone: &Zone) -> Timestamp {
        let mut local = date.and_time(NaiveTime::MIN);
        loop {
            match zone.instants(local).earliest() {
                Some(instant) => return instant,
                None => local += TimeDelta::milliseconds(QUARTER_MS),
            }
        }
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Timestamp(time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
    }
}

impl Add<i64> for Timestamp {
    type Output = Timestamp;

    fn add(self, ms: i64) -> Timestamp {
        Timestamp(self.0 + ms)
    }
}

impl Sub for Timestamp {
    type Output = i64;

    fn sub(self, earlier: Timestamp) -> i64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp_millis(self.0) {
            Some(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            None => write!(f, "{} ms after 1970", self.0),
        }
    }
}

/// Writes and reads a [`Timestamp`] as RFC 3339 text. It is for `#[serde(with)]`, in JSON that people read.
pub mod rfc3339 {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{DateTime, Timestamp};

    /// A time in RFC 3339.
    #[derive(schemars::JsonSchema)]
    #[schemars(inline, extend("format" = "date-time"))]
    pub struct Text(pub String);

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(time)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        let time = DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?);
        time.map(|time| Timestamp(time.timestamp_millis())).map_err(serde::de::Error::custom)
    }

    /// The same for an optional [`Timestamp`].
    pub mod optional {
        use serde::{Deserialize, Deserializer, Serialize, Serializer};

        use super::Timestamp;

        #[derive(Serialize, Deserialize)]
        struct Text(#[serde(with = "super")] Timestamp);

        pub fn serialize<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
            time.map(Text).serialize(serializer)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
            Ok(Option::<Text>::deserialize(deserializer)?.map(|Text(time)| time))
        }
    }
}

/// A calendar month, written `YYYY-MM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Month(NaiveDate);

impl Month {
    /// Returns the month that holds `instant` in `zone`.
    pub fn containing(instant: Timestamp, zone: &Zone) -> Month {
        let date = zone.date_at(instant);
        Month(date - TimeDelta::days(date.day0().into()))
    }

    pub fn previous(self) -> Month {
        Month(self.0 - Months::new(1))
    }

    pub fn next(self) -> Month {
        Month(self.0 + Months::new(1))
    }

    pub fn first_day(self) -> NaiveDate {
        self.0
    }

    /// Returns the instants at which the month begins and ends in `zone`.
    pub fn range(self, zone: &Zone) -> Range<Timestamp> {
        Timestamp::start_of_day(self.0, zone)..Timestamp::start_of_day(self.0 + Months::new(1), zone)
    }
}

/// A text that is not a month.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a month; write it as YYYY-MM, such as 2026-11")]
pub struct MonthError(String);

impl FromStr for Month {
    type Err = MonthError;

    fn from_str(text: &str) -> Result<Self, MonthError> {
        NaiveDate::parse_from_str(&format!("{text}-01"), "%Y-%m-%d")
            .ok()
            .filter(|date| (1000..=9999).contains(&date.year()))
            .map(Month)
            .ok_or_else(|| MonthError(text.to_owned()))
    }
}

impl TryFrom<String> for Month {
    type Error = MonthError;

    fn try_from(text: String) -> Result<Self, MonthError> {
        text.parse()
    }
}

impl From<Month> for String {
    fn from(month: Month) -> String {
        month.to_string()
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.format("%Y-%m").fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_follows_its_zone() {
        for (month, zone, start, end) in [
            ("2026-11", "America/Los_Angeles", "2026-11-01T07:00:00Z", "2026-12-01T08:00:00Z"),
            ("2026-12", "Asia/Kathmandu", "2026-11-30T18:15:00Z", "2026-12-31T18:15:00Z"),
            // Paraguay's clocks skipped midnight on 1 October 2023.
            ("2023-10", "America/Asuncion", "2023-10-01T04:00:00Z", "2023-11-01T03:00:00Z"),
            // Cuba's repeated it on 1 November 2020.
            ("2020-11", "America/Havana", "2020-11-01T04:00:00Z", "2020-12-01T05:00:00Z"),
            ("9999-12", "Asia/Tokyo", "9999-11-30T15:00:00Z", "9999-12-31T15:00:00Z"),
        ] {
            let month: Month = month.parse().unwrap();
            let zone = &zone.parse().unwrap();
            let range = month.range(zone);
            assert_eq!([range.start.to_string(), range.end.to_string()], [start, end]);
            assert_eq!(Month::containing(range.start, zone), month);
            assert_eq!(Month::containing(range.start + -1, zone), month.previous());
        }
    }

    #[test]
    fn only_a_year_and_a_month_are_a_month() {
        for text in ["2026-13", "26-11", "2026", "2026-11-01", "November"] {
            assert!(text.parse::<Month>().is_err(), "{text}");
        }
    }
}
