//! Reads a whole CSV file: it finds the header, reads each row below it, and collects the rows or their faults.

use std::collections::BTreeSet;

use gpuledger_model::ids::Digest;
use gpuledger_model::text;
use gpuledger_service::tabular::rows::Row;

use super::csv_row::RowReader;
use super::header::Header;
use super::name::Spellings;
use super::tables::TableBuilder;
use super::{ImportError, MAX_FAULTS, Options, Parsed};

const ROWS_PER_PROGRESS_CALL: usize = 4_096;

/// Reads a CSV file in UTF-8, as [`super::read_input`] returns it. `progress` is called with the number of rows so
/// far, and the share of the file that they make up.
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

    let mut body = header.line.rows(text);
    while let Some(row) = body.next_row().map_err(|error| ImportError::Unreadable(error.to_string()))? {
        let Row { line, end, .. } = row;
        match reader.read(&row) {
            Ok((job, nodes)) => {
                tenants.add(&job.tenant);
                models.add(&job.model);
                rows.push_on_nodes(job, &nodes)?;
            }
            Err(_) if header.can_skip(row.record, row.raw) => skipped_lines.push(line),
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
