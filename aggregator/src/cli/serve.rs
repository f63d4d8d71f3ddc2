//! `gpuledger serve` starts the aggregator's threads and servers, and stops them in order at SIGTERM or SIGINT.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, bail};
use gpuledger_exporter::collect::host::{Host, Roots};
use gpuledger_exporter::collect::nvml::sampling::Devices;
use gpuledger_exporter::daemon::{Options, Service};
use gpuledger_exporter::delivery::upstream::Upstream;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::http::client::Credentials;
use gpuledger_service::http::server;
use gpuledger_service::http::web_config::LiveWebConfig;
use gpuledger_service::program::shutdown;
use prometheus_client::registry::Registry;

use super::CommonArgs;
use super::listen::{ListenArgs, Listener};
use crate::access::Secret;
use crate::alert::Dispatcher;
use crate::archive::Schedule;
use crate::demo::LiveFleet;
use crate::ingest::Committer;
use crate::ipc::server::SocketServer;
use crate::ipc::{Access, DataFolder, EXPORTER_FOLDER, Lock};
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::review;
use crate::sending::StatementSender;
use crate::server::auth::{PodTokens, ServiceAccount};
use crate::server::{ServerParts, ServerState};
use crate::store::DATABASE_FILE;

/// How long a shutdown waits for the requests that are in progress.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The arguments of `gpuledger serve`.
#[derive(clap::Args)]
#[command(mut_arg("nvml_library", |arg| arg.requires("local")))]
pub struct ServeArgs {
    #[command(flatten)]
    listen: ListenArgs,
    /// Accept usage from the Kubernetes pods of this service account, each for its own node. Every request then needs
    /// a token
    #[arg(long, value_name = "NAMESPACE/NAME")]
    node_service_account: Option<ServiceAccount>,
    /// Also meter this machine's GPUs
    #[arg(long)]
    local: bool,
    #[command(flatten, next_help_heading = "With --local")]
    host: Host,
}

/// The optional parts of a server, which it runs as well as serving its ledger.
#[derive(Default)]
pub struct Extras {
    /// The devices of an exporter that runs in this process. It delivers over HTTP like any other, but to a private
    /// loopback port, so that it needs no token or certificate from the operator.
    pub local: Option<(Devices, Roots)>,
    /// The demo's simulated nodes, which keep delivering usage.
    pub simulated: Option<LiveFleet>,
    /// Checks the service account tokens with which Kubernetes pods deliver usage.
    pub pod_tokens: Option<PodTokens>,
    /// Whether the ledger and the rates are certain to be the demo's, and so hold nothing private.
    pub is_public_demo: bool,
}

fn pod_tokens(account: ServiceAccount, config: &LiveConfig) -> anyhow::Result<PodTokens> {
    let kubeconfig = config.get().config.kubernetes.kubeconfig.clone();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tokens = runtime.block_on(PodTokens::new(account, kubeconfig));
    tokens.map_err(|cause| anyhow!("--node-service-account needs the Kubernetes API server: {cause}"))
}

pub fn run(common: &CommonArgs, args: ServeArgs) -> anyhow::Result<()> {
    let config = LiveConfig::load(common.config.as_deref())?;
    let devices = args.local.then(|| args.host.devices()).transpose()?;
    let plan = args.listen.plan()?;
    let pod_tokens = args.node_service_account.map(|account| pod_tokens(account, &config)).transpose()?;
    let needs_credentials = pod_tokens.is_some() || config.get().config.oidc.is_some();
    // This is checked before the ledger is opened, so that a refusal leaves no new ledger behind.
    if !needs_credentials && !common.data_dir().join(DATABASE_FILE).exists() {
        plan.check_loopback()?;
    }
    let (folder, lock) = lock_data_folder(&common.data_dir())?;
    let ledger = Ledger::open(folder.path())?;
    let listener = plan.bind(needs_credentials || !ledger.tokens().0.is_empty())?;
    crate::ipc::known_configs::remember(folder.path(), common.config.as_deref());
    let local = devices.map(|devices| (devices, args.host.roots));
    serve(ledger, folder, &lock, config, listener, Extras { local, pod_tokens, ..Extras::default() })
}

/// Creates and locks the data folder. It fails if a server is using the folder.
pub fn lock_data_folder(path: &Path) -> anyhow::Result<(DataFolder, Lock)> {
    let folder = DataFolder::create(path)?;
    match folder.acquire()? {
        Access::Locked(lock) => Ok((folder, lock)),
        Access::Served => bail!("another `gpuledger serve` is using {}", path.display()),
    }
}

/// Serves until SIGTERM or SIGINT.
pub fn serve(
    ledger: Ledger,
    folder: DataFolder,
    lock: &Lock,
    config: Arc<LiveConfig>,
    listener: Listener,
    Extras { local, simulated, pod_tokens, is_public_demo }: Extras,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let stop = runtime.block_on(async { config.reload_on_sighup().and_then(|()| shutdown::stop_requested()) })?;
    ledger.start_listening(SystemTime::now().into());
    let ledger = Arc::new(ledger);
    let metrics = Arc::new(Metrics::default());
    let url = listener.url()?;
    let data_dir = folder.path().to_owned();

    let statement_sender = StatementSender::start(ledger.clone(), config.clone())?;
    let _socket = SocketServer::start(folder, lock, ledger.clone(), config.clone())?;
    let (alerts, alert_thread) = Dispatcher::start(&ledger, config.clone(), metrics.alerts.clone())?;
    let waker = alerts.clone();
    let (committer, commit_thread) = Committer::start(ledger.clone(), metrics.ingest.clone(), move || waker.wake())?;

    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics.clone()));
    registry.register_collector(Box::new(config.clone()));
    let schedule = Schedule::start(ledger.clone(), data_dir.clone(), config.clone())?;
    registry.register_collector(Box::new(schedule.metrics.clone()));

    let mut exporter = None;
    let mut private = None;
    if let Some((devices, roots)) = local {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let secret = Secret::random().map_err(|cause| anyhow!(cause))?;
        let url = format!("http://{}", socket.local_addr()?);
        private = Some((Listener { socket, web: LiveWebConfig::load(None)? }, secret.sha256()));
        let credentials = Credentials { token: Some(secret.reveal()), ..Credentials::default() };
        let aggregator = Some(Upstream::new(&url, credentials)?);
        let options = Options { config: config.clone(), roots, state_dir: data_dir.join(EXPORTER_FOLDER), aggregator };
        registry.register_collector(Box::new(exporter.insert(Service::start(devices, options)?).metrics.clone()));
    }
    if let Some(fleet) = simulated {
        fleet.start(&mut registry, &runtime, committer.clone());
    }
    runtime.spawn(review::review_periodically(ledger.clone(), config.clone(), metrics.clone(), alerts));
    let api = ServerState::new(ServerParts {
        ledger,
        folder: data_dir.clone(),
        config,
        committer,
        metrics,
        registry,
        pod_tokens,
        is_public_demo,
    });
    let private = private.map(|(listener, sha256)| (listener, api.private_router(sha256)));
    let mut endpoints = vec![(listener, api.router())];
    endpoints.extend(private);
    drop(api);

    tracing::info!("the ledger is in {}", data_dir.display());
    tracing::info!("listening on {url}");
    runtime.block_on(async {
        let (close, closed) = tokio::sync::watch::channel(());
        let mut servers = tokio::task::JoinSet::new();
        for (Listener { socket, web }, router) in endpoints {
            socket.set_nonblocking(true)?;
            let socket = tokio::net::TcpListener::from_std(socket)?;
            let mut closed = closed.clone();
            servers.spawn(server::serve(socket, router, web, async move { drop(closed.changed().await) }));
        }
        stop.await;

        // The exporter stops first, because its last delivery needs the server.
        tokio::task::spawn_blocking(|| exporter.map(Service::stop)).await?;
        drop(close);
        // A request that is still open after this was never acknowledged, so its node will send it again.
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, servers.join_all()).await;
        anyhow::Ok(())
    })?;

    drop(runtime);
    drop(statement_sender);
    drop(schedule);
    commit_thread.join().map_err(|_| anyhow!("the thread that commits batches had failed"))?;
    alert_thread.join().map_err(|_| anyhow!("the thread that queues alerts had failed"))
}
