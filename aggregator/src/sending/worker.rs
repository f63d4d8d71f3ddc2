//! The server's thread that delivers the waiting statements, and tries again those that have failed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_service::config::LiveConfig;

use super::deliver::deliver;
use crate::alert::MAX_WAIT;
use crate::ledger::Ledger;
use crate::store::StoreError;

/// After the outbox has failed, it is left alone for this long. A mail whose delivery could not be recorded is then
/// sent again, so this is not short.
const OUTBOX_RETRY_INTERVAL: Duration = Duration::from_secs(600);

/// The running thread. Dropping this stops it, once the outcome of each message that is under way has been recorded.
pub struct StatementSender {
    ledger: Arc<Ledger>,
    stopping: Arc<AtomicBool>,
    thread: Option<thread::JoinHandle<()>>,
}

impl StatementSender {
    /// Starts the thread, which at once delivers what is due from before the start.
    pub fn start(ledger: Arc<Ledger>, config: Arc<LiveConfig>) -> io::Result<StatementSender> {
        let (wake, wakeups) = mpsc::sync_channel(1);
        ledger.set_statement_sender(wake);
        let stopping = Arc::new(AtomicBool::new(false));
        let thread = thread::Builder::new().name("statements".into()).spawn({
            let ledger = ledger.clone();
            let stopping = stopping.clone();
            move || run(&ledger, &config, &stopping, &wakeups)
        })?;
        Ok(StatementSender { ledger, stopping, thread: Some(thread) })
    }
}

impl Drop for StatementSender {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.ledger.wake_statement_sender();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the thread that sends statements had panicked");
        }
    }
}

fn run(ledger: &Ledger, config: &LiveConfig, stopping: &AtomicBool, wakeups: &mpsc::Receiver<()>) {
    while !stopping.load(Ordering::SeqCst) {
        let wait = deliver_due(ledger, &config.get().config, stopping).unwrap_or_else(|error| {
            tracing::error!("cannot use the outbox of statements: {error}");
            OUTBOX_RETRY_INTERVAL
        });
        // A wake-up and the end of the wait both begin the next round.
        let _ = wakeups.recv_timeout(wait);
    }
}

/// Tries the messages that are due, and returns how long to wait before looking again.
fn deliver_due(ledger: &Ledger, config: &Config, stopping: &AtomicBool) -> Result<Duration, StoreError> {
    let now = Timestamp::from(SystemTime::now());
    let waiting = ledger.store().transaction(|transaction| transaction.waiting_statements())?;
    // A longer wait than the maximum means that the clock was set back, which must not delay a message.
    let (later, due): (Vec<_>, Vec<_>) = waiting
        .into_iter()
        .partition(|message| (1..=MAX_WAIT.as_millis() as i64).contains(&(message.not_before - now)));
    if !due.is_empty() {
        deliver(ledger, &due, config, stopping)?;
        return Ok(Duration::ZERO);
    }
    let waits = later.iter().map(|message| Duration::from_millis((message.not_before - now) as u64));
    Ok(waits.min().unwrap_or(MAX_WAIT))
}
