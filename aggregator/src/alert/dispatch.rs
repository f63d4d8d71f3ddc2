//! The thread that fills the outbox whenever the findings may have changed, and keeps a courier for each receiver.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use gpuledger_model::config::Receiver;
use gpuledger_service::config::LiveConfig;

use super::AlertStatus;
use super::courier::{Courier, Order};
use crate::ledger::Ledger;

/// Acceptances, and a new configuration, are noticed within this time.
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
const LEAST_PAUSE: Duration = Duration::from_millis(100);

/// The way to wake the thread. That ends, with its couriers, when the last of these is dropped.
#[derive(Clone)]
pub struct Dispatcher(SyncSender<()>);

type Couriers = HashMap<String, (Receiver, Sender<Order>)>;

impl Dispatcher {
    pub fn start(
        store: &Arc<Ledger>,
        config: Arc<LiveConfig>,
        metrics: Arc<AlertStatus>,
    ) -> io::Result<(Dispatcher, thread::JoinHandle<()>)> {
        let ((wake, woken), store) = (mpsc::sync_channel(1), store.clone());
        let run = move || {
            let (mut couriers, mut logged) = (Couriers::new(), None);
            loop {
                let began = Instant::now();
                let failure = dispatch(&store, &config, &metrics, &mut couriers).err().map(|cause| cause.to_string());
                if let Some(cause) = failure.as_ref().filter(|_| failure != logged) {
                    tracing::error!("cannot queue alerts: {cause}");
                }
                logged = failure;
                // In a large fleet some batch always has findings, and ingest must have most of the time.
                thread::sleep(LEAST_PAUSE.max(2 * began.elapsed()).min(BETWEEN_LOOKS));
                if woken.recv_timeout(BETWEEN_LOOKS) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        };
        Ok((Dispatcher(wake), thread::Builder::new().name("alerts".into()).spawn(run)?))
    }

    pub fn wake(&self) {
        // A full channel holds a wake-up already.
        let _ = self.0.try_send(());
    }
}

fn dispatch(
    store: &Arc<Ledger>,
    config: &LiveConfig,
    metrics: &Arc<AlertStatus>,
    couriers: &mut Couriers,
) -> anyhow::Result<()> {
    let file = config.get();
    couriers.retain(|_, (receiver, _)| file.config.receivers.contains(receiver));
    metrics.keep_receivers(&file.config.receivers);
    for (receiver, firing) in
        file.config.receivers.iter().zip(store.queue_alerts(&file.config, SystemTime::now().into())?)
    {
        if !couriers.contains_key(&receiver.name) {
            let (orders, given) = mpsc::channel();
            let courier = Courier::new(receiver.clone(), Arc::downgrade(store), metrics.clone());
            thread::Builder::new().name("courier".into()).spawn(move || courier.run(&given))?;
            couriers.insert(receiver.name.clone(), (receiver.clone(), orders));
        }
        if couriers[&receiver.name].1.send(Order { file: file.clone(), firing }).is_err() {
            couriers.remove(&receiver.name);
        }
    }
    Ok(())
}
