//! Starts and stops the exporter's threads.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_node::Input;
use gpuledger_node::step::Flushing;
use gpuledger_node::step::Setup;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::{self, Signal};
use gpuledger_shim_pages::messages::SOCKET;

use super::meter_loop::MeterLoop;
use super::{ProgressSources, Runner};
use crate::collect::host::{NoRoot, Roots};
use crate::collect::nvml::sampling::{Devices, Sampling};
use crate::collect::process::Proc;
use crate::collect::shim::{self, coverage::Coverage};
use crate::delivery::SharedSpool;
use crate::delivery::pause::PauseWatch;
use crate::delivery::push::Pusher;
use crate::delivery::spool::{Spool, SpoolError};
use crate::delivery::upstream::Upstream;
use crate::enforce::Enforcer;
use crate::export::otlp::{Otlp, OtlpError};
use crate::export::prometheus::{Metrics, Statuses};
use crate::system::clock;
use crate::system::state_file::StateFile;

/// How long a stop waits for the last delivery.
const LAST_DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);

/// Why the service could not start.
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

/// What the service is started with, besides its devices.
pub struct Options {
    pub config: Arc<LiveConfig>,
    pub roots: Roots,
    pub state_dir: PathBuf,
    /// Without an aggregator, usage stays in the spool.
    pub aggregator: Option<Upstream>,
}

/// A running exporter, without its HTTP server.
pub struct Service {
    pub metrics: Arc<Metrics>,
    sampling: Sampling,
    /// Raised once the last usage is in the spool.
    closing: Arc<Signal>,
    meter_thread: JoinHandle<()>,
    push_thread: Option<JoinHandle<()>>,
    otlp: Option<Otlp>,
}

impl Service {
    pub fn start(devices: Devices, options: Options) -> Result<Service, StartError> {
        let Options { config, roots, state_dir, aggregator } = options;
        let file = config.get();
        let context = roots.context(config.clone(), Some(state_dir.clone()))?;

        // The spool's lock keeps a second exporter out of every other file in the state folder too.
        let mut spool = Spool::open(&state_dir, file.config.spool.clone()).map_err(StartError::Spool)?;
        let (findings_file, findings) = StateFile::open(Some(&state_dir), "findings");
        let setup = Setup {
            boot_id: Proc::new(roots.proc_root).boot_id(),
            checkpoint: spool.load_checkpoint().map_err(StartError::Spool)?,
            findings,
            has_host_figures: true,
            flushing: Flushing::Scheduled,
            ..Setup::new(&context.node, file.config.clone(), clock::now())
        };
        let spool = Arc::new(SharedSpool::new(spool));

        let progress = ProgressSources::new(&context);
        let statuses = Statuses {
            spool: spool.status.clone(),
            progress: progress.status.clone(),
            ..Statuses::for_this_machine(&context, devices.driver.is_some())
        };
        let metrics = Arc::new(Metrics::new(config.clone(), statuses));
        let statuses = &metrics.statuses;
        let mut runner = Runner::new(setup, metrics.clone());
        if let Some(driver) = &devices.driver {
            // OTLP fixes its resource attributes at the start, and one of them says whether the driver is simulated.
            runner.step(Input::Driver(driver.state()));
        }
        let otlp = Otlp::from_environment(&metrics, &context.node)?;
        warn_of_limits(&file.config, aggregator.is_some());

        let date = runner.node().time_at(clock::uptime_ms()).wall;
        let enforcer =
            Enforcer::start(&context, &state_dir, statuses.control.clone(), statuses.control_health.clone(), date)
                .map_err(StartError::Thread)?;

        let closing = Arc::new(Signal::default());
        let (flushed, wake_ups) = mpsc::sync_channel(1);
        let push_thread = aggregator.map(|upstream| {
            let link = enforcer.link.clone();
            let asked_link = enforcer.link.clone();
            let pause =
                Arc::new(PauseWatch::new(move || asked_link.awaits_pause(), move |pause| link.set_pause(pause)));
            let upstream = Arc::new(upstream);
            threads::spawn("pause", {
                let pause = pause.clone();
                let upstream = upstream.clone();
                let closing = closing.clone();
                move || pause.run(&upstream, &closing)
            })?;

            let pusher = Pusher {
                upstream,
                spool: spool.clone(),
                status: statuses.push.clone(),
                config: config.clone(),
                node_name: context.node.clone(),
                pause,
            };
            let flush_interval = file.config.meter.flush;
            let closing = closing.clone();
            threads::spawn("push", move || pusher.run(flush_interval, &wake_ups, &closing))
        });
        let push_thread = push_thread.transpose().map_err(StartError::Thread)?;

        progress.listen(&context, closing.clone()).map_err(StartError::Thread)?;
        if let Err(error) = shim::listen(&context, &state_dir) {
            context.health.failed("shim_socket", &format!("{}: {error}", state_dir.join(SOCKET).display()));
        }
        let coverage = Coverage::start(&context).map_err(StartError::Thread)?;
        let (sampling, feed) = Sampling::start(devices, &context).map_err(StartError::Thread)?;
        let meter_loop = MeterLoop {
            runner,
            config,
            config_in_force: file,
            progress,
            shims: context.shim,
            coverage,
            enforcer,
            spool,
            findings_file,
            flushed,
        };
        let meter_thread = threads::spawn("meter", move || meter_loop.run(feed)).map_err(StartError::Thread)?;
        Ok(Service { metrics, sampling, closing, meter_thread, push_thread, otlp })
    }

    /// Resolves once every GPU has been out of reach for `meter.exit_after`, in a way that a new process may fix.
    pub async fn devices_unreachable(&self) {
        self.sampling.unreachable.notified().await;
    }

    /// Takes a last reading, spools everything, and makes one short attempt to deliver it.
    pub fn stop(self) {
        self.sampling.stop();
        if self.meter_thread.join().is_err() {
            tracing::error!("the meter had failed, so the usage since its last flush is not in the spool");
        }

        self.closing.raise();
        let otlp_thread = self.otlp.and_then(|otlp| threads::spawn("otlp-stop", || otlp.stop()).ok());
        let have_finished = || self.push_thread.iter().chain(&otlp_thread).all(JoinHandle::is_finished);
        threads::wait_until(LAST_DELIVERY_TIMEOUT, have_finished);

        let pending_batches = self.metrics.statuses.spool.lock().pending_batches;
        match pending_batches {
            0 => tracing::info!("stopped; nothing waits in the spool"),
            pending => tracing::info!("stopped; {pending} batches wait in the spool for the next start"),
        }
    }
}

/// Says at the start what this run will not do.
fn warn_of_limits(config: &Config, has_aggregator: bool) {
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
