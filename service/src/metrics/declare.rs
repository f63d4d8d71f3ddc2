//! How a metric is declared, once, for both its encoding and its documentation.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeLabel, EncodeLabelSet, LabelSetEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

/// The declaration of a metric.
#[derive(Debug)]
pub struct Metric {
    /// The name as Prometheus shows it. A name that ends in `_total` makes the metric a counter, and any other a gauge.
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

/// Where series go: to a scrape, or to an OTLP collector.
pub trait Sink {
    /// Writes a metric's series, of which there is at least one. Each is its label values and its value.
    fn write<'a, V: AsRef<[&'a str]>>(
        &mut self,
        metric: &Metric,
        series: impl Iterator<Item = (V, f64)>,
    ) -> fmt::Result;
}

/// The labels of one series.
struct Labels<'a> {
    names: &'a [&'static str],
    values: &'a [&'a str],
}

impl EncodeLabelSet for Labels<'_> {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        for (&name, &value) in self.names.iter().zip(self.values) {
            EncodeLabel::encode(&(name, value), encoder.encode_label())?;
        }
        Ok(())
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
            let labels = Labels { names: metric.labels, values: values.as_ref() };
            let mut series = family.encode_family(&labels)?;
            // A whole number is quicker to write, and shorter.
            let truncated = value as u64;
            let whole = (truncated as f64 == value && truncated < 1 << 53).then_some(truncated);
            match (counter, whole) {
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

    /// Returns the metric's row in the manual's table of metrics.
    pub fn documentation(&self) -> String {
        format!("| `{}` | {} | {} |", self.name, self.labels.join(", "), self.help)
    }
}

/// Declares a constant for each metric, and `ALL`, which lists them. A metric that is declared elsewhere is added to
/// the list with `+ PATH;` at the end.
#[macro_export]
macro_rules! declare_metrics {
    ($($constant:ident = $name:literal [$($label:ident),*] $help:literal;)* $(+ $other:path;)*) => {
        $(pub const $constant: $crate::metrics::Metric =
            $crate::metrics::Metric { name: $name, labels: &[$(stringify!($label)),*], help: $help };)*
        pub const ALL: &[$crate::metrics::Metric] = &[$($constant,)* $($other,)*];
    };
}
