//! Dates in the configuration, which say when a rate, a tenant rule or an acceptance is in force.

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use serde::Deserialize;

use crate::time::zone::Zone;
use crate::time::{QUARTER_MS, Timestamp};

/// A TOML date or time, with or without quotes.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Moment {
    Date(NaiveDate),
    Local(NaiveDateTime),
    Instant(Timestamp),
}

impl TryFrom<toml::Value> for Moment {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::String(text) => text.parse(),
            toml::Value::Datetime(time) => time.to_string().parse(),
            other => other.to_string().parse(),
        }
    }
}

impl std::str::FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a date; write 2026-01-31, or 2026-01-31T12:00:00Z");
        // The year must have four digits, or 01-02-03 would be a date in the year 1.
        if text.find('-') != Some(4) {
            return Err(invalid());
        }
        let with_offset =
            DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M%#z"));
        if let Ok(time) = with_offset {
            return Ok(Moment::Instant(Timestamp(time.timestamp_millis())));
        }
        if let Ok(time) = text.parse().or_else(|_| NaiveDateTime::parse_from_str(text, "%Y-%m-%dT%H:%M")) {
            return Ok(Moment::Local(time));
        }
        text.parse().map(Moment::Date).map_err(|_| invalid())
    }
}

impl Moment {
    /// Returns the instant that this means in `zone`. A date means its midnight.
    pub fn in_zone(self, zone: &Zone) -> Result<Timestamp, String> {
        match self {
            Moment::Date(date) => Ok(Timestamp::start_of_day(date, zone)),
            Moment::Instant(instant) => Ok(instant),
            Moment::Local(time) => match zone.instants(time).single() {
                Some(instant) => Ok(instant),
                None => Err(format!("the clocks of {zone} skip or repeat {time}; give it an offset")),
            },
        }
    }
}

/// An entry's `from` and `until`. `until` is exclusive, and a bound that is `None` is open.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Period {
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    /// Resolves and checks the dates of something that changes a bill. `kind` is what errors call it.
    pub fn resolve(kind: &str, from: Option<Moment>, until: Option<Moment>, zone: &Zone) -> Result<Period, String> {
        let from = from.map(|moment| moment.in_zone(zone)).transpose()?;
        let until = until.map(|moment| moment.in_zone(zone)).transpose()?;
        Period { from, until }.checked(kind)
    }

    /// Returns the time that is in both periods, and fails if there is none.
    pub fn intersect(self, other: Period, kind: &str) -> Result<Period, String> {
        let until = match (self.until, other.until) {
            (Some(first), Some(second)) => Some(first.min(second)),
            (first, second) => first.or(second),
        };
        Period { from: self.from.max(other.from), until }.checked(kind)
    }

    pub fn overlaps(self, other: Period) -> bool {
        self.intersect(other, "period").is_ok()
    }

    pub fn contains(self, time: Timestamp) -> bool {
        time.is_within(self.from, self.until)
    }

    /// The ledger can be cut exactly on any quarter of an hour, and nowhere else.
    fn checked(self, kind: &str) -> Result<Period, String> {
        for bound in [self.from, self.until].into_iter().flatten() {
            if bound != bound.floor(QUARTER_MS) {
                return Err(format!("a {kind} can only change on a quarter of an hour, and {bound} is not one"));
            }
        }
        if self.from.zip(self.until).is_some_and(|(from, until)| until <= from) {
            return Err(format!("this {kind} is never in force: `until` is exclusive and must be after `from`"));
        }
        Ok(self)
    }
}
