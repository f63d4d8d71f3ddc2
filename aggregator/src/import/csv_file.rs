//! Reads a whole CSV file: it finds the header, reads each row below it, and collects the rows or their faults.

use std::collections::BTreeSet;

use csv::StringRecord;
use gpuledger_model::ids::Digest;
use gpuledger_model::text::{self, line_at};

use super::csv_row::RowReader;
use super::header::{Header, clean};
use super::name::Spellings;
use super::tables::TableBuilder;
use super::{ImportError, MAX_FAULTS, Options, Parsed};

const ROWS_PER_PROGRESS_CALL: usize = 4_096;

/// Gives the line numbers of increasing positions in a text, and reads each part of the text only once.
struct LineCounter<'a> {
    text: &'a str,
    position: usize,
    line: usize,
}

impl LineCounter<'_> {
    fn advance_to(&mut self, position: usize) -> usize {
        self.line += line_at(&self.text[self.position..], position - self.position) - 1;
        self.position = position;
        self.line
    }
}

/// Reads a CSV file in UTF-8, as [`super::input`] returns it. `progress` is called with the number of rows so far, and
/// the share of the file that they make up.
pub fn parse(bytes: &[u8], options: &Options, mut progress: impl FnMut(usize, f64)) -> Result<Parsed, ImportError> {
    let decoded = text::decode(bytes)?;
    let text = &*decoded.text;
    let header = Header::find(text, &options.sources)?;

    let mut reader = RowReader::new(text, &header, options);
    let mut rows = TableBuilder::default();
    let mut faults = Vec::new();
    let mut skipped_lines = Vec::new();
    let mut tenants = Spellings::default();
    let mut models = Spellings::default();

    let mut records = header.records(text);
    let mut record = StringRecord::new();
    let mut lines = LineCounter { text, position: 0, line: 1 };
    let mut previous_cells = header.names.len();
    while records.read_record(&mut record).map_err(|error| ImportError::Unreadable(error.to_string()))? {
        let start = header.body_start + record.position().map_or(0, |position| position.byte() as usize);
        let end = header.body_start + records.position().byte() as usize;
        // A record's position is that of the blank lines before it.
        let raw = text[start..end].trim_start_matches(['\r', '\n']);
        let line = lines.advance_to(end - raw.len());
        if record.iter().all(|cell| clean(cell).is_empty()) {
            continue;
        }

        let is_cut_off = !raw.ends_with(['\n', '\r']) && record.len() < previous_cells.min(header.names.len());
        previous_cells = record.len();
        let outcome = if is_cut_off {
            Err(": the file ends in the middle of this row, so it was cut off; export it again".to_owned())
        } else {
            reader.read(&record, raw, line)
        };
        match outcome {
            Ok((job, nodes)) => {
                tenants.add(&job.tenant);
                models.add(&job.model);
                rows.push_on_nodes(job, &nodes)?;
            }
            Err(_) if header.can_skip(&record, raw) => skipped_lines.push(line),
            Err(_) if faults.len() == MAX_FAULTS => return Err(ImportError::Rows { faults, more: true }),
            Err(fault) => faults.push(format!("line {line}{fault}")),
        }
        if rows.totals.count.is_multiple_of(ROWS_PER_PROGRESS_CALL) {
            progress(rows.totals.count, end as f64 / text.len() as f64);
        }
    }
    if !faults.is_empty() {
        return Err(ImportError::Rows { faults, more: false });
    }

    let mut notes: BTreeSet<String> = reader.notes().into_iter().collect();
    if let Some(first) = skipped_lines.first() {
        let count = skipped_lines.len();
        notes.insert(format!("Lines skipped as a comment, a total or the header again: {count}, from line {first}."));
    }
    notes.extend(tenants.warning("tenants"));
    notes.extend(models.warning("models"));

    let digest = Digest::sha256(text::normalize_newlines(text).as_bytes());
    let (tables, rows) = rows.finish()?;
    Ok(Parsed { tables, rows, digest, mapping: header.to_string(), used_zone: reader.times.used_zone, notes })
}
