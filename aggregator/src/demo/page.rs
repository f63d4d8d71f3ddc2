//! Several exporters' series on one page. As in Prometheus's federation, `instance` says whose each is.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use gpuledger_exporter::export::prometheus::{Metrics, catalogue};
use gpuledger_model::time::Timestamp;
use gpuledger_service::metrics::{Metric, Sink};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

static WITH_INSTANCE: LazyLock<Vec<Metric>> = LazyLock::new(|| {
    catalogue::ALL.iter().map(|own| Metric { labels: [own.labels, &["instance"]].concat().leak(), ..*own }).collect()
});

#[derive(Debug)]
pub(super) struct Page {
    /// When the nodes' uptime was zero.
    pub booted: Timestamp,
    /// Each with its name.
    pub nodes: Vec<(String, Arc<Metrics>)>,
}

/// The text format wants all of a metric's series together.
#[derive(Default)]
struct Gathered<'a> {
    instance: &'a str,
    series: BTreeMap<&'static str, Vec<(Vec<String>, f64)>>,
}

impl Sink for Gathered<'_> {
    fn write<'a, V: AsRef<[&'a str]>>(
        &mut self,
        metric: &Metric,
        series: impl Iterator<Item = (V, f64)>,
    ) -> fmt::Result {
        let instance = self.instance;
        let labelled =
            |own: V| own.as_ref().iter().map(|&value| value.to_owned()).chain([instance.to_owned()]).collect();
        self.series.entry(metric.name).or_default().extend(series.map(|(labels, value)| (labelled(labels), value)));
        Ok(())
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (mut gathered, uptime_ms) = (Gathered::default(), Timestamp::from(SystemTime::now()) - self.booted);
        for (name, metrics) in &self.nodes {
            gathered.instance = name;
            metrics.write(&mut gathered, uptime_ms)?;
        }
        WITH_INSTANCE.iter().try_for_each(|metric| {
            let series = gathered.series.get(metric.name).into_iter().flatten();
            let series = series.map(|(labels, value)| (Vec::from_iter(labels.iter().map(String::as_str)), *value));
            metric.encode(&mut encoder, series)
        })
    }
}
