//! Prints a runner's metrics for a command that serves none.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;

use super::Runner;
use crate::export::dcgm::Dcgm;
use crate::export::prometheus::Metrics;
use crate::formats::dcgm::flags::DcgmFlags;

/// Writes what `/metrics` would have served, with dcgm-exporter's series if its flags ask for them.
pub struct MetricsPrinter {
    dcgm: Option<Arc<Dcgm>>,
}

/// The metrics as they stand at a given uptime, which need not be this machine's.
#[derive(Debug)]
struct MetricsAt {
    metrics: Arc<Metrics>,
    now_ms: i64,
}

impl Collector for MetricsAt {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.metrics.write(&mut encoder, self.now_ms)
    }
}

impl MetricsPrinter {
    /// Fails if the flags name a counters file that cannot be used.
    pub fn new(flags: &DcgmFlags, node_name: &str) -> anyhow::Result<MetricsPrinter> {
        Ok(MetricsPrinter { dcgm: Dcgm::new(flags, node_name)? })
    }

    pub fn print(&self, runner: &Runner, now_ms: i64) -> Result<String, fmt::Error> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(MetricsAt { metrics: runner.metrics.clone(), now_ms }));

        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        if let Some(dcgm) = &self.dcgm {
            dcgm.write(&mut text, &runner.metrics, now_ms);
        }
        Ok(text)
    }
}
