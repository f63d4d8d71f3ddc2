//! A question about usage, by any dimensions and in any window, and its answer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use chrono::{Datelike, Timelike, Weekday};
use gpuledger_billing::TenantTotal;
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{HOUR_MS, Month, QUARTER_MS, Timestamp, rfc3339};
use gpuledger_model::usage::record::Basis;
use gpuledger_model::workload::{Attribute, Tag};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Serialize;
use strum::{VariantArray, VariantNames};

pub const LONGEST_WINDOW_DAYS: i64 = 400;
pub const MOST_STEPS: usize = 3_000;
pub const MOST_ROWS: usize = 100_000;
pub const MOST_DIMENSIONS: usize = 16;

/// The dimensions that are columns of `usage_window.sql`. Every other is an attribute of the workload.
pub const COLUMNS: [&str; 14] = [
    "tenant",
    "parent",
    "cost_centre",
    "cluster",
    "node",
    "gpu_uuid",
    "model",
    "profile",
    "sharing",
    "basis",
    "charge",
    "workload",
    "workload_kind",
    "workload_id",
];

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

    pub fn all_in_words() -> String {
        let attributes = Attribute::VARIANTS.iter().filter(|own| !COLUMNS.contains(own)).map(|own| own.to_string());
        let tags = Tag::VARIANTS.iter().map(|own| own.key("NAME"));
        COLUMNS.map(str::to_owned).into_iter().chain(attributes).chain(tags).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_tag = Tag::VARIANTS.iter().any(|own| text.strip_prefix(&own.key("")).is_some_and(|own| !own.is_empty()));
        if is_tag || COLUMNS.contains(&text) || Attribute::VARIANTS.contains(&text) {
            return Ok(Dimension(text.to_owned()));
        }
        Err(format!("expected one of the dimensions {}", Dimension::all_in_words()))
    }
}

/// How a window is divided.
#[derive(Clone, Copy)]
pub enum Step {
    Whole,
    /// A multiple of a quarter of an hour, counted from the window's start.
    Every(i64),
    /// By the configured zone's calendar, like the next two.
    Day,
    /// From Sunday.
    Week,
    Month,
}

impl FromStr for Step {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let length = gpuledger_model::time::parse_duration(text).ok().and_then(|own| i32::try_from(own.as_secs()).ok());
        match (text, length.map(|own| i64::from(own) * 1_000)) {
            ("hour", _) => Ok(Step::Every(HOUR_MS)),
            ("day", _) => Ok(Step::Day),
            ("month", _) => Ok(Step::Month),
            (_, Some(ms @ 1..)) if ms % QUARTER_MS == 0 => Ok(Step::Every(ms)),
            _ => Err("expected hour, day, month, or a multiple of 15m"),
        }
    }
}

/// The quarter of an hour at which a window starts or ends, since usage is kept by those.
///
/// A time goes back to one, except that `23:59:59` and `23:59` mean the midnight after them: so does the last second of
/// any quarter, and the last minute of any hour. Both ends follow this rule, so windows that meet count nothing twice.
pub fn boundary(time: Timestamp, zone: &Zone) -> Timestamp {
    let slack_ms = if zone.clock_at(time).minute() == 59 { 60_000 } else { 1_000 };
    (time + slack_ms).floor(QUARTER_MS)
}

impl Step {
    /// Both ends of the window go to a [`boundary`].
    pub fn divide(self, window: Range<Timestamp>, zone: &Zone) -> Result<Vec<Range<Timestamp>>, String> {
        let (start, end) = (boundary(window.start, zone), boundary(window.end, zone));
        if ![start, end].iter().all(|own| Timestamp::PLAUSIBLE.contains(own)) {
            return Err("a window lies in the years 2000 to 2099".to_owned());
        }
        if start >= end {
            return Err("a window ends in a later quarter of an hour than it starts in".to_owned());
        }
        if end - start > LONGEST_WINDOW_DAYS * 24 * HOUR_MS {
            return Err(format!("a window has at most {LONGEST_WINDOW_DAYS} days"));
        }
        let next = |from: Timestamp| match self {
            Step::Whole => end,
            Step::Every(ms) => from + ms,
            Step::Day | Step::Week => {
                let days = zone.date_at(from).iter_days();
                let days = days.filter(|own| matches!(self, Step::Day) || own.weekday() == Weekday::Sun);
                days.map(|day| Timestamp::start_of_day(day, zone)).find(|&own| own > from).unwrap_or(end)
            }
            Step::Month => Month::of(from, zone).range(zone).end,
        };
        let after = |last: &Range<Timestamp>| (last.end < end).then(|| last.end..next(last.end).min(end));
        let steps = std::iter::successors(Some(start..next(start).min(end)), after).take(MOST_STEPS + 1);
        let steps = Some(Vec::from_iter(steps)).filter(|all| all.len() <= MOST_STEPS);
        steps.ok_or_else(|| format!("a window has at most {MOST_STEPS} steps"))
    }
}

pub struct UsageQuestion {
    /// In order, each ending where the next starts.
    pub steps: Vec<Range<Timestamp>>,
    pub by: Vec<Dimension>,
    /// A row has one of the values for each of these.
    pub only: Vec<(Dimension, Vec<String>)>,
    /// A row's tenant is each of these, or a descendant of it.
    pub under: Vec<String>,
}

impl UsageQuestion {
    pub fn admits(&self, tenant: &TenantTotal) -> bool {
        self.under.iter().all(|name| tenant.is_under(name))
    }

    /// Whether it groups or filters by single workloads.
    pub fn names_workloads(&self) -> bool {
        let mut dimensions = self.by.iter().chain(self.only.iter().map(|(dimension, _)| dimension));
        dimensions.any(|dimension| ["workload", "workload_id", "pod", "slurm_job"].contains(&dimension.name()))
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Usage {
    /// The window as it was answered.
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
    pub simulated: bool,
    /// The months whose statements carry corrections of a closed month in the window.
    pub corrected_in: Vec<Month>,
    pub rows: Vec<UsageRow>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct UsageRow {
    /// Of its step.
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
    /// Each dimension's value, or null where it has none.
    pub by: BTreeMap<String, Option<String>>,
    /// Held. Like every figure but the last, it is as its month was closed.
    pub gpu_hours: Decimal,
    /// The GPU-hours by how they were obtained.
    pub basis: BTreeMap<Basis, Decimal>,
    pub active_gpu_hours: Option<Decimal>,
    /// Held time of which `active_gpu_hours` says nothing.
    pub activity_unknown_gpu_hours: Decimal,
    pub energy_kwh: Option<Decimal>,
    /// The row's part of the statements' lines, without corrections and credits. Null if none of it has a price.
    pub cost: Option<Decimal>,
    pub currency: String,
    /// The cost is a part of a day's, in proportion to held time.
    pub prorated: bool,
    pub unpriced_gpu_hours: Decimal,
    /// Held time that came or went after its month was closed. It is not in `gpu_hours`, and a correction has its cost.
    pub corrected_gpu_hours: Decimal,
}

/// Idle and stranded capacity that the operator pays for, in one step, of a cluster or of one node of it.
pub struct Idle {
    pub start: Timestamp,
    pub cluster: String,
    pub node: Option<String>,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
}
