//! Makes one attempt at each of some waiting messages, and records each outcome as soon as it is known.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::SystemTime;

use gpuledger_model::config::Config;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use serde_json::json;

use super::recipients::recipients;
use crate::alert::{MailSession, SendError, Sender};
use crate::ledger::Ledger;
use crate::store::sent_statements::{Channel, Recipient, StatementMessage};
use crate::store::{Attempt, StoreError};

/// Tries each of `messages` once. It is for a command that has the database to itself.
pub(crate) fn deliver_now(ledger: &Ledger, messages: &[StatementMessage], config: &Config) -> Result<(), StoreError> {
    deliver(ledger, messages, config, &AtomicBool::new(false))
}

/// Tries each of `messages` once, unless `stopping` is set first. The mail server and each receiver have a thread of
/// their own, so that one that is silent delays no other.
pub(super) fn deliver(
    ledger: &Ledger,
    messages: &[StatementMessage],
    config: &Config,
    stopping: &AtomicBool,
) -> Result<(), StoreError> {
    let mut by_receiver: BTreeMap<Option<&str>, Vec<&StatementMessage>> = BTreeMap::new();
    for message in messages {
        let Recipient { channel, to } = &message.recipient;
        by_receiver.entry((*channel != Channel::Mail).then_some(to.as_str())).or_default().push(message);
    }
    thread::scope(|scope| {
        let start = |queue: Vec<_>| {
            scope.spawn(move || {
                let mut destination = Destination { ledger, config, connection_failure: None, retry_at: None };
                let mut pending = queue.into_iter().take_while(|_| !stopping.load(Ordering::SeqCst));
                pending.try_for_each(|message| destination.attempt(message))
            })
        };
        let threads: Vec<_> = by_receiver.into_values().map(start).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// The mail server or one receiver, during one round of attempts.
struct Destination<'a> {
    ledger: &'a Ledger,
    config: &'a Config,
    /// Why the mail server could not be reached. The round's other mail then fails without another try, which would
    /// take as long again, and with a wrong password could lock the account.
    connection_failure: Option<String>,
    /// When all of that mail is tried again, so that the next round also signs in only once.
    retry_at: Option<Timestamp>,
}

impl Destination<'_> {
    fn attempt(&mut self, message: &StatementMessage) -> Result<(), StoreError> {
        let body = self.ledger.store().transaction(|transaction| transaction.waiting_statement_body(&message.id))?;
        let Some(body) = body else { return Ok(()) };
        if self.is_outdated(message)? {
            let cause = "these are the figures of an open month, which has been closed since";
            return self.record(message, Err(SendError::permanent(cause.to_owned())));
        }
        let config = self.config;
        let recipient = &message.recipient;

        let is_still_recipient = recipients(&message.tenant, config).iter().any(|listed| listed.is_same(recipient));
        let receiver = config.receivers.iter().find(|receiver| receiver.name == recipient.to);
        match (recipient.channel, &config.mail, receiver) {
            (Channel::Mail, Some(settings), _) if is_still_recipient => {
                if let Some(cause) = &self.connection_failure {
                    return self.record(message, Err(cause.clone().into()));
                }
                let content = serde_json::from_str(&body).map_err(StoreError::unreadable)?;
                match MailSession::open(settings) {
                    // The session outlives the record, so that no wait for its end comes before that.
                    Ok(mut session) => self.record(message, session.send(&message.id, &recipient.to, &content)),
                    Err(error) => {
                        self.connection_failure = Some(error.cause.clone());
                        self.record(message, Err(error))
                    }
                }
            }
            (Channel::Slack | Channel::Webhook, _, Some(receiver)) if is_still_recipient => {
                self.record(message, Sender::new().post_json(receiver, &message.id, body))
            }
            _ => {
                let cause = "the configuration of `gpuledger serve` has no such recipient for this tenant, or no \
                             [mail]; if it should, reload it and send again";
                self.record(message, Err(SendError::permanent(cause.to_owned())))
            }
        }
    }

    /// Whether the message has the figures so far of a month that is now closed. They must not arrive after its bill.
    fn is_outdated(&self, message: &StatementMessage) -> Result<bool, StoreError> {
        if message.is_final {
            return Ok(false);
        }
        let closed_months = self.ledger.store().transaction(|transaction| transaction.closed_months())?;
        Ok(closed_months.iter().any(|closed| closed.month == message.month))
    }

    /// Records an outcome. One that is final goes into the audit log too, in the same transaction.
    fn record(&mut self, message: &StatementMessage, result: Result<(), SendError>) -> Result<(), StoreError> {
        let StatementMessage { id, month, tenant, recipient, .. } = message;
        let now = Timestamp::from(SystemTime::now());
        let is_overdue = now - message.queued > self.config.alerts.give_up_after.as_millis() as i64;
        let mut attempt = match result {
            Ok(()) => Attempt::Delivered,
            Err(error) if is_overdue => Attempt::GivenUp(format!("it was tried for too long: {}", error.cause)),
            Err(error) => error.into_attempt(message.attempts, &self.config.alerts, now),
        };
        if self.connection_failure.is_some()
            && let Attempt::Failed(_, retry_at) = &mut attempt
        {
            *retry_at = *self.retry_at.get_or_insert(*retry_at);
        }
        let outcome = match &attempt {
            Attempt::Delivered => Some("done".to_owned()),
            Attempt::GivenUp(cause) => Some(format!("failed: {cause}")),
            Attempt::Failed(..) => None,
        };
        if let Attempt::GivenUp(cause) | Attempt::Failed(cause, _) = &attempt
            && (outcome.is_some() || message.failure.as_ref() != Some(cause))
        {
            tracing::warn!("{}", printable(&format!("cannot send {month} of {tenant} to {}: {cause}", recipient.to)));
        }

        self.ledger.write_outbox(|transaction| {
            transaction.record_statement_attempt(id, &attempt, now)?;
            let Some(outcome) = &outcome else { return Ok(()) };
            let detail =
                json!({"month": month, "tenant": tenant, "channel": recipient.channel, "to": recipient.to, "id": id});
            let position = transaction.add_audit_entry("the outbox", "deliver_statement", &detail, now)?;
            transaction.set_audit_outcome(position, outcome)
        })
    }
}
