//! Parses dcgm-exporter's counters file, a CSV file with a field, a type and a help text for each wanted series.

use std::collections::BTreeSet;

use gpuledger_model::text::{self, printable};
use gpuledger_node::input::telemetry::ExtraField;

use crate::formats::dcgm::fields::{self, Source};

/// One row that asks for a series.
#[derive(Debug, PartialEq)]
pub(super) struct Counter {
    pub name: String,
    pub source: Source,
    /// `gauge` or `counter`.
    pub kind: &'static str,
    pub help: String,
}

/// A parsed counters file.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Counters {
    pub series: Vec<Counter>,
    /// Fields that become a label on all the others.
    pub labels: Vec<(String, Source)>,
    /// A warning, with its line number, for each row that is not served as it asks.
    pub warnings: Vec<String>,
}

/// Splits a row into cells. A spreadsheet may have separated them by semicolons or tabs, and may have added empty ones.
fn cells(line: &str) -> Vec<String> {
    // Tabs may also be blanks around another separator.
    let after_field = line.find([',', ';', '\t']).map_or("", |at| &line[at..]);
    let delimiter = match (after_field.trim_start().bytes().next(), after_field.starts_with('\t')) {
        (Some(mark @ (b',' | b';')), _) => mark,
        (_, true) => b'\t',
        (_, false) => b',',
    };
    let mut reader = csv::ReaderBuilder::new();
    let mut reader = reader.delimiter(delimiter).has_headers(false).from_reader(line.as_bytes());
    let record = reader.records().flatten().next().unwrap_or_default();
    let mut cells: Vec<&str> = record.iter().collect();
    while cells.len() > 3 && cells.last().is_some_and(|last| last.trim().is_empty()) {
        cells.pop();
    }
    // The help is the rest of the row, whatever commas it has.
    let help = (cells.len() > 2).then(|| cells.split_off(2).join(&char::from(delimiter).to_string()));
    // After a space, a quote does not open a quoted cell.
    let bare = |cell: &str| match cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.trim().replace("\"\"", "\""),
        None => cell.trim().to_owned(),
    };
    cells.into_iter().chain(help.as_deref()).map(bare).collect()
}

/// Splits the file into rows, each with the number of its first line. A quoted help text may continue over several
/// lines, but a stray quote never swallows the next row.
fn rows(text: &str) -> Vec<(usize, String)> {
    let is_row = |line: &str| line.trim_start_matches([' ', '\t', '"']).to_lowercase().starts_with("dcgm_");
    let has_open_quote = |row: &str| is_row(row) && row.matches('"').count() % 2 == 1;
    let mut rows: Vec<(usize, String)> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        match rows.last_mut() {
            Some((_, last)) if has_open_quote(last) && !is_row(line) => last.extend([" ", line.trim()]),
            _ => rows.push((number, line.to_owned())),
        }
    }
    rows
}

impl Counters {
    /// Parses a file in any common encoding. An error names and quotes the line.
    pub fn parse(bytes: &[u8]) -> Result<Counters, String> {
        let decoded = text::decode(bytes).map_err(|error| error.to_string())?;
        let mut counters = Counters::default();
        for (number, line) in rows(&text::normalize_newlines(&decoded.text)) {
            // Files that were joined have a byte-order mark each, and DOS ends a file with a mark of its own.
            let line = line.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}'));
            let cells = cells(line);
            let is_hint = number == 1 && line.starts_with("sep=");
            if !is_hint && !cells.iter().all(String::is_empty) && !cells[0].starts_with('#') {
                let at_line = |message: String| format!("line {number}: {message}");
                let warning = counters
                    .add(&cells)
                    .map_err(|cause| format!("{}\n  {number} | {}", at_line(cause), printable(line)))?;
                if let Some(warning) = warning {
                    counters.warnings.push(at_line(warning));
                }
            }
        }
        if counters.series.is_empty() && counters.warnings.is_empty() {
            return Err("it names no series; each row is FIELD, TYPE, HELP, such as `DCGM_FI_DEV_GPU_TEMP, gauge, Temperature.`".into());
        }
        Ok(counters)
    }

    /// Returns the figures that the samplers must read only because this file asks for them.
    pub fn extras(&self) -> BTreeSet<ExtraField> {
        let label_sources = self.labels.iter().map(|&(_, source)| source);
        let sources = self.series.iter().map(|counter| counter.source).chain(label_sources);
        sources.filter_map(|source| if let Source::Extra(extra, _) = source { Some(extra) } else { None }).collect()
    }

    fn contains(&self, name: &str) -> bool {
        self.series.iter().any(|counter| counter.name == name) || self.labels.iter().any(|(label, _)| label == name)
    }

    /// Adds one row. Returns a warning if the row is not served as it asks.
    fn add(&mut self, cells: &[String]) -> Result<Option<String>, String> {
        let [name, kind, help] = cells else {
            return Err(format!("a row has a field, a type and a help text, and this has only {}", cells.len()));
        };
        let source = fields::find(name);
        if source.is_none() && !fields::is_unserved(name) {
            let advice = match fields::nearest(name, 3) {
                Some(near) => format!("did you mean {near}?"),
                None => "if DCGM has it, it is not served here, so put a # in front of the row".to_owned(),
            };
            return Err(format!("{name:?} is not a known field; {advice}"));
        }
        let (kind, warning) = match kind.to_lowercase().as_str() {
            "gauge" => ("gauge", None),
            "counter" => ("counter", None),
            "label" => ("label", None),
            "histogram" | "summary" => ("gauge", Some(format!("{name} is one number, so it is served as a gauge"))),
            _ => return Err(format!("{kind:?} is not a type; write gauge, counter or label")),
        };
        let left_out = |why: &str| Ok(Some(format!("{name} is left out: {why}")));
        match (source, kind) {
            (None, _) => return left_out("it needs DCGM, or this exporter does not read it"),
            // dcgm-exporter's own files repeat rows.
            _ if self.contains(name) => {}
            (Some(Source::XidsInWindow | Source::ClockEventsInWindow), "label") => {
                return left_out("it cannot be a label");
            }
            (Some(source), "label") => self.labels.push((name.clone(), source)),
            (Some(Source::Text(_)), _) => return left_out("it is text, so its type must be label"),
            (Some(source), _) => self.series.push(Counter { name: name.clone(), source, kind, help: help.clone() }),
        }
        Ok(warning)
    }
}
