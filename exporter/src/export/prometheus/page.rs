//! The text of a scrape.
//!
//! Links, limits and error counters are over a third of that text, and seldom change. So their text is kept, and is
//! encoded again only when a hash of their values differs.

use std::fmt;
use std::sync::{Arc, Mutex};

use gpuledger_service::threads::lock;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;

use super::{Metrics, hardware};
use crate::system::clock;

/// Writes the exporter's `/metrics`.
pub struct Page {
    changing_registry: Registry,
    steady_registry: Registry,
    steady: Arc<SteadySeries>,
    steady_text: Mutex<String>,
}

/// The series that are encoded at every scrape.
#[derive(Debug)]
struct ChangingSeries(Arc<Metrics>);

/// The series that seldom change.
#[derive(Debug)]
struct SteadySeries {
    metrics: Arc<Metrics>,
    /// The hash of the values that were last encoded.
    encoded_hash: Mutex<Option<u64>>,
}

impl Collector for ChangingSeries {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let ChangingSeries(metrics) = self;
        metrics.write_changing(&mut encoder, clock::uptime_ms())
    }
}

impl Collector for SteadySeries {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.metrics.with_fresh_devices(clock::uptime_ms(), |devices| {
            let written = hardware::encode_steady(&mut encoder, devices);
            *lock(&self.encoded_hash) = written.is_ok().then(|| hardware::steady_hash(devices));
            written
        })
    }
}

impl Page {
    pub fn new(metrics: Arc<Metrics>) -> Page {
        let mut changing_registry = Registry::default();
        changing_registry.register_collector(Box::new(ChangingSeries(metrics.clone())));
        changing_registry.register_collector(Box::new(metrics.config.clone()));

        let steady = Arc::new(SteadySeries { metrics, encoded_hash: Mutex::default() });
        let mut steady_registry = Registry::default();
        steady_registry.register_collector(Box::new(steady.clone()));
        Page { changing_registry, steady_registry, steady, steady_text: Mutex::default() }
    }

    /// Appends the series, in Prometheus's text format.
    pub fn write(&self, text: &mut String) -> fmt::Result {
        prometheus_text::encode(text, &self.changing_registry)?;

        let mut steady_text = lock(&self.steady_text);
        let hash = self.steady.metrics.with_fresh_devices(clock::uptime_ms(), hardware::steady_hash);
        if *lock(&self.steady.encoded_hash) != Some(hash) {
            steady_text.clear();
            prometheus_text::encode(&mut *steady_text, &self.steady_registry)?;
        }
        text.push_str(&steady_text);
        Ok(())
    }
}
