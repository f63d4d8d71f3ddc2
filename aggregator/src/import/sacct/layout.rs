//! Divides a line of `sacct`'s output into cells, either at a delimiter or at the fixed widths of its header.
//!
//! `sacct` quotes nothing, so a job's name may contain the delimiter or a line break. The output may also have been
//! through a spreadsheet. A row is accepted only if every possible way of dividing it gives the same values for the
//! bill.

use std::borrow::Cow;
use std::ops::Range;

use gpuledger_service::tabular::cell::{clean, shorten};

use super::columns::{self, COMMAND_HINT, Columns, Row, USED_COLUMNS, is_job_id};
use super::tres;

/// The delimiter of `sacct` itself, and those that a spreadsheet saves with.
const DELIMITERS: [&str; 4] = ["|", "\t", ";", ","];
const TRES_COLUMNS: [&str; 4] = ["AllocTRES", "AllocGRES", "ReqTRES", "ReqGRES"];
const MAX_HEADER_BYTES: usize = 1 << 16;

/// How the cells of a line are separated.
pub(super) enum Division {
    Delimiter(String),
    /// Each column is at these bytes of the line.
    Widths(Vec<Range<usize>>),
}

/// The columns of an output, and how its lines divide into them.
pub(super) struct Layout {
    pub columns: Columns,
    pub division: Division,
    /// Whether every line ends in a delimiter, as with `--parsable`.
    pub has_final_delimiter: bool,
    /// The delimiter with which a spreadsheet has saved the lines, after it mistook them for CSV.
    outer_delimiter: Option<u8>,
}

fn csv_cells(line: &str, delimiter: u8) -> Option<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).from_reader(line.as_bytes());
    Some(reader.records().next()?.ok()?.iter().map(str::to_owned).collect())
}

/// Returns whether the line is the row of dashes below a header of fixed widths.
pub(super) fn is_rule(line: &str) -> bool {
    line.starts_with('-') && line.bytes().all(|byte| matches!(byte, b'-' | b' '))
}

/// Returns whether these are `sacct`'s columns, even if they are too few for a bill. A plain file may also have a job
/// id and nodes.
fn are_sacct_names(columns: &Columns, delimiter: &str) -> bool {
    let has_id = columns.id_index().is_some();
    let is_plain = columns.has_any(&["gpus"]);
    // A title may mention AllocTRES among its words.
    let has_tres = columns.has_any(&TRES_COLUMNS) && columns.count() > 1 && (has_id || delimiter != " ");
    let has_other_names = match delimiter {
        "|" => columns.has_any(&["AllocCPUS", "Elapsed", "ExitCode", "NodeList"]),
        _ => columns.has_any(&["AllocCPUS"]),
    };
    if is_plain {
        delimiter == "|" && has_id && columns.has_any(&["AllocTRES", "AllocGRES"])
    } else {
        has_tres || (has_id && has_other_names)
    }
}

impl Layout {
    /// Returns the layout that `line` announces, if it is a header. `next` is the line below it.
    pub fn from_header(line: &str, next: &str) -> Option<Layout> {
        // A row has an id or a time, whatever its job is named.
        if line.len() > MAX_HEADER_BYTES || has_numeric_word(line) {
            return None;
        }
        // The command itself may have been saved with its output.
        if line.split_whitespace().any(|word| word.ends_with("sacct") || word.starts_with("--") || word == "#") {
            return None;
        }
        if let Some(layout) = Layout::from_fixed_header(line, next) {
            return Some(layout);
        }
        // The text between the first two names is the value of --delimiter.
        let gaps = clean(line).split(|character: char| character.is_alphanumeric());
        let custom = gaps.skip(1).find(|gap| !gap.is_empty());
        let custom = custom.map(|gap| if gap.trim_matches(' ').is_empty() { " " } else { gap });
        DELIMITERS.into_iter().chain(custom).find_map(|delimiter| Layout::from_delimited_header(line, delimiter))
    }

    fn from_fixed_header(line: &str, rule: &str) -> Option<Layout> {
        if !is_rule(rule) {
            return None;
        }
        let mut start = 0;
        let mut widths = Vec::new();
        for dashes in rule.trim_end().split(' ') {
            widths.push(start..start + dashes.len());
            start += dashes.len() + 1;
        }
        // A name is cut to its column's width, with no mark.
        let name = |width: &Range<usize>| match slice(line, width)?.trim() {
            name if name.len() == width.len() => Some(columns::full_name(name)),
            name => Some(name.to_owned()),
        };
        let names: Vec<String> = widths.iter().map(name).collect::<Option<_>>()?;
        let columns = Columns::new(names.iter().map(String::as_str));
        if !are_sacct_names(&columns, "|") {
            return None;
        }
        Some(Layout { columns, division: Division::Widths(widths), has_final_delimiter: false, outer_delimiter: None })
    }

    fn from_delimited_header(line: &str, delimiter: &str) -> Option<Layout> {
        let has_final_delimiter = line.ends_with(delimiter);
        let last_byte = line.trim_end_matches(' ').bytes().last();
        let outer_delimiter = last_byte.filter(|byte| delimiter == "|" && b",;\t".contains(byte));
        let mut names: Vec<&str> = line.split(delimiter).collect();
        while names.last().is_some_and(|name| !name.contains(char::is_alphanumeric)) {
            names.pop();
        }
        let columns = Columns::new(names);
        if !are_sacct_names(&columns, delimiter) {
            return None;
        }
        let division = Division::Delimiter(delimiter.to_owned());
        Some(Layout { columns, division, has_final_delimiter, outer_delimiter })
    }

    /// Returns the layout of an output that has no header, if `line` is a row with the fields of `format`.
    pub fn from_row(format: &str, line: &str) -> Option<Layout> {
        let custom = line
            .split(|character: char| character.is_alphanumeric() || "_.+-:[]".contains(character))
            .find(|gap| !gap.is_empty());
        DELIMITERS.into_iter().chain(custom.filter(|gap| !gap.contains(' '))).find_map(|delimiter| {
            let layout = Layout {
                columns: Columns::from_format(format),
                division: Division::Delimiter(delimiter.to_owned()),
                has_final_delimiter: false,
                outer_delimiter: None,
            };
            let fits = layout.row(line).is_ok_and(|row| row.is_plausible()) || layout.begins_broken_row(line);
            fits.then_some(layout)
        })
    }

    /// Refuses a layout from which no bill can be made.
    pub fn check(&self) -> Result<(), String> {
        self.columns.check()?;
        match &self.division {
            Division::Delimiter(delimiter) if delimiter == " " => {
                Err(format!("only spaces divide the columns, and no line of dashes gives their widths; {COMMAND_HINT}"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the line as `sacct` wrote it, before a spreadsheet put it all into one cell or divided it at its commas.
    fn unwrapped<'a>(&self, line: &'a str, delimiter: &str) -> Cow<'a, str> {
        let is_one_cell = || csv_cells(line, b'|').is_some_and(|cells| cells.len() == 1);
        let is_quoted = delimiter == "|" && line.starts_with('"') && is_one_cell();
        let Some(outer) = self.outer_delimiter.or(is_quoted.then_some(b',')) else { return line.into() };
        let cells = csv_cells(line, outer).unwrap_or_default();
        cells.join(",").into()
    }

    /// Splits the line at its delimiters. There may be more or fewer pieces than columns.
    fn pieces(&self, line: &str, delimiter: &str) -> Vec<String> {
        let unwrapped = self.unwrapped(line, delimiter);
        // A sheet that was divided at the commas pads its shorter rows.
        let line = if delimiter == "|" { unwrapped.trim_end_matches(',') } else { &unwrapped };
        let count = self.columns.count();
        let fits =
            |cells: &Vec<String>| cells.len() >= count && cells[count..].iter().all(|cell| cell.trim().is_empty());
        let quoted = match delimiter.as_bytes() {
            &[byte] if line.contains('"') => csv_cells(line, byte).filter(|cells| byte != b'|' || fits(cells)),
            _ => None,
        };
        let mut pieces = quoted.unwrap_or_else(|| line.split(delimiter).map(str::to_owned).collect());
        if self.has_final_delimiter
            && pieces.len() > count
            && pieces.last().is_some_and(|piece| piece.trim().is_empty())
        {
            pieces.pop();
        }
        if delimiter == "," && pieces.len() > count { join_lists(pieces) } else { pieces }
    }

    /// Returns whether `line` has too few cells and stops in free text, which may continue after a line break.
    pub fn is_unfinished(&self, line: &str) -> bool {
        let Division::Delimiter(delimiter) = &self.division else { return false };
        if !(0..self.columns.count()).any(|index| self.columns.is_free_text(index)) {
            return false;
        }
        let count = self.pieces(line, delimiter).len();
        count < self.columns.count() && (0..count).any(|index| self.columns.is_free_text(index))
    }

    fn begins_broken_row(&self, line: &str) -> bool {
        self.is_unfinished(line) && self.begins_row(line)
    }

    /// Returns whether `line` begins a row, and does not continue the free text of the row above.
    pub fn begins_row(&self, line: &str) -> bool {
        let (Division::Delimiter(delimiter), Some(id)) = (&self.division, self.columns.id_index()) else { return true };
        let pieces = self.pieces(line, delimiter);
        let has_id = pieces.len() > 1 && pieces.get(id).is_some_and(|piece| is_job_id(clean(piece)));
        has_id
            || self.row(line).is_ok_and(|row| row.is_plausible() || row.get("AllocTRES").is_some_and(tres::names_gpus))
    }

    /// Divides a line into its cells. An error continues a text that begins with "line N".
    pub fn row(&self, line: &str) -> Result<Row<'_>, String> {
        match &self.division {
            Division::Delimiter(delimiter) => self.delimited_row(line, delimiter),
            Division::Widths(widths) => self.fixed_row(line, widths),
        }
    }

    fn row_from_cells(&self, cells: &[String]) -> Row<'_> {
        let cells = cells.iter().map(|cell| clean(cell).to_owned()).collect();
        Row { columns: &self.columns, cells, truncated: Vec::new() }
    }

    fn delimited_row(&self, line: &str, delimiter: &str) -> Result<Row<'_>, String> {
        let mut pieces = self.pieces(line, delimiter);
        let count = self.columns.count();
        if pieces.len() == count {
            return Ok(self.row_from_cells(&pieces));
        }
        let miscount =
            |found: usize| format!(": it has {found} cells, and the header has {count}: {:?}", shorten(line));
        let Some(extra) = pieces.len().checked_sub(count) else { return Err(miscount(pieces.len())) };
        let suspects = self.columns.that_may_contain(delimiter);

        // The extra pieces may belong to any column that can contain the delimiter, or be empty ones at the line's end.
        let mut readings = Vec::new();
        for &(index, _) in &suspects {
            let joined = pieces[index..=index + extra].join(delimiter);
            readings.push(self.row_from_cells(&[&pieces[..index], &[joined], &pieces[index + extra + 1..]].concat()));
        }
        if pieces.drain(count..).all(|piece| clean(&piece).is_empty()) {
            readings.push(self.row_from_cells(&pieces));
        }
        if readings.len() > 1 {
            readings.retain(Row::is_plausible);
        }

        let values = |row: &Row| {
            USED_COLUMNS.map(|name| row.get(name).map(|value| value.trim_end_matches(delimiter).to_owned()))
        };
        let agree = readings.windows(2).all(|pair| values(&pair[0]) == values(&pair[1]));
        if agree && let Some(row) = readings.pop() {
            return Ok(row);
        }
        let miscount = miscount(count + extra);
        if suspects.is_empty() {
            return Err(miscount);
        }
        let names: Vec<&str> = suspects.iter().map(|(_, name)| *name).collect();
        Err(format!("{miscount}; {delimiter:?} may be part of {}; {COMMAND_HINT}", names.join(" or ")))
    }

    fn fixed_row(&self, line: &str, widths: &[Range<usize>]) -> Result<Row<'_>, String> {
        let misaligned =
            || format!(": its cells are not below the header's dashes: {:?}; {COMMAND_HINT}", shorten(line));
        let mut row = self.row_from_cells(&[]);
        for (index, width) in widths.iter().enumerate() {
            let is_set_apart = line.as_bytes().get(width.end).is_none_or(|&byte| byte == b' ');
            if !is_set_apart {
                return Err(misaligned());
            }
            let cell = slice(line, width).ok_or_else(misaligned)?;
            if cell.len() == width.len() && cell.ends_with('+') {
                row.truncated.push(index);
            }
            row.cells.push(clean(cell).to_owned());
        }
        Ok(row)
    }
}

/// Returns whether any word of the line begins with a digit.
fn has_numeric_word(line: &str) -> bool {
    line.split(|character: char| !character.is_alphanumeric() && character != '_')
        .any(|word| word.starts_with(|character: char| character.is_ascii_digit()))
}

/// Returns the part of `line` that is in a column. An editor may have removed the spaces at the line's end.
fn slice<'a>(line: &'a str, width: &Range<usize>) -> Option<&'a str> {
    line.get(width.start.min(line.len())..width.end.min(line.len()))
}

/// Joins the pieces of a list of TRES, and those within brackets, which `--delimiter=,` leaves unquoted.
fn join_lists(pieces: Vec<String>) -> Vec<String> {
    let mut cells: Vec<String> = Vec::new();
    for piece in pieces {
        let is_in_brackets = |cell: &str| {
            cell.rsplit_once('[').is_some_and(|(_, rest)| is_range(rest))
                && is_range(piece.split(']').next().unwrap_or_default())
        };
        match cells.last_mut() {
            Some(cell) if is_in_brackets(cell) || tres::continues(cell, &piece) => {
                cell.push(',');
                cell.push_str(&piece);
            }
            _ => cells.push(piece),
        }
    }
    cells
}

fn is_range(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || b",-:%".contains(&byte))
}
