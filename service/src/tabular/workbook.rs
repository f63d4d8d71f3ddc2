//! Writes one sheet of an `.xlsx` workbook as CSV, with each row on the line of its number.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io::{self, Cursor, Read};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, Xlsx};
use chrono::Timelike;
use zip::ZipArchive;

use super::cell::UNCALCULATED;
use super::input::{InputError, InputOptions, LINE_BREAK, too_large};
use super::number_format;

const WORKBOOK_PART: &str = "xl/workbook.xml";
/// A spreadsheet accepts no longer number format.
const MAX_FORMAT_BYTES: usize = 255;
const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: u32 = 1 << 14;
/// A cell that is formatted as a time and has fewer days than this is a length of time, not a date.
const MAX_DURATION_DAYS: f64 = 10_000.0;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;
/// A cell's row and column, which count from 0.
type Position = (u32, u32);

/// One sheet of a workbook, converted to CSV.
pub(super) struct Sheet {
    pub name: String,
    pub csv: String,
}

fn damaged(cause: impl Display) -> InputError {
    InputError::Unreadable(format!("the workbook is damaged or cut off ({cause})"))
}

fn workbook_too_large(limit: u64) -> InputError {
    too_large(limit, "save the sheet as CSV")
}

/// Reads the sheet that is named, or else the only one that has a table.
pub(super) fn read(bytes: &[u8], options: InputOptions) -> Result<Sheet, InputError> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    if archive.index_for_name(WORKBOOK_PART).is_none() {
        return Err(InputError::Unreadable(
            "it is a ZIP archive, but no .xlsx workbook; unpack it, or save the sheet as .xlsx or CSV".to_owned(),
        ));
    }
    check_size(&mut archive, options.max_unpacked_bytes)?;
    let awaits_calculation = awaits_calculation(&mut archive)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(damaged)?;
    let name = choose_sheet(&mut workbook, options.sheet)?;
    let mut csv = CsvWriter { text: String::new(), previous: None, last_column: 0, limit: options.max_unpacked_bytes };
    if options.as_shown {
        write_as_shown(&mut workbook, &name, awaits_calculation, &mut csv)?;
    } else {
        for_each_cell(&mut workbook, &name, awaits_calculation, |position, value| {
            csv.push(position, &text_of(value).replace(['\r', '\n'], " "))
        })?;
    }
    Ok(Sheet { name, csv: csv.finish() })
}

/// Refuses a workbook that unpacks to too much. The declared sizes catch most such files at once, but they may be
/// false, so the parts are also unpacked and counted.
fn check_size(archive: &mut ZipArchive<Cursor<&[u8]>>, limit: u64) -> Result<(), InputError> {
    if archive.decompressed_size().is_some_and(|size| size > limit.into()) {
        return Err(workbook_too_large(limit));
    }
    let mut bytes_left = limit;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let size = io::copy(&mut part.take(bytes_left + 1), &mut io::sink()).map_err(damaged)?;
        bytes_left = bytes_left.checked_sub(size).ok_or_else(|| workbook_too_large(limit))?;
    }
    Ok(())
}

/// Returns whether the workbook asks to be calculated when it is opened. Libraries that write such a workbook give each
/// formula the value 0.
fn awaits_calculation(archive: &mut ZipArchive<Cursor<&[u8]>>) -> Result<bool, InputError> {
    let xml = io::read_to_string(archive.by_name(WORKBOOK_PART).map_err(damaged)?).map_err(damaged)?;
    Ok(xml.contains("fullCalcOnLoad=\"1\"") || xml.contains("fullCalcOnLoad=\"true\""))
}

fn choose_sheet(workbook: &mut Workbook, wanted: Option<&str>) -> Result<String, InputError> {
    let worksheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names: Vec<String> = worksheets.map(|sheet| sheet.name.clone()).collect();
    if let Some(wanted) = wanted {
        let found = names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase()).cloned();
        return found.ok_or_else(|| InputError::NoSuchSheet { wanted: wanted.to_owned(), names });
    }
    let mut tables = Vec::new();
    for name in &names {
        if has_table(workbook, name)? {
            tables.push(name.clone());
        }
    }
    match (&tables[..], &names[..]) {
        ([only], _) | ([], [only]) => Ok(only.clone()),
        ([], _) => Err(InputError::NoTable(names)),
        _ => Err(InputError::SeveralTables(tables)),
    }
}

/// Returns whether a sheet has more than notes in one column: either cells side by side, or a line that was never
/// divided into cells.
fn has_table(workbook: &mut Workbook, name: &str) -> Result<bool, InputError> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let mut previous_row = None;
    while let Some(cell) = cells.next_cell().map_err(damaged)? {
        let text = text_of(cell.get_value().clone());
        if text.is_empty() {
            continue;
        }
        let (row, _) = cell.get_position();
        if previous_row.replace(row) == Some(row) || text.matches(['|', ';', ',', '\t']).count() >= 3 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Streams a sheet's cells, so that a stray cell in a far corner costs no memory for the empty ones before it.
fn for_each_cell(
    workbook: &mut Workbook,
    name: &str,
    awaits_calculation: bool,
    mut take: impl FnMut(Position, DataRef) -> Result<(), InputError>,
) -> Result<(), InputError> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let is_placeholder = cell.value == DataRef::Empty || (awaits_calculation && cell.value == DataRef::Float(0.0));
        let is_uncalculated = cell.formula.is_some() && is_placeholder;
        take(cell.pos, if is_uncalculated { DataRef::SharedString(UNCALCULATED) } else { cell.value })?;
    }
    Ok(())
}

/// Returns the number format of each cell that has a number and a format.
fn number_formats(workbook: &mut Workbook, name: &str) -> Result<HashMap<Position, String>, InputError> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let mut formats = HashMap::new();
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
        if let (DataRef::Float(_), Some(format)) = (cell.get_value(), format)
            && format.format_code.len() <= MAX_FORMAT_BYTES
        {
            formats.insert(cell.get_position(), format.format_code.clone());
        }
    }
    Ok(formats)
}

/// Writes a sheet's cells as a spreadsheet shows them.
fn write_as_shown(
    workbook: &mut Workbook,
    name: &str,
    awaits_calculation: bool,
    csv: &mut CsvWriter,
) -> Result<(), InputError> {
    let formats = number_formats(workbook, name)?;
    let mut texts = BTreeMap::new();
    let limit = csv.limit;
    let mut bytes_left = limit;
    let mut keep = |texts: &mut BTreeMap<Position, String>, position, text: String| {
        let bytes = text.len() + size_of::<(Position, String)>();
        bytes_left = bytes_left.checked_sub(bytes as u64).ok_or_else(|| workbook_too_large(limit))?;
        texts.insert(position, text);
        Ok(())
    };
    for_each_cell(workbook, name, awaits_calculation, |position, value| {
        let text = match value {
            DataRef::Float(number) => number_format::shown(number, formats.get(&position).map_or("", String::as_str)),
            other => text_of(other).replace(['\r', '\n'], &LINE_BREAK.to_string()),
        };
        if text.is_empty() { Ok(()) } else { keep(&mut texts, position, text) }
    })?;
    // Only the first of several merged cells has their value.
    for merged in workbook.merge_cells_by_sheet_name(name).map_err(damaged)? {
        let Some(text) = texts.get(&merged.start).cloned() else { continue };
        let (first_row, column) = merged.start;
        for row in first_row..=merged.end.0 {
            keep(&mut texts, (row, column), text.clone())?;
        }
    }
    texts.iter().try_for_each(|(&position, text)| csv.push(position, text))
}

/// Writes cells, which must come in their order, as CSV.
struct CsvWriter {
    text: String,
    previous: Option<Position>,
    last_column: u32,
    limit: u64,
}

impl CsvWriter {
    fn push(&mut self, position: Position, cell: &str) -> Result<(), InputError> {
        if cell.is_empty() {
            return Ok(());
        }
        let (row, column) = position;
        if self.previous >= Some(position) || row >= MAX_ROWS || column >= MAX_COLUMNS {
            return Err(damaged(format!("a cell of row {} is out of its place", u64::from(row) + 1)));
        }
        let csv = &mut self.text;
        let (previous_row, previous_column) = self.previous.replace(position).unwrap_or((0, 0));
        if row == previous_row {
            csv.push_str(&",".repeat((column - previous_column) as usize));
        } else {
            // A sheet does not store the empty cells at the end of a row.
            csv.push_str(&",".repeat((self.last_column - previous_column) as usize));
            csv.push_str(&"\n".repeat((row - previous_row) as usize));
            csv.push_str(&",".repeat(column as usize));
        }
        self.last_column = self.last_column.max(column);
        if cell.contains([',', '"']) {
            csv.push_str(&format!("\"{}\"", cell.replace('"', "\"\"")));
        } else {
            csv.push_str(cell);
        }
        // Many cells may share one long string, so the CSV can be far larger than the workbook's parts.
        if csv.len() as u64 > self.limit { Err(workbook_too_large(self.limit)) } else { Ok(()) }
    }

    fn finish(self) -> String {
        let (_, column) = self.previous.unwrap_or((0, 0));
        self.text + &",".repeat((self.last_column - column) as usize) + "\n"
    }
}

fn text_of(value: DataRef) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number_text(number),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::Error(error) => error.to_string(),
        DataRef::DateTime(time) => time_text(time),
        DataRef::SharedString(text) => text.to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text,
    }
}

/// Writes a number. A fourth decimal keeps the point of `1.125` from being read as a separator of thousands.
fn number_text(number: f64) -> String {
    let text = number.to_string();
    let has_three_decimals = text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3);
    if has_three_decimals { text + "0" } else { text }
}

/// Writes a date in ISO 8601 with no zone, or a length of time as `H:MM:SS`.
fn time_text(time: ExcelDateTime) -> String {
    let days = time.as_f64();
    if days.abs() < MAX_DURATION_DAYS {
        let ms = (days.abs() * 86_400_000.0).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        let fraction = if ms.is_multiple_of(1_000) { String::new() } else { format!(".{:03}", ms % 1_000) };
        return format!("{sign}{}:{:02}:{:02}{fraction}", ms / 3_600_000, ms / 60_000 % 60, ms / 1_000 % 60);
    }
    // A spreadsheet's last date is day 2,958,465.
    let date = if (0.0..3e6).contains(&days) { time.as_datetime() } else { None };
    match date {
        Some(date) if date.nanosecond() == 0 => date.format("%FT%T").to_string(),
        Some(date) => date.format("%FT%T%.3f").to_string(),
        None => days.to_string(),
    }
}
