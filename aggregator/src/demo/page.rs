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

/// The exporter's metrics, each with `instance` as its last label.
static WITH_INSTANCE: LazyLock<Vec<Metric>> = LazyLock::new(|| {
    let with_instance = |metric: &Metric| Metric { labels: [metric.labels, &["instance"]].concat().leak(), ..*metric };
    catalogue::ALL.iter().map(with_instance).collect()
});

/// The series of all simulated nodes.
#[derive(Debug)]
pub(super) struct Page {
    /// When the nodes' uptime was zero.
    pub booted: Timestamp,
    /// Each node's name and metrics.
    pub nodes: Vec<(String, Arc<Metrics>)>,
}

/// Gathers the nodes' series by metric, since the text format wants all of a metric's series together.
#[derive(Default)]
struct Gathered<'a> {
    /// The name of the node whose series are being written.
    instance: &'a str,
    series: BTreeMap<&'static str, Vec<(Vec<String>, f64)>>,
}

impl Sink for Gathered<'_> {
    fn write<'a, V: AsRef<[&'a str]>>(
        &mut self,
        metric: &Metric,
        series: impl Iterator<Item = (V, f64)>,
    ) -> fmt::Result {
        let gathered = self.series.entry(metric.name).or_default();
        for (labels, value) in series {
            let labels = labels.as_ref().iter().map(|&label| label.to_owned());
            gathered.push((labels.chain([self.instance.to_owned()]).collect(), value));
        }
        Ok(())
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let uptime_ms = Timestamp::from(SystemTime::now()) - self.booted;
        let mut gathered = Gathered::default();
        for (name, metrics) in &self.nodes {
            gathered.instance = name;
            metrics.write(&mut gathered, uptime_ms)?;
        }

        for metric in WITH_INSTANCE.iter() {
            let Some(series) = gathered.series.get(metric.name) else { continue };
            let borrowed =
                series.iter().map(|(labels, value)| (labels.iter().map(String::as_str).collect::<Vec<_>>(), *value));
            metric.encode(&mut encoder, borrowed)?;
        }
        Ok(())
    }
}
