//! Samples this node for a command. It stores nothing, so it can run beside the service.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gpuledger_node::Input;
use gpuledger_node::meter::Meter;
use gpuledger_service::config::{LiveConfig, Overrides};
use gpuledger_service::program::shutdown;
use gpuledger_service::threads;

use super::ConfigArg;
use crate::collect::context::Context;
use crate::collect::feed::Feed;
use crate::collect::host::Host;
use crate::collect::nvml::sampling::Sampling;
use crate::daemon::pipeline::Pipeline;
use crate::export::prometheus::Metrics;
use crate::system::clock;

/// How soon a stop is noticed.
const BETWEEN_LOOKS_MS: i64 = 100;

#[derive(clap::Args)]
pub struct LiveArgs {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    host: Host,
}

pub struct Live {
    pub context: Context,
    has_driver: bool,
    sampling: Option<Sampling>,
    feed: Feed,
    interrupted: Arc<AtomicBool>,
}

impl LiveArgs {
    pub fn context(&self, overrides: Option<Box<dyn Overrides>>) -> anyhow::Result<Context> {
        Ok(self.host.roots.context(LiveConfig::load_with(self.config.config.as_deref(), overrides)?, None)?)
    }
}

/// A driver that is hung would keep the command from ever answering.
fn within<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    let (answer, answered) = std::sync::mpsc::channel();
    threads::spawn("open", move || _ = answer.send(work()))?;
    answered.recv_timeout(limit).map_err(|_| anyhow::anyhow!("the driver has not answered in {} s", limit.as_secs()))
}

impl Live {
    pub fn start(args: &LiveArgs, context: Context) -> anyhow::Result<Live> {
        let host = args.host.clone();
        let devices = within(Duration::from_secs(60), move || host.devices())??;
        let (has_driver, interrupted) = (devices.driver.is_some(), Arc::new(AtomicBool::new(false)));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, flag) = (runtime.block_on(async { shutdown::stop_requested() })?, interrupted.clone());
        threads::spawn("signals", move || {
            runtime.block_on(stop);
            flag.store(true, Ordering::Relaxed);
        })?;
        let (sampling, feed) = Sampling::start(devices, &context)?;
        feed.wait_for_schedulers();
        Ok(Live { context, has_driver, sampling: Some(sampling), feed, interrupted })
    }

    pub fn pipeline(&self) -> Pipeline {
        let config = &self.context.config.get().config;
        let metrics = Arc::new(Metrics::of_host(&self.context, self.has_driver));
        Pipeline::new(Meter::new(config.meter.clone(), None, clock::now()), metrics, &self.context.node, config, None)
    }

    /// Hands on each input until the uptime `until_ms`. Returns false after SIGINT or SIGTERM.
    pub fn follow(&mut self, until_ms: i64, mut take: impl FnMut(Input) -> anyhow::Result<()>) -> anyhow::Result<bool> {
        while !self.interrupted.load(Ordering::Relaxed) {
            let now_ms = clock::uptime_ms();
            if now_ms >= until_ms {
                return Ok(true);
            }
            let inputs = self.feed.next(until_ms.min(now_ms + BETWEEN_LOOKS_MS));
            inputs.into_iter().flatten().try_for_each(&mut take)?;
        }
        Ok(false)
    }

    /// Hands on what is still queued, and a last reading of each device.
    pub fn finish(mut self, take: impl FnMut(Input) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let sampling = self.sampling.take();
        threads::spawn("stop", || sampling.into_iter().for_each(Sampling::stop))?;
        std::iter::from_fn(|| self.feed.next(clock::uptime_ms() + BETWEEN_LOOKS_MS)).flatten().try_for_each(take)
    }
}
