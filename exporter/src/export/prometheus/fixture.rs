//! A node with its metrics, for the unit tests of `export`.

use gpuledger_model::config::Config;
use gpuledger_node::bench::START;
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::time::Now;
use gpuledger_node::step::Setup;
use gpuledger_node::{Input, Node};
use gpuledger_service::config::{ConfigFile, LiveConfig};

use super::{Metrics, Statuses};

/// A node whose observations go straight to its metrics.
pub struct MeteredNode {
    node: Node,
    pub metrics: Metrics,
    /// The uptime of the latest input.
    pub now_ms: i64,
}

impl MeteredNode {
    pub fn new(config: &str) -> MeteredNode {
        let config = Config::parse(config).unwrap();
        let node = Node::new(Setup::new("n1", config.clone(), Now { wall: START, uptime_ms: 0 }));
        let metrics = Metrics::new(LiveConfig::fixed(ConfigFile { config, text: String::new() }), Statuses::default());
        MeteredNode { node, metrics, now_ms: 0 }
    }

    pub fn take(&mut self, input: Input) {
        self.now_ms = self.now_ms.max(input.uptime_ms().unwrap_or(0));
        if let Some(observation) = self.node.step(input).observation {
            self.metrics.record(observation, self.node.config());
        }
    }

    pub fn read(&mut self, reading: Reading) {
        self.take(Input::Reading(Box::new(reading)));
    }
}
