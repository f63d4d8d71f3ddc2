//! `gpuledger-exporter` with no command: the service.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use gpuledger_service::config::LiveConfig;
use gpuledger_service::http::server;
use gpuledger_service::http::web_config::{LiveWebConfig, WebConfigArg, guard};
use gpuledger_service::program::{folders, shutdown};

use super::ConfigArg;
use crate::collect::host::Host;
use crate::collect::nvml::sampling::DriverLocks;
use crate::daemon::service::{Options, Service};
use crate::delivery::upstream::UpstreamArgs;
use crate::export::dcgm::Dcgm;
use crate::export::http;
use crate::formats::dcgm::flags::{DcgmFlags, Unhonoured};

#[derive(clap::Args)]
pub struct ServeArgs {
    #[command(flatten)]
    config: ConfigArg,
    /// Where to serve /metrics, /findings and /health [default: 127.0.0.1:9400, or :9400 with a web config or dcgm-exporter's flags]
    #[arg(short, long, value_name = "HOST:PORT", env = "DCGM_EXPORTER_LISTEN")]
    address: Option<String>,
    /// The folder for the spool [default: /var/lib/gpuledger-exporter for root, else ~/.local/state/gpuledger-exporter]
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    upstream: UpstreamArgs,
    #[command(flatten)]
    web: WebConfigArg,
    #[command(flatten)]
    host: Host,
    #[command(flatten)]
    pub(super) dcgm: DcgmFlags,
    #[command(flatten)]
    unhonoured: Unhonoured,
}

impl ServeArgs {
    fn web_config_file(&self) -> Option<PathBuf> {
        let as_dcgm = || std::env::var_os("DCGM_EXPORTER_WEB_CONFIG_FILE").map(PathBuf::from);
        self.web.web_config_file.clone().or_else(as_dcgm).filter(|path| !path.as_os_str().is_empty())
    }

    /// The pages name every tenant, so other machines get them only where that was asked for. Whoever runs this in
    /// place of dcgm-exporter expects that program's default.
    fn address(&self) -> &str {
        let is_drop_in = self.dcgm.is_drop_in() || self.unhonoured.is_any_given();
        let default = if is_drop_in || self.web_config_file().is_some() { ":9400" } else { "127.0.0.1:9400" };
        self.address.as_deref().unwrap_or(default)
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    args.unhonoured.answer().map_err(|refusals| anyhow!(refusals))?;
    let config = LiveConfig::load_with(args.config.config.as_deref(), Some(Box::new(args.dcgm.clone())))?;
    config.reload_on_sighup()?;
    let dcgm = Dcgm::new(&args.dcgm, &args.host.roots.node_name())?;
    if dcgm.is_none() && args.dcgm.is_any_given() {
        tracing::warn!("dcgm-exporter's flags are given, but its DCGM_* series are served only with --dcgm or -f FILE");
    }
    let address = args.address().to_owned();
    let (web, aggregator) = (LiveWebConfig::load(args.web_config_file())?, args.upstream.open()?);
    let state_dir = args.state_dir.unwrap_or_else(|| folders::default_folder("gpuledger-exporter"));
    let starting = DriverLocks::new(&state_dir).wait_for_turn();
    let mut devices = args.host.devices()?;
    if let Some(dcgm) = &dcgm {
        devices.extras = dcgm.extras.clone();
    }
    let listener = listen(&address).await.with_context(|| format!("cannot listen on {address}"))?;

    let stop = shutdown::stop_requested()?;
    let service = Service::start(devices, Options { config, roots: args.host.roots, state_dir, aggregator })?;
    // From here on the service holds the lock itself, and lets go of it on request.
    drop(starting);
    dcgm.iter().try_for_each(|dcgm| dcgm.follow_file(service.metrics.health.clone()))?;

    tracing::info!("listening on {}://{}", web.scheme(), listener.local_addr()?);
    let mut router = http::router(service.metrics.clone(), dcgm).layer(axum::middleware::from_fn(guard));
    if listener.local_addr()?.ip().to_canonical().is_loopback() {
        router = router.layer(axum::middleware::from_fn(gpuledger_service::http::host::guard));
    }
    let outcome = tokio::select! {
        () = server::serve(listener, router, web, std::future::pending()) => Ok(()),
        () = stop => Ok(()),
        () = service.devices_unreachable() => Err(anyhow!(
            "no GPU could be reached for as long as meter.exit_after allows. A container that has lost its devices \
             gets them back only when it is replaced, so the exporter exits"
        )),
    };
    service.stop();
    outcome
}

async fn listen(address: &str) -> std::io::Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::bind(&server::addresses(address)?[..]).await
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

    use crate::cli::Cli;

    fn address(flags: &str) -> String {
        let command = crate::formats::dcgm::flags::tidy(Cli::command()).mut_args(|arg| arg.env(None));
        let matches = command.get_matches_from(["gpuledger-exporter"].into_iter().chain(flags.split_whitespace()));
        Cli::from_arg_matches(&matches).unwrap().serve.address().to_owned()
    }

    #[test]
    fn it_listens_on_loopback_unless_a_flag_asks_for_more() {
        for flags in ["", "--aggregator http://127.0.0.1:9410", "--dcgm=off", "--dcgm -a 127.0.0.1:9400"] {
            assert_eq!(address(flags), "127.0.0.1:9400", "{flags}");
        }
        let as_dcgm = ["--dcgm", "-f counters.csv", "-k", "-c 1000", "--hpc-job-mapping-dir jobs", "--enable-dcgm-log"];
        for flags in as_dcgm.into_iter().chain(["--address :9400", "--web-config-file web.yaml"]) {
            assert_eq!(address(flags), ":9400", "{flags}");
        }
    }
}
