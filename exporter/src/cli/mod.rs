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
    /// Say what this node can measure, what it cannot, and what is missing; fails if it cannot be metered
    Doctor(doctor::DoctorArgs),
    /// Show this node's MPS limits, cap a tenant by hand, or take every cap back
    Control(control::ControlArgs),
    /// Start a command under its tenant's present MPS limits
    Run(run::RunArgs),
    /// Run a command, such as a GPU reset or a driver upgrade, while the exporter has let go of the driver
    WithoutDriver(without_driver::WithoutDriverArgs),
    /// Save this node's raw readings to a file
    Record(record::RecordArgs),
    /// Run a recording through the meter; needs no GPU
    Replay(replay::ReplayArgs),
    /// Explain whose a process is, or show what a cgroup file names, as JSON
    Identify(identify::IdentifyArgs),
    /// Record a job's account and GPUs; for slurmd to run from its Prolog
    SlurmProlog {
        #[command(flatten)]
        folder: JobDir,
        /// How many shards each GPU has, where Slurm's configuration does not say
        #[arg(long, value_name = "N")]
        shards_per_gpu: Option<NonZeroU32>,
        /// Slurm's squeue; the scontrol in its folder is asked for the job's GPUs
        #[arg(long, value_name = "PATH", default_value = "squeue")]
        squeue: PathBuf,
    },
    /// Remove that record; for slurmd to run from its Epilog
    SlurmEpilog(JobDir),
    /// Print the completions for a shell
    Completions(CompletionsArgs),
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

fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?)
}

pub fn run() -> ExitCode {
    crate::system::allocator::keep_little();
    let mut matches = parse::matches(Cli::command());
    let Cli { command, logging, serve } = Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit());
    drop(matches);
    let logging = serve.dcgm.logging(logging);
    // These show what is wrong themselves.
    let quiet = matches!(command, Some(Command::Top(_) | Command::Doctor(_) | Command::Control(_)));
    logging.start((!quiet).then_some(Level::INFO));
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
        Some(Command::Completions(args)) => args.print(Cli::command()),
        None => serve::run(serve),
    };
    logging.exit_code(result)
}

/// The first of an exporter's usual folders that one has used, or else the default.
fn used_state_folder() -> PathBuf {
    let used = folders::usual_folders("gpuledger-exporter")
        .into_iter()
        .find(|folder| crate::system::file::spool_folder(folder).exists());
    used.unwrap_or_else(|| folders::default_folder("gpuledger-exporter"))
}
