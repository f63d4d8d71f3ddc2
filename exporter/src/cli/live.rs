//! Samples this node for `top`, `doctor` and `record`. It uses no state folder, so it can run beside the service.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::anyhow;
use gpuledger_node::Input;
use gpuledger_node::input::time::Now;
use gpuledger_node::step::Flushing;
use gpuledger_node::step::Setup;
use gpuledger_service::config::{LiveConfig, Overrides};
use gpuledger_service::program::shutdown;
use gpuledger_service::threads;

use super::ConfigArg;
use crate::collect::context::Context;
use crate::collect::feed::Feed;
use crate::collect::host::Host;
use crate::collect::nvml::sampling::{Devices, Sampling};
use crate::daemon::Runner;
use crate::system::clock;

/// An interruption is noticed within this time.
const POLL_INTERVAL_MS: i64 = 100;
/// A driver that is hung would otherwise keep the command from ever answering.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(60);

/// The flags of every command that samples this node.
#[derive(clap::Args)]
pub struct LiveArgs {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    host: Host,
}

impl LiveArgs {
    /// Loads the configuration and checks the host's folders.
    pub fn context(&self, overrides: Option<Box<dyn Overrides>>) -> anyhow::Result<Context> {
        let config = LiveConfig::load_with(self.config.config.as_deref(), overrides)?;
        Ok(self.host.roots.context(config, None)?)
    }
}

/// The collectors of a command that is sampling this node.
pub struct Live {
    pub context: Context,
    has_driver: bool,
    sampling: Sampling,
    feed: Feed,
    is_interrupted: Arc<AtomicBool>,
}

impl Live {
    pub fn start(args: &LiveArgs, context: Context) -> anyhow::Result<Live> {
        let devices = open_devices(args.host.clone())?;
        let has_driver = devices.driver.is_some();
        let is_interrupted = watch_for_interruption()?;
        let (sampling, feed) = Sampling::start(devices, &context)?;
        feed.wait_for_schedulers();
        Ok(Live { context, has_driver, sampling, feed, is_interrupted })
    }

    /// Makes a node that has no past and no spool.
    pub fn runner(&self, now: Now, has_host_figures: bool) -> Runner {
        let config = self.context.config.get().config.clone();
        let setup =
            Setup { has_host_figures, flushing: Flushing::Never, ..Setup::new(&self.context.node, config, now) };
        Runner::for_this_machine(setup, &self.context, self.has_driver)
    }

    /// Hands on each group of inputs until the uptime `until_ms`. Returns false after SIGINT or SIGTERM.
    pub fn follow(&mut self, until_ms: i64, mut take: impl FnMut(Vec<Input>)) -> bool {
        while !self.is_interrupted.load(Ordering::Relaxed) {
            let now_ms = clock::uptime_ms();
            if now_ms >= until_ms {
                return true;
            }
            if let Some(inputs) = self.feed.next(until_ms.min(now_ms + POLL_INTERVAL_MS))
                && !inputs.is_empty()
            {
                take(inputs);
            }
        }
        false
    }

    /// Hands on what is still queued, and a last reading of each device.
    pub fn finish(self, mut take: impl FnMut(Vec<Input>)) -> anyhow::Result<()> {
        let Live { sampling, mut feed, .. } = self;
        // The samplers may be waiting for room in the feed, so it is emptied while they stop.
        threads::spawn("stop", || sampling.stop())?;
        while let Some(inputs) = feed.next(clock::uptime_ms() + POLL_INTERVAL_MS) {
            if !inputs.is_empty() {
                take(inputs);
            }
        }
        Ok(())
    }
}

fn open_devices(host: Host) -> anyhow::Result<Devices> {
    let (sender, receiver) = mpsc::channel();
    threads::spawn("open", move || _ = sender.send(host.devices()))?;
    match receiver.recv_timeout(DRIVER_TIMEOUT) {
        Ok(devices) => Ok(devices?),
        Err(_) => Err(anyhow!("the driver has not answered in {} s", DRIVER_TIMEOUT.as_secs())),
    }
}

/// Returns a flag that SIGINT and SIGTERM set.
fn watch_for_interruption() -> anyhow::Result<Arc<AtomicBool>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let stop_requested = runtime.block_on(async { shutdown::stop_requested() })?;
    let is_interrupted = Arc::new(AtomicBool::new(false));
    let flag = is_interrupted.clone();
    threads::spawn("signals", move || {
        runtime.block_on(stop_requested);
        flag.store(true, Ordering::Relaxed);
    })?;
    Ok(is_interrupted)
}
