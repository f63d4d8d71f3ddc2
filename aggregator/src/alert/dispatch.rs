//! The thread that fills the outbox whenever the findings may have changed, and keeps a worker for each receiver.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use gpuledger_model::config::Receiver;
use gpuledger_service::config::LiveConfig;

use super::AlertStatus;
use super::worker::{ReceiverWorker, Update};
use crate::ledger::Ledger;

/// Accepted findings and a new configuration wake nobody, and are noticed within this time.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The shortest pause between two rounds.
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// A handle that wakes the thread. The thread and its workers end when the last handle is dropped.
#[derive(Clone)]
pub struct Dispatcher(SyncSender<()>);

/// The dispatcher's end of a running [`ReceiverWorker`]. Dropping it stops the worker.
struct WorkerHandle {
    /// The receiver's settings as they were when the worker started.
    receiver: Receiver,
    updates: mpsc::Sender<Update>,
}

impl Dispatcher {
    /// Starts the thread, which makes its first round at once.
    pub fn start(
        ledger: &Arc<Ledger>,
        config: Arc<LiveConfig>,
        metrics: Arc<AlertStatus>,
    ) -> io::Result<(Dispatcher, thread::JoinHandle<()>)> {
        let (wake, wakeups) = mpsc::sync_channel(1);
        let ledger = ledger.clone();
        let thread =
            thread::Builder::new().name("alerts".into()).spawn(move || run(&ledger, &config, &metrics, &wakeups))?;
        Ok((Dispatcher(wake), thread))
    }

    /// Tells the thread that the findings may have changed. It never blocks.
    pub fn wake(&self) {
        // A full channel holds a wake-up already.
        let _ = self.0.try_send(());
    }
}

fn run(ledger: &Arc<Ledger>, config: &LiveConfig, metrics: &Arc<AlertStatus>, wakeups: &mpsc::Receiver<()>) {
    let mut workers = HashMap::new();
    let mut last_error = None;
    loop {
        let started = Instant::now();
        let error = dispatch(ledger, config, metrics, &mut workers).err().map(|error| error.to_string());
        if error != last_error
            && let Some(error) = &error
        {
            tracing::error!("cannot queue alerts: {error}");
        }
        last_error = error;

        // In a large fleet some batch always has findings. The pause leaves most of the time to ingest.
        thread::sleep(MIN_PAUSE.max(2 * started.elapsed()).min(POLL_INTERVAL));
        if wakeups.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

/// Queues the messages that are due, and updates each receiver's worker. `workers` has them by the receiver's name.
fn dispatch(
    ledger: &Arc<Ledger>,
    config: &LiveConfig,
    metrics: &Arc<AlertStatus>,
    workers: &mut HashMap<String, WorkerHandle>,
) -> anyhow::Result<()> {
    let file = config.get();
    let receivers = &file.config.receivers;
    workers.retain(|_, worker| receivers.contains(&worker.receiver));
    metrics.keep_receivers(receivers);

    let firing_by_receiver = ledger.queue_alerts(&file.config, SystemTime::now().into())?;
    for (receiver, firing) in receivers.iter().zip(firing_by_receiver) {
        if !workers.contains_key(&receiver.name) {
            let (sender, updates) = mpsc::channel();
            let worker = ReceiverWorker::new(receiver.clone(), Arc::downgrade(ledger), metrics.clone());
            thread::Builder::new().name("alert-receiver".into()).spawn(move || worker.run(&updates))?;
            workers.insert(receiver.name.clone(), WorkerHandle { receiver: receiver.clone(), updates: sender });
        }
        // A worker that has died is started again in the next round.
        if workers[&receiver.name].updates.send(Update { file: file.clone(), firing }).is_err() {
            workers.remove(&receiver.name);
        }
    }
    Ok(())
}
