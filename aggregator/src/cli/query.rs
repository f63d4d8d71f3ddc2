//! `gpuledger query` runs a built-in SQL report, or any `SELECT`, on a sandboxed copy of the ledger.

use std::io::{BufWriter, IsTerminal, Write};

use anyhow::{Context, bail};
use gpuledger_billing::render::sheet::escape_formula;
use gpuledger_billing::render::words::WHAT_IF;
use gpuledger_model::text::table::layout;
use gpuledger_model::text::{self, printable};
use gpuledger_model::time::Month;
use serde_json::Value;

use super::what_if::WhatIfArgs;
use super::{CommonArgs, parse_assignment, print_line};
use crate::ledger::{CopyContents, Pricing};
use crate::store::Sandbox;

macro_rules! reports {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../queries/", $name, ".sql")))),*] };
}
/// The name and the SQL of each built-in report.
const REPORTS: [(&str, &str); 15] = reports![
    "monthly_chargeback",
    "daily_cost",
    "top_workloads",
    "idle_but_held",
    "goodput",
    "training_goodput",
    "serving_goodput",
    "launch_goodput",
    "energy",
    "quota_and_fair_share",
    "noisy_neighbours",
    "contention",
    "throttling",
    "coverage",
    "right_sizing"
];
/// A table is laid out in memory, so it has a limit. The other formats are streamed.
const MAX_TABLE_ROWS: usize = 10_000;

/// The arguments of `gpuledger query`.
#[derive(clap::Args)]
pub struct QueryArgs {
    /// Run the report with this name, or this SELECT. With -, read the SQL from standard input. Without this argument,
    /// list the reports
    query: Option<String>,
    /// Put only this month in the views, which is quicker [default: all]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    /// Set a report's parameter, which the SQL reads with getvariable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    terms: WhatIfArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

/// A column of a query's result.
struct Column {
    name: String,
    /// DuckDB's name for the column's type, such as `DECIMAL(18,3)`.
    sql_type: String,
    is_numeric: bool,
}

impl Column {
    fn new(name: String, sql_type: String) -> Self {
        let is_scalar = !sql_type.contains(['[', ' ']);
        let has_numeric_prefix =
            ["DEC", "DOUBLE", "FLOAT", "INTEGER", "UINT"].iter().any(|prefix| sql_type.starts_with(prefix));
        let is_numeric = is_scalar && (sql_type.ends_with("INT") || has_numeric_prefix);
        Column { name, sql_type, is_numeric }
    }

    /// Converts one of the column's cells. Decimals and 128-bit integers stay strings, like the sums in a statement.
    fn json_value(&self, cell: Option<&str>) -> Value {
        let needs_string = self.sql_type.starts_with("DEC") || self.sql_type.ends_with("HUGEINT");
        let has_json_type = self.sql_type == "BOOLEAN" || (self.is_numeric && !needs_string);
        match cell {
            Some(text) if has_json_type => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
            _ => cell.into(),
        }
    }
}

/// Returns the question that a report answers, which is the first sentence of its header comment.
fn question(sql: &str) -> String {
    let header: Vec<&str> = sql.lines().map_while(|line| line.strip_prefix("-- ")).collect();
    header.join(" ").split_inclusive('?').next().unwrap_or_default().to_owned()
}

/// Returns the SQL that the command's argument means.
fn resolve_sql(query: &str) -> anyhow::Result<String> {
    let name = query.trim().trim_start_matches("queries/").trim_end_matches(".sql").replace('-', "_");
    if query == "-" {
        let mut bytes = Vec::new();
        std::io::copy(&mut std::io::stdin(), &mut bytes).context("cannot read standard input")?;
        return Ok(text::normalize_newlines(&text::decode(&bytes)?.text).into_owned());
    }
    match REPORTS.iter().find(|(report, _)| *report == name) {
        Some((_, sql)) => Ok((*sql).to_owned()),
        None if query.trim().contains(char::is_whitespace) => Ok(query.to_owned()),
        None => bail!("there is no report {query:?}; the reports are {}", REPORTS.map(|(name, _)| name).join(", ")),
    }
}

pub fn run(common: &CommonArgs, args: &QueryArgs) -> anyhow::Result<()> {
    let Some(query) = &args.query else {
        let rows = REPORTS.map(|(name, sql)| vec![name.to_owned(), question(sql)]);
        return print_line(&layout(vec!["Report".to_owned(), "What it answers".to_owned()], rows.into(), 0..0));
    };
    let sql = &resolve_sql(query)?;
    if let Some((name, _)) = args.set.iter().find(|(name, _)| !sql.contains(&format!("'{name}'"))) {
        bail!("this query has no parameter {name:?}");
    }
    anyhow::ensure!(args.month.is_some() || !args.terms.what_if, "--what-if is for one month; name it with --month");

    let ledger = common.ledger_to_read()?;
    let contents = match args.month {
        Some(month) if args.terms.pricing(common, &ledger, month)? == Pricing::WhatIf => CopyContents::WhatIf(month),
        Some(month) => CopyContents::Views(Some(month)),
        None => {
            args.terms.note_other_terms(common, &ledger)?;
            CopyContents::Views(None)
        }
    };
    let copy = ledger.copy(contents)?;
    drop(ledger);

    // A query may leave out the status, so a what-if gets a column that says what it is.
    let is_what_if = matches!(contents, CopyContents::WhatIf(_));
    let sql = &if is_what_if {
        format!("SELECT *, 'what-if' AS what_if FROM {}", Sandbox::wrapped(sql))
    } else {
        sql.clone()
    };
    let sandbox = Sandbox::open(&copy, &args.set)?;
    drop(copy);

    let columns: Vec<Column> =
        sandbox.columns(sql)?.into_iter().map(|(name, sql_type)| Column::new(name, sql_type)).collect();
    let mut out = BufWriter::new(std::io::stdout().lock());
    match args.format {
        Format::Table => {
            let notice = if is_what_if { format!("{WHAT_IF}\n\n") } else { String::new() };
            out.write_all((notice + &table(&sandbox, sql, &columns)?).as_bytes())?;
        }
        Format::Csv => write_csv(&mut out, &sandbox, sql, &columns)?,
        Format::Json => write_json(&mut out, &sandbox, sql, &columns)?,
    }
    Ok(out.flush()?)
}

fn write_csv(out: &mut impl Write, sandbox: &Sandbox, sql: &str, columns: &[Column]) -> anyhow::Result<()> {
    let on_terminal = std::io::stdout().is_terminal();
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(columns.iter().map(|column| escape_formula(&column.name).into_owned()))?;
    sandbox.stream(sql, |row| {
        for (cell, column) in row.iter().map(|cell| cell.unwrap_or_default()).zip(columns) {
            let cell = if column.is_numeric { cell.into() } else { escape_formula(cell) };
            let cell = if on_terminal { printable(&cell).into() } else { cell };
            writer.write_field(&*cell).map_err(into_io_error)?;
        }
        // An empty record ends the row whose fields were written above.
        anyhow::Ok(writer.write_record([""; 0]).map_err(into_io_error)?)
    })?;
    Ok(writer.flush()?)
}

/// Unwraps the I/O error, so that a closed pipe can be told from a real failure.
fn into_io_error(error: csv::Error) -> std::io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    }
}

/// Writes an array with an object for each row. Nothing is written if the query fails before its first row.
fn write_json(out: &mut impl Write, sandbox: &Sandbox, sql: &str, columns: &[Column]) -> anyhow::Result<()> {
    let mut has_rows = false;
    sandbox.stream(sql, |row| {
        let members: Vec<String> = columns
            .iter()
            .zip(row)
            .map(|(column, cell)| format!("{}: {}", Value::from(column.name.as_str()), column.json_value(*cell)))
            .collect();
        let separator = if has_rows { "," } else { "[" };
        has_rows = true;
        anyhow::Ok(write!(out, "{separator}\n  {{{}}}", members.join(", "))?)
    })?;
    Ok(writeln!(out, "{}", if has_rows { "\n]" } else { "[]" })?)
}

fn table(sandbox: &Sandbox, sql: &str, columns: &[Column]) -> anyhow::Result<String> {
    let mut rows = Vec::new();
    sandbox.stream(sql, |row| {
        anyhow::ensure!(
            rows.len() < MAX_TABLE_ROWS,
            "there are over {MAX_TABLE_ROWS} rows; use --format csv or json, which stream"
        );
        rows.push(row.iter().map(|cell| cell.map_or("-".to_owned(), printable)).collect());
        Ok(())
    })?;
    let header = columns.iter().map(|column| printable(&column.name)).collect();
    let numeric_columns: Vec<usize> = (0..columns.len()).filter(|&index| columns[index].is_numeric).collect();
    Ok(layout(header, rows, numeric_columns) + "\n")
}
