//! Sends each tenant its statement, by mail or through its own receiver.
//!
//! A command puts the messages into an outbox in the ledger. They are delivered by the process that has the database,
//! which is a running server or else the command itself, so there is never more than one sender. A message keeps its
//! row after its delivery, and that is why a later command does not send it again.

mod content;
mod deliver;
mod queue;
mod recipients;
mod worker;

pub(crate) use self::deliver::deliver_now;
pub use self::queue::{Action, PlannedMessage, SendCommand, SendPlan, Unaddressed};
pub use self::worker::StatementSender;
