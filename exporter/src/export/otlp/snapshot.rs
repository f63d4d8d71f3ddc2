//! One look at the metrics for each push, from which each instrument takes its points.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use gpuledger_service::metrics::{Metric, Sink};
use opentelemetry::KeyValue;

use super::conventions;
use crate::export::prometheus::Metrics;
use crate::system::clock;

type Points = Vec<(Vec<KeyValue>, f64)>;

pub(super) struct Snapshot {
    metrics: Arc<Metrics>,
    points: HashMap<&'static str, Points>,
    /// The instruments that have had their points from this look. When one asks again, a new push has begun.
    served: HashSet<&'static str>,
    counters: HashSet<&'static str>,
    in_deltas: bool,
    /// By a hash of their series.
    counted: HashMap<u64, Counted>,
    looks: u64,
    hasher: RandomState,
}

/// One series of a counter.
struct Counted {
    value: f64,
    /// What is taken off it, so that its first delta is not all of its past.
    baseline: f64,
    /// The last look that it was pushed from.
    look: u64,
    /// It is the driver's, which began before us and goes on while we cannot read it.
    of_driver: bool,
}

impl Snapshot {
    /// The value to push. After a reset there is none for one push, or as a delta it would be negative.
    fn count(&mut self, metric: &Metric, labels: &[&str], value: f64) -> Option<f64> {
        let own = metric.name.starts_with("hw.e")
            || (metric.name.starts_with("gpuledger_device_") && !metric.name.contains("xid"));
        let first = Counted { value: if own { value } else { 0.0 }, baseline: 0.0, look: 0, of_driver: own };
        let counted = self.counted.entry(self.hasher.hash_one((metric.name, labels))).or_insert(first);
        if value < counted.value {
            counted.value = 0.0;
            return None;
        }
        // The SDK forgets a series that misses a push.
        if self.in_deltas && (counted.look == 0 || counted.look + 1 < self.looks) {
            counted.baseline = counted.value;
        }
        (counted.value, counted.look) = (value, self.looks);
        Some(value - counted.baseline)
    }

    pub fn new(metrics: Arc<Metrics>, counters: HashSet<&'static str>, in_deltas: bool) -> Self {
        let (points, served, counted, hasher) = Default::default();
        Self { metrics, points, served, counters, in_deltas, counted, looks: 0, hasher }
    }

    pub fn take(&mut self, name: &'static str) -> Points {
        if self.served.is_empty() || self.served.contains(name) {
            self.look();
        }
        self.served.insert(name);
        self.points.remove(name).unwrap_or_default()
    }

    fn look(&mut self) {
        self.served.clear();
        self.counted.retain(|_, own| own.of_driver || own.look == self.looks);
        self.looks += 1;
        let (metrics, now_ms) = (self.metrics.clone(), clock::uptime_ms());
        // This sink never fails.
        let _ = metrics.write(self, now_ms).and(metrics.config.write(self));
        let _ = metrics.with_devices(now_ms, |devices| conventions::write(self, devices));
    }
}

impl Sink for Snapshot {
    fn write<'a, V: AsRef<[&'a str]>>(
        &mut self,
        metric: &Metric,
        series: impl Iterator<Item = (V, f64)>,
    ) -> fmt::Result {
        let (is_counter, mut points) = (self.counters.contains(metric.name), Points::new());
        for (values, value) in series {
            let Some(value) = (if is_counter { self.count(metric, values.as_ref(), value) } else { Some(value) })
            else {
                continue;
            };
            // An empty label is no label.
            let labels = metric.labels.iter().zip(values.as_ref()).filter(|(_, value)| !value.is_empty());
            points.push((labels.map(|(&name, &value)| KeyValue::new(name, Arc::<str>::from(value))).collect(), value));
        }
        self.points.insert(metric.name, points);
        Ok(())
    }
}
