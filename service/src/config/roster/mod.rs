//! Reads the roster: a spreadsheet with a row or more for each tenant, as an HR or finance system exports it.
//!
//! [`columns`] decides which column gives which [`field`], [`row`] reads each row's [`values`] and [`rules`],
//! [`shares`] joins the rows of a split, and [`team`] turns each tenant's rows into TOML. The checks that need the whole
//! configuration come later, as for any other tenant. Nothing here runs for a configuration that has no roster.

mod columns;
mod field;
mod row;
mod rules;
mod shares;
mod team;
mod values;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use gpuledger_model::config::{Appendix, RosterSettings};
use gpuledger_model::text::printable;

use self::columns::Columns;
use self::row::{Cells, Row, RowReader};
use self::values::ValueReader;
use crate::tabular::date::DateOrder;
use crate::tabular::input::{Input, InputError, InputOptions};

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_UNPACKED_BYTES: u64 = 32 << 20;
const MAX_ROWS: usize = 10_000;
const MAX_RULES: usize = 20_000;
/// One error lists at most this many bad rows.
const MAX_FAULTS: usize = 10;

/// What was read from a roster.
#[derive(Clone, Debug)]
pub struct Roster {
    /// The path as the configuration has it.
    pub file: String,
    pub tenants: Vec<String>,
    /// Each field that has a column, with that column's header.
    pub columns: Vec<(String, String)>,
    pub ignored_columns: Vec<String>,
    /// The rows that are notes, totals or the header again, each as "line 7".
    pub skipped_rows: Vec<String>,
    text: String,
}

/// What is wrong with a roster. `place` is a row, such as "line 7", unless the fault is the whole file's.
struct Fault {
    place: Option<String>,
    message: String,
}

impl Fault {
    fn at(place: &str, message: impl Into<String>) -> Fault {
        Fault { place: Some(place.to_owned()), message: message.into() }
    }

    fn of_file(message: impl Into<String>) -> Fault {
        Fault { place: None, message: message.into() }
    }
}

/// Names a line as the program that opens the file does.
fn place(input: &Input, line: usize) -> String {
    format!("{} {line}", if input.sheet.is_some() { "row" } else { "line" })
}

impl Roster {
    /// Reads the roster of a configuration file that is in `folder`. An error has a line for each fault.
    #[cold]
    pub(super) fn read(folder: &Path, settings: &RosterSettings) -> Result<(Roster, Appendix), String> {
        let path = folder.join(&settings.roster.file);
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| format!("line {}: cannot read the roster {}: {cause}", settings.line, path.display()))?;
        let describe = |Fault { place, message }: Fault| {
            let place = place.map(|place| format!(", {place}")).unwrap_or_default();
            printable(&format!("{}{place}: {message}", settings.roster.file))
        };
        let input = decode(bytes, settings).map_err(describe)?;
        Roster::parse(input, settings).map_err(|faults| faults.into_iter().map(describe).collect::<Vec<_>>().join("\n"))
    }

    fn parse(input: Input, settings: &RosterSettings) -> Result<(Roster, Appendix), Vec<Fault>> {
        let (columns, table) = read_table(&input, settings).map_err(|fault| vec![fault])?;
        let date_order = read_date_order(settings).map_err(|fault| vec![fault])?;
        let mut reader = RowReader::new(&columns, ValueReader::new(settings, date_order, input.sheet.is_some()));
        let mut rows: Vec<Row> = Vec::new();
        let mut skipped_rows = Vec::new();
        let mut faults = Vec::new();
        for cells in &table {
            match reader.read(cells) {
                Ok(Some(row)) => rows.push(row),
                Ok(None) => skipped_rows.push(cells.place.clone()),
                Err(message) => faults.push(Fault::at(&cells.place, message)),
            }
            if faults.len() == MAX_FAULTS || reader.rule_count > MAX_RULES {
                break;
            }
        }
        // Accepting a roster that an export has only begun to write would empty every open month's bill.
        if rows.is_empty() && faults.is_empty() {
            faults
                .push(Fault::of_file("it has no tenants; export it again, or remove `roster` from the configuration"));
        }
        if !faults.is_empty() {
            return Err(faults);
        }

        shares::join(&mut rows).map_err(|fault| vec![fault])?;
        let mut appendix = Appendix::new(&settings.roster.file);
        let tenants = team::write_all(&rows, columns.has_ends(), &mut appendix).map_err(|fault| vec![fault])?;
        let roster = Roster {
            file: settings.roster.file.clone(),
            tenants,
            columns: columns.used(),
            ignored_columns: columns.ignored(),
            skipped_rows,
            text: input.text,
        };
        Ok((roster, appendix))
    }

    /// Returns why this roster looks like a half-written copy of `before`.
    pub(super) fn truncation_since(&self, before: &Roster) -> Option<String> {
        let line_ends = ['\n', '\r'];
        let lost_text = before.text.strip_prefix(&self.text).unwrap_or_default();
        let ends_in_a_row =
            !self.text.ends_with(line_ends) && !lost_text.is_empty() && !lost_text.starts_with(line_ends);
        let earlier: HashSet<&String> = before.tenants.iter().collect();
        let has_lost_most =
            2 * self.tenants.len() < earlier.len() && self.tenants.iter().all(|tenant| earlier.contains(tenant));
        let loss = if ends_in_a_row {
            "ends in the middle of a row; if you meant that, add a line break at its end".to_owned()
        } else if has_lost_most {
            let lost = earlier.len() - self.tenants.len();
            format!("has lost {lost} of its {} tenants; if you meant to remove them, restart", earlier.len())
        } else {
            return None;
        };
        Some(format!("the roster {} {loss}", self.file))
    }
}

fn decode(bytes: Vec<u8>, settings: &RosterSettings) -> Result<Input, Fault> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Fault::of_file(format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let options = InputOptions {
        encoding: settings.roster.encoding,
        sheet: settings.roster.sheet.as_deref(),
        max_unpacked_bytes: MAX_UNPACKED_BYTES,
        as_shown: true,
    };
    let file = &settings.roster.file;
    Input::new(bytes, options).map_err(|error| {
        Fault::of_file(match error {
            InputError::Text(_) => format!(
                "{error}, or name its encoding, as in roster = {{ file = {file:?}, encoding = \"windows-1252\" }}"
            ),
            InputError::NoTable(_) | InputError::SeveralTables(_) => {
                format!("{error}; name one, as in roster = {{ file = {file:?}, sheet = \"NAME\" }}")
            }
            _ => error.to_string(),
        })
    })
}

fn read_date_order(settings: &RosterSettings) -> Result<Option<DateOrder>, Fault> {
    match settings.roster.date_order.as_deref() {
        None => Ok(None),
        Some("dmy") => Ok(Some(DateOrder::Dmy)),
        Some("mdy") => Ok(Some(DateOrder::Mdy)),
        Some(other) => Err(Fault::of_file(format!(
            "`date_order` of the roster on line {} of the configuration is {other:?}; write \"dmy\" or \"mdy\"",
            settings.line
        ))),
    }
}

/// Finds the header, reads the rows below it, and decides what each column is.
fn read_table(input: &Input, settings: &RosterSettings) -> Result<(Columns, Vec<Cells>), Fault> {
    let finder = columns::Finder::new(settings)?;
    let header = finder.header(&input.text).ok_or_else(|| Fault::of_file("it is empty; export it again"))?;
    let header_line = gpuledger_model::text::line_at(&input.text, header.start);
    let at_header = |message| Fault::at(&place(input, header_line), message);
    finder.check_header(&header.names).map_err(at_header)?;

    let mut table = Vec::new();
    let mut rows = header.rows(&input.text);
    while let Some(row) = rows.next_row().map_err(|error| Fault::of_file(error.to_string()))? {
        if table.len() == MAX_ROWS {
            return Err(Fault::of_file(format!("it is over the limit of {MAX_ROWS} rows")));
        }
        table.push(Cells::new(&header, &row, place(input, row.line)));
    }
    let columns = finder.bind(header.names, &table).map_err(at_header)?;
    Ok((columns, table))
}
