//! A histogram of latencies, with whatever edges its source has.

use serde::{Deserialize, Serialize};

/// This allows three digits over six orders of magnitude. Beyond this many buckets, neighbouring ones are joined.
const MAX_BUCKETS: usize = 5_400;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Bucket {
    #[serde(deserialize_with = "null_as_infinity")]
    above: f64,
    #[serde(deserialize_with = "null_as_infinity")]
    up_to: f64,
    count: f64,
}

/// JSON has no infinity, so a recording has null for a bucket without an upper edge.
fn null_as_infinity<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::INFINITY))
}

/// A histogram of latencies in seconds. Its buckets are in the order of their upper edges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latencies(Vec<Bucket>);

impl Latencies {
    /// Adds one latency. It is rounded up to three digits, so that a target of three digits can be checked exactly.
    pub fn add(&mut self, seconds: f64) {
        let seconds = seconds.max(1e-6);
        let scale = 10_f64.powi(2 - seconds.log10().floor() as i32);
        let digits = (seconds * scale - 1e-9).ceil();
        self.add_bucket((digits - 1.0) / scale, digits / scale, 1.0);
    }

    pub fn add_bucket(&mut self, above: f64, up_to: f64, count: f64) {
        if count <= 0.0 {
            return;
        }
        let Latencies(buckets) = self;
        let index = buckets.partition_point(|bucket| bucket.up_to < up_to);
        let is_full = buckets.len() >= MAX_BUCKETS;
        match buckets.get_mut(index) {
            Some(bucket) if bucket.up_to == up_to || is_full => {
                bucket.above = bucket.above.min(above);
                bucket.count += count;
            }
            _ if is_full => {
                let highest = &mut buckets[index - 1];
                highest.up_to = up_to;
                highest.count += count;
            }
            _ => buckets.insert(index, Bucket { above, up_to, count }),
        }
    }

    pub fn merge(&mut self, other: &Latencies) {
        if self.0.is_empty() {
            self.0.clone_from(&other.0);
            return;
        }
        for bucket in &other.0 {
            self.add_bucket(bucket.above, bucket.up_to, bucket.count);
        }
    }

    /// Returns whether the buckets are in order, within their number, and have counts that can be added.
    pub(super) fn is_plausible(&self) -> bool {
        let Latencies(buckets) = self;
        buckets.len() <= MAX_BUCKETS
            && buckets.is_sorted_by(|lower, upper| lower.up_to < upper.up_to)
            && buckets.iter().all(|bucket| bucket.count > 0.0 && bucket.count <= f64::from(f32::MAX))
    }

    pub fn count(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, bucket| sum + bucket.count)
    }

    /// Returns how many requests are known to have taken no longer than `seconds`.
    pub fn within(&self, seconds: f64) -> f64 {
        self.0
            .iter()
            .take_while(|bucket| bucket.up_to <= seconds * (1.0 + 1e-9))
            .fold(0.0, |sum, bucket| sum + bucket.count)
    }

    /// Returns a quantile, interpolated within its bucket. In a bucket with no upper edge, it is the lower edge.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let mut left = quantile * self.count();
        for Bucket { above, up_to, count } in &self.0 {
            if left <= *count {
                return Some(if up_to.is_finite() { above + (up_to - above) * left / count } else { *above });
            }
            left -= count;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_that_is_the_target_meets_it_and_one_just_above_does_not() {
        let mut latencies = Latencies::default();
        for seconds in [0.07, 0.3, 0.300_1, 0.0, 1_000.0] {
            latencies.add(seconds);
        }
        assert_eq!(
            [0.069, 0.07, 0.3, 0.301, 1_000.0].map(|target| latencies.within(target)),
            [1.0, 2.0, 3.0, 4.0, 5.0]
        );
    }

    #[test]
    fn a_quantile_is_interpolated_and_never_infinite() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.quantile(0.5), None);
        for (above, up_to, count) in [(2.0, f64::INFINITY, 10.0), (0.0, 1.0, 50.0), (1.0, 2.0, 40.0)] {
            latencies.add_bucket(above, up_to, count);
        }
        assert_eq!([0.25, 0.7, 0.99].map(|quantile| latencies.quantile(quantile)), [0.5, 1.5, 2.0].map(Some));
    }

    #[test]
    fn any_number_of_edges_takes_bounded_room_and_loses_no_count() {
        let mut latencies = Latencies::default();
        for edge in 1..=10_000 {
            latencies.add_bucket(f64::from(edge - 1), edge.into(), 1.0);
        }
        assert_eq!((latencies.0.len(), latencies.count()), (MAX_BUCKETS, 10_000.0));
    }
}
