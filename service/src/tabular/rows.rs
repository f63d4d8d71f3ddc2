//! Finds the lines of a CSV text that could be its header, and reads the rows below one of them.

use csv::StringRecord;
use gpuledger_model::text::line_at;

use super::cell::{clean, shorten};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down the header may be, below titles and blank lines.
const MAX_TITLE_LINES: usize = 100;
const MAX_HEADER_BYTES: usize = 1 << 20;

/// One line of a text, read as the names of its columns.
pub struct HeaderLine {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// The byte at which the line begins.
    pub start: usize,
    body_start: usize,
}

/// A row that has at least one cell that is not blank.
pub struct Row<'a> {
    pub record: &'a StringRecord,
    /// The row as it was written.
    pub raw: &'a str,
    /// The line on which it begins. In a workbook, this is the number of the row.
    pub line: usize,
    /// The byte after its end.
    pub end: usize,
    /// Whether the file ends in the middle of it.
    pub is_cut_off: bool,
}

/// A reader of the rows below a header.
pub struct Rows<'a> {
    header: &'a HeaderLine,
    records: csv::Reader<&'a [u8]>,
    record: StringRecord,
    lines: LineCounter<'a>,
    previous_cells: usize,
}

/// Gives the line numbers of increasing positions in a text, and reads each part of the text only once.
struct LineCounter<'a> {
    text: &'a str,
    position: usize,
    line: usize,
}

impl LineCounter<'_> {
    #[inline]
    fn advance_to(&mut self, position: usize) -> usize {
        self.line += line_at(&self.text[self.position..], position - self.position) - 1;
        self.position = position;
        self.line
    }
}

/// Returns the byte at which each line that is not blank begins.
fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let mut next_start = 0;
    text.split_inclusive(['\n', '\r']).filter_map(move |line| {
        let start = next_start;
        next_start += line.len();
        (!line.trim().is_empty()).then_some(start)
    })
}

fn reader(text: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

impl HeaderLine {
    /// Returns each line that could be the header, once for each delimiter.
    pub fn candidates(text: &str) -> impl Iterator<Item = HeaderLine> {
        let starts = line_starts(text).take(MAX_TITLE_LINES);
        starts.flat_map(move |start| DELIMITERS.map(|delimiter| HeaderLine::read_at(text, start, delimiter))).flatten()
    }

    fn read_at(text: &str, start: usize, delimiter: u8) -> Option<HeaderLine> {
        let rest = &text.as_bytes()[start..text.len().min(start + MAX_HEADER_BYTES)];
        let mut reader = reader(rest, delimiter);
        let mut record = StringRecord::new();
        if !reader.read_record(&mut record).unwrap_or(false) {
            return None;
        }
        let names = record.iter().map(|name| clean(name).to_owned()).collect();
        let body_start = start + reader.position().byte() as usize;
        Some(HeaderLine { delimiter, names, start, body_start })
    }

    /// Returns a reader of the records below the header, blank ones included.
    pub fn records<'a>(&self, text: &'a str) -> csv::Reader<&'a [u8]> {
        reader(&text.as_bytes()[self.body_start..], self.delimiter)
    }

    pub fn rows<'a>(&'a self, text: &'a str) -> Rows<'a> {
        Rows {
            header: self,
            records: self.records(text),
            record: StringRecord::new(),
            lines: LineCounter { text, position: 0, line: 1 },
            previous_cells: self.names.len(),
        }
    }

    /// Refuses a row whose cells may not be under their columns.
    #[inline]
    pub fn check_shape(&self, row: &Row) -> Result<(), String> {
        if row.is_cut_off {
            return Err("the file ends in the middle of this row, so it was cut off; export it again".to_owned());
        }
        if let Some(extra) = row.record.iter().skip(self.names.len()).map(clean).find(|cell| !cell.is_empty()) {
            return Err(format!(
                "{:?} is beyond the header's {} columns; a value that holds {:?} needs quotes",
                shorten(extra),
                self.names.len(),
                char::from(self.delimiter)
            ));
        }
        // An unclosed quote swallows the rows after it, even in a column that nothing reads.
        if row.record.iter().any(|cell| cell.contains(['\n', '\r'])) && !quotes_pair_up(row.raw, self.delimiter) {
            return Err("a quote opens here and is not closed at the end of its cell".to_owned());
        }
        Ok(())
    }
}

impl Rows<'_> {
    /// Returns the next row, or `None` at the end of the text.
    #[inline]
    pub fn next_row(&mut self) -> csv::Result<Option<Row<'_>>> {
        while self.records.read_record(&mut self.record)? {
            if self.record.iter().all(|cell| clean(cell).is_empty()) {
                continue;
            }
            let record = &self.record;
            let start = self.header.body_start + record.position().map_or(0, |position| position.byte() as usize);
            let end = self.header.body_start + self.records.position().byte() as usize;
            // A record's position is that of the blank lines before it.
            let raw = self.lines.text[start..end].trim_start_matches(['\r', '\n']);
            let line = self.lines.advance_to(end - raw.len());
            let expected_cells = self.previous_cells.min(self.header.names.len());
            let is_cut_off = !raw.ends_with(['\n', '\r']) && record.len() < expected_cells;
            self.previous_cells = record.len();
            return Ok(Some(Row { record, raw, line, end, is_cut_off }));
        }
        Ok(None)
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
