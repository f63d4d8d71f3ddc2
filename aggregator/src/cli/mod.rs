//! The command line of `gpuledger`, with a module for each command.
//!
//! Results go to standard output, and everything else goes to standard error.

mod alerts;
mod amend;
mod archive;
mod audit;
mod backfill;
mod backup;
mod check;
mod close;
mod control;
mod demo;
mod explain;
mod findings;
mod grants;
mod import;
mod import_summary;
mod imports;
mod listen;
mod nodes;
mod price;
mod query;
mod report;
mod restore;
mod send;
mod serve;
mod set_aside;
mod stale_statements;
mod token;
mod verify;
mod what_if;

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};
use gpuledger_service::config::ConfigFile;
use gpuledger_service::http::web_config::WebConfigArg;
use gpuledger_service::program::completions::CompletionsArgs;
use gpuledger_service::program::folders;
use gpuledger_service::program::logging::Logging;

use crate::ipc::{DataFolder, LedgerClient, parse_reason};

/// Keeps the ledger of GPU usage, and prices it per tenant.
#[derive(Parser)]
#[command(name = "gpuledger", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Subcommand)]
enum Command {
    /// Bill a simulated month of a small fleet. This needs no GPU
    Demo(demo::DemoArgs),
    /// Receive usage from exporters, and serve the API and the web page
    Serve(serve::ServeArgs),
    /// Read past usage from a CSV or .xlsx file, or from the output of Slurm's sacct
    Import(import::ImportArgs),
    /// Read past usage from a Prometheus that has scraped dcgm-exporter
    Backfill(backfill::BackfillArgs),
    /// List imports and backfills, or undo one
    Imports(imports::ImportsArgs),
    /// Print a month's statement
    Report(report::ReportArgs),
    /// Show the workloads, devices, intervals and rate behind a line of a statement
    Explain(explain::ExplainArgs),
    /// Freeze the statement of a month that has ended. This cannot be undone
    Close(close::CloseArgs),
    /// Send each tenant its statement, by mail or through its own receiver
    Send(send::SendArgs),
    /// Credit a tenant by hand
    Credit(amend::CreditArgs),
    /// Bill one month of a workload to another tenant
    Reassign(amend::ReassignArgs),
    /// Move a tenant's cost for a closed month to another cost centre
    MoveCost(amend::MoveCostArgs),
    /// List credits, reassignments and moves of cost, or undo one
    Amendments(amend::AmendmentsArgs),
    /// Show what is left of each grant, its pace, and the day on which it runs out
    Grants(grants::GrantsArgs),
    /// Run a SQL report by its name, or any read-only SQL
    Query(query::QueryArgs),
    /// Write a consistent copy of the ledger. This also works while serving
    Backup(backup::BackupArgs),
    /// Write the ledger as Parquet to a folder or to S3, also while serving, or list or check an archive
    #[command(subcommand)]
    Archive(archive::ArchiveCommand),
    /// Rebuild the ledger in an empty data folder, from an archive or from a backup
    Restore(restore::RestoreArgs),
    /// Price usage that the Spark job has grouped, from a JSON request on standard input; needs no ledger
    Price(price::PriceArgs),
    /// List findings, such as noisy neighbours, breaches of isolation, drift and silent nodes, or accept one
    Findings(findings::FindingsArgs),
    /// List the alerts that were sent or are waiting, or send a test alert
    Alerts(alerts::AlertsArgs),
    /// List what the nodes' control loops have done, or pause them all
    Control(control::ControlArgs),
    /// List the nodes with their coverage, or retire one
    Nodes(nodes::NodesArgs),
    /// Fail unless every GPU-second is counted once, no usage waits to be booked, and the closed months are intact
    Verify,
    /// List the batches that were not booked, and book or dismiss them
    SetAside(set_aside::SetAsideArgs),
    /// Create, list and revoke the tokens for the API and the web page
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// List what administrators have changed
    Audit(audit::AuditArgs),
    /// Check a configuration and a web config, and fail if either is invalid
    CheckConfig(WebConfigArg),
    /// Print the completions for a shell
    Completions(CompletionsArgs),
}

/// The flags that apply to every command.
#[derive(Args)]
struct CommonArgs {
    /// Use the ledger in this folder [default: /var/lib/gpuledger for root, else ~/.local/state/gpuledger]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    data: Option<PathBuf>,
    /// Read this configuration [default: that of a running `serve`, else /etc/gpuledger/config.toml if it exists]
    #[arg(long, global = true, value_name = "FILE", env = "GPULEDGER_CONFIG", display_order = 101)]
    config: Option<PathBuf>,
}

impl CommonArgs {
    fn data_dir(&self) -> PathBuf {
        self.data.clone().unwrap_or_else(|| folders::default_folder("gpuledger"))
    }

    /// Loads the file that `--config` or its environment variable names, if there is one.
    fn named_config(&self) -> anyhow::Result<Option<ConfigFile>> {
        Ok(self.config.as_deref().map(|path| ConfigFile::load(Some(path))).transpose()?)
    }

    /// Opens the ledger for reading. The data folder must exist.
    fn ledger_to_read(&self) -> anyhow::Result<LedgerClient> {
        self.ledger_in_existing_folder(false)
    }

    /// Opens the ledger for writing, and fails if there is none. It serves the commands whose change would be lost in
    /// a new ledger, or whose result would mislead.
    fn existing_ledger(&self) -> anyhow::Result<LedgerClient> {
        let folder = DataFolder::existing(&self.data_dir())?;
        anyhow::ensure!(
            folder.has_ledger(),
            "{} holds no ledger; name its folder with --data",
            folder.path().display()
        );
        self.ledger_in_existing_folder(true)
    }

    fn ledger_in_existing_folder(&self, to_write: bool) -> anyhow::Result<LedgerClient> {
        let config = self.named_config()?;
        Ok(LedgerClient::open(DataFolder::existing(&self.data_dir())?, config, to_write)?)
    }

    /// Opens the ledger for writing, and creates it if there is none.
    fn ledger_to_write(&self) -> anyhow::Result<LedgerClient> {
        let config = self.named_config()?;
        Ok(LedgerClient::open(DataFolder::create(&self.data_dir())?, config, true)?)
    }
}

/// The output formats of a command that prints a list.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum ListFormat {
    #[default]
    Table,
    Json,
}

impl ListFormat {
    /// Prints `list` as JSON, or else the text that `table` returns.
    fn print(self, list: &impl serde::Serialize, table: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = match self {
            ListFormat::Table => table(),
            ListFormat::Json => serde_json::to_string_pretty(list)? + "\n",
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

/// Parses the `NAME=VALUE` of a flag.
fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected a name, `=`, and its value")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// Writes a line to standard output. Unlike `println!`, it returns an error if the reader has closed the pipe.
fn print_line(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Parses the command line, runs the command, and returns the process's exit code.
pub fn run() -> std::process::ExitCode {
    crate::file_modes::set_umask();
    let Cli { command, common, logging } = Cli::parse();
    logging.start(Some(tracing::Level::INFO));
    logging.exit_code(match command {
        Command::Demo(args) => demo::run(&common, args),
        Command::Serve(args) => serve::run(&common, args),
        Command::Import(args) => import::run(&common, args),
        Command::Report(args) => report::run(&common, &args),
        Command::Backfill(args) => backfill::run(&common, args),
        Command::Imports(args) => imports::run(&common, &args),
        Command::Explain(args) => explain::run(&common, args),
        Command::Close(args) => close::run(&common, args),
        Command::Send(args) => send::run(&common, args),
        Command::Credit(args) => amend::credit(&common, args),
        Command::Reassign(args) => amend::reassign(&common, args),
        Command::MoveCost(args) => amend::move_cost(&common, args),
        Command::Amendments(args) => amend::list(&common, &args),
        Command::Grants(args) => grants::run(&common, args),
        Command::Query(args) => query::run(&common, &args),
        Command::Backup(args) => backup::run(&common, &args),
        Command::Archive(command) => archive::run(&common, command),
        Command::Restore(args) => restore::run(&common, args),
        Command::Price(args) => price::run(&args),
        Command::Findings(args) => findings::run(&common, &args),
        Command::Alerts(args) => alerts::run(&common, &args),
        Command::Control(args) => control::run(&common, args),
        Command::Nodes(args) => nodes::run(&common, args),
        Command::Verify => verify::run(&common),
        Command::SetAside(args) => set_aside::run(&common, args),
        Command::Token(command) => token::run(&common, command),
        Command::Audit(args) => audit::run(&common, &args),
        Command::CheckConfig(web) => check::run(&common, web),
        Command::Completions(args) => args.print(Cli::command()),
    })
}
