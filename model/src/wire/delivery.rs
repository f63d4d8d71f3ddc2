//! How a batch is delivered: the request's route, and the aggregator's answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::finding::control::Pause;
use crate::ids::{BatchName, Digest};

pub const ROUTE: &str = "/api/v1/batches/{spool}/{sequence}";
/// A node that limits anything asks here for the [`PauseAnswer`] between its batches.
pub const PAUSE_ROUTE: &str = "/api/v1/control/pause";
pub const CONTENT_TYPE: &str = "application/vnd.apache.arrow.stream";
/// This header has the sender's present names, as `cluster=NAME&node=NAME`. A batch that was written before the node
/// was renamed has the old names in it.
pub const SENDER_HEADER: &str = "gpuledger-sender";

/// A batch in the wire format with its name, ready to be sent.
#[derive(Clone, Debug)]
pub struct EncodedBatch {
    pub name: BatchName,
    /// The closest earlier batch that the node could still send; 0 if there is none. It lets the
    /// high-water mark pass over batches that no longer exist.
    pub previous: u64,
    /// The batch in the wire format.
    pub body: Vec<u8>,
}

impl EncodedBatch {
    /// Returns the path and query of the request that delivers the batch.
    pub fn path_and_query(&self) -> String {
        let path = ROUTE.replace("{spool}/{sequence}", &self.name.to_string());
        format!("{path}?previous={}&sha256={}", self.previous, Digest::sha256(&self.body))
    }
}

/// The aggregator's final answer about a batch. After any other response, the node sends the batch again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    #[serde(flatten)]
    pub name: BatchName,
    pub outcome: Outcome,
    /// Up to this sequence number, the ledger has every batch of this spool that the node could still send.
    pub high_water: u64,
    /// Why the batch, or part of it, was set aside.
    pub detail: Option<String>,
    /// The order to pause control, while one is in force for the fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

/// Whether enforcement is paused on the fleet.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PauseAnswer {
    /// This is null while there is no pause. It is never left out, so a proxy's empty object is no answer.
    #[serde(deserialize_with = "Option::deserialize")]
    pub pause: Option<Pause>,
}

/// What the aggregator did with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(rename = "BatchOutcome")]
pub enum Outcome {
    Stored,
    /// The ledger already has exactly this batch.
    Duplicate,
    /// The ledger has another batch of this name.
    Conflict,
    /// The batch breaks the format or the accounting rules.
    Invalid,
}
