//! How a metric is declared, once, for both its encoding and its documentation.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeLabel, EncodeLabelSet, LabelSetEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

#[derive(Debug)]
pub struct Metric {
    /// As Prometheus shows it. A counter's ends in `_total`.
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

/// Where series go: to a scrape, or to an OTLP collector.
pub trait Sink {
    /// Each series is the values of the metric's labels, and its own. There is at least one.
    fn write<'a, V: AsRef<[&'a str]>>(
        &mut self,
        metric: &Metric,
        series: impl Iterator<Item = (V, f64)>,
    ) -> fmt::Result;
}

struct Labels<'a>(&'a [&'static str], &'a [&'a str]);

impl EncodeLabelSet for Labels<'_> {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        self.0
            .iter()
            .zip(self.1)
            .try_for_each(|(&name, &value)| EncodeLabel::encode(&(name, value), encoder.encode_label()))
    }
}

impl Sink for DescriptorEncoder<'_> {
    fn write<'a, V: AsRef<[&'a str]>>(
        &mut self,
        metric: &Metric,
        series: impl Iterator<Item = (V, f64)>,
    ) -> fmt::Result {
        let counter = metric.name.strip_suffix("_total");
        let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
        let mut family = self.encode_descriptor(counter.unwrap_or(metric.name), metric.help, None, kind)?;
        for (values, value) in series {
            debug_assert_eq!(values.as_ref().len(), metric.labels.len(), "{}", metric.name);
            let labels = Labels(metric.labels, values.as_ref());
            let mut series = family.encode_family(&labels)?;
            // A whole number is quicker to write, and shorter.
            match (counter, Some(value as u64).filter(|&whole| whole as f64 == value && whole < 1 << 53)) {
                (Some(_), Some(whole)) => series.encode_counter::<NoLabelSet, _, f64>(&whole, None)?,
                (Some(_), None) => series.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                (None, Some(whole)) => series.encode_gauge(&whole)?,
                (None, None) => series.encode_gauge(&value)?,
            }
        }
        Ok(())
    }
}

impl Metric {
    /// Writes one series for each set of label values, and nothing where there are none.
    pub fn encode<'a, V: AsRef<[&'a str]>>(
        &self,
        sink: &mut impl Sink,
        series: impl IntoIterator<Item = (V, f64)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        if series.peek().is_none() { Ok(()) } else { sink.write(self, series) }
    }

    /// Writes a metric that has no labels.
    pub fn encode_one(&self, sink: &mut impl Sink, value: f64) -> fmt::Result {
        self.encode(sink, [([""; 0], value)])
    }

    /// The metric's row in `docs/reference/metrics.md`.
    pub fn documentation(&self) -> String {
        format!("| `{}` | {} | {} |", self.name, self.labels.join(", "), self.help)
    }
}

/// Declares a constant for each metric, and `ALL` with the lot.
#[macro_export]
macro_rules! declare_metrics {
    ($($constant:ident = $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(pub const $constant: $crate::metrics::Metric =
            $crate::metrics::Metric { name: $name, labels: &[$(stringify!($label)),*], help: $help };)*
        pub const ALL: &[$crate::metrics::Metric] = &[$($constant),*];
    };
}
