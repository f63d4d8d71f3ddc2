//! `gpuledger import` imports past usage from a CSV file, a workbook or the output of `sacct`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, anyhow, bail};
use encoding_rs::Encoding;
use gpuledger_model::text::printable;
use gpuledger_model::time::zone::Zone;
use gpuledger_service::tabular::input::Input;

use super::import_summary::{Provenance, StoreArgs};
use super::{CommonArgs, print_line};
use crate::import::sacct::{self, GresOptions};
use crate::import::{self, DateOrder, DecimalMark, DurationUnit, Field, Options, Parsed, RepeatedHour, Source};

/// No progress is shown for a shorter file, since it is read before anyone could look.
const MIN_BYTES_FOR_PROGRESS: usize = 1 << 20;

/// The arguments of `gpuledger import`.
#[derive(clap::Args)]
#[command(after_help = "A job needs the fields tenant, start, end or duration, gpus and model. \
    The fields id, workload, node and cluster are optional.\n\
    A field that is neither mapped nor set comes from the column of its own name.")]
pub struct ImportArgs {
    /// Import this CSV or .xlsx file with one job in each row, or this output of sacct. The file may be gzipped, and -
    /// means standard input
    file: PathBuf,
    /// Read the file as csv or as sacct. If sacct's output has no header, give the list that sacct's own --format had
    /// [default: sacct if the file has its header and nothing is mapped]
    #[arg(long, value_parser = Format::parse)]
    format: Option<Format>,
    /// Decode the file with this encoding, such as windows-1252, if it is not UTF-8 and has no byte-order mark
    #[arg(long, value_name = "LABEL", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// Read this sheet of a workbook that has several
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Count jobs that have no end until this time, at which the file was exported
    #[arg(long, value_name = "TIME")]
    as_of: Option<String>,
    /// Take a field from this column
    #[arg(long, value_name = "FIELD=COLUMN", value_parser = Field::parse_assignment)]
    map: Vec<(Field, String)>,
    /// Give a field this value in every row. An empty value leaves an optional field out
    #[arg(long, value_name = "FIELD=VALUE", value_parser = Field::parse_assignment)]
    set: Vec<(Field, String)>,
    /// Read times that name no zone in this IANA time zone [default: the configuration's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
    /// Read a date such as 03/04/2026 in this order
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// Read a number such as 1,234 with this decimal mark
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// Read a duration that is a plain number in this unit [default: the unit in its column's name, else seconds]
    #[arg(long, value_name = "UNIT")]
    duration_unit: Option<DurationUnit>,
    /// Choose the earlier or the later instant for a local time that occurs twice as the clocks go back
    #[arg(long, value_name = "WHICH")]
    repeated_hour: Option<RepeatedHour>,
    #[command(flatten)]
    gres: GresOptions,
    #[command(flatten)]
    storing: StoreArgs,
}

/// The value of `--format`.
#[derive(Clone, PartialEq)]
enum Format {
    Csv,
    Sacct,
    /// The output of `sacct --noheader`, with the list of fields that the command was given.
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

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a label of the WHATWG Encoding Standard, such as windows-1252, shift_jis or utf-16le")
}

impl ImportArgs {
    /// Collects the flags that say how to read the file's values.
    fn options(&self, configured_zone: &Zone, input: &Input) -> anyhow::Result<Options> {
        let columns = self.map.iter().map(|(field, column)| (*field, Source::Column(column.clone())));
        let values = self.set.iter().map(|(field, value)| (*field, Source::Value(value.clone())));
        let mut options = Options {
            sources: columns.chain(values).collect(),
            zone: self.timezone.as_ref().unwrap_or(configured_zone).clone(),
            date_order: self.date_order,
            decimal: self.decimal,
            duration_unit: self.duration_unit,
            repeated_hour: self.repeated_hour,
            as_of: None,
            now: Some(SystemTime::now().into()),
            from_workbook: input.sheet.is_some(),
            sacct_fields: if let Some(Format::SacctFields(list)) = &self.format { Some(list.clone()) } else { None },
        };
        if let Some(text) = &self.as_of {
            options.as_of = Some(options.parse_time(text).map_err(|problem| anyhow!("--as-of {text:?} {problem}"))?);
        }
        Ok(options)
    }

    /// Returns the flags that decided what the file's values mean, as they would be typed. The ledger stores them.
    fn reading_flags(&self, options: &Options, input: &Input, used_zone: bool, is_sacct: bool) -> String {
        fn choice(flag: &str, value: Option<impl clap::ValueEnum>) -> Option<String> {
            Some(format!("--{flag} {}", value?.to_possible_value()?.get_name()))
        }
        let possible = [
            used_zone.then(|| format!("--timezone {}", options.zone)),
            choice("date-order", options.date_order),
            choice("decimal", options.decimal),
            choice("duration-unit", options.duration_unit),
            choice("repeated-hour", options.repeated_hour),
            options.as_of.map(|time| format!("--as-of {time}")),
            options.sacct_fields.as_ref().map(|list| format!("--format {list}")),
            self.encoding.map(|encoding| format!("--encoding {}", encoding.name())),
            input.sheet.as_ref().map(|sheet| format!("--sheet {sheet}")),
        ];
        let mut flags: Vec<String> = possible.into_iter().flatten().collect();
        if is_sacct {
            flags.extend(self.set.iter().map(|(field, value)| format!("--set {field}={value}")));
            flags.extend(self.gres.flags());
        }
        flags.join(" ")
    }

    /// Returns the summary's sentence on the zone in which local times were read.
    fn zone_note(&self, zone: &Zone, parsed: &Parsed) -> String {
        let source = if self.timezone.is_some() { "from --timezone" } else { "the configuration's zone" };
        if parsed.used_zone {
            format!("Times without a zone were read in {zone} ({source}).")
        } else {
            format!("Every time has its own zone, so {zone} ({source}) was not needed.")
        }
    }
}

pub fn run(common: &CommonArgs, mut args: ImportArgs) -> anyhow::Result<()> {
    let file = printable(&args.file.display().to_string());
    let nothing_imported = |error| anyhow!("nothing was imported from {file}:\n{error}");
    let bytes = read_file_or_stdin(&args.file).with_context(|| format!("cannot read {file}"))?;
    let input = import::read_input(bytes, args.encoding, args.sheet.as_deref()).map_err(nothing_imported)?;
    let bytes = input.text.as_bytes();

    let ledger = common.ledger_to_write()?;
    let config = &ledger.config.config;
    args.gres.configure(config);
    let is_sacct = match &args.format {
        None => args.map.is_empty() && sacct::recognise(bytes),
        Some(format) => *format != Format::Csv,
    };
    if !is_sacct && let Some(flag) = args.gres.flags().first() {
        bail!("{flag} is for sacct's output, and {file} is being read as CSV");
    }
    let options = args.options(&config.timezone, &input)?;

    let mut progress = Progress { enabled: bytes.len() > MIN_BYTES_FOR_PROGRESS, tenths_shown: 0 };
    let parsed = if is_sacct {
        sacct::parse(bytes, &options, &args.gres)
    } else {
        import::parse(bytes, &options, |rows, share| progress.show(rows, share))
    };
    progress.clear_line();
    let mut parsed = parsed.map_err(nothing_imported)?;
    if let Some(sheet) = &input.sheet {
        parsed.notes.insert(format!("Sheet: {sheet:?}."));
    }

    if progress.enabled {
        eprintln!("storing {} rows", parsed.rows.count);
    }
    let source = Provenance {
        name: file,
        bytes_sha256: Some(input.digest.to_string()),
        reading: args.reading_flags(&options, &input, parsed.used_zone, is_sacct),
        zone: Some(args.zone_note(&options.zone, &parsed)),
    };
    let summary = args.storing.store(&ledger, source, &parsed)?;
    drop(ledger);
    print_line(&summary)
}

fn read_file_or_stdin(path: &Path) -> std::io::Result<Vec<u8>> {
    if path.as_os_str() != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Shows how much of the file has been read. On a terminal it rewrites one line, and elsewhere it writes a line for
/// each tenth of the file.
struct Progress {
    enabled: bool,
    tenths_shown: u32,
}

impl Progress {
    fn show(&mut self, rows: usize, share: f64) {
        let tenths = (share * 10.0) as u32;
        if self.enabled && std::io::stderr().is_terminal() {
            eprint!("\rreading: {:.0}%, {rows} rows", share * 100.0);
        } else if self.enabled && tenths > self.tenths_shown {
            eprintln!("reading: {}%, {rows} rows", tenths * 10);
        }
        self.tenths_shown = tenths;
    }

    fn clear_line(&self) {
        if self.enabled && std::io::stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
    }
}
