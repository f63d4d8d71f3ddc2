//! Looks up the cells of a CSV row by field, and words the errors that quote a cell.

use std::borrow::Cow;

use csv::StringRecord;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_service::tabular::cell::{self, shorten};

use super::Field;
use super::header::Header;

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
            Some(index) => format!("column {:?}", self.header.line.names[index]),
            None => format!("--set {field}"),
        }
    }

    pub fn fault(self, field: Field, problem: &str) -> String {
        let source = self.source(field);
        match self.value(field) {
            "" => format!(", {source}: it is empty, and every job needs its {field}"),
            cell::UNCALCULATED => {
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
        if field != Field::Workload && cell::is_formula_error(text) {
            return Err(self.fault(field, "is a spreadsheet's error, not a name; fix the formula"));
        }
        Ok(cell::normalise(text))
    }

    pub fn required_name(self, field: Field) -> Result<Cow<'r, str>, String> {
        if self.value(field).is_empty() { Err(self.fault(field, "")) } else { self.name(field) }
    }
}
