//! One look at the metrics for each push, from which each instrument takes its points.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use opentelemetry::KeyValue;

use super::conventions;
use crate::clock;
use crate::metrics::{Metric, Metrics, Sink};

type Points = Vec<(Vec<KeyValue>, f64)>;

pub(super) struct Snapshot {
    metrics: Arc<Metrics>,
    points: HashMap<&'static str, Points>,
    /// The instruments that have had their points from this look. When one asks again, a new push has begun.
    served: HashSet<&'static str>,
    counters: HashSet<&'static str>,
    /// The counters' values in the last look and in this one, by a hash of their series.
    values: [HashMap<u64, f64>; 2],
    hasher: RandomState,
}

impl Snapshot {
    pub fn new(metrics: Arc<Metrics>, counters: HashSet<&'static str>) -> Self {
        let (points, served, values, hasher) = Default::default();
        Self { metrics, points, served, counters, values, hasher }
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
        self.values = [std::mem::take(&mut self.values[1]), HashMap::new()];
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
            if is_counter {
                // After a reset it sits out one push, or as a delta it would be negative.
                let key = self.hasher.hash_one((metric.name, values.as_ref()));
                self.values[1].insert(key, value);
                if self.values[0].get(&key).is_some_and(|&earlier| value < earlier) {
                    continue;
                }
            }
            // An empty label is no label.
            let labels = metric.labels.iter().zip(values.as_ref()).filter(|(_, value)| !value.is_empty());
            points.push((labels.map(|(&name, &value)| KeyValue::new(name, Arc::<str>::from(value))).collect(), value));
        }
        self.points.insert(metric.name, points);
        Ok(())
    }
}
