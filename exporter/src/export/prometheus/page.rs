//! The text of a scrape. Links, limits and error counters are over a third of it, and are encoded only when they change.

use std::fmt;
use std::sync::{Arc, Mutex};

use gpuledger_service::threads::lock;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;

use super::{Metrics, hardware};
use crate::system::clock;

pub struct Page {
    changing: Registry,
    steady: Registry,
    keyed: Arc<Steady>,
    steady_text: Mutex<String>,
}

#[derive(Debug)]
struct Changing(Arc<Metrics>);

#[derive(Debug)]
struct Steady {
    metrics: Arc<Metrics>,
    /// That of what was last encoded.
    key: Mutex<Option<u64>>,
}

impl Collector for Changing {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.0.write_changing(&mut encoder, clock::uptime_ms())
    }
}

impl Collector for Steady {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.metrics.with_fresh(clock::uptime_ms(), |devices| {
            let written = hardware::encode_steady(&mut encoder, devices);
            *lock(&self.key) = written.ok().map(|()| hardware::steady_key(devices));
            written
        })
    }
}

impl Page {
    pub fn new(metrics: Arc<Metrics>) -> Page {
        let (mut changing, mut steady) = (Registry::default(), Registry::default());
        changing.register_collector(Box::new(Changing(metrics.clone())));
        changing.register_collector(Box::new(metrics.config.clone()));
        let keyed = Arc::new(Steady { metrics, key: Mutex::default() });
        steady.register_collector(Box::new(keyed.clone()));
        Page { changing, steady, keyed, steady_text: Mutex::default() }
    }

    pub fn write(&self, text: &mut String) -> fmt::Result {
        prometheus_text::encode(text, &self.changing)?;
        let (mut steady, key) =
            (lock(&self.steady_text), self.keyed.metrics.with_fresh(clock::uptime_ms(), hardware::steady_key));
        if *lock(&self.keyed.key) != Some(key) {
            steady.clear();
            prometheus_text::encode(&mut *steady, &self.steady)?;
        }
        text.push_str(&steady);
        Ok(())
    }
}
