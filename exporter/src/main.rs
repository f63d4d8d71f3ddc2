//! The command line of gpuledger-exporter.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use clap::{Args, Parser, Subcommand};
use gpuledger_exporter::listener::SparingListener;
use gpuledger_exporter::push::AggregatorUrl;
use gpuledger_exporter::service::{Host, Options, Service};
use gpuledger_exporter::startup::{self, ConfigFile};
use gpuledger_exporter::workload::cgroup::{self, Placement};
use gpuledger_model::text;

/// Meters this node's GPUs per tenant, serves the figures to Prometheus, and delivers them to the ledger.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    meter: MeterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Show the pod, container or Slurm job that a cgroup file names, as JSON
    Identify {
        /// A file in the form of /proc/PID/cgroup
        #[arg(long, value_name = "FILE")]
        cgroup_file: PathBuf,
    },
}

#[derive(Args)]
struct MeterArgs {
    /// The configuration [default: /etc/gpuledger/config.toml, if it exists]
    #[arg(long, value_name = "FILE", env = "GPULEDGER_CONFIG")]
    config: Option<PathBuf>,
    /// Where to serve /metrics and /health
    #[arg(long, value_name = "HOST:PORT", default_value = ":9400")]
    address: String,
    /// The folder for the spool [default: /var/lib/gpuledger-exporter for root, else ~/.local/state/gpuledger-exporter]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The `gpuledger serve` to deliver usage to, such as http://127.0.0.1:9410
    #[arg(long, value_name = "URL")]
    aggregator: Option<AggregatorUrl>,
    #[command(flatten)]
    host: Host,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    startup::log_to_stderr();
    let result = match cli.command {
        Some(Command::Identify { cgroup_file }) => identify(&cgroup_file),
        None => meter(cli.meter),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

#[tokio::main(flavor = "current_thread")]
async fn meter(args: MeterArgs) -> anyhow::Result<()> {
    let config = ConfigFile::load(args.config.as_deref())?.config;
    let driver = args.host.load_driver()?;
    let address = if args.address.starts_with(':') { format!("0.0.0.0{}", args.address) } else { args.address };
    let listener =
        tokio::net::TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;

    let stop = startup::stop_requested()?;
    let state_dir = args.state_dir.unwrap_or_else(|| startup::default_folder("gpuledger-exporter"));
    let service = Service::start(driver, Options { config, host: args.host, state_dir, aggregator: args.aggregator })?;

    tracing::info!("listening on http://{}", listener.local_addr()?);
    let served = tokio::select! {
        served = axum::serve(SparingListener(listener), gpuledger_exporter::http::router(service.metrics.clone())) => served,
        () = stop => Ok(()),
    };
    service.stop();
    Ok(served?)
}

fn identify(file: &Path) -> anyhow::Result<()> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let text = text::decode(&bytes).with_context(|| file.display().to_string())?.text;
    let (pod_uid, container_id, slurm_job, unit) = match cgroup::locate(&text) {
        Placement::Pod { uid, container_id } => (Some(uid), container_id, None, None),
        Placement::Container(id) | Placement::RootlessContainer(id) => (None, Some(id), None, None),
        Placement::SlurmJob(job) => (None, None, Some(job), None),
        Placement::Unit(unit) => (None, None, None, Some(unit)),
        Placement::Host => (None, None, None, None),
    };
    let identity =
        serde_json::json!({"pod_uid": pod_uid, "container_id": container_id, "slurm_job": slurm_job, "unit": unit});
    Ok(writeln!(std::io::stdout(), "{identity}")?)
}
