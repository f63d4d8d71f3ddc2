//! A stand-in for Prometheus's `/api/v1/query`, as far as a range selector with a pattern of names needs it.
//!
//! An answer is a matrix of the samples after the range's start and up to its end, with times in seconds and values as
//! strings. The second suite asks the real one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use axum::response::Response;
use serde_json::{Value, json};

use crate::loopback::{Loopback, fields, response};

/// 2025-10-10T00:00:00Z
const START_S: i64 = 1_760_054_400;

/// One time series. Each sample is a time in seconds and a value.
#[derive(Clone)]
pub struct Series {
    labels: BTreeMap<String, String>,
    samples: Vec<(i64, &'static str)>,
}

/// Returns a series of framebuffer use, scraped each minute. `labels` is written as `a=1,b=2`, and a later label
/// overrides an earlier one of the same name.
pub fn series(labels: &str, minutes: Range<i64>) -> Series {
    let labels = format!("__name__=DCGM_FI_DEV_FB_USED,{labels}");
    let labels =
        labels.split(',').filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), value.into()));
    Series { labels: labels.collect(), samples: minutes.map(|minute| (START_S + 60 * minute, "900")).collect() }
}

impl Series {
    /// Parses the lines of one series in OpenMetrics, and moves it to the start of the tests' day.
    pub fn from_open_metrics(text: &str) -> Series {
        let lines: Vec<(&str, &str)> = text.lines().filter_map(|line| line.split_once('}')).collect();
        let (name, labels) = lines[0].0.split_once('{').unwrap();
        let times: Vec<i64> = lines.iter().map(|(_, rest)| rest.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        let samples = times.iter().map(|time| (time - times[0] + START_S, "900")).collect();
        Series { samples, ..series(&format!("__name__={name},{}", labels.replace('"', "")), 0..0) }
    }

    pub fn later_by(mut self, seconds: i64) -> Series {
        for (time, _) in &mut self.samples {
            *time += seconds;
        }
        self
    }

    /// Keeps one sample in every `minutes`.
    pub fn every(mut self, minutes: usize) -> Series {
        self.samples = self.samples.into_iter().step_by(minutes).collect();
        self
    }

    /// VictoriaMetrics stores a marker at the first scrape that lacks a series, and returns it as it would a sample.
    pub fn with_staleness_marker(mut self) -> Series {
        let &(last_time, _) = self.samples.last().unwrap();
        self.samples.push((last_time + 60, "NaN"));
        self
    }
}

/// A query that the stand-in has received.
pub struct Query {
    /// How many queries came before this one.
    pub number: usize,
    pub length_s: i64,
    /// What a healthy server would answer.
    pub answer: Value,
}

/// A stand-in for Prometheus that serves a given history on loopback.
pub struct Prometheus {
    pub url: String,
    history: Arc<Mutex<Vec<Series>>>,
    lengths_s: Arc<Mutex<Vec<i64>>>,
    _server: Loopback,
}

/// Matches a metric's name against a pattern. Only alternatives and groups, which may be optional, are supported.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((before, rest)) = pattern.split_once('(') else { return pattern.split('|').any(|choice| choice == name) };
    let (group, after) = rest.split_once(')').unwrap();
    let empty = after.starts_with('?').then_some("");
    group
        .split('|')
        .chain(empty)
        .any(|choice| matches(&format!("{before}{choice}{}", after.trim_start_matches('?')), name))
}

fn matrix(history: &[Series], names: &str, from_s: i64, until_s: i64) -> Value {
    let with_samples = |series: &Series| {
        let samples = series.samples.iter().filter(|(time, _)| from_s < *time && *time <= until_s);
        let values: Vec<_> = samples.collect();
        (!values.is_empty()).then(|| json!({"metric": series.labels, "values": values}))
    };
    let chosen = history.iter().filter(|series| matches(names, &series.labels["__name__"]));
    let result: Vec<_> = chosen.filter_map(with_samples).collect();
    json!({"status": "success", "data": {"resultType": "matrix", "result": result}})
}

impl Prometheus {
    pub fn with(history: impl Into<Vec<Series>>) -> Prometheus {
        Prometheus::with_faults(history, |_| None)
    }

    /// Where `fault` gives a response, that is sent in place of the answer.
    pub fn with_faults(
        history: impl Into<Vec<Series>>,
        fault: impl Fn(&Query) -> Option<Response> + Send + Sync + 'static,
    ) -> Prometheus {
        let history = Arc::new(Mutex::new(history.into()));
        let lengths_s = Arc::new(Mutex::new(Vec::new()));
        let stored = history.clone();
        let asked = lengths_s.clone();
        let server = Loopback::start(move |request| {
            assert_eq!(request.uri().path(), "/api/v1/query");
            let form = fields(request.body());
            let until_ms = chrono::DateTime::parse_from_rfc3339(&form["time"]).unwrap().timestamp_millis();
            let (selector, length) = form["query"].rsplit_once('[').unwrap();
            let length_ms: i64 = length.strip_suffix("ms]").unwrap().parse().unwrap();
            let names = selector.strip_prefix("{__name__=~\"").unwrap().split('"').next().unwrap();
            let answer = matrix(&stored.lock().unwrap(), names, (until_ms - length_ms) / 1_000, until_ms / 1_000);
            let mut asked = asked.lock().unwrap();
            let query = Query { number: asked.len(), length_s: length_ms / 1_000, answer };
            asked.push(query.length_s);
            fault(&query).unwrap_or_else(|| response(200, &[], query.answer.to_string()))
        });
        Prometheus { url: server.url.clone(), history, lengths_s, _server: server }
    }

    pub fn set_history(&self, history: impl Into<Vec<Series>>) {
        *self.history.lock().unwrap() = history.into();
    }

    /// Returns the length of the range of each query so far, in seconds.
    pub fn lengths_s(&self) -> Vec<i64> {
        self.lengths_s.lock().unwrap().clone()
    }

    /// Returns the command that backfills the tests' day from this server.
    pub fn backfill(&self, flags: &str) -> String {
        format!("backfill {} --from 2025-10-10 --until 2025-10-11 {flags}", self.url).trim_end().to_owned()
    }
}
