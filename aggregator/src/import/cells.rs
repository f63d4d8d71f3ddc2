//! Looks up the cells of a CSV row by field, checks the row's shape, and words the errors that quote a cell.

use std::borrow::Cow;

use csv::StringRecord;
use gpuledger_model::text::MAX_TEXT_BYTES;

use super::header::{Header, clean};
use super::{Field, name, workbook};

const MAX_QUOTED_CHARS: usize = 80;

/// The cells of one row, by field. Its errors continue a text that begins with "line N".
#[derive(Clone, Copy)]
pub(super) struct Cells<'r> {
    pub header: &'r Header,
    pub record: &'r StringRecord,
}

impl<'r> Cells<'r> {
    pub fn value(self, field: Field) -> &'r str {
        self.header.value(field, self.record)
    }

    /// Names the column or the flag that gave the field.
    pub fn source(self, field: Field) -> String {
        match self.header.column(field) {
            Some(index) => format!("column {:?}", self.header.names[index]),
            None => format!("--set {field}"),
        }
    }

    pub fn fault(self, field: Field, problem: &str) -> String {
        let source = self.source(field);
        match self.value(field) {
            "" => format!(", {source}: it is empty, and every job needs its {field}"),
            workbook::UNCALCULATED => {
                format!(", {source}: its formula has no saved value; open the workbook in a spreadsheet, and save it")
            }
            text => format!(", {source}: {:?} {problem}", shorten(text)),
        }
    }

    pub fn name(self, field: Field) -> Result<Cow<'r, str>, String> {
        let text = self.value(field);
        if text.len() > MAX_TEXT_BYTES {
            return Err(self.fault(field, &format!("is longer than {MAX_TEXT_BYTES} bytes")));
        }
        if field != Field::Workload && name::is_formula_error(text) {
            return Err(self.fault(field, "is a spreadsheet's error, not a name; fix the formula"));
        }
        Ok(name::normalise(text))
    }

    pub fn required_name(self, field: Field) -> Result<Cow<'r, str>, String> {
        if self.value(field).is_empty() { Err(self.fault(field, "")) } else { self.name(field) }
    }
}

/// Refuses a row whose cells may not be under their columns, or that may not be a job at all.
pub(super) fn check_shape(header: &Header, record: &StringRecord, raw: &str) -> Result<(), String> {
    if let Some(extra) = record.iter().skip(header.names.len()).map(clean).find(|cell| !cell.is_empty()) {
        return Err(format!(
            ": {:?} is beyond the header's {} columns; a value that holds {:?} needs quotes",
            shorten(extra),
            header.names.len(),
            char::from(header.delimiter)
        ));
    }
    // An unclosed quote swallows the rows after it, even in a column that no field reads.
    if record.iter().any(|cell| cell.contains(['\n', '\r'])) && !quotes_pair_up(raw, header.delimiter) {
        return Err(": a quote opens here and is not closed at the end of its cell".to_owned());
    }
    match header.ambiguity(record) {
        Some(ambiguity) => Err(format!(": {ambiguity}")),
        None => Ok(()),
    }
}

/// Returns whether every quoted cell ends at a delimiter or at the end of the row.
fn quotes_pair_up(raw: &str, delimiter: u8) -> bool {
    let mut bytes = raw.bytes().peekable();
    let mut quoted = false;
    let mut at_start = true;
    while let Some(byte) = bytes.next() {
        if byte == b'"' && quoted && bytes.next_if_eq(&b'"').is_none() {
            if bytes.peek().is_some_and(|next| ![delimiter, b'\r', b'\n'].contains(next)) {
                return false;
            }
            quoted = false;
        } else if byte == b'"' && at_start {
            quoted = true;
        }
        at_start = byte == delimiter && !quoted;
    }
    !quoted
}

/// Cuts a text to a length that can be quoted in an error.
pub(super) fn shorten(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}
