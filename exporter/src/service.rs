//! Starts and stops the exporter's threads.

use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpuledger_model::config::{Config, ControlMode};
use gpuledger_model::span::MAX_TEXT_BYTES;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::Origin;

use crate::books::{Books, Event};
use crate::clock;
use crate::gpu::{Driver, NoDriver};
use crate::meter::Meter;
use crate::metrics::Metrics;
use crate::push::{AggregatorUrl, Pusher};
use crate::sampler::Sampler;
use crate::signal::Signal;
use crate::spool::{Spool, SpoolError};
use crate::workload::{NEEDS_SCHEDULER, Proc};

/// How long a stop waits for the last readings, and then for the last delivery.
const LAST_READING: Duration = Duration::from_secs(1);
const LAST_DELIVERY: Duration = Duration::from_secs(3);

/// Where this machine's GPUs and processes are found.
#[derive(Clone, Debug, clap::Args)]
pub struct Host {
    /// The driver's library [default: libnvidia-ml.so.1 on the loader's path]
    #[arg(long, value_name = "PATH")]
    pub nvml_library: Option<PathBuf>,
    /// Where the host's /proc is mounted
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    pub proc_root: PathBuf,
    /// This node's name in the ledger [default: the host name]
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = node_name)]
    pub node: Option<String>,
}

fn node_name(name: &str) -> Result<String, String> {
    if name.len() > MAX_TEXT_BYTES {
        Err(format!("a name has at most {MAX_TEXT_BYTES} bytes"))
    } else {
        Ok(name.into())
    }
}

impl Host {
    pub fn load_driver(&self) -> Result<Driver, NoDriver> {
        Driver::load(self.nvml_library.as_deref())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use the state folder: {0}")]
    Spool(SpoolError),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error("{} is not a folder; --proc-root names the host's /proc", .0.display())]
    NoProc(PathBuf),
}

pub struct Options {
    pub config: Config,
    pub host: Host,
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
    pub fn start(driver: Driver, options: Options) -> Result<Service, StartError> {
        let Options { config, host, state_dir, aggregator } = options;
        if !host.proc_root.is_dir() {
            return Err(StartError::NoProc(host.proc_root));
        }
        let (config, driver) = (Arc::new(config), Arc::new(driver));
        let mut spool = Spool::open(&state_dir, config.spool.clone()).map_err(StartError::Spool)?;
        let mut meter = Meter::new(config.meter.clone(), Proc::new(host.proc_root.clone()).boot_id(), clock::now());
        if let Some((checkpoint, spooled)) = spool.load_checkpoint().map_err(StartError::Spool)? {
            meter.resume(checkpoint, &spooled, clock::now());
        }
        let metrics = Arc::new(Metrics::new(&config.meter, &driver));
        metrics.set_spool(spool.status());
        let spool = Arc::new(Mutex::new(spool));
        state_limits(&config, &driver, aggregator.is_some());

        let (stopping, closing) = (Arc::new(Signal::default()), Arc::new(Signal::default()));
        let (flushed, wake_ups) = mpsc::sync_channel(1);
        let pusher = aggregator.map(|url| {
            let pusher = Pusher::new(url, spool.clone(), metrics.clone());
            let (flush, closing) = (config.meter.flush, closing.clone());
            spawn("push".to_owned(), move || pusher.run(flush, &wake_ups, &closing))
        });

        let hostname = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let node = host.node.unwrap_or_else(hostname);
        let origin = Origin { cluster: config.cluster.clone(), node, simulated: driver.simulated };
        let books = Books { meter, origin, spool, metrics: metrics.clone(), flushed };
        let (events, inbox) = mpsc::sync_channel(1_024);
        let settings = config.meter.clone();
        let books = spawn("books".to_owned(), move || books.run(&settings, &inbox))?;

        let sampler = Sampler {
            driver,
            config,
            proc_root: host.proc_root,
            metrics: metrics.clone(),
            events: events.clone(),
            stopping: stopping.clone(),
        };
        let samplers = (0..sampler.driver.device_count).map(|index| {
            let sampler = sampler.clone();
            spawn(format!("gpu-{index}"), move || sampler.run(index))
        });
        let samplers = samplers.collect::<Result<_, _>>()?;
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

/// Says at the start what this run will not do.
fn state_limits(config: &Config, driver: &Driver, has_aggregator: bool) {
    let version = driver.version.as_deref().unwrap_or("unknown");
    tracing::info!("metering {} GPUs with driver {version}", driver.device_count);
    if !Timestamp::PLAUSIBLE.contains(&clock::now().wall) {
        tracing::warn!("the clock is not set, so usage will be booked only once it is");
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
    if !has_aggregator {
        tracing::warn!("no --aggregator is given: usage stays in the spool, and only /metrics shows it");
    }
    if config.meter.interval > Duration::from_secs(10) {
        tracing::warn!("meter.interval is over 10 s, so the driver forgets some per-process activity between samples");
    }
    for attribute in NEEDS_SCHEDULER.into_iter().filter(|&attribute| config.tenants.uses(attribute)) {
        tracing::warn!("tenant rules on {attribute} match nothing: this version does not ask schedulers");
    }
    if config.control.mode == ControlMode::Enforce {
        tracing::warn!("control.mode has no effect: this version does not set MPS limits");
    }
}
