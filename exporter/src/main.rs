//! The command line of gpuledger-exporter.

use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{ArgGroup, Args, Parser, Subcommand};
use gpuledger_exporter::host::{Host, Roots};
use gpuledger_exporter::identify::{self, Ids};
use gpuledger_exporter::listener::SparingListener;
use gpuledger_exporter::push::AggregatorUrl;
use gpuledger_exporter::reload::LiveConfig;
use gpuledger_exporter::service::{Options, Service};
use gpuledger_exporter::workload::slurm;
use gpuledger_exporter::{http, startup};
use gpuledger_model::config::Slurm;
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
    /// Explain whose a process is, or show what a cgroup file names, as JSON
    Identify(IdentifyArgs),
    /// Record a job's account and GPUs; for slurmd to run from its Prolog
    SlurmProlog {
        #[command(flatten)]
        folder: JobDir,
        /// On a node with gres/shard: how many shards each GPU has
        #[arg(long, value_name = "N")]
        shards_per_gpu: Option<NonZeroU32>,
        /// The program that is asked for a job's shards
        #[arg(long, value_name = "PATH", default_value = "squeue")]
        squeue: PathBuf,
    },
    /// Remove that record; for slurmd to run from its Epilog
    SlurmEpilog(JobDir),
}

#[derive(Args)]
struct JobDir {
    /// The exporter's slurm.job_dir
    #[arg(long, value_name = "DIR", default_value = Slurm::DEFAULT_JOB_DIR)]
    job_dir: PathBuf,
}

#[derive(Args)]
struct ConfigArg {
    /// The configuration [default: /etc/gpuledger/config.toml, if it exists]
    #[arg(long, value_name = "FILE", env = "GPULEDGER_CONFIG")]
    config: Option<PathBuf>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["process", "pid", "cgroup_file"]))]
struct IdentifyArgs {
    /// A process id, as the host has it
    #[arg(value_name = "PID")]
    process: Option<u32>,
    /// The same
    #[arg(long)]
    pid: Option<u32>,
    /// Instead: a file in the form of /proc/PID/cgroup
    #[arg(long, value_name = "FILE")]
    cgroup_file: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    roots: Roots,
}

#[derive(Args)]
struct MeterArgs {
    #[command(flatten)]
    config: ConfigArg,
    /// Where to serve /metrics, /findings and /health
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
        Some(Command::Identify(args)) => identify(args),
        Some(Command::SlurmProlog { folder, shards_per_gpu, squeue }) => {
            slurm::prolog(&folder.job_dir, shards_per_gpu, &squeue).map_err(Into::into)
        }
        Some(Command::SlurmEpilog(folder)) => slurm::epilog(&folder.job_dir).map_err(Into::into),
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
    let config = LiveConfig::load(args.config.config.as_deref())?;
    config.reload_on_sighup()?;
    let driver = args.host.load_driver()?;
    let address = if args.address.starts_with(':') { format!("0.0.0.0{}", args.address) } else { args.address };
    let listener =
        tokio::net::TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;

    let stop = startup::stop_requested()?;
    let state_dir = args.state_dir.unwrap_or_else(|| startup::default_folder("gpuledger-exporter"));
    let options = Options { config: config.clone(), roots: args.host.roots, state_dir, aggregator: args.aggregator };
    let service = Service::start(driver, options)?;

    tracing::info!("listening on http://{}", listener.local_addr()?);
    let served = tokio::select! {
        served = axum::serve(SparingListener(listener), http::router(service.metrics.clone(), config)) => served,
        () = stop => Ok(()),
    };
    service.stop();
    Ok(served?)
}

fn identify(args: IdentifyArgs) -> anyhow::Result<()> {
    let json = match (args.process.or(args.pid), args.cgroup_file) {
        (Some(pid), _) => {
            let context = args.roots.context(LiveConfig::load(args.config.config.as_deref())?, None)?;
            serde_json::to_string_pretty(&identify::process(pid, &context)?)?
        }
        (None, file) => {
            let file = file.unwrap_or_default();
            let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let text = text::decode(&bytes).with_context(|| file.display().to_string())?.text;
            serde_json::to_string(&Ids::in_cgroup_file(&text::with_lf(&text)))?
        }
    };
    Ok(writeln!(std::io::stdout(), "{json}")?)
}
