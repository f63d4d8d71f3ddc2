//! The outbox, which keeps each message in the ledger until its receiver has taken it.

use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::time::{DAY_MS, Timestamp};

use super::Message;
use super::plan::{Notified, plan};
use crate::ledger::Ledger;
use crate::ledger::fleet::as_last_reviewed;
use crate::store::outbox::NewMessage;
use crate::store::{Attempt, OutboxEntry, StoreError, Transaction};

/// No message is sent about an episode that had been over for longer than this when it was heard of.
const MAX_EPISODE_AGE_MS: i64 = DAY_MS;
/// An episode's messages are kept this long after the last one was settled. That is longer than
/// [`MAX_EPISODE_AGE_MS`], so no episode is sent twice.
const RETENTION_MS: i64 = 7 * DAY_MS;

/// The head of a receiver's queue.
#[derive(Default)]
pub struct Due {
    pub messages: Vec<Message>,
    /// How often the first message has been tried.
    pub attempts: u32,
    /// When the first message may be tried again.
    pub not_before: Timestamp,
    /// How many messages the whole queue has.
    pub waiting: usize,
}

/// Returns what each configured receiver has been sent, in the order of the configuration.
fn load_notified(transaction: Transaction, config: &Config, now: Timestamp) -> Result<Vec<Notified>, StoreError> {
    let receivers = transaction.sync_receivers(&config.receivers, now)?;
    let rows = receivers.rows()?.into_iter();
    let mut notified: Vec<Notified> =
        rows.map(|row| Notified { since: row.since, salt: row.salt, ..Notified::default() }).collect();
    for (position, last) in receivers.last_messages(now + -2 * MAX_EPISODE_AGE_MS)? {
        notified[position].episodes.insert((last.id.clone(), last.start), last);
    }
    Ok(notified)
}

impl Ledger {
    /// Queues the messages that each receiver is due. Returns the open findings for each receiver, in the order of
    /// the configuration.
    pub fn queue_alerts(&self, config: &Config, now: Timestamp) -> Result<Vec<Vec<Finding>>, StoreError> {
        self.write_outbox(|transaction| {
            if config.receivers.is_empty() && !transaction.has_receivers()? {
                return Ok(Vec::new());
            }
            let notified = load_notified(transaction, config, now)?;
            let findings = as_last_reviewed(transaction, now + -MAX_EPISODE_AGE_MS, config, now)?;

            let mut messages = Vec::new();
            let mut firing = Vec::new();
            for (receiver, notified) in config.receivers.iter().zip(&notified) {
                let plan = plan(receiver, notified, &findings, &config.tenants, now);
                messages.extend(plan.messages.into_iter().map(|finding| (&receiver.name, Message::new(finding, now))));
                firing.push(plan.firing);
            }

            if !messages.is_empty() {
                transaction.delete_settled_messages(now + -RETENTION_MS)?;
                let rows = messages.iter().map(|(receiver, message)| NewMessage {
                    id: &message.id,
                    receiver,
                    finding: &message.finding,
                });
                transaction.queue_messages(rows, now)?;
            }
            Ok(firing)
        })
    }

    /// Returns the first `limit` messages that wait for `receiver`.
    pub fn due_alerts(&self, receiver: &str, limit: usize) -> Result<Due, StoreError> {
        let waiting = self.store().waiting_messages(receiver, limit)?;
        let Some(first) = waiting.first() else { return Ok(Due::default()) };
        Ok(Due {
            attempts: first.attempts,
            not_before: first.not_before,
            waiting: first.queue_length,
            messages: waiting
                .into_iter()
                .map(|row| Message { id: row.id, created: row.created, finding: row.finding })
                .collect(),
        })
    }

    /// Records what came of an attempt to send `messages`.
    pub fn record_attempt(&self, messages: &[Message], attempt: &Attempt, now: Timestamp) -> Result<(), StoreError> {
        self.write_outbox(|transaction| {
            transaction.record_attempt(messages.iter().map(|message| message.id.as_str()), attempt, now)
        })
    }

    /// Returns the newest `limit` messages, the oldest of them first.
    pub fn alerts(&self, limit: usize) -> Result<Vec<OutboxEntry>, StoreError> {
        self.store().newest_messages(limit)
    }
}
