//! `gpuledger report`

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use gpuledger_model::ids::Digest;
use gpuledger_model::text::printable;
use gpuledger_model::time::Month;

use super::{Common, say};
use crate::billing::explanation::DayCost;
use crate::billing::{Statement, Status};
use crate::render::{self, focus, html, statement_sheet, table};
use crate::store::parquet;

#[derive(clap::Args)]
#[command(after_help = "For an open month, --config with another file is a what-if: it changes nothing.")]
pub struct ReportArgs {
    /// [default: this month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    #[command(flatten)]
    form: Form,
    /// Only this tenant and its descendants, with nothing of the others
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Write a file for each tenant into this folder
    #[arg(long, value_name = "DIR", conflicts_with = "by")]
    split: Option<PathBuf>,
}

#[derive(clap::Args, Default)]
pub struct Form {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Add the tenants up, in a table, CSV or Parquet; JSON and HTML always do
    #[arg(long, value_enum)]
    by: Option<By>,
    /// [default: 1.2]
    #[arg(long, value_enum, value_name = "VERSION")]
    focus_version: Option<focus::Version>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Html,
    Parquet,
    Focus,
    FocusParquet,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Parent,
    #[value(alias = "cost-center")]
    CostCentre,
}

pub fn run(common: &Common, args: &ReportArgs) -> anyhow::Result<()> {
    let ReportArgs { form, tenant, .. } = args;
    let is_focus = matches!(form.format, Format::Focus | Format::FocusParquet);
    ensure!(is_focus || form.focus_version.is_none(), "--focus-version is for --format focus");
    ensure!(
        !is_focus || form.by.is_none(),
        "FOCUS has a row for each line; its Tags hold the parent and the cost centre"
    );
    let ledger = common.ledger_to_read()?;
    let month = args.month.unwrap_or(Month::of(SystemTime::now().into(), &ledger.config.config.timezone));
    let (statement, days) = match form.format {
        Format::Html => ledger.statement_by_day(month)?,
        _ => (ledger.statement(month)?, Vec::new()),
    };
    let config = &ledger.config.config;
    if config.rates.is_empty() && statement.status == Status::Open && !statement.unpriced_gpu_hours.is_zero() {
        eprintln!("note: there are no rates; pass --config with a [[rate]] entry to price this usage");
    }
    let known = |name: &&String| {
        config.tenants.policy(name).is_some() || statement.tenants.iter().any(|own| own.is_under(name))
    };
    if let Some(name) = tenant.as_ref().filter(|name| !known(name)) {
        bail!("the statement of {month} has no tenant {name:?}");
    }
    // A slow reader of the output should not keep the database from other commands.
    drop(ledger);
    match &args.split {
        Some(folder) => split(&statement, &days, args, folder),
        None => print(&form.render(statement, &days, tenant.as_deref())?, form.format),
    }
}

pub fn print(bytes: &[u8], format: Format) -> anyhow::Result<()> {
    let binary = matches!(format, Format::Parquet | Format::FocusParquet);
    ensure!(
        !binary || !std::io::stdout().is_terminal(),
        "Parquet is not text; send it to a file with > statement.parquet"
    );
    if std::io::stdout().is_terminal() {
        // CSV keeps a name as it is, control characters and all.
        return String::from_utf8_lossy(bytes).lines().try_for_each(|line| say(&printable(line)));
    }
    Ok(std::io::stdout().write_all(bytes)?)
}

fn split(statement: &Statement, days: &[DayCost], args: &ReportArgs, folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let ending = match args.form.format {
        Format::Table => "txt",
        Format::Csv | Format::Focus => "csv",
        Format::Json => "json",
        Format::Html => "html",
        Format::Parquet | Format::FocusParquet => "parquet",
    };
    let blank = Statement { tenants: Vec::new(), ..statement.clone() };
    for tenant in statement.tenants.iter().filter(|own| args.tenant.as_ref().is_none_or(|name| own.is_under(name))) {
        let path = folder.join(format!("{}-{}.{ending}", statement.month, file_name(&tenant.tenant)));
        let bytes = args.form.render(
            Statement { tenants: vec![tenant.clone()], ..blank.clone() },
            days,
            Some(&tenant.tenant),
        )?;
        std::fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        say(&path.display().to_string())?;
    }
    Ok(())
}

/// A name that is not plain gets a hash, so that no two tenants have one file even where case does not count.
fn file_name(tenant: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c.to_ascii_lowercase() } else { '_' };
    match tenant.chars().take(80).map(plain).collect::<String>() {
        name if name == tenant => name,
        name => format!("{name}.{}", &Digest::of(tenant.as_bytes()).to_string()[..12]),
    }
}

impl Form {
    pub fn of(format: Format) -> Form {
        Form { format, ..Form::default() }
    }

    pub fn render(&self, mut statement: Statement, days: &[DayCost], tenant: Option<&str>) -> anyhow::Result<Vec<u8>> {
        tenant.into_iter().for_each(|name| statement.narrow_to(name));
        let (statement, narrowed) = (&statement, tenant.is_some());
        let groups = self.by.map(|by| match by {
            By::Parent => ("Parent", "parent", &statement.parents),
            By::CostCentre => ("Cost centre", "cost_centre", &statement.cost_centres),
        });
        let sheet = match (self.format, groups) {
            (Format::Table, None) => return Ok(table::render(statement, narrowed).into()),
            (Format::Table, Some((what, _, groups))) => return Ok(table::groups(statement, what, groups).into()),
            (Format::Json, _) => return Ok(render::json(statement, narrowed)?.into()),
            (Format::Html, _) => return Ok(html::render(statement, days, tenant).into()),
            (Format::Csv | Format::Parquet, None) => statement_sheet::lines(std::slice::from_ref(statement), narrowed),
            (Format::Csv | Format::Parquet, Some((_, what, groups))) => {
                statement_sheet::groups(statement, what, groups)
            }
            (Format::Focus | Format::FocusParquet, _) => {
                if let left_out @ 1.. = focus::left_out(statement) {
                    eprintln!(
                        "warning: {left_out} unpriced lines are left out, as FOCUS has no unknown cost; --format table lists them"
                    );
                }
                focus::sheet(statement, self.focus_version.unwrap_or_default())
            }
        };
        Ok(if matches!(self.format, Format::Csv | Format::Focus) { sheet.csv()? } else { parquet(&sheet)? })
    }
}
