//! Reads past usage: a CSV file or a workbook as people save it, the output of [`sacct`], or the history in a
//! [`prometheus`].
//!
//! Every source becomes the same [`Parsed`] rows. This module stores nothing, and returns either all the rows or an
//! error. A value that could mean two things is an error unless a flag settles it, and whatever was assumed is noted
//! for the summary. [`identity`] then decides which of the jobs the ledger already has.

mod cells;
mod csv_file;
mod csv_row;
mod duration;
mod field;
mod header;
pub mod identity;
mod name;
mod nodes;
pub mod prometheus;
pub mod sacct;
mod tables;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeSet;

use arrow_array::RecordBatch;
use encoding_rs::Encoding;
use gpuledger_model::ids::Digest;
use gpuledger_model::text::DecodeError;
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{DAY_MS, Timestamp};
pub use gpuledger_service::tabular::date::DateOrder;
use gpuledger_service::tabular::input::{Input, InputError, InputOptions};
pub use gpuledger_service::tabular::number::DecimalMark;

pub use self::csv_file::parse;
pub use self::duration::DurationUnit;
pub use self::field::{Field, Source};
pub use self::tables::RowTotals;
pub use self::time::RepeatedHour;

const MINUTE_MS: i64 = 60_000;
/// One error lists at most this many bad rows.
const MAX_FAULTS: usize = 10;
/// A longer job is treated as a typing mistake, such as 2062 for 2026.
const MAX_JOB_DAYS: i64 = 366;
/// A job's list of nodes is not expanded beyond this many names.
const MAX_JOB_NODES: usize = 100_000;
/// The limit on what a gzipped file or a workbook may unpack to.
const MAX_UNPACKED_BYTES: u64 = 512 << 20;

/// Unpacks and decodes a file. `encoding` and `sheet` are the values of the flags of those names.
pub fn read_input(
    bytes: Vec<u8>,
    encoding: Option<&'static Encoding>,
    sheet: Option<&str>,
) -> Result<Input, ImportError> {
    let options = InputOptions { encoding, sheet, max_unpacked_bytes: MAX_UNPACKED_BYTES, as_shown: false };
    Input::new(bytes, options).map_err(|error| match error {
        InputError::Text(cause) => ImportError::Text(cause),
        InputError::Unreadable(cause) => ImportError::Unreadable(cause),
        InputError::NotAWorkbook => {
            ImportError::Mapping("--sheet is for a workbook, and this is a text file".to_owned())
        }
        InputError::NoSuchSheet { .. } => ImportError::Mapping(error.to_string()),
        InputError::NoTable(_) => ImportError::Mapping(format!("{error}; name one with --sheet")),
        InputError::SeveralTables(_) => {
            ImportError::Mapping(format!("{error}; import each one that has jobs with --sheet NAME"))
        }
    })
}

/// The operator's choices about how to read a file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The fields that `--map` and `--set` name. Any other field comes from the column of its own name.
    pub sources: Vec<(Field, Source)>,
    /// The zone of the times that name none.
    pub zone: Zone,
    pub date_order: Option<DateOrder>,
    pub decimal: Option<DecimalMark>,
    pub duration_unit: Option<DurationUnit>,
    pub repeated_hour: Option<RepeatedHour>,
    /// The time at which the file was exported. A job that had not ended counts until then.
    pub as_of: Option<Timestamp>,
    /// The present time. No job may end more than a day after it.
    pub now: Option<Timestamp>,
    /// Whether the text is from a workbook, whose numeric cells say nothing about the decimal mark of its other cells.
    pub from_workbook: bool,
    /// The `--format` list of an output of `sacct` that has no header.
    pub sacct_fields: Option<String>,
}

impl Options {
    /// Reads a time as it would be read in a CSV file.
    pub fn parse_time(&self, text: &str) -> Result<Timestamp, String> {
        match text.parse::<u64>() {
            Ok(number) if !time::is_compact(text) => time::from_epoch(number.into()),
            _ => time::TimeReader::new(self).read(text),
        }
    }

    /// Refuses times that no job can have had. The error's text continues a sentence that begins with "the job".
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

/// The usage that was read from a source, ready to be stored.
#[derive(Debug)]
pub struct Parsed {
    pub tables: Vec<RecordBatch>,
    pub rows: RowTotals,
    /// The digest of the source. For a file it is that of the text, whatever its encoding and line ends.
    pub digest: Digest,
    /// Says which column or value gave each field.
    pub mapping: String,
    /// Whether any time needed [`Options::zone`].
    pub used_zone: bool,
    /// Sentences for the summary, on what was assumed or skipped.
    pub notes: BTreeSet<String>,
}

/// The reason why a file cannot be imported.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// The file is not valid text in the encoding that was used.
    #[error("{0}, or name its encoding with --encoding, such as windows-1252 or utf-16le")]
    Text(#[from] DecodeError),
    /// The file as a whole, or the flags, do not give the fields that a job needs.
    #[error("{0}")]
    Mapping(String),
    /// Some rows are bad. `more` says that reading stopped before all of them were found.
    #[error("{}{}", faults.join("\n"), if *more { "\n... and more" } else { "" })]
    Rows { faults: Vec<String>, more: bool },
    /// The file is damaged, too large, or in a format that is not supported.
    #[error("cannot read it: {0}")]
    Unreadable(String),
}

impl From<arrow_schema::ArrowError> for ImportError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        ImportError::Unreadable(error.to_string())
    }
}
