//! `gpuledger grants` shows what is left of each grant, its pace, and the day on which it runs out.

use std::io::Write;

use anyhow::anyhow;
use gpuledger_billing::render::grants;
use gpuledger_model::config::Moment;

use super::CommonArgs;

/// The arguments of `gpuledger grants`.
#[derive(clap::Args)]
pub struct GrantsArgs {
    /// Show only the grants of this tenant and its descendants
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Show the grants as they stood when this day began [default: now]
    #[arg(long, value_name = "DATE")]
    at: Option<Moment>,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

pub fn run(common: &CommonArgs, args: GrantsArgs) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let config = &ledger.config.config;
    let at = args.at.map(|at| at.in_zone(&config.timezone)).transpose().map_err(|cause| anyhow!(cause))?;
    if let Some(tenant) = &args.tenant {
        anyhow::ensure!(config.tenants.is_known(tenant), "{tenant:?} is neither a configured tenant nor a parent");
    }
    let now = std::time::SystemTime::now().into();
    anyhow::ensure!(at.is_none_or(|at| at <= now), "--at is in the future; without it, the list has a forecast");

    let mut statuses = ledger.grants(at)?;
    if let Some(tenant) = &args.tenant {
        statuses.retain(|status| config.tenants.is_under(&status.tenant, tenant, at.unwrap_or(now)));
    }
    drop(ledger);

    let output = match args.format {
        Format::Table => grants::table(&statuses).into_bytes(),
        Format::Json => (serde_json::to_string_pretty(&statuses)? + "\n").into_bytes(),
        Format::Csv => grants::sheet(&statuses).csv()?,
    };
    Ok(std::io::stdout().write_all(&output)?)
}
