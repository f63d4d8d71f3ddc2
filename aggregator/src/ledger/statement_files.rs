//! Renders a statement as a file, in the format that a command or a download asks for.

use clap::ValueEnum;
use gpuledger_billing::Statement;
use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::journal::{self, Accounts};
use gpuledger_billing::render::{self, focus, groups, html, statement_sheet, table};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::Month;

use crate::store::parquet;

/// How a statement is rendered.
#[derive(clap::Args, Clone, Default)]
pub struct RenderOptions {
    /// Write the statement in this format
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Add up the tenants by this, in a table, CSV or Parquet. JSON and HTML always have these totals
    #[arg(long, value_enum)]
    pub by: Option<GroupBy>,
    /// Write this version of FOCUS [default: 1.2]
    #[arg(long, value_enum, value_name = "VERSION")]
    pub focus_version: Option<focus::Version>,
    /// The account codes of a journal. They come from the terms of its month, and not from a flag.
    #[arg(skip)]
    pub accounts: Accounts,
}

/// The file formats of a statement.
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
    Journal,
}

/// What tenants can be added up by.
#[derive(Clone, Copy, ValueEnum)]
pub enum GroupBy {
    Parent,
    #[value(alias = "cost-center")]
    CostCentre,
}

impl Format {
    /// Whether a statement in this format shows its overviews.
    pub fn has_overview(self) -> bool {
        matches!(self, Format::Table | Format::Json | Format::Html)
    }

    pub fn is_focus(self) -> bool {
        matches!(self, Format::Focus | Format::FocusParquet)
    }

    pub fn extension(self) -> &'static str {
        match self {
            Format::Table => "txt",
            Format::Csv | Format::Focus | Format::Journal => "csv",
            Format::Json => "json",
            Format::Html => "html",
            Format::Parquet | Format::FocusParquet => "parquet",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Format::Table => "text/plain; charset=utf-8",
            Format::Csv | Format::Focus | Format::Journal => "text/csv; charset=utf-8",
            Format::Json => "application/json",
            Format::Html => "text/html; charset=utf-8",
            Format::Parquet | Format::FocusParquet => "application/vnd.apache.parquet",
        }
    }
}

/// Returns the part of a file's name that stands for `tenant`. A name that is not plain gets a hash, so that no two
/// tenants share a file, even on a file system that ignores case.
pub fn file_name(tenant: &str) -> String {
    let plain =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter.to_ascii_lowercase() } else { '_' };
    match tenant.chars().take(80).map(plain).collect::<String>() {
        name if name == tenant => name,
        name => format!("{name}.{}", &Digest::sha256(tenant.as_bytes()).to_string()[..12]),
    }
}

/// Returns whether `report --split` could have written a file of this name.
pub fn is_statement_file(name: &str) -> bool {
    let Some((month, rest)) = name.split_at_checked("YYYY-MM".len()) else { return false };
    let has_extension = |format: &Format| rest.ends_with(&format!(".{}", format.extension()));
    month.parse::<Month>().is_ok() && rest.starts_with('-') && Format::value_variants().iter().any(has_extension)
}

impl RenderOptions {
    pub fn new(format: Format) -> RenderOptions {
        RenderOptions { format, ..RenderOptions::default() }
    }

    /// Renders `statement`, narrowed to `tenant` and its descendants if one is given. Only HTML shows `days`.
    pub fn render(&self, mut statement: Statement, days: &[DayCost], tenant: Option<&str>) -> anyhow::Result<Vec<u8>> {
        if let Some(name) = tenant {
            statement.narrow_to(name);
        }
        let statement = &statement;
        let narrowed = tenant.is_some();
        let groups = self.by.map(|by| match by {
            GroupBy::Parent => ("Parent", "parent", groups::by_parent(statement)),
            GroupBy::CostCentre => ("Cost centre", "cost_centre", groups::by_cost_centre(&statement.cost_centres)),
        });

        let sheet = match (self.format, &groups) {
            (Format::Table, None) => return Ok(table::render(statement, narrowed).into()),
            (Format::Table, Some((heading, _, groups))) => return Ok(table::groups(statement, heading, groups).into()),
            (Format::Json, _) => return Ok(render::json(statement, tenant)?.into()),
            (Format::Html, _) => return Ok(html::render(statement, days, tenant).into()),
            (Format::Journal, _) => return Ok(journal::sheet(statement, &self.accounts).csv()?),
            (Format::Csv | Format::Parquet, None) => statement_sheet::lines(std::slice::from_ref(statement), narrowed),
            (Format::Csv | Format::Parquet, Some((_, column, groups))) => {
                statement_sheet::groups(statement, column, groups)
            }
            (Format::Focus | Format::FocusParquet, _) => {
                focus::sheet(statement, self.focus_version.unwrap_or_default())
            }
        };
        Ok(if matches!(self.format, Format::Csv | Format::Focus) { sheet.csv()? } else { parquet(&sheet)? })
    }
}
