//! `gpuledger serve`

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use gpuledger_exporter::host::{Host, Roots};
use gpuledger_exporter::listener::SparingListener;
use gpuledger_exporter::reload::LiveConfig;
use gpuledger_exporter::sampling::Devices;
use gpuledger_exporter::service::{Options, Service};
use gpuledger_exporter::startup;
use prometheus_client::registry::Registry;

use super::Common;
use crate::alert::Dispatcher;
use crate::api::{self, Api};
use crate::demo::LiveFleet;
use crate::ingest::Committer;
use crate::local::server::SocketServer;
use crate::local::{Access, DataFolder, Lock};
use crate::metrics::Metrics;
use crate::review;
use crate::store::Store;

/// How long a stop waits for the requests in hand.
const LAST_REQUESTS: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(mut_arg("nvml_library", |arg| arg.requires("local")))]
pub struct ServeArgs {
    #[command(flatten)]
    listen: Listen,
    /// Also meter this machine's GPUs
    #[arg(long)]
    local: bool,
    #[command(flatten, next_help_heading = "With --local")]
    host: Host,
}

#[derive(clap::Args)]
pub struct Listen {
    /// Where to serve HTTP; loopback only, as there is no authentication
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9410")]
    listen: String,
}

impl Listen {
    pub fn bind(&self) -> anyhow::Result<TcpListener> {
        const LOOPBACK_ONLY: &str =
            "gpuledger has no authentication, so it listens on loopback only, such as 127.0.0.1:9410";
        let address = &self.listen;
        ensure!(!address.starts_with(':'), "{address} means every interface; {LOOPBACK_ONLY}");
        let found: Vec<SocketAddr> =
            address.to_socket_addrs().with_context(|| format!("{address:?} is not HOST:PORT"))?.collect();
        ensure!(found.iter().all(|own| own.ip().is_loopback()), "{address} is not a loopback address; {LOOPBACK_ONLY}");
        TcpListener::bind(&found[..]).with_context(|| format!("cannot listen on {address}"))
    }
}

pub fn run(common: &Common, args: ServeArgs) -> anyhow::Result<()> {
    let config = LiveConfig::load(common.config.as_deref())?;
    let devices = args.local.then(|| args.host.devices()).transpose()?;
    let listener = args.listen.bind()?;
    let (folder, lock) = take_folder(&common.data_dir())?;
    let store = Store::open(folder.path())?;
    serve(store, folder, &lock, config, listener, devices.map(|devices| (devices, args.host.roots)), None)
}

pub fn take_folder(path: &Path) -> anyhow::Result<(DataFolder, Lock)> {
    let folder = DataFolder::create(path)?;
    match folder.acquire()? {
        Access::Locked(lock) => Ok((folder, lock)),
        Access::Served => bail!("another `gpuledger serve` is using {}", path.display()),
    }
}

/// Serves until SIGTERM or SIGINT. With `local`, an exporter in this process delivers over HTTP like any other.
pub fn serve(
    store: Store,
    folder: DataFolder,
    lock: &Lock,
    config: Arc<LiveConfig>,
    listener: TcpListener,
    local: Option<(Devices, Roots)>,
    simulated: Option<LiveFleet>,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let stop = runtime.block_on(async { config.reload_on_sighup().and_then(|()| startup::stop_requested()) })?;
    store.start_listening(SystemTime::now().into());
    let (store, metrics) = (Arc::new(store), Arc::new(Metrics::default()));
    let (url, data_dir) = (format!("http://{}", listener.local_addr()?), folder.path().to_owned());
    let _socket = SocketServer::start(folder, lock, store.clone(), config.clone())?;
    let (alerts, alert_thread) = Dispatcher::start(&store, config.clone(), metrics.clone())?;
    let waker = alerts.clone();
    let (committer, commit_thread) = Committer::start(store.clone(), metrics.clone(), move || waker.wake())?;

    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics.clone()));
    registry.register_collector(Box::new(config.clone()));
    let mut exporter = None;
    if let Some((devices, roots)) = local {
        let aggregator = Some(url.parse().map_err(|cause| anyhow!("{url}: {cause}"))?);
        let options = Options { config: config.clone(), roots, state_dir: data_dir.join("local"), aggregator };
        registry.register_collector(Box::new(exporter.insert(Service::start(devices, options)?).metrics.clone()));
    }
    simulated.into_iter().for_each(|fleet| fleet.start(&mut registry, &runtime, committer.clone()));
    runtime.spawn(review::keep_reviewing(store.clone(), config.clone(), metrics.clone(), alerts));
    let router = api::router(Api { store, config, committer, metrics }, registry);

    tracing::info!("the ledger is in {}", data_dir.display());
    tracing::info!("listening on {url}");
    listener.set_nonblocking(true)?;
    runtime.block_on(async {
        let (close, closed) = tokio::sync::oneshot::channel::<()>();
        let server = axum::serve(SparingListener(tokio::net::TcpListener::from_std(listener)?), router);
        let server = tokio::spawn(server.with_graceful_shutdown(async { drop(closed.await) }).into_future());
        stop.await;
        // The exporter's last delivery needs the server, so that closes second.
        tokio::task::spawn_blocking(|| exporter.map(Service::stop)).await?;
        drop(close);
        // A request that is still open after this was never acknowledged, and will come again.
        let _ = tokio::time::timeout(LAST_REQUESTS, server).await;
        anyhow::Ok(())
    })?;
    drop(runtime);
    commit_thread.join().map_err(|_| anyhow!("the thread that commits batches had failed"))?;
    alert_thread.join().map_err(|_| anyhow!("the thread that queues alerts had failed"))
}
