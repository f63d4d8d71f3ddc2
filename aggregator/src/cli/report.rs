//! `gpuledger report`

use std::io::Write;
use std::time::SystemTime;

use gpuledger_model::time::Month;

use super::Common;
use crate::billing::{self, Statement};

#[derive(clap::Args)]
pub struct ReportArgs {
    /// [default: this month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

pub fn run(common: &Common, args: &ReportArgs) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let config = &ledger.config.config;
    let statement = ledger.statement(args.month.unwrap_or(Month::of(SystemTime::now().into(), &config.timezone)))?;
    if config.rates.is_empty() && !statement.tenants.is_empty() {
        eprintln!("note: there are no rates; pass --config with a [[rate]] entry to price this usage");
    }
    // A slow reader of the output should not keep the database from other commands.
    drop(ledger);
    print(&statement, args.format)
}

pub fn print(statement: &Statement, format: Format) -> anyhow::Result<()> {
    let bytes = match format {
        Format::Table => billing::table::render(statement).into_bytes(),
        Format::Csv => billing::csv::render(statement)?,
        Format::Json => (serde_json::to_string_pretty(statement)? + "\n").into_bytes(),
    };
    Ok(std::io::stdout().write_all(&bytes)?)
}
