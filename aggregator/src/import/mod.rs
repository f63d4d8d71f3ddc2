//! Reads past usage: a CSV file or a workbook as people save it, [`sacct`]'s output, or the history in a [`prometheus`].
//! It stores nothing: it gives all the rows or an error.

mod duration;
mod field;
mod header;
pub mod identity;
pub mod input;
mod name;
mod nodes;
mod number;
pub mod prometheus;
mod row;
mod rows;
pub mod sacct;
#[cfg(test)]
mod tests;
mod time;
mod workbook;

use std::collections::BTreeSet;

use arrow_array::RecordBatch;
use csv::StringRecord;
use gpuledger_model::ids::Digest;
use gpuledger_model::text::{self, DecodeError, line_at};
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{DAY_MS, Timestamp};

pub use self::duration::DurationUnit;
pub use self::field::{Field, Source};
use self::header::Header;
use self::name::Spellings;
pub use self::number::DecimalMark;
use self::row::RowReader;
pub use self::rows::Rows;
pub use self::time::{DateOrder, RepeatedHour};

/// How many bad rows one error lists.
const MOST_FAULTS: usize = 10;
/// A longer job is taken for a slip, such as 2062 for 2026.
const MAX_JOB_DAYS: i64 = 366;
const ROWS_PER_REPORT: usize = 4_096;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// From `--map` and `--set`. Any other field comes from the column of its own name.
    pub sources: Vec<(Field, Source)>,
    /// For times that name no zone.
    pub zone: Zone,
    pub date_order: Option<DateOrder>,
    pub decimal: Option<DecimalMark>,
    pub duration_unit: Option<DurationUnit>,
    pub repeated_hour: Option<RepeatedHour>,
    /// When the file was exported. A job that had not ended counts until then.
    pub as_of: Option<Timestamp>,
    /// No job may end over a day after it.
    pub now: Option<Timestamp>,
    /// The text is that of a workbook, whose numeric cells say nothing about the decimal mark of its other cells.
    pub from_workbook: bool,
    /// The `--format` list of an output of `sacct` that has no header.
    pub sacct_fields: Option<String>,
}

impl Options {
    /// Reads a time as it would be read in a CSV file.
    pub fn time(&self, text: &str) -> Result<Timestamp, String> {
        match text.parse::<u64>() {
            Ok(number) if !time::is_compact(text) => time::from_epoch(number.into()),
            _ => time::TimeReader::new(self).read(text),
        }
    }

    /// Refuses the times that no job can have had. The error goes on from "the job".
    fn check_times(&self, start: Timestamp, end: Timestamp) -> Result<(), String> {
        if self.now.is_some_and(|now| end - now > DAY_MS) || !Timestamp::PLAUSIBLE.contains(&end) {
            Err(format!("ends at {end}, which is in the future"))
        } else if end - start > MAX_JOB_DAYS * DAY_MS {
            Err(format!("lasts from {start} to {end}, which is over the limit of {MAX_JOB_DAYS} days"))
        } else {
            Ok(())
        }
    }
}

#[derive(Debug)]
pub struct Parsed {
    pub tables: Vec<RecordBatch>,
    pub rows: Rows,
    /// Of the text, whatever its encoding and line ends.
    pub digest: Digest,
    /// Which column or value gave each field.
    pub mapping: String,
    /// Whether any time needed [`Options::zone`].
    pub used_zone: bool,
    /// What was assumed or passed over, for the summary.
    pub notes: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}, or name its encoding with --encoding, such as windows-1252 or utf-16le")]
    Text(#[from] DecodeError),
    #[error("{0}")]
    Mapping(String),
    #[error("{}{}", faults.join("\n"), if *more { "\n... and more" } else { "" })]
    Rows { faults: Vec<String>, more: bool },
    #[error("cannot read it: {0}")]
    Unreadable(String),
}

impl From<arrow_schema::ArrowError> for ImportError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        ImportError::Unreadable(error.to_string())
    }
}

/// Reads a CSV file in UTF-8, as [`input`] gives it. `progress` is told the rows so far, and the share of the file that they are.
pub fn parse(bytes: &[u8], options: &Options, mut progress: impl FnMut(usize, f64)) -> Result<Parsed, ImportError> {
    let decoded = text::decode(bytes)?;
    let text = &*decoded.text;
    let header = Header::find(text, &options.sources)?;
    let (mut reader, mut rows, mut faults) =
        (RowReader::new(text, &header, options), rows::Builder::default(), Vec::new());
    let mut notes = BTreeSet::new();

    let (mut records, mut record) = (header.records(text), StringRecord::new());
    let (mut passed_over, mut tenants, mut models) = (Vec::new(), Spellings::default(), Spellings::default());
    let (mut line, mut line_start) = (1, 0);
    let mut previous_cells = header.names.len();
    while records.read_record(&mut record).map_err(|error| ImportError::Unreadable(error.to_string()))? {
        let end = header.body_start + records.position().byte() as usize;
        // A record's position is that of the blank lines before it.
        let raw = text[header.body_start + record.position().map_or(0, |at| at.byte() as usize)..end]
            .trim_start_matches(['\r', '\n']);
        line += line_at(&text[line_start..], end - raw.len() - line_start) - 1;
        line_start = end - raw.len();
        if record.iter().all(|cell| header::clean(cell).is_empty()) {
            continue;
        }
        let is_cut_off = !raw.ends_with(['\n', '\r']) && record.len() < previous_cells.min(header.names.len());
        previous_cells = record.len();
        let read = match is_cut_off {
            true => Err(": the file ends in the middle of this row, so it was cut off; export it again".to_owned()),
            false => reader.read(&record, raw, line),
        };
        match read {
            Ok((job, nodes)) => {
                tenants.add(&job.tenant);
                models.add(&job.model);
                rows.push_on_nodes(job, &nodes)?;
            }
            Err(_) if header.is_no_job(&record, raw) => passed_over.push(end - raw.len()),
            Err(_) if faults.len() == MOST_FAULTS => return Err(ImportError::Rows { faults, more: true }),
            Err(fault) => faults.push(format!("line {line}{fault}")),
        }
        if rows.summary.count.is_multiple_of(ROWS_PER_REPORT) {
            progress(rows.summary.count, end as f64 / text.len() as f64);
        }
    }
    if !faults.is_empty() {
        return Err(ImportError::Rows { faults, more: false });
    }
    if let Some(&first) = passed_over.first() {
        let (count, line) = (passed_over.len(), line_at(text, first));
        notes
            .insert(format!("Lines passed over as a comment, a total or the header again: {count}, from line {line}."));
    }
    notes.extend(tenants.warning("tenants").into_iter().chain(models.warning("models")));
    notes.extend(reader.notes());
    let digest = Digest::of(text::with_lf(text).as_bytes());
    let (tables, rows) = rows.finish()?;
    Ok(Parsed { tables, rows, digest, mapping: header.to_string(), used_zone: reader.times.used_zone, notes })
}
