//! A node with its metrics, for the unit tests.

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_node::Input;
use gpuledger_node::bench::START;
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::time::Now;
use gpuledger_node::meter::Meter;

use super::Metrics;
use crate::daemon::pipeline::Pipeline;

/// The pipeline with its metrics, and the time of its latest input.
pub struct MeteredNode {
    pub pipeline: Pipeline,
    pub metrics: Arc<Metrics>,
    pub now_ms: i64,
}

impl MeteredNode {
    pub fn new(config: &str) -> MeteredNode {
        let config = Config::parse(config).unwrap();
        let meter = Meter::new(config.meter.clone(), None, Now { wall: START, uptime_ms: 0 });
        let pipeline = Pipeline::detached(meter, "n1", &config);
        MeteredNode { metrics: pipeline.metrics.clone(), pipeline, now_ms: 0 }
    }

    pub fn take(&mut self, input: Input) {
        self.now_ms = self.now_ms.max(input.uptime_ms().unwrap_or(0));
        self.pipeline.take(input, &self.pipeline.metrics.config.get().config);
    }

    pub fn read(&mut self, reading: Reading) {
        self.take(Input::Reading(Box::new(reading)));
    }
}
