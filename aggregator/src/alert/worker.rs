//! The thread that sends one receiver's messages, in order. It never waits for another receiver.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use gpuledger_model::config::{Config, Protocol, Receiver};
use gpuledger_model::finding::Finding;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use gpuledger_service::config::ConfigFile;

use super::AlertStatus;
use super::Message;
use super::format::labels;
use super::send::{MAX_WAIT, SendError, Sender};
use crate::ledger::Ledger;
use crate::store::{Attempt, StoreError};

/// After the outbox has failed, it is left alone for at least this long.
const MIN_OUTBOX_RETRY_INTERVAL: Duration = Duration::from_secs(5);
const MAX_ALERTS_PER_REQUEST: usize = 200;
/// Alertmanager wants a resolved alert to be repeated for a while, in case it has restarted.
const REPEAT_RESOLVED_MS: i64 = 300_000;

/// Tells a worker that the outbox may have changed, and gives it the latest state.
pub(super) struct Update {
    pub file: Arc<ConfigFile>,
    /// The findings that are open for the worker's receiver.
    pub firing: Vec<Finding>,
}

/// Takes one receiver's messages from the outbox, sends them, and records each attempt.
pub(super) struct ReceiverWorker {
    receiver: Receiver,
    /// The reference is weak, so that a request in progress does not keep the ledger open after a stop.
    ledger: Weak<Ledger>,
    metrics: Arc<AlertStatus>,
    sender: Sender,
    /// The resolutions that Alertmanager has received lately, each with the time of its delivery.
    resolved: Vec<(Timestamp, Finding)>,
    last_repeat: Timestamp,
    /// The reason why the last request failed. It is kept so that the same failure is logged only once.
    last_error: Option<String>,
    /// The receiver has answered 410 Gone, and gets no more requests.
    is_gone: bool,
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

impl ReceiverWorker {
    pub fn new(receiver: Receiver, ledger: Weak<Ledger>, metrics: Arc<AlertStatus>) -> ReceiverWorker {
        ReceiverWorker {
            receiver,
            ledger,
            metrics,
            sender: Sender::new(),
            resolved: Vec::new(),
            last_repeat: Timestamp::default(),
            last_error: None,
            is_gone: false,
        }
    }

    /// Sends messages until the dispatcher drops its end of the channel.
    pub fn run(mut self, updates: &mpsc::Receiver<Update>) {
        let Ok(mut update) = updates.recv() else { return };
        loop {
            let wait = self.send_next(&update).unwrap_or_else(|error| {
                tracing::error!("cannot use the alert outbox: {error}");
                update.file.config.alerts.retry.max(MIN_OUTBOX_RETRY_INTERVAL)
            });
            match updates.recv_timeout(wait) {
                Ok(next) => update = updates.try_iter().last().unwrap_or(next),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Runs `work` on the store, or returns the default value if the ledger has been closed.
    fn with_ledger<T: Default>(&self, work: impl FnOnce(&Ledger) -> Result<T, StoreError>) -> Result<T, StoreError> {
        match self.ledger.upgrade() {
            Some(ledger) => work(&ledger),
            None => Ok(T::default()),
        }
    }

    /// Deals with the messages that are next in the outbox, and returns how long to wait before looking again.
    fn send_next(&mut self, Update { file, firing }: &Update) -> Result<Duration, StoreError> {
        let config = &file.config;
        let name = self.receiver.name.clone();
        let is_alertmanager = self.receiver.protocol == Protocol::Alertmanager;
        let max_messages = if is_alertmanager { MAX_ALERTS_PER_REQUEST } else { 1 };

        let due = self.with_ledger(|ledger| ledger.due_alerts(&name, max_messages))?;
        self.metrics.set_waiting_alerts(&name, due.waiting);
        let Some(first) = due.messages.first() else { return Ok(self.repeat(firing, config)) };

        // A longer wait than the maximum means that the clock was set back, which must not delay the message.
        let wait_ms = due.not_before - now();
        if (1..=MAX_WAIT.as_millis() as i64).contains(&wait_ms) {
            return Ok(Duration::from_millis(wait_ms as u64));
        }

        let give_up_before = now() + -(config.alerts.give_up_after.as_millis() as i64);
        let (messages, attempt) = if self.is_gone {
            (&due.messages[..], Attempt::GivenUp("it has answered 410 Gone".to_owned()))
        } else if first.created < give_up_before {
            let expired = due.messages.iter().take_while(|message| message.created < give_up_before).count();
            (&due.messages[..expired], Attempt::GivenUp("it was tried for too long".to_owned()))
        } else {
            (&due.messages[..], self.attempt(&due.messages, due.attempts, config))
        };

        match &attempt {
            Attempt::Delivered if is_alertmanager => {
                for message in messages.iter().filter(|message| message.finding.end.is_some()) {
                    self.resolved.push((now(), message.finding.clone()));
                }
            }
            Attempt::GivenUp(cause) => {
                tracing::error!("giving up {} alerts to {}: {cause}", messages.len(), printable(&name))
            }
            _ => {}
        }
        self.metrics.count_alerts(&name, (&attempt).into(), messages.len());
        self.with_ledger(|ledger| ledger.record_attempt(messages, &attempt, now()))?;
        Ok(Duration::ZERO)
    }

    /// Sends messages from the outbox once. After a failure, it decides whether and when they are tried again.
    fn attempt(&mut self, messages: &[Message], earlier_attempts: u32, config: &Config) -> Attempt {
        match self.send(messages, config) {
            Ok(()) => Attempt::Delivered,
            Err(error) => error.into_attempt(earlier_attempts, &config.alerts, now()),
        }
    }

    /// Makes one request, and logs it if the receiver has begun to fail, fails in a new way, or has recovered.
    fn send(&mut self, messages: &[Message], config: &Config) -> Result<(), SendError> {
        let result = self.sender.send(&self.receiver, messages, config);
        let name = printable(&self.receiver.name);
        match &result {
            Ok(()) => {
                if self.last_error.take().is_some() {
                    tracing::info!("{name} accepts alerts again");
                }
            }
            Err(error) => {
                if self.last_error.as_ref() != Some(&error.cause) {
                    tracing::warn!("cannot send alerts to {name}: {}", error.cause);
                }
                self.last_error = Some(error.cause.clone());
                self.is_gone |= error.is_gone;
            }
        }
        result
    }

    /// Sends the firing and the lately resolved alerts again if that is due, since Alertmanager forgets an alert that
    /// is not repeated. Returns the time until the next repeat.
    fn repeat(&mut self, firing: &[Finding], config: &Config) -> Duration {
        if self.receiver.protocol != Protocol::Alertmanager || self.is_gone {
            return MAX_WAIT;
        }
        let interval = config.alerts.repeat;
        let elapsed_ms = now() - self.last_repeat;
        if (0..interval.as_millis() as i64).contains(&elapsed_ms) {
            return interval - Duration::from_millis(elapsed_ms as u64);
        }
        self.last_repeat = now();

        let fires_again = |resolved: &Finding| firing.iter().any(|finding| labels(finding) == labels(resolved));
        self.resolved
            .retain(|(delivered, finding)| self.last_repeat - *delivered < REPEAT_RESOLVED_MS && !fires_again(finding));

        let findings = self.resolved.iter().map(|(_, finding)| finding).chain(firing);
        let messages: Vec<Message> = findings.map(|finding| Message::new(finding.clone(), self.last_repeat)).collect();
        for chunk in messages.chunks(MAX_ALERTS_PER_REQUEST) {
            // The next repeat makes up for one that fails.
            if self.send(chunk, config).is_err() {
                break;
            }
        }
        interval
    }
}
