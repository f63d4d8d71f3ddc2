//! A query about usage: its dimensions, its window, and the steps that divide the window.

use std::ops::Range;
use std::str::FromStr;

use chrono::{Datelike, NaiveDate, Timelike, Weekday};
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{HOUR_MS, Month, QUARTER_MS, Timestamp};
use gpuledger_model::workload::{Attribute, Tag};
use strum::{VariantArray, VariantNames};

use crate::store::month::USAGE_COLUMNS;

/// The longest window that a query may have.
pub const MAX_WINDOW_DAYS: i64 = 400;
/// The most steps that a window may be divided into.
pub const MAX_STEPS: usize = 3_000;
/// The most rows that an answer may have.
pub const MAX_ROWS: usize = 100_000;
/// The most dimensions that a query may name.
pub const MAX_DIMENSIONS: usize = 16;

/// Something that usage can be grouped or filtered by: a column such as `tenant`, or an attribute of the workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dimension(String);

impl Dimension {
    pub fn column(name: &'static str) -> Dimension {
        Dimension(name.to_owned())
    }

    pub fn tag(tag: Tag, name: &str) -> Dimension {
        Dimension(tag.key(name))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// Lists all dimensions, for a message.
    pub fn all_in_words() -> String {
        let attributes =
            Attribute::VARIANTS.iter().filter(|name| !USAGE_COLUMNS.contains(name)).map(|name| name.to_string());
        let tags = Tag::VARIANTS.iter().map(|tag| tag.key("NAME"));
        USAGE_COLUMNS.map(str::to_owned).into_iter().chain(attributes).chain(tags).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_tag =
            Tag::VARIANTS.iter().any(|tag| text.strip_prefix(&tag.key("")).is_some_and(|name| !name.is_empty()));
        if is_tag || USAGE_COLUMNS.contains(&text) || Attribute::VARIANTS.contains(&text) {
            return Ok(Dimension(text.to_owned()));
        }
        Err(format!("expected one of the dimensions {}", Dimension::all_in_words()))
    }
}

/// How a window is divided.
#[derive(Clone, Copy)]
pub enum Step {
    /// The whole window is one step.
    Whole,
    /// Each step has this many milliseconds, counted from the window's start. They are a multiple of a quarter of an hour.
    Every(i64),
    /// Each step is a day in the configured time zone.
    Day,
    /// Each step is a week that begins on Sunday, in the configured time zone.
    Week,
    /// Each step is a month in the configured time zone.
    Month,
}

impl FromStr for Step {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = gpuledger_model::time::parse_duration(text)
            .ok()
            .and_then(|duration| i32::try_from(duration.as_secs()).ok());
        match (text, seconds.map(|seconds| i64::from(seconds) * 1_000)) {
            ("hour", _) => Ok(Step::Every(HOUR_MS)),
            ("day", _) => Ok(Step::Day),
            ("month", _) => Ok(Step::Month),
            (_, Some(ms @ 1..)) if ms % QUARTER_MS == 0 => Ok(Step::Every(ms)),
            _ => Err("expected hour, day, month, or a multiple of 15m"),
        }
    }
}

/// Rounds the start or the end of a window to a quarter of an hour, since usage is kept by those.
///
/// A time is rounded down, except that `23:59:59` and `23:59` mean the midnight after them. So does the last second of
/// any quarter, and the last minute of any hour. Both ends follow this rule, so windows that meet count nothing twice.
pub fn boundary(time: Timestamp, zone: &Zone) -> Timestamp {
    let slack_ms = if zone.clock_at(time).minute() == 59 { 60_000 } else { 1_000 };
    (time + slack_ms).floor(QUARTER_MS)
}

impl Step {
    /// Divides `window` into steps, after rounding both of its ends to a [`boundary`].
    pub fn divide(self, window: Range<Timestamp>, zone: &Zone) -> Result<Vec<Range<Timestamp>>, String> {
        let start = boundary(window.start, zone);
        let end = boundary(window.end, zone);
        if !Timestamp::PLAUSIBLE.contains(&start) || !Timestamp::PLAUSIBLE.contains(&end) {
            return Err("a window lies in the years 2000 to 2099".to_owned());
        }
        if start >= end {
            return Err("a window ends in a later quarter of an hour than it starts in".to_owned());
        }
        if end - start > MAX_WINDOW_DAYS * 24 * HOUR_MS {
            return Err(format!("a window has at most {MAX_WINDOW_DAYS} days"));
        }

        let mut steps = Vec::new();
        let mut from = start;
        while from < end {
            if steps.len() == MAX_STEPS {
                return Err(format!("a window has at most {MAX_STEPS} steps"));
            }
            let until = self.end_of_step(from, zone).map_or(end, |until| until.min(end));
            steps.push(from..until);
            from = until;
        }
        Ok(steps)
    }

    /// Returns the end of the step that starts at `from`, or `None` if the step runs to the end of the window.
    fn end_of_step(self, from: Timestamp, zone: &Zone) -> Option<Timestamp> {
        let next_midnight = |is_wanted: fn(&NaiveDate) -> bool| {
            let days = zone.date_at(from).iter_days().filter(is_wanted);
            days.map(|day| Timestamp::start_of_day(day, zone)).find(|&midnight| midnight > from)
        };
        match self {
            Step::Whole => None,
            Step::Every(ms) => Some(from + ms),
            Step::Day => next_midnight(|_| true),
            Step::Week => next_midnight(|day| day.weekday() == Weekday::Sun),
            Step::Month => Some(Month::containing(from, zone).range(zone).end),
        }
    }
}

/// A query about usage.
pub struct UsageQuery {
    /// The steps of the window, in order. Each ends where the next starts.
    pub steps: Vec<Range<Timestamp>>,
    /// The dimensions to group by.
    pub by: Vec<Dimension>,
    /// A row must have one of the listed values in each of these dimensions.
    pub only: Vec<(Dimension, Vec<String>)>,
    /// A row's tenant must have been, or descended from, each of these tenants at the row's time.
    pub under: Vec<String>,
}

impl UsageQuery {
    /// Returns whether the query groups or filters by any of these dimensions.
    fn names_any(&self, names: &[&str]) -> bool {
        let mut dimensions = self.by.iter().chain(self.only.iter().map(|(dimension, _)| dimension));
        dimensions.any(|dimension| names.contains(&dimension.name()))
    }

    /// Returns whether the query groups or filters by single workloads.
    pub fn names_workloads(&self) -> bool {
        self.names_any(&["workload", "workload_id", "pod", "slurm_job"])
    }

    pub fn names_cost_centres(&self) -> bool {
        self.names_any(&["cost_centre"])
    }
}
