//! `gpuledger query`

use std::io::{BufWriter, IsTerminal, Write};

use anyhow::{Context, bail};
use gpuledger_billing::render::sheet::as_text;
use gpuledger_billing::render::words::WHAT_IF;
use gpuledger_model::text::table::layout;
use gpuledger_model::text::{self, printable};
use gpuledger_model::time::Month;
use serde_json::Value;

use super::what_if::WhatIfArgs;
use super::{Common, assignment, say};
use crate::ledger::{Contents, Pricing};
use crate::store::Sandbox;

macro_rules! reports {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../queries/", $name, ".sql")))),*] };
}
const REPORTS: [(&str, &str); 14] = reports![
    "monthly_chargeback",
    "daily_cost",
    "top_workloads",
    "idle_but_held",
    "goodput",
    "training_goodput",
    "serving_goodput",
    "energy",
    "quota_and_fair_share",
    "noisy_neighbours",
    "contention",
    "throttling",
    "coverage",
    "right_sizing"
];
const MOST_TABLE_ROWS: usize = 10_000;

#[derive(clap::Args)]
pub struct QueryArgs {
    /// A report's name, a SELECT, or - to read one from standard input; without it, the reports are listed
    query: Option<String>,
    /// Put only this month in the views, which is quicker [default: all]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    /// Give a report's parameter, which SQL reads with getvariable
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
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

/// The first sentence of its header.
fn question(sql: &str) -> String {
    let header: Vec<&str> = sql.lines().map_while(|line| line.strip_prefix("-- ")).collect();
    header.join(" ").split_inclusive('?').next().unwrap_or_default().to_owned()
}

fn sql_of(query: &str) -> anyhow::Result<String> {
    let name = query.trim().trim_start_matches("queries/").trim_end_matches(".sql").replace('-', "_");
    if query == "-" {
        let mut bytes = Vec::new();
        std::io::copy(&mut std::io::stdin(), &mut bytes).context("cannot read standard input")?;
        return Ok(text::with_lf(&text::decode(&bytes)?.text).into_owned());
    }
    match REPORTS.iter().find(|own| own.0 == name) {
        Some((_, sql)) => Ok((*sql).to_owned()),
        None if query.trim().contains(char::is_whitespace) => Ok(query.to_owned()),
        None => bail!("there is no report {query:?}; the reports are {}", REPORTS.map(|own| own.0).join(", ")),
    }
}

pub fn run(common: &Common, args: &QueryArgs) -> anyhow::Result<()> {
    let Some(query) = &args.query else {
        let rows = REPORTS.map(|(name, sql)| vec![name.to_owned(), question(sql)]);
        return say(&layout(vec!["Report".to_owned(), "What it answers".to_owned()], rows.into(), 0..0));
    };
    let sql = &sql_of(query)?;
    if let Some((name, _)) = args.set.iter().find(|(name, _)| !sql.contains(&format!("'{name}'"))) {
        bail!("this query has no parameter {name:?}");
    }
    anyhow::ensure!(args.month.is_some() || !args.terms.what_if, "--what-if is for one month; name it with --month");
    let ledger = common.ledger_to_read()?;
    let contents = match args.month {
        Some(month) if args.terms.pricing(common, &ledger, month)? == Pricing::WhatIf => Contents::WhatIf(month),
        Some(month) => Contents::Views(Some(month)),
        None => {
            args.terms.note_other_terms(common, &ledger)?;
            Contents::Views(None)
        }
    };
    let copy = ledger.copy(contents)?;
    drop(ledger);
    // A query may leave out the status, so a what-if gets a column that says what it is.
    let is_what_if = matches!(contents, Contents::WhatIf(_));
    let sql = &if is_what_if {
        format!("SELECT *, 'what-if' AS what_if FROM {}", Sandbox::wrapped(sql))
    } else {
        sql.clone()
    };
    let sandbox = Sandbox::open(&copy, &args.set)?;
    drop(copy);

    let (names, types): (Vec<String>, Vec<String>) = sandbox.columns(sql)?.into_iter().unzip();
    let numeric = |kind: &String| {
        !kind.contains(['[', ' '])
            && (kind.ends_with("INT")
                || ["DEC", "DOUBLE", "FLOAT", "INTEGER", "UINT"].iter().any(|own| kind.starts_with(own)))
    };
    let numeric: Vec<bool> = types.iter().map(numeric).collect();
    let mut out = BufWriter::new(std::io::stdout().lock());
    match args.format {
        Format::Table => {
            let notice = if is_what_if { format!("{WHAT_IF}\n\n") } else { String::new() };
            out.write_all((notice + &table(&sandbox, sql, &names, &numeric)?).as_bytes())?;
        }
        Format::Csv => {
            let (mut writer, on_terminal) = (csv::Writer::from_writer(&mut out), std::io::stdout().is_terminal());
            writer.write_record(names.iter().map(|name| as_text(name).into_owned()))?;
            sandbox.stream(sql, |row| {
                for (cell, &numeric) in row.iter().map(|cell| cell.unwrap_or_default()).zip(&numeric) {
                    let cell = if numeric { cell.into() } else { as_text(cell) };
                    writer
                        .write_field(&*if on_terminal { printable(&cell).into() } else { cell })
                        .map_err(of_output)?;
                }
                anyhow::Ok(writer.write_record([""; 0]).map_err(of_output)?)
            })?;
            writer.flush()?;
        }
        Format::Json => {
            let mut before = "[";
            sandbox.stream(sql, |row| {
                let pair = |(at, cell): (usize, &Option<&str>)| {
                    format!("{}: {}", Value::from(&*names[at]), json(*cell, &types[at], numeric[at]))
                };
                let pairs: Vec<String> = row.iter().enumerate().map(pair).collect();
                anyhow::Ok(write!(out, "{}\n  {{{}}}", std::mem::replace(&mut before, ","), pairs.join(", "))?)
            })?;
            writeln!(out, "{}]", if before == "[" { "[" } else { "\n" })?;
        }
    }
    Ok(out.flush()?)
}

/// The output's own error, so that a reader that has left is told from a failure.
fn of_output(error: csv::Error) -> std::io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    }
}

/// Decimals stay strings, as in a statement.
fn json(cell: Option<&str>, kind: &str, numeric: bool) -> Value {
    let native = kind == "BOOLEAN" || (numeric && !kind.starts_with("DEC") && !kind.ends_with("HUGEINT"));
    cell.filter(|_| native).and_then(|cell| serde_json::from_str(cell).ok()).unwrap_or_else(|| cell.into())
}

fn table(sandbox: &Sandbox, sql: &str, names: &[String], numeric: &[bool]) -> anyhow::Result<String> {
    let mut rows = Vec::new();
    sandbox.stream(sql, |row| {
        anyhow::ensure!(
            rows.len() < MOST_TABLE_ROWS,
            "there are over {MOST_TABLE_ROWS} rows; use --format csv or json, which stream"
        );
        rows.push(row.iter().map(|cell| cell.map_or("-".to_owned(), printable)).collect());
        Ok(())
    })?;
    let numbers: Vec<usize> = (0..names.len()).filter(|&at| numeric[at]).collect();
    Ok(layout(names.iter().map(|name| printable(name)).collect(), rows, numbers) + "\n")
}
