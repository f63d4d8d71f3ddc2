//! The command line. Results go to standard output, and all else to standard error.

mod demo;
mod findings;
mod import;
mod nodes;
mod report;
mod serve;
mod verify;

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use gpuledger_exporter::logging::Logging;
use gpuledger_exporter::startup::{self, ConfigFile};

use crate::local::{DataFolder, Ledger};

/// Keeps the ledger of GPU usage, and prices it per tenant.
#[derive(Parser)]
#[command(name = "gpuledger", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Subcommand)]
enum Command {
    /// Bill a simulated month of a small fleet; needs no GPU
    Demo(demo::DemoArgs),
    /// Take usage from exporters, and serve statements
    Serve(serve::ServeArgs),
    /// Read past usage from a CSV file
    Import(import::ImportArgs),
    /// Print a month's statement
    Report(report::ReportArgs),
    /// List breaches of isolation, drift and silent nodes, or accept one
    Findings(findings::FindingsArgs),
    /// List the nodes with their coverage, or retire one
    Nodes(nodes::NodesArgs),
    /// Check that the books balance; fails if they do not
    Verify,
}

#[derive(Args)]
struct Common {
    /// The ledger's folder [default: /var/lib/gpuledger for root, else ~/.local/state/gpuledger]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    data: Option<PathBuf>,
    /// The configuration [default: that of a running `serve`, else /etc/gpuledger/config.toml if it exists]
    #[arg(long, global = true, value_name = "FILE", env = "GPULEDGER_CONFIG", display_order = 101)]
    config: Option<PathBuf>,
}

impl Common {
    fn data_dir(&self) -> PathBuf {
        self.data.clone().unwrap_or_else(|| startup::default_folder("gpuledger"))
    }

    fn named_config(&self) -> anyhow::Result<Option<ConfigFile>> {
        Ok(self.config.as_deref().map(|path| ConfigFile::load(Some(path))).transpose()?)
    }

    fn ledger_to_read(&self) -> anyhow::Result<Ledger> {
        self.ledger_in_existing_folder(false)
    }

    fn ledger_in_existing_folder(&self, to_write: bool) -> anyhow::Result<Ledger> {
        let config = self.named_config()?;
        Ok(Ledger::open(DataFolder::existing(&self.data_dir())?, config, to_write)?)
    }

    fn ledger_to_write(&self) -> anyhow::Result<Ledger> {
        let config = self.named_config()?;
        Ok(Ledger::open(DataFolder::create(&self.data_dir())?, config, true)?)
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Listing {
    #[default]
    Table,
    Json,
}

impl Listing {
    fn print(self, list: &impl serde::Serialize, table: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = match self {
            Listing::Table => table(),
            Listing::Json => serde_json::to_string_pretty(list)? + "\n",
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

pub fn run() -> std::process::ExitCode {
    let Cli { command, common, logging } = Cli::parse();
    logging.start(Some(tracing::Level::INFO));
    logging.exit_code(match command {
        Command::Demo(args) => demo::run(&common, args),
        Command::Serve(args) => serve::run(&common, args),
        Command::Import(args) => import::run(&common, args),
        Command::Report(args) => report::run(&common, &args),
        Command::Findings(args) => findings::run(&common, &args),
        Command::Nodes(args) => nodes::run(&common, args),
        Command::Verify => verify::run(&common),
    })
}
