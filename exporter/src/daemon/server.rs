//! The service with its HTTP endpoints, from the first look at the driver to the last delivery.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use gpuledger_service::config::LiveConfig;
use gpuledger_service::http::web_config::{self, LiveWebConfig};
use gpuledger_service::http::{host, server};
use gpuledger_service::program::shutdown;
use tokio::net::TcpListener;

use super::{Options, Service};
use crate::collect::host::Host;
use crate::collect::nvml::sampling::DriverLocks;
use crate::delivery::upstream::UpstreamArgs;
use crate::export::dcgm::Dcgm;
use crate::export::http;
use crate::formats::dcgm::flags::DcgmFlags;

/// The service's command line, with its defaults filled in.
pub struct ServerOptions {
    pub config: Arc<LiveConfig>,
    pub host: Host,
    pub state_dir: PathBuf,
    pub upstream: UpstreamArgs,
    /// Where to listen, as `HOST:PORT` or `:PORT`.
    pub address: String,
    pub web_config_file: Option<PathBuf>,
    pub dcgm: DcgmFlags,
}

/// Meters and serves until a signal asks for a stop, or until no GPU has been within reach for too long.
pub async fn serve(options: ServerOptions) -> anyhow::Result<()> {
    let dcgm = Dcgm::new(&options.dcgm, &options.host.roots.node_name())?;
    if dcgm.is_none() && options.dcgm.is_any_given() {
        tracing::warn!("dcgm-exporter's flags are given, but its DCGM_* series are served only with --dcgm or -f FILE");
    }
    let ServerOptions { config, host, state_dir, upstream, address, web_config_file, .. } = options;
    let web_config = LiveWebConfig::load(web_config_file)?;
    let aggregator = upstream.open()?;

    let driver_lock = DriverLocks::new(&state_dir).wait_for_turn();
    let mut devices = host.devices()?;
    if let Some(dcgm) = &dcgm {
        devices.extras = dcgm.extras.clone();
    }
    let listener = listen(&address).await.with_context(|| format!("cannot listen on {address}"))?;

    let stop_requested = shutdown::stop_requested()?;
    let service = Service::start(devices, Options { config, roots: host.roots, state_dir, aggregator })?;
    // From here on the service holds the lock itself, and lets go of it on request.
    drop(driver_lock);
    if let Some(dcgm) = &dcgm {
        dcgm.follow_file(service.metrics.statuses.export_health.clone())?;
    }

    let local_address = listener.local_addr()?;
    tracing::info!("listening on {}://{local_address}", web_config.scheme());
    let mut router = http::router(service.metrics.clone(), dcgm).layer(axum::middleware::from_fn(web_config::guard));
    if local_address.ip().to_canonical().is_loopback() {
        router = router.layer(axum::middleware::from_fn(host::guard));
    }
    let outcome = tokio::select! {
        () = server::serve(listener, router, web_config, std::future::pending()) => Ok(()),
        () = stop_requested => Ok(()),
        () = service.devices_unreachable() => Err(anyhow!(
            "no GPU could be reached for as long as meter.exit_after allows. A container that has lost its devices \
             gets them back only when it is replaced, so the exporter exits"
        )),
    };
    service.stop();
    outcome
}

async fn listen(address: &str) -> std::io::Result<TcpListener> {
    TcpListener::bind(&server::addresses(address)?[..]).await
}
