//! `gpuledger report` prints a month's statement, or writes a file for each of its tenants.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::journal::Accounts;
use gpuledger_billing::render::focus;
use gpuledger_billing::{Statement, Status};
use gpuledger_model::config::Config;
use gpuledger_model::text::printable;
use gpuledger_model::time::Month;

use super::what_if::WhatIfArgs;
use super::{CommonArgs, print_line, stale_statements};
use crate::file_modes;
pub use crate::ledger::statement_files::{Format, RenderOptions};
use crate::ledger::statement_files::{file_name, is_statement_file};
use crate::ledger::{Pricing, Report, ReportQuery};

/// The arguments of `gpuledger report`.
#[derive(clap::Args)]
#[command(
    after_help = "If --config names another file than the ledger's own, the statement is a what-if, and changes \
    nothing. A what-if of a closed month is marked as one."
)]
pub struct ReportArgs {
    /// Print the statement of this month [default: this month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    #[command(flatten)]
    rendering: RenderOptions,
    /// Show only this tenant and its descendants, and nothing about other tenants
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    terms: WhatIfArgs,
    /// Write a file for each tenant into this folder, and remove the files of tenants that have left the statement
    #[arg(long, value_name = "DIR", conflicts_with = "by")]
    split: Option<PathBuf>,
}

pub fn run(common: &CommonArgs, args: &ReportArgs) -> anyhow::Result<()> {
    let ReportArgs { rendering, tenant, .. } = args;
    let is_focus = rendering.format.is_focus();
    ensure!(is_focus || rendering.focus_version.is_none(), "--focus-version is for --format focus");
    ensure!(
        !is_focus || rendering.by.is_none(),
        "FOCUS has a row for each line; its Tags hold the parent and the cost centre"
    );

    let is_journal = rendering.format == Format::Journal;
    ensure!(!is_journal || rendering.by.is_none(), "a journal has an entry for each tenant, so it takes no --by");

    // Without a ledger, --split would treat every file of the month as stale and remove it.
    let ledger = if args.split.is_some() { common.existing_ledger()? } else { common.ledger_to_read()? };
    let month = args.month.unwrap_or(Month::containing(SystemTime::now().into(), &ledger.config.config.timezone));
    let pricing = args.terms.pricing(common, &ledger, month)?;
    ensure!(
        pricing == Pricing::AsClosed || !(is_focus || args.split.is_some()),
        "a what-if of the closed month {month} could be taken for its bill as FOCUS or with --split; \
         leave that out, or pass --as-closed for the bill"
    );
    let in_full = rendering.format.has_overview() && (tenant.is_some() || args.split.is_some());
    let query = ReportQuery { month, pricing, with_days: rendering.format == Format::Html, in_full };
    let Report { statement, days } = ledger.report(query, tenant.iter().cloned().collect())?;
    let mut rendering = rendering.clone();
    if is_journal {
        rendering.accounts = ledger.accounts(&statement)?;
        note_journal_status(&statement, &rendering.accounts, &ledger.config.config);
    }

    let config = &ledger.config.config;
    if config.rates.is_empty() && statement.status != Status::Closed && !statement.unpriced_gpu_hours.is_zero() {
        eprintln!("note: there are no rates; pass --config with a [[rate]] entry to price this usage");
    }
    if let Some(name) = tenant {
        let is_known =
            config.tenants.policy(name).is_some() || statement.tenants.iter().any(|billed| billed.is_under(name));
        ensure!(is_known, "the statement of {month} has no tenant {name:?}");
    }

    // With --tenant, the files of other tenants are left alone.
    let family_files = tenant.as_ref().map(|name| {
        let descendants =
            config.tenants.names().filter(|other| config.tenants.is_under(other, name, statement.end + -1));
        descendants.chain([name.as_str()]).map(file_name).collect::<BTreeSet<_>>()
    });
    let files_of = |statement: &Statement| statement.tenants.iter().map(|billed| file_name(&billed.tenant)).collect();
    // A descendant may have been billed under another parent, and its file is then not stale.
    let billed_files: BTreeSet<String> = if tenant.is_some() && args.split.is_some() {
        files_of(&ledger.statement(month)?)
    } else {
        files_of(&statement)
    };
    // A slow reader of the output should not keep the database from other commands.
    drop(ledger);

    let left_out = focus::left_out(&statement);
    if is_focus && left_out > 0 {
        eprintln!(
            "warning: {left_out} unpriced lines are left out, as FOCUS has no unknown cost; --format table lists them"
        );
    }
    if is_journal && left_out > 0 {
        eprintln!("warning: {left_out} unpriced lines are left out of the journal; --format table lists them");
    }
    match &args.split {
        Some(folder) => {
            write_tenant_files(&statement, &days, &rendering, folder)?;
            stale_statements::remove(folder, month, rendering.format, |name| {
                !billed_files.contains(name) && family_files.as_ref().is_none_or(|family| family.contains(name))
            })
        }
        None => print(&rendering.render(statement, &days, tenant.as_deref())?, rendering.format),
    }
}

/// Says why a journal is not the one to post, or why it lacks the codes that the configuration has now.
fn note_journal_status(statement: &Statement, accounts: &Accounts, config: &Config) {
    let month = statement.month;
    if statement.status == Status::Open {
        eprintln!("note: {month} is open, so this journal is a draft; the final one comes with `gpuledger close`");
    }
    let lacks_codes = accounts.is_empty() && !Accounts::new(statement, config, &BTreeMap::new()).is_empty();
    if statement.status == Status::Closed && lacks_codes {
        eprintln!("note: {month} was closed without account codes, so its journal keeps the default account names");
    }
}

/// Writes a rendered statement to standard output. A terminal gets neither binary data nor control characters.
pub fn print(bytes: &[u8], format: Format) -> anyhow::Result<()> {
    let is_binary = matches!(format, Format::Parquet | Format::FocusParquet);
    ensure!(
        !is_binary || !std::io::stdout().is_terminal(),
        "Parquet is not text; send it to a file with > statement.parquet"
    );
    if std::io::stdout().is_terminal() {
        // CSV keeps a name as it is, including any control characters.
        for line in String::from_utf8_lossy(bytes).lines() {
            print_line(&printable(line))?;
        }
        return Ok(());
    }
    Ok(std::io::stdout().write_all(bytes)?)
}

fn write_tenant_files(
    statement: &Statement,
    days: &[DayCost],
    rendering: &RenderOptions,
    folder: &Path,
) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    file_modes::restrict_folder(folder, is_statement_file);
    let ending = rendering.format.extension();
    let blank = Statement { tenants: Vec::new(), ..statement.clone() };
    for tenant in &statement.tenants {
        let path = folder.join(format!("{}-{}.{ending}", statement.month, file_name(&tenant.tenant)));
        let bytes = rendering.render(
            Statement { tenants: vec![tenant.clone()], overview: tenant.overview.clone(), ..blank.clone() },
            days,
            Some(&tenant.tenant),
        )?;
        file_modes::restrict_tree(&path);
        std::fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        print_line(&path.display().to_string())?;
    }
    Ok(())
}
