//! Writes one sheet of an `.xlsx` workbook as CSV, with each row on the line of its number.

use std::fmt::Display;
use std::io::{self, Cursor, Read};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, Xlsx};
use chrono::Timelike;
use zip::ZipArchive;

use super::ImportError;
use super::input::{MAX_UNPACKED_BYTES, too_large};

/// This text replaces a formula that no spreadsheet has calculated, as in a workbook that a script wrote.
pub(super) const UNCALCULATED: &str = "#UNCALCULATED!";

const WORKBOOK_PART: &str = "xl/workbook.xml";
const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: u32 = 1 << 14;
/// A cell that is formatted as a time and has fewer days than this is a length of time, not a date.
const MAX_DURATION_DAYS: f64 = 10_000.0;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// One sheet of a workbook, converted to CSV.
pub(super) struct Sheet {
    pub name: String,
    pub csv: String,
}

fn damaged(cause: impl Display) -> ImportError {
    ImportError::Unreadable(format!("the workbook is damaged or cut off ({cause})"))
}

fn workbook_too_large() -> ImportError {
    too_large("save the sheet as CSV")
}

/// Reads the sheet that is named, or else the only one that may hold jobs.
pub(super) fn read(bytes: &[u8], wanted: Option<&str>) -> Result<Sheet, ImportError> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    if archive.index_for_name(WORKBOOK_PART).is_none() {
        return Err(ImportError::Unreadable(
            "it is a ZIP archive, but no .xlsx workbook; unpack it, or save the sheet as .xlsx or CSV".to_owned(),
        ));
    }
    check_size(&mut archive)?;
    let awaits_calculation = awaits_calculation(&mut archive)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(damaged)?;
    let name = choose_sheet(&mut workbook, wanted)?;
    let csv = to_csv(&mut workbook, &name, awaits_calculation)?;
    Ok(Sheet { name, csv })
}

/// Refuses a workbook that unpacks to too much. The declared sizes catch most such files at once, but they may be
/// false, so the parts are also unpacked and counted.
fn check_size(archive: &mut ZipArchive<Cursor<&[u8]>>) -> Result<(), ImportError> {
    if archive.decompressed_size().is_some_and(|size| size > MAX_UNPACKED_BYTES.into()) {
        return Err(workbook_too_large());
    }
    let mut bytes_left = MAX_UNPACKED_BYTES;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let size = io::copy(&mut part.take(bytes_left + 1), &mut io::sink()).map_err(damaged)?;
        bytes_left = bytes_left.checked_sub(size).ok_or_else(workbook_too_large)?;
    }
    Ok(())
}

/// Returns whether the workbook asks to be calculated when it is opened. Libraries that write such a workbook give each
/// formula the value 0.
fn awaits_calculation(archive: &mut ZipArchive<Cursor<&[u8]>>) -> Result<bool, ImportError> {
    let xml = io::read_to_string(archive.by_name(WORKBOOK_PART).map_err(damaged)?).map_err(damaged)?;
    Ok(xml.contains("fullCalcOnLoad=\"1\"") || xml.contains("fullCalcOnLoad=\"true\""))
}

fn choose_sheet(workbook: &mut Workbook, wanted: Option<&str>) -> Result<String, ImportError> {
    let worksheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names: Vec<String> = worksheets.map(|sheet| sheet.name.clone()).collect();
    if let Some(wanted) = wanted {
        let found = names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase()).cloned();
        return found.ok_or_else(|| ImportError::Mapping(format!("there is no sheet {wanted:?}; it has {names:?}")));
    }
    let mut tables = Vec::new();
    for name in &names {
        if may_hold_jobs(workbook, name)? {
            tables.push(name);
        }
    }
    match (&tables[..], &names[..]) {
        (&[only], _) | ([], [only]) => Ok(only.clone()),
        ([], _) => {
            Err(ImportError::Mapping(format!("none of the sheets {names:?} has a table; name one with --sheet")))
        }
        _ => Err(ImportError::Mapping(format!(
            "the workbook has the sheets {tables:?}; import each one that has jobs with --sheet NAME"
        ))),
    }
}

/// Returns whether a sheet has more than notes in one column: either cells side by side, or a line that was never
/// divided into cells.
fn may_hold_jobs(workbook: &mut Workbook, name: &str) -> Result<bool, ImportError> {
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

/// Converts a sheet. The cells are streamed, so a stray cell in a far corner costs no memory for the empty ones before
/// it.
fn to_csv(workbook: &mut Workbook, name: &str, awaits_calculation: bool) -> Result<String, ImportError> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let mut csv = String::new();
    let mut previous = None;
    let mut last_column = 0;
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let is_placeholder = cell.value == DataRef::Empty || (awaits_calculation && cell.value == DataRef::Float(0.0));
        let text = if cell.formula.is_some() && is_placeholder { UNCALCULATED.to_owned() } else { text_of(cell.value) };
        if text.is_empty() {
            continue;
        }
        let (row, column) = cell.pos;
        if previous >= Some(cell.pos) || row >= MAX_ROWS || column >= MAX_COLUMNS {
            return Err(damaged(format!("a cell of row {} is out of its place", u64::from(row) + 1)));
        }
        let (previous_row, previous_column) = previous.replace(cell.pos).unwrap_or((0, 0));
        if row == previous_row {
            csv.push_str(&",".repeat((column - previous_column) as usize));
        } else {
            // A sheet does not store the empty cells at the end of a row.
            csv.push_str(&",".repeat((last_column - previous_column) as usize));
            csv.push_str(&"\n".repeat((row - previous_row) as usize));
            csv.push_str(&",".repeat(column as usize));
        }
        last_column = last_column.max(column);
        if text.contains([',', '"']) {
            csv.push_str(&format!("\"{}\"", text.replace('"', "\"\"")));
        } else {
            csv.push_str(&text);
        }
        // Many cells may share one long string, so the CSV can be far larger than the workbook's parts.
        if csv.len() as u64 > MAX_UNPACKED_BYTES {
            return Err(workbook_too_large());
        }
    }
    let (_, column) = previous.unwrap_or((0, 0));
    Ok(csv + &",".repeat((last_column - column) as usize) + "\n")
}

fn text_of(value: DataRef) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number_text(number),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::Error(error) => error.to_string(),
        DataRef::DateTime(time) => time_text(time),
        DataRef::SharedString(text) => text.replace(['\r', '\n'], " "),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.replace(['\r', '\n'], " ")
        }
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
