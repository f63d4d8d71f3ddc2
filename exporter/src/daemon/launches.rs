//! Brings the shims' reports to the node, just before the tick at which it reviews them.

use gpuledger_node::{Input, Node};

use crate::collect::shim::Clients;

/// Reads the shims' pages if the tick at this uptime will bring a review, which is once in each sampling interval.
pub fn launch_reports(clients: &Clients, node: &Node, now_ms: i64) -> Vec<Input> {
    if !node.is_review_due(now_ms) {
        return Vec::new();
    }
    clients.take_reports(now_ms).into_iter().map(|report| Input::Launches(Box::new(report))).collect()
}
