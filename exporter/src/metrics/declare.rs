//! How a metric is declared, once, for both its encoding and its documentation.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

#[derive(Debug)]
pub struct Metric {
    /// As Prometheus shows it. A counter's ends in `_total`.
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

impl Metric {
    /// Writes one series for each set of label values, and nothing where there are none.
    pub fn encode<'a, V: AsRef<[&'a str]>>(
        &self,
        encoder: &mut DescriptorEncoder,
        series: impl IntoIterator<Item = (V, f64)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        if series.peek().is_none() {
            return Ok(());
        }
        let counter = self.name.strip_suffix("_total");
        let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
        let mut family = encoder.encode_descriptor(counter.unwrap_or(self.name), self.help, None, kind)?;
        for (values, value) in series {
            debug_assert_eq!(values.as_ref().len(), self.labels.len(), "{}", self.name);
            let labels: Vec<(&str, &str)> = self.labels.iter().copied().zip(values.as_ref().iter().copied()).collect();
            let mut series = family.encode_family(&labels)?;
            match counter {
                Some(_) => series.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                None => series.encode_gauge(&value)?,
            }
        }
        Ok(())
    }

    /// Writes a metric that has no labels.
    pub fn encode_one(&self, encoder: &mut DescriptorEncoder, value: f64) -> fmt::Result {
        self.encode(encoder, [([""; 0], value)])
    }

    /// The metric's row in `docs/metrics.md`.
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
