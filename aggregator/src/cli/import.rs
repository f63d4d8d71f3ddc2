//! `gpuledger import`

use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, anyhow, bail};
use encoding_rs::Encoding;
use gpuledger_model::text::printable;
use gpuledger_model::time::zone::Zone;

use super::import_summary::{Provenance, Storing};
use super::{Common, say};
use crate::import::input::Input;
use crate::import::sacct::{self, Gres};
use crate::import::{self, DateOrder, DecimalMark, DurationUnit, Field, Options, Parsed, RepeatedHour, Source};

/// A shorter file is done before progress could be read.
const LONG_FILE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "Fields: tenant, start, end or duration, gpus, model; optional: id, workload, node, cluster.\n\
    A field that is neither mapped nor set comes from the column of its own name.")]
pub struct ImportArgs {
    /// A CSV or .xlsx file with one job in each row, or the output of sacct. It may be gzipped, and - is standard input
    file: PathBuf,
    /// csv, sacct, or the list that sacct's own --format was given, if its output has no header [default: sacct if
    /// the file has its header and nothing is mapped]
    #[arg(long, value_parser = Format::parse)]
    format: Option<Format>,
    /// The encoding of a file that is not UTF-8 and has no byte-order mark, such as windows-1252
    #[arg(long, value_name = "LABEL", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// The sheet to read, of a workbook that has several
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// When the file was exported. Jobs that have no end count until then
    #[arg(long, value_name = "TIME")]
    as_of: Option<String>,
    /// Take a field from this column
    #[arg(long, value_name = "FIELD=COLUMN", value_parser = Field::assignment)]
    map: Vec<(Field, String)>,
    /// Give a field this value in every row; an empty value leaves an optional field out
    #[arg(long, value_name = "FIELD=VALUE", value_parser = Field::assignment)]
    set: Vec<(Field, String)>,
    /// The IANA zone of times that name none [default: the configuration's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
    /// How to read a date such as 03/04/2026
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// The decimal mark in a number such as 1,234
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// The unit of a duration that is a plain number [default: as its column's name says, else seconds]
    #[arg(long, value_name = "UNIT")]
    duration_unit: Option<DurationUnit>,
    /// Which is meant by a local time that occurs twice as the clocks go back
    #[arg(long, value_name = "WHICH")]
    repeated_hour: Option<RepeatedHour>,
    #[command(flatten)]
    gres: Gres,
    #[command(flatten)]
    storing: Storing,
}

#[derive(Clone, PartialEq)]
enum Format {
    Csv,
    Sacct,
    /// The list of fields that `sacct --noheader` was given.
    SacctFields(String),
}

impl Format {
    fn parse(text: &str) -> Result<Format, &'static str> {
        match text {
            "csv" => Ok(Format::Csv),
            "sacct" => Ok(Format::Sacct),
            _ if text.contains(',') => Ok(Format::SacctFields(text.to_owned())),
            _ => Err("expected csv, sacct, or sacct's fields with commas between them. A workbook, gzip, and sacct's \
                      JSON and YAML need no --format"),
        }
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a label of the WHATWG Encoding Standard, such as windows-1252, shift_jis or utf-16le")
}

pub fn run(common: &Common, mut args: ImportArgs) -> anyhow::Result<()> {
    let file = printable(&args.file.display().to_string());
    let refusal = |error| anyhow!("nothing was imported from {file}:\n{error}");
    let bytes = read(&args.file).with_context(|| format!("cannot read {file}"))?;
    let input = Input::new(bytes, args.encoding, args.sheet.as_deref()).map_err(refusal)?;
    let bytes = input.text.as_bytes();
    let ledger = common.ledger_to_write()?;
    let billing_zone = &ledger.config.config.timezone.clone();
    args.gres.configure(&ledger.config.config);
    let is_sacct = match &args.format {
        None => args.map.is_empty() && sacct::recognise(bytes),
        Some(format) => *format != Format::Csv,
    };
    if let Some(flag) = args.gres.flags().first().filter(|_| !is_sacct) {
        bail!("{flag} is for sacct's output, and {file} is being read as CSV");
    }
    let columns = args.map.into_iter().map(|(field, column)| (field, Source::Column(column)));
    let mut options = Options {
        sources: columns.chain(args.set.into_iter().map(|(field, value)| (field, Source::Value(value)))).collect(),
        zone: args.timezone.as_ref().unwrap_or(billing_zone).clone(),
        date_order: args.date_order,
        decimal: args.decimal,
        duration_unit: args.duration_unit,
        repeated_hour: args.repeated_hour,
        as_of: None,
        now: Some(SystemTime::now().into()),
        from_workbook: input.sheet.is_some(),
        sacct_fields: if let Some(Format::SacctFields(list)) = args.format { Some(list) } else { None },
    };
    if let Some(text) = &args.as_of {
        options.as_of = Some(options.time(text).map_err(|problem| anyhow!("--as-of {text:?} {problem}"))?);
    }

    let mut progress = Progress { enabled: bytes.len() > LONG_FILE_BYTES, tenths_shown: 0 };
    let parsed = match is_sacct {
        true => sacct::parse(bytes, &options, &args.gres),
        false => import::parse(bytes, &options, |rows, share| progress.reading(rows, share)),
    };
    progress.end_line();
    let mut parsed = parsed.map_err(refusal)?;
    parsed.notes.extend(input.sheet.iter().map(|sheet| format!("Sheet: {sheet:?}.")));
    if progress.enabled {
        eprintln!("storing {} rows", parsed.rows.count);
    }
    let mut choices = reading(&options, &parsed);
    choices.extend(args.encoding.map(|encoding| format!("--encoding {}", encoding.name())));
    choices.extend(input.sheet.map(|sheet| format!("--sheet {sheet}")));
    if is_sacct {
        let set = options.sources.iter().filter_map(|(field, source)| match source {
            Source::Value(value) => Some(format!("--set {field}={value}")),
            Source::Column(_) => None,
        });
        choices.extend(set.chain(args.gres.flags()));
    }
    let zone_source = if args.timezone.is_some() { "from --timezone" } else { "the configuration's zone" };
    let zone = match parsed.used_zone {
        true => format!("Times without a zone were read in {} ({zone_source}).", options.zone),
        false => format!("Every time has its own zone, so {} ({zone_source}) was not needed.", options.zone),
    };
    let bytes_sha256 = Some(input.digest.to_string());
    let source = Provenance { name: file, bytes_sha256, reading: choices.join(" "), zone: Some(zone) };
    let summary = args.storing.store(&ledger, source, &parsed)?;
    drop(ledger);
    say(&summary)
}

fn read(path: &std::path::Path) -> std::io::Result<Vec<u8>> {
    if path.as_os_str() != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

/// The choices that decide what the file's values mean.
fn reading(options: &Options, parsed: &Parsed) -> Vec<String> {
    fn choice(flag: &str, value: Option<impl clap::ValueEnum>) -> Option<String> {
        Some(format!("--{flag} {}", value?.to_possible_value()?.get_name()))
    }
    let choices = [
        parsed.used_zone.then(|| format!("--timezone {}", options.zone)),
        choice("date-order", options.date_order),
        choice("decimal", options.decimal),
        choice("duration-unit", options.duration_unit),
        choice("repeated-hour", options.repeated_hour),
        options.as_of.map(|time| format!("--as-of {time}")),
        options.sacct_fields.as_ref().map(|list| format!("--format {list}")),
    ];
    choices.into_iter().flatten().collect()
}

/// Rewrites one line on a terminal, and elsewhere writes a line for each tenth of the file.
struct Progress {
    enabled: bool,
    tenths_shown: u32,
}

impl Progress {
    fn reading(&mut self, rows: usize, share: f64) {
        let tenths = (share * 10.0) as u32;
        if self.enabled && std::io::stderr().is_terminal() {
            eprint!("\rreading: {:.0}%, {rows} rows", share * 100.0);
        } else if self.enabled && tenths > self.tenths_shown {
            eprintln!("reading: {}%, {rows} rows", tenths * 10);
        }
        self.tenths_shown = tenths;
    }

    fn end_line(&self) {
        if self.enabled && std::io::stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
    }
}
