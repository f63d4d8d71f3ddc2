//! The thread that sends one receiver's messages, in order. It waits for no other receiver.

use std::sync::mpsc::{Receiver as Orders, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use gpuledger_model::config::{Config, Protocol, Receiver};
use gpuledger_model::finding::Finding;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use gpuledger_service::backoff::Backoff;
use gpuledger_service::config::ConfigFile;

use super::AlertStatus;
use super::Message;
use super::send::{Failure, Sender};
use crate::ledger::Ledger;
use crate::store::{Attempt, StoreError};

const LONGEST_RETRY: Duration = Duration::from_secs(300);
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(3_600);
const ALERTS_A_REQUEST: usize = 200;
/// Alertmanager wants a resolved alert repeated, in case it has restarted.
const REPEAT_RESOLVED_MS: i64 = 300_000;

/// The outbox may have changed.
pub(super) struct Order {
    pub file: Arc<ConfigFile>,
    pub firing: Vec<Finding>,
}

pub(super) struct Courier {
    receiver: Receiver,
    /// A request in hand must not keep the ledger open after a stop.
    store: Weak<Ledger>,
    metrics: Arc<AlertStatus>,
    sender: Sender,
    /// Those that have been delivered lately, and when.
    resolved: Vec<(Timestamp, Finding)>,
    repeated: Timestamp,
    failure: Option<String>,
    is_gone: bool,
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

impl Courier {
    pub fn new(receiver: Receiver, store: Weak<Ledger>, metrics: Arc<AlertStatus>) -> Courier {
        let (resolved, repeated, failure) = Default::default();
        Courier { receiver, store, metrics, sender: Sender::new(), resolved, repeated, failure, is_gone: false }
    }

    /// Until nobody is left to give orders.
    pub fn run(mut self, orders: &Orders<Order>) {
        let Ok(mut order) = orders.recv() else { return };
        loop {
            let wait = self.send_next(&order).unwrap_or_else(|error| {
                tracing::error!("cannot use the alert outbox: {error}");
                order.file.config.alerts.retry.max(Duration::from_secs(5))
            });
            match orders.recv_timeout(wait) {
                Ok(next) => order = orders.try_iter().last().unwrap_or(next),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn with_store<T: Default>(&self, work: impl FnOnce(&Ledger) -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.store.upgrade().map_or_else(|| Ok(T::default()), |store| work(&store))
    }

    /// Returns how long there is nothing to do for.
    fn send_next(&mut self, Order { file, firing }: &Order) -> Result<Duration, StoreError> {
        let (config, name) = (&file.config, self.receiver.name.clone());
        let most = if self.receiver.protocol == Protocol::Alertmanager { ALERTS_A_REQUEST } else { 1 };
        let due = self.with_store(|store| store.due_alerts(&name, most))?;
        self.metrics.set_waiting_alerts(&name, due.waiting);
        let Some(first) = due.messages.first() else { return Ok(self.repeat(firing, config)) };
        // A clock that was set back must not put it off.
        if (1..=LONGEST_ASKED_WAIT.as_millis() as i64).contains(&(due.not_before - now())) {
            return Ok(Duration::from_millis((due.not_before - now()).max(0) as u64));
        }
        let oldest = now() + -(config.alerts.give_up_after.as_millis() as i64);
        let (messages, attempt) = if first.created < oldest || self.is_gone {
            let cause = if self.is_gone { "it has answered 410 Gone" } else { "it was tried for too long" };
            let late = due.messages.iter().take_while(|own| own.created < oldest || self.is_gone).count();
            (&due.messages[..late], Attempt::GivenUp(cause.to_owned()))
        } else {
            let attempt = match self.send(&due.messages, config) {
                Ok(()) => Attempt::Delivered,
                Err(failure) if failure.is_final => Attempt::GivenUp(failure.cause),
                Err(failure) => {
                    let backoff = Backoff { first: config.alerts.retry, max: LONGEST_RETRY, jitter: 0.25 };
                    let wait = backoff
                        .delay(due.attempts)
                        .max(failure.retry_after.unwrap_or_default())
                        .min(LONGEST_ASKED_WAIT);
                    Attempt::Failed(failure.cause, now() + wait.as_millis() as i64)
                }
            };
            (&due.messages[..], attempt)
        };
        match &attempt {
            Attempt::Delivered if most > 1 => {
                for finding in messages.iter().map(|own| &own.finding) {
                    self.resolved.extend(finding.end.map(|_| (now(), finding.clone())));
                }
            }
            Attempt::GivenUp(cause) => {
                tracing::error!("giving up {} alerts to {}: {cause}", messages.len(), printable(&name))
            }
            _ => {}
        }
        self.metrics.count_alerts(&name, (&attempt).into(), messages.len());
        self.with_store(|store| store.note_attempt(messages, &attempt, now()))?;
        Ok(Duration::ZERO)
    }

    fn send(&mut self, messages: &[Message], config: &Config) -> Result<(), Failure> {
        let (sent, name) = (self.sender.send(&self.receiver, messages, config), printable(&self.receiver.name));
        let cause = sent.as_ref().err().map(|failure| failure.cause.clone());
        match &cause {
            Some(new) if cause != self.failure => tracing::warn!("cannot send alerts to {name}: {new}"),
            None if self.failure.is_some() => tracing::info!("{name} takes alerts again"),
            _ => {}
        }
        self.is_gone |= sent.as_ref().is_err_and(|failure| failure.is_gone);
        self.failure = cause;
        sent
    }

    /// Returns how long it is until the next repeat.
    fn repeat(&mut self, firing: &[Finding], config: &Config) -> Duration {
        let (repeat, since_ms) = (config.alerts.repeat, now() - self.repeated);
        if self.receiver.protocol != Protocol::Alertmanager || self.is_gone {
            return LONGEST_ASKED_WAIT;
        }
        if (0..repeat.as_millis() as i64).contains(&since_ms) {
            return repeat - Duration::from_millis(since_ms as u64);
        }
        self.repeated = now();
        let fires_again =
            |own: &Finding| firing.iter().any(|it| super::format::labels(it) == super::format::labels(own));
        self.resolved.retain(|(at, own)| self.repeated - *at < REPEAT_RESOLVED_MS && !fires_again(own));
        let all = self.resolved.iter().map(|own| &own.1).chain(firing);
        let all: Vec<Message> = all.map(|own| Message::new(own.clone(), self.repeated)).collect();
        // One that fails is made good by the next.
        let _ = all.chunks(ALERTS_A_REQUEST).try_for_each(|some| self.send(some, config));
        repeat
    }
}
