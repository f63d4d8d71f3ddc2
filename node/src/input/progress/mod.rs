//! What workloads say of their own progress. Nothing here is trusted, and nothing is billed.

mod latency;
mod message;

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use serde::{Deserialize, Serialize};

pub use self::latency::Latencies;
pub use self::message::{Message, Phase, is_amount};
use super::reading::ProcessId;

/// How a message reached the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// This process sent it to the progress socket.
    Process(ProcessId),
    /// The exporter read it from the workload's own metrics.
    Scrape,
}

/// A message, with who sent it and when.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgressMessage {
    pub source: Source,
    /// The sender as /proc shows it, or the owner of the page that was scraped.
    pub sender: Arc<Owner>,
    pub uptime_ms: i64,
    pub message: Message,
}
