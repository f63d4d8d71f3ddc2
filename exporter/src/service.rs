//! Starts and stops the exporter's threads.

use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpuledger_model::config::{Config, ControlMode};
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::Origin;

use crate::books::{Books, Event};
use crate::gpu::Driver;
use crate::host::{self, NoRoot, Roots};
use crate::meter::Meter;
use crate::metrics::Metrics;
use crate::push::{AggregatorUrl, Pusher};
use crate::reload::LiveConfig;
use crate::sampler::Sampler;
use crate::signal::Signal;
use crate::spool::{Spool, SpoolError};
use crate::workload::Proc;
use crate::workload::sources::Sources;
use crate::{clock, passthrough};

/// How long a stop waits for the last readings, and then for the last delivery.
const LAST_READING: Duration = Duration::from_secs(1);
const LAST_DELIVERY: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use the state folder: {0}")]
    Spool(SpoolError),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error(transparent)]
    NoRoot(#[from] NoRoot),
}

pub struct Options {
    pub config: Arc<LiveConfig>,
    pub roots: Roots,
    pub state_dir: PathBuf,
    pub aggregator: Option<AggregatorUrl>,
}

/// A running exporter.
pub struct Service {
    pub metrics: Arc<Metrics>,
    stopping: Arc<Signal>,
    closing: Arc<Signal>,
    events: SyncSender<Event>,
    samplers: Vec<JoinHandle<()>>,
    books: JoinHandle<()>,
    pusher: Option<JoinHandle<()>>,
}

impl Service {
    /// Without a driver, only the GPUs that are bound to vfio are metered.
    pub fn start(driver: Option<Driver>, options: Options) -> Result<Service, StartError> {
        let Options { config, roots, state_dir, aggregator } = options;
        let (file, context) = (config.get(), roots.context(config, Some(state_dir.clone()))?);
        let (config, driver) = (&file.config, driver.map(Arc::new));
        let mut spool = Spool::open(&state_dir, config.spool.clone()).map_err(StartError::Spool)?;
        let mut meter = Meter::new(config.meter.clone(), Proc::new(roots.proc_root).boot_id(), clock::now());
        if let Some((checkpoint, spooled)) = spool.load_checkpoint().map_err(StartError::Spool)? {
            meter.resume(checkpoint, &spooled, clock::now());
        }
        let metrics = Arc::new(Metrics::new(&context, driver.as_deref()));
        metrics.set_spool(spool.status());
        let spool = Arc::new(Mutex::new(spool));
        driver.iter().for_each(|driver| describe_driver(driver));
        state_limits(config, aggregator.is_some());

        let (stopping, closing) = (Arc::new(Signal::default()), Arc::new(Signal::default()));
        let (flushed, wake_ups) = mpsc::sync_channel(1);
        let pusher = aggregator.map(|url| {
            let pusher = Pusher::new(url, spool.clone(), metrics.clone());
            let (flush, closing) = (config.meter.flush, closing.clone());
            spawn("push".to_owned(), move || pusher.run(flush, &wake_ups, &closing))
        });

        let simulated = driver.as_ref().is_some_and(|driver| driver.simulated);
        let origin = Origin { cluster: config.cluster.clone(), node: context.node.clone(), simulated };
        let sources = Sources::start(&context).map_err(StartError::Thread)?;
        let books =
            Books { meter, origin, spool, metrics: metrics.clone(), flushed, context: context.clone(), sources };
        let (events, inbox) = mpsc::sync_channel(1_024);
        let books = spawn("books".to_owned(), move || books.run(&inbox))?;

        let addresses = passthrough::gpu_addresses(&context.sys_root);
        let sampler = Sampler { context, metrics: metrics.clone(), events: events.clone(), stopping: stopping.clone() };
        let mut samplers = Vec::new();
        for (driver, index) in driver.iter().flat_map(|own| (0..own.device_count).map(|index| (own.clone(), index))) {
            let sampler = sampler.clone();
            samplers.push(spawn(format!("gpu-{index}"), move || sampler.sample_gpu(&driver, index))?);
        }
        if let bound @ 1.. = passthrough::bound(&sampler.context.sys_root, &addresses).len() {
            tracing::info!("metering {bound} GPUs that are bound to vfio, by their claims alone");
        }
        if !addresses.is_empty() {
            samplers.push(spawn("vfio".to_owned(), move || sampler.sample_passthrough(&addresses))?);
        }
        Ok(Service { metrics, stopping, closing, events, samplers, books, pusher: pusher.transpose()? })
    }

    /// Takes a last reading, spools everything, and makes one short attempt to deliver it.
    pub fn stop(self) {
        self.stopping.raise();
        wait_for(&self.samplers, LAST_READING);
        if self.events.send(Event::Close).is_err() || self.books.join().is_err() {
            tracing::error!("the meter had failed, so the usage since its last flush is not in the spool");
        }
        self.closing.raise();
        wait_for(self.pusher.as_slice(), LAST_DELIVERY);
        match self.metrics.pending_batches() {
            0 => tracing::info!("stopped; nothing waits in the spool"),
            pending => tracing::info!("stopped; {pending} batches wait in the spool for the next start"),
        }
    }
}

fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, StartError> {
    thread::Builder::new().name(name).spawn(work).map_err(StartError::Thread)
}

/// A thread that is stuck in the driver or the network cannot be stopped, so it is left behind.
fn wait_for(threads: &[JoinHandle<()>], limit: Duration) {
    let deadline = Instant::now() + limit;
    while !threads.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
}

fn describe_driver(driver: &Driver) {
    let version = driver.version.as_deref().unwrap_or("unknown");
    tracing::info!("metering {} GPUs with driver {version}", driver.device_count);
    if host::in_host_pid_namespace() == Some(false) {
        tracing::error!("{}", host::OUTSIDE_HOST_PID_NAMESPACE);
    }
    if driver.simulated {
        tracing::warn!("the driver is a stand-in: all usage is simulated, and is marked so");
    }
    if driver.garbles_processes() {
        tracing::error!(
            "driver {version} returns scrambled process lists, so they are refused and all time is unobserved; \
             upgrade to a driver after 535.86"
        );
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
    if config.control.mode == ControlMode::Enforce {
        tracing::warn!("control.mode has no effect: this version does not set MPS limits");
    }
}
