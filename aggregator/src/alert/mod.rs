//! Tells receivers of findings. [`plan`] decides what is due, the store's outbox keeps it, and a [`courier`] for each
//! receiver sends it.

mod courier;
mod dispatch;
mod format;
mod outbox;
pub mod plan;
mod send;
mod status;
#[cfg(test)]
mod tests;

use gpuledger_model::finding::Finding;
use gpuledger_model::time::Timestamp;

pub use self::dispatch::Dispatcher;
pub use self::outbox::Due;
pub use self::send::send_test;
pub use self::status::{AlertStatus, ReceiverCounts};

/// One thing to tell one receiver. The finding is as that receiver may see it, and has an end if it is resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The same at each attempt.
    pub id: String,
    pub created: Timestamp,
    pub finding: Finding,
}

impl Message {
    pub fn new(finding: Finding, created: Timestamp) -> Message {
        Message { id: format!("msg_{}", uuid::Uuid::new_v4().simple()), created, finding }
    }
}
