//! A `[[rate]]` entry: a price, what it applies to, and when.

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeZone};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::Glob;
use crate::money::Price;
use crate::record::Sharing;
use crate::time::{QUARTER_MS, Timestamp};

#[derive(Clone, Debug)]
pub struct Rate {
    pub model: Option<Glob>,
    pub profile: Option<Glob>,
    pub sharing: Option<Sharing>,
    pub cluster: Option<Glob>,
    pub price: Price,
    pub unit: RateUnit,
    pub from: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RateUnit {
    /// An hour of a whole device.
    GpuHour,
    /// An hour of one MIG instance, whatever it weighs.
    InstanceHour,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    model: Option<Glob>,
    profile: Option<Glob>,
    sharing: Option<Sharing>,
    cluster: Option<Glob>,
    per_gpu_hour: Option<Price>,
    per_instance_hour: Option<Price>,
    from: Option<Moment>,
    until: Option<Moment>,
}

impl Entry {
    pub(super) fn resolve(&self, zone: Tz) -> Result<Rate, String> {
        let (price, unit) = match (self.per_gpu_hour, self.per_instance_hour) {
            (Some(price), None) => (price, RateUnit::GpuHour),
            (None, Some(price)) if self.profile.is_some() => (price, RateUnit::InstanceHour),
            (None, Some(_)) => return Err("this rate has per_instance_hour, so it needs a MIG profile".to_owned()),
            _ => return Err("this rate needs either per_gpu_hour or per_instance_hour".to_owned()),
        };
        let instant = |moment: Option<Moment>| moment.map(|moment| moment.in_zone(zone)).transpose();
        let (from, until) = (instant(self.from)?, instant(self.until)?);
        if from.zip(until).is_some_and(|(from, until)| until <= from) {
            return Err("this rate is never in force: `until` is exclusive and must be after `from`".to_owned());
        }
        let (model, profile, cluster) = (self.model.clone(), self.profile.clone(), self.cluster.clone());
        Ok(Rate { model, profile, sharing: self.sharing, cluster, price, unit, from, until })
    }
}

/// A TOML date or time, with or without quotes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
enum Moment {
    Date(NaiveDate),
    Local(NaiveDateTime),
    Instant(Timestamp),
}

impl TryFrom<toml::Value> for Moment {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = match value {
            toml::Value::String(text) => text,
            toml::Value::Datetime(time) => time.to_string(),
            other => other.to_string(),
        };
        DateTime::parse_from_rfc3339(&text)
            .or_else(|_| DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M%#z"))
            .map(|time| Moment::Instant(Timestamp(time.timestamp_millis())))
            .or_else(|_| {
                text.parse().or_else(|_| NaiveDateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M")).map(Moment::Local)
            })
            .or_else(|_| text.parse().map(Moment::Date))
            .ok()
            .filter(|_| text.find('-') == Some(4))
            .ok_or_else(|| format!("{text:?} is not a date; write 2026-01-31, or 2026-01-31T12:00:00Z"))
    }
}

impl Moment {
    fn in_zone(self, zone: Tz) -> Result<Timestamp, String> {
        let instant = match self {
            Moment::Date(date) => return Ok(Timestamp::start_of_day(date, zone)),
            Moment::Instant(instant) => instant,
            Moment::Local(time) => match zone.from_local_datetime(&time).single() {
                Some(time) => Timestamp(time.timestamp_millis()),
                None => return Err(format!("the clocks of {zone} skip or repeat {time}; give it an offset")),
            },
        };
        if instant != instant.floor(QUARTER_MS) {
            return Err(format!("a rate changes on a quarter of an hour, and {instant} is not one"));
        }
        Ok(instant)
    }
}
