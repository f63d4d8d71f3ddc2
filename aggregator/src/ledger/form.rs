//! A statement as a file, in the form that a command or a download asks for.

use clap::ValueEnum;
use gpuledger_billing::Statement;
use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::render::{self, focus, groups, html, statement_sheet, table};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::Month;

use crate::store::parquet;

#[derive(clap::Args, Default)]
pub struct Form {
    /// Write the statement in this format
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Add up the tenants by this, in a table, CSV or Parquet. JSON and HTML always have these totals
    #[arg(long, value_enum)]
    pub by: Option<By>,
    /// Write this version of FOCUS [default: 1.2]
    #[arg(long, value_enum, value_name = "VERSION")]
    pub focus_version: Option<focus::Version>,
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
pub enum By {
    Parent,
    #[value(alias = "cost-center")]
    CostCentre,
}

impl Format {
    pub fn is_focus(self) -> bool {
        matches!(self, Format::Focus | Format::FocusParquet)
    }

    pub fn ending(self) -> &'static str {
        match self {
            Format::Table => "txt",
            Format::Csv | Format::Focus => "csv",
            Format::Json => "json",
            Format::Html => "html",
            Format::Parquet | Format::FocusParquet => "parquet",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Format::Table => "text/plain; charset=utf-8",
            Format::Csv | Format::Focus => "text/csv; charset=utf-8",
            Format::Json => "application/json",
            Format::Html => "text/html; charset=utf-8",
            Format::Parquet | Format::FocusParquet => "application/vnd.apache.parquet",
        }
    }
}

/// A name that is not plain gets a hash, so that no two tenants have one file even where case does not count.
pub fn file_name(tenant: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c.to_ascii_lowercase() } else { '_' };
    match tenant.chars().take(80).map(plain).collect::<String>() {
        name if name == tenant => name,
        name => format!("{name}.{}", &Digest::of(tenant.as_bytes()).to_string()[..12]),
    }
}

/// Whether `report --split` could have written a file of this name.
pub fn is_statement_file(name: &str) -> bool {
    let Some((month, rest)) = name.split_at_checked("YYYY-MM".len()) else { return false };
    let has_ending = |format: &Format| rest.ends_with(&format!(".{}", format.ending()));
    month.parse::<Month>().is_ok() && rest.starts_with('-') && Format::value_variants().iter().any(has_ending)
}

impl Form {
    pub fn of(format: Format) -> Form {
        Form { format, ..Form::default() }
    }

    pub fn render(&self, mut statement: Statement, days: &[DayCost], tenant: Option<&str>) -> anyhow::Result<Vec<u8>> {
        tenant.into_iter().for_each(|name| statement.narrow_to(name));
        let (statement, narrowed) = (&statement, tenant.is_some());
        let groups = self.by.map(|by| match by {
            By::Parent => ("Parent", "parent", groups::by_parent(&statement.tenants, &statement.parents)),
            By::CostCentre => ("Cost centre", "cost_centre", groups::by_cost_centre(&statement.cost_centres)),
        });
        let sheet = match (self.format, &groups) {
            (Format::Table, None) => return Ok(table::render(statement, narrowed).into()),
            (Format::Table, Some((what, _, groups))) => return Ok(table::groups(statement, what, groups).into()),
            (Format::Json, _) => return Ok(render::json(statement, tenant)?.into()),
            (Format::Html, _) => return Ok(html::render(statement, days, tenant).into()),
            (Format::Csv | Format::Parquet, None) => statement_sheet::lines(std::slice::from_ref(statement), narrowed),
            (Format::Csv | Format::Parquet, Some((_, what, groups))) => {
                statement_sheet::groups(statement, what, groups)
            }
            (Format::Focus | Format::FocusParquet, _) => {
                focus::sheet(statement, self.focus_version.unwrap_or_default())
            }
        };
        Ok(if matches!(self.format, Format::Csv | Format::Focus) { sheet.csv()? } else { parquet(&sheet)? })
    }
}
