//! Starts and stops the exporter's threads.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_node::meter::Meter;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::{self, Signal};

use super::books::Books;
use super::pipeline::Pipeline;
use crate::collect::host::{NoRoot, Roots};
use crate::collect::nvml::sampling::{Devices, Sampling};
use crate::collect::process::Proc;
use crate::collect::progress::Inbox;
use crate::collect::progress::host::Host;
use crate::collect::progress::socket::Listener;
use crate::delivery::push::Pusher;
use crate::delivery::spool::{Spool, SpoolError};
use crate::delivery::upstream::Upstream;
use crate::enforce::Enforcer;
use crate::export::otlp::{Otlp, OtlpError};
use crate::export::prometheus::Metrics;
use crate::system::clock;

/// How long a stop waits for the last delivery.
const LAST_DELIVERY: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use the state folder: {0}")]
    Spool(SpoolError),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error(transparent)]
    NoRoot(#[from] NoRoot),
    #[error(transparent)]
    Otlp(#[from] OtlpError),
}

pub struct Options {
    pub config: Arc<LiveConfig>,
    pub roots: Roots,
    pub state_dir: PathBuf,
    pub aggregator: Option<Upstream>,
}

/// A running exporter.
pub struct Service {
    pub metrics: Arc<Metrics>,
    sampling: Sampling,
    closing: Arc<Signal>,
    books: JoinHandle<()>,
    pusher: Option<JoinHandle<()>>,
    otlp: Option<Otlp>,
}

impl Service {
    pub fn start(devices: Devices, options: Options) -> Result<Service, StartError> {
        let Options { config, roots, state_dir, aggregator } = options;
        let (file, context) = (config.get(), roots.context(config, Some(state_dir.clone()))?);
        let config = &file.config;
        let mut spool = Spool::open(&state_dir, config.spool.clone()).map_err(StartError::Spool)?;
        let mut meter = Meter::new(config.meter.clone(), Proc::new(roots.proc_root).boot_id(), clock::now());
        if let Some((checkpoint, spooled)) = spool.load_checkpoint().map_err(StartError::Spool)? {
            meter.resume(checkpoint, &spooled, clock::now());
        }
        let metrics = Arc::new(Metrics::of_host(&context, devices.driver.is_some()));
        devices.driver.iter().for_each(|driver| metrics.set_driver(driver.state()));
        metrics.set_spool(spool.status());
        let spool = Arc::new(Mutex::new(spool));
        let otlp = Otlp::from_environment(&metrics, &context.node)?;
        state_limits(config, aggregator.is_some());

        let date = meter.timeline().time(clock::uptime_ms());
        let enforcer =
            Enforcer::start(&context, &state_dir, metrics.control.0.clone(), date).map_err(StartError::Thread)?;
        let closing = Arc::new(Signal::default());
        let (flushed, wake_ups) = mpsc::sync_channel(1);
        let pusher = aggregator.map(|upstream| {
            let pusher = Pusher::new(upstream, spool.clone(), metrics.clone(), enforcer.link.clone(), &context);
            let (flush, closing) = (config.meter.flush, closing.clone());
            threads::spawn("push", move || pusher.run(flush, &wake_ups, &closing))
        });
        let pusher = pusher.transpose().map_err(StartError::Thread)?;

        let (inbox, stopping) = (Arc::new(Inbox::default()), closing.clone());
        let listener = Listener::new(&context, inbox.clone(), metrics.progress.status.clone());
        threads::spawn("progress", move || listener.run(&stopping)).map_err(StartError::Thread)?;

        let mut pipeline = Pipeline::new(meter, metrics.clone(), &context.node, config, Some(&state_dir));
        pipeline.host = Some(Host::new(&context));
        let books = Books::new(pipeline, spool, flushed, context.config.clone(), inbox, enforcer);
        let (sampling, feed) = Sampling::start(devices, &context).map_err(StartError::Thread)?;
        let books = threads::spawn("books", move || books.run(feed)).map_err(StartError::Thread)?;
        Ok(Service { metrics, sampling, closing, books, pusher, otlp })
    }

    /// Resolves once every GPU has been out of reach for `meter.exit_after`, in a way that a new process may mend.
    pub async fn devices_unreachable(&self) {
        self.sampling.unreachable.notified().await;
    }

    /// Takes a last reading, spools everything, and makes one short attempt to deliver it.
    pub fn stop(self) {
        self.sampling.stop();
        if self.books.join().is_err() {
            tracing::error!("the meter had failed, so the usage since its last flush is not in the spool");
        }
        self.closing.raise();
        let last_push = self.otlp.and_then(|otlp| threads::spawn("otlp-stop", || otlp.stop()).ok());
        threads::wait_until(LAST_DELIVERY, || self.pusher.iter().chain(&last_push).all(JoinHandle::is_finished));
        match self.metrics.pending_batches() {
            0 => tracing::info!("stopped; nothing waits in the spool"),
            pending => tracing::info!("stopped; {pending} batches wait in the spool for the next start"),
        }
    }
}

/// Says at the start what this run will not do.
fn state_limits(config: &Config, has_aggregator: bool) {
    if !Timestamp::PLAUSIBLE.contains(&clock::now().wall) {
        tracing::warn!("the clock is not set, so usage will be booked only once it is");
    }
    if !has_aggregator {
        tracing::warn!("no --aggregator is given: usage stays in the spool, and only /metrics shows it");
    }
    if config.meter.interval > Duration::from_secs(10) {
        tracing::warn!("meter.interval is over 10 s, so the driver forgets some per-process activity between samples");
    }
}
