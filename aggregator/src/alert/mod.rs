//! Notifies receivers of findings: Alertmanager, signed webhooks, Slack and mail.
//!
//! Alerts pass through an outbox in the ledger, so none is lost to a restart or to a receiver that is down. The
//! [`Dispatcher`] has [`plan`] compare the findings with what each receiver has been notified of, and the difference
//! goes into the outbox. One worker thread for each receiver then sends those messages in order, and retries them.

mod dispatch;
mod format;
mod mail;
mod outbox;
pub mod plan;
mod send;
mod status;
#[cfg(test)]
mod tests;
mod worker;

use gpuledger_model::finding::Finding;
use gpuledger_model::time::Timestamp;

pub use self::dispatch::Dispatcher;
pub(crate) use self::format::slack_text;
pub(crate) use self::mail::{Attachment, MailContent, MailSession};
pub use self::outbox::Due;
pub(crate) use self::send::read_secret;
pub use self::send::send_test;
pub(crate) use self::send::{MAX_WAIT, SendError, Sender};
pub use self::status::{AlertStatus, ReceiverCounts};

/// One notification for one receiver. The finding is as that receiver may see it, and has an end if it is resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The id stays the same at each attempt, so that a receiver can recognise a duplicate.
    pub id: String,
    pub created: Timestamp,
    pub finding: Finding,
}

impl Message {
    /// Makes a message with a new id.
    pub fn new(finding: Finding, created: Timestamp) -> Message {
        Message { id: format!("msg_{}", uuid::Uuid::new_v4().simple()), created, finding }
    }
}
