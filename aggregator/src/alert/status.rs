//! How the sending of alerts is going. The receivers' threads write it, and the metrics read it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuledger_model::config::Receiver;

/// The counts of each configured receiver, by its name.
#[derive(Debug, Default)]
pub struct AlertStatus(Mutex<BTreeMap<String, ReceiverCounts>>);

/// What has become of one receiver's messages.
#[derive(Clone, Debug, Default)]
pub struct ReceiverCounts {
    /// The number of attempts that had each outcome.
    pub outcomes: BTreeMap<&'static str, usize>,
    pub waiting: usize,
}

impl AlertStatus {
    /// Returns the counts of each receiver, by its name.
    pub fn snapshot(&self) -> BTreeMap<String, ReceiverCounts> {
        self.lock().clone()
    }

    pub(super) fn count_alerts(&self, receiver: &str, outcome: &'static str, count: usize) {
        *self.lock().entry(receiver.to_owned()).or_default().outcomes.entry(outcome).or_default() += count;
    }

    pub(super) fn set_waiting_alerts(&self, receiver: &str, count: usize) {
        self.lock().entry(receiver.to_owned()).or_default().waiting = count;
    }

    /// Forgets the receivers that have left the configuration.
    pub(super) fn keep_receivers(&self, configured: &[Receiver]) {
        self.lock().retain(|name, _| configured.iter().any(|receiver| receiver.name == *name));
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, ReceiverCounts>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
