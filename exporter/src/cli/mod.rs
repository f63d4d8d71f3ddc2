//! The command line. Results go to standard output, and all else to standard error.

mod control;
mod doctor;
mod identify;
mod live;
mod parse;
mod record;
mod replay;
mod run;
mod serve;
mod shim_bootstrap;
mod top;
mod without_driver;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use gpuledger_model::config::Slurm;
use gpuledger_service::program::completions::CompletionsArgs;
use gpuledger_service::program::folders;
use gpuledger_service::program::logging::Logging;
use tracing::Level;

use crate::collect::slurm;

/// Meters this node's GPUs per tenant, serves the figures to Prometheus, and delivers them to the ledger.
#[derive(Parser)]
#[command(name = "gpuledger-exporter", version, args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    serve: serve::ServeArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Show the tenants on each slice, live
    Top(top::TopArgs),
    /// Check what this node can measure and what is missing. It fails if the node cannot be metered
    Doctor(doctor::DoctorArgs),
    /// Show this node's MPS limits, cap a tenant by hand, or remove every cap
    Control(control::ControlArgs),
    /// Start a command under its tenant's present MPS limits, and optionally with the CUDA shim
    Run(run::RunArgs),
    /// Run a command, such as a GPU reset or a driver upgrade, while the exporter has released the driver
    WithoutDriver(without_driver::WithoutDriverArgs),
    /// Save this node's raw readings to a file
    Record(record::RecordArgs),
    /// Run a recording through the meter. This needs no GPU
    Replay(replay::ReplayArgs),
    /// Show the workload and tenant of a process, or the ids in a cgroup file, as JSON
    Identify(identify::IdentifyArgs),
    /// Record a job's account and GPUs. Run this from Slurm's Prolog
    SlurmProlog {
        #[command(flatten)]
        folder: JobDir,
        /// Assume this many shards on each GPU, if Slurm's configuration does not say
        #[arg(long, value_name = "N")]
        shards_per_gpu: Option<NonZeroU32>,
        /// Run this squeue, and ask the scontrol in the same folder for the job's GPUs
        #[arg(long, value_name = "PATH", default_value = "squeue")]
        squeue: PathBuf,
    },
    /// Remove a job's record. Run this from Slurm's Epilog
    SlurmEpilog(JobDir),
    /// Serve the library that loads the shim into unchanged pods
    #[command(subcommand, hide = true)]
    ShimBootstrap(shim_bootstrap::BootstrapCommand),
    /// Print the completions for a shell
    Completions(CompletionsArgs),
}

#[derive(Args)]
struct JobDir {
    /// Keep the jobs' records in this folder, which must be the exporter's slurm.job_dir
    #[arg(long, value_name = "DIR", default_value = Slurm::DEFAULT_JOB_DIR)]
    job_dir: PathBuf,
}

#[derive(Args)]
struct ConfigArg {
    /// Read the configuration from this file [default: /etc/gpuledger/config.toml, if it exists]
    #[arg(long, value_name = "FILE", env = "GPULEDGER_CONFIG")]
    config: Option<PathBuf>,
}

/// Writes a result to standard output. Unlike `print!`, it returns an error if that is closed.
fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?)
}

/// Runs the command that the process's arguments name, and returns its exit code.
pub fn run() -> ExitCode {
    crate::system::allocator::configure();
    let mut matches = parse::matches(Cli::command());
    let Cli { command, logging, serve } = Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit());
    drop(matches);
    let logging = serve.dcgm.logging(logging);
    // These commands show problems in their own output, so by default they log nothing.
    let is_quiet = matches!(command, Some(Command::Top(_) | Command::Doctor(_) | Command::Control(_)));
    logging.start((!is_quiet).then_some(Level::INFO));
    let result = match command {
        Some(Command::Top(args)) => top::run(args),
        Some(Command::Doctor(args)) => doctor::run(args),
        Some(Command::Control(args)) => control::run(args),
        Some(Command::Run(args)) => return run::run(args),
        Some(Command::WithoutDriver(args)) => match without_driver::run(args) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Some(Command::Record(args)) => record::run(args),
        Some(Command::Replay(args)) => replay::run(args),
        Some(Command::Identify(args)) => identify::run(args),
        Some(Command::SlurmProlog { folder, shards_per_gpu, squeue }) => {
            slurm::prolog(&folder.job_dir, shards_per_gpu, &squeue).map_err(Into::into)
        }
        Some(Command::SlurmEpilog(folder)) => slurm::epilog(&folder.job_dir).map_err(Into::into),
        Some(Command::ShimBootstrap(command)) => shim_bootstrap::run(command),
        Some(Command::Completions(args)) => args.print(Cli::command()),
        None => serve::run(serve),
    };
    logging.exit_code(result)
}

/// Returns the first of the usual state folders that an exporter has used, or else the default one.
fn used_state_folder() -> PathBuf {
    let used = folders::usual_folders("gpuledger-exporter")
        .into_iter()
        .find(|folder| crate::system::file::spool_folder(folder).exists());
    used.unwrap_or_else(|| folders::default_folder("gpuledger-exporter"))
}
