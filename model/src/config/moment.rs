//! When a rate, a tenant rule or an acceptance is in force.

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
        DateTime::parse_from_rfc3339(text)
            .or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M%#z"))
            .map(|time| Moment::Instant(Timestamp(time.timestamp_millis())))
            .or_else(|_| {
                text.parse().or_else(|_| NaiveDateTime::parse_from_str(text, "%Y-%m-%dT%H:%M")).map(Moment::Local)
            })
            .or_else(|_| text.parse().map(Moment::Date))
            .ok()
            .filter(|_| text.find('-') == Some(4))
            .ok_or_else(|| format!("{text:?} is not a date; write 2026-01-31, or 2026-01-31T12:00:00Z"))
    }
}

impl Moment {
    /// A date is its midnight.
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

/// The `from` and `until` of something that changes a bill, which the ledger can do on any quarter-hour.
pub(crate) fn in_force(what: &str, bounds: [Option<Moment>; 2], zone: &Zone) -> Result<[Option<Timestamp>; 2], String> {
    let [from, until] = bounds.map(|moment| moment.map(|moment| moment.in_zone(zone)).transpose());
    let (from, until) = (from?, until?);
    if let Some(odd) = from.into_iter().chain(until).find(|&time| time != time.floor(QUARTER_MS)) {
        return Err(format!("a {what} changes on a quarter of an hour, and {odd} is not one"));
    }
    if from.zip(until).is_some_and(|(from, until)| until <= from) {
        return Err(format!("this {what} is never in force: `until` is exclusive and must be after `from`"));
    }
    Ok([from, until])
}
