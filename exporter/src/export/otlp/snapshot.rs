//! Reads the metrics once for each push. The SDK asks each instrument in turn, and each takes its points from here.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use gpuledger_service::metrics::{Metric, Sink};
use opentelemetry::KeyValue;

use super::conventions;
use crate::export::prometheus::Metrics;
use crate::system::clock;

/// The attributes and the value of each series of one metric.
type Points = Vec<(Vec<KeyValue>, f64)>;

/// The points of the push that is under way, and what must be remembered of counters from push to push.
pub(super) struct Snapshot {
    metrics: Arc<Metrics>,
    points: HashMap<&'static str, Points>,
    /// The instruments that have had their points. When one of them asks again, a new push has begun.
    served: HashSet<&'static str>,
    counter_names: HashSet<&'static str>,
    in_deltas: bool,
    /// By a hash of the metric's name and the series' labels.
    counters: HashMap<u64, CounterSeries>,
    /// The number of the push that is under way, counted from 1.
    push: u64,
    hasher: RandomState,
}

/// One series of a counter.
struct CounterSeries {
    value: f64,
    /// This is taken off the value, so that the series' first delta is not all of its past.
    baseline: f64,
    /// The number of the last push that had it, or 0.
    last_push: u64,
    /// The counter is the driver's, so it began before the exporter and goes on while it cannot be read.
    is_from_driver: bool,
}

impl Snapshot {
    pub fn new(metrics: Arc<Metrics>, counter_names: HashSet<&'static str>, in_deltas: bool) -> Self {
        Self {
            metrics,
            points: HashMap::new(),
            served: HashSet::new(),
            counter_names,
            in_deltas,
            counters: HashMap::new(),
            push: 0,
            hasher: RandomState::new(),
        }
    }

    /// Returns the points of the instrument with this name.
    pub fn take(&mut self, name: &'static str) -> Points {
        if self.served.is_empty() || self.served.contains(name) {
            self.begin_push();
        }
        self.served.insert(name);
        self.points.remove(name).unwrap_or_default()
    }

    fn begin_push(&mut self) {
        self.served.clear();
        self.counters.retain(|_, series| series.is_from_driver || series.last_push == self.push);
        self.push += 1;

        let metrics = self.metrics.clone();
        let now_ms = clock::uptime_ms();
        // This sink never fails.
        let _ = metrics.write(self, now_ms);
        let _ = metrics.config.write(self);
        let _ = metrics.with_devices(now_ms, |devices| conventions::write(self, devices));
    }

    /// Returns the value to push for a counter. After a reset there is none for one push, since as a delta it would be
    /// negative.
    fn counter_value(&mut self, metric: &Metric, labels: &[&str], value: f64) -> Option<f64> {
        let is_from_driver = metric.name.starts_with("hw.e")
            || (metric.name.starts_with("gpuledger_device_") && !metric.name.contains("xid"));
        let first_value = if is_from_driver { value } else { 0.0 };
        let unseen = CounterSeries { value: first_value, baseline: 0.0, last_push: 0, is_from_driver };
        let series = self.counters.entry(self.hasher.hash_one((metric.name, labels))).or_insert(unseen);
        if value < series.value {
            series.value = 0.0;
            return None;
        }

        // The SDK forgets a series that misses a push.
        if self.in_deltas && (series.last_push == 0 || series.last_push + 1 < self.push) {
            series.baseline = series.value;
        }
        series.value = value;
        series.last_push = self.push;
        Some(value - series.baseline)
    }
}

impl Sink for Snapshot {
    fn write<'a, V: AsRef<[&'a str]>>(
        &mut self,
        metric: &Metric,
        series: impl Iterator<Item = (V, f64)>,
    ) -> fmt::Result {
        let is_counter = self.counter_names.contains(metric.name);
        let mut points = Points::new();
        for (labels, value) in series {
            let labels = labels.as_ref();
            let value = if is_counter { self.counter_value(metric, labels, value) } else { Some(value) };
            if let Some(value) = value {
                points.push((attributes(metric, labels), value));
            }
        }
        self.points.insert(metric.name, points);
        Ok(())
    }
}

/// As in Prometheus, a label with an empty value is no label.
fn attributes(metric: &Metric, labels: &[&str]) -> Vec<KeyValue> {
    let given = metric.labels.iter().zip(labels).filter(|(_, value)| !value.is_empty());
    given.map(|(&name, &value)| KeyValue::new(name, Arc::<str>::from(value))).collect()
}
