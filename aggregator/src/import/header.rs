//! Finds the header, the delimiter and each field's column.

use std::fmt;

use csv::StringRecord;
use strum::{EnumCount, VariantArray};

use super::name::fold;
use super::{Field, ImportError, Source};

/// With an end or a duration.
const REQUIRED: [Field; 4] = [Field::Tenant, Field::Start, Field::Gpus, Field::Model];
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down the header may be, below titles and blank lines.
const MOST_TITLE_LINES: usize = 100;
const LONGEST_HEADER_BYTES: usize = 1 << 20;

enum Place {
    Column(usize),
    Value(String),
}

pub(super) struct Header {
    pub delimiter: u8,
    /// The byte at which the rows begin.
    pub body_start: usize,
    pub names: Vec<String>,
    places: [Option<Place>; Field::COUNT],
}

/// A cell without the padding, invisible marks and late quotes that editors leave.
pub(super) fn clean(cell: &str) -> &str {
    let padding =
        |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\x1a');
    let trimmed = cell.trim_matches(padding);
    let quoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).filter(|_| !cell.starts_with('"'));
    quoted.map_or(trimmed, |inner| inner.trim_matches(padding))
}

fn reader(text: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

impl Header {
    /// The header is the first line that, under some delimiter, has a column for every field that needs one.
    pub fn find(text: &str, sources: &[(Field, Source)]) -> Result<Header, ImportError> {
        check(sources).map_err(ImportError::Mapping)?;
        let mut closest: Option<((usize, usize), String)> = None;
        let mut start = 0;
        let lines = text.split_inclusive(['\n', '\r']).filter_map(|line| {
            start += line.len();
            (!line.trim().is_empty()).then_some(start - line.len())
        });
        for start in lines.take(MOST_TITLE_LINES) {
            for delimiter in DELIMITERS {
                let rest = &text.as_bytes()[start..text.len().min(start + LONGEST_HEADER_BYTES)];
                let (mut reader, mut record) = (reader(rest, delimiter), StringRecord::new());
                if !reader.read_record(&mut record).unwrap_or(false) {
                    continue;
                }
                let names = record.iter().map(|name| clean(name).to_owned()).collect();
                let body_start = start + reader.position().byte() as usize;
                let mut header = Header { delimiter, body_start, names, places: Default::default() };
                let Err(problem) = header.place_fields(sources) else { return Ok(header) };
                let closeness = (header.columns().count(), header.names.len());
                if closest.as_ref().is_none_or(|(best, _)| closeness > *best) {
                    let (line, names) = (gpuledger_model::text::line_at(text, start), &header.names);
                    let shown = &names[..names.len().min(40)];
                    closest = Some((closeness, format!("line {line}: {problem}. The columns there are {shown:?}")));
                }
            }
        }
        Err(ImportError::Mapping(closest.map_or_else(|| "the file is empty".to_owned(), |(_, problem)| problem)))
    }

    fn place_fields(&mut self, sources: &[(Field, Source)]) -> Result<(), String> {
        let mut problems = Vec::new();
        for (field, source) in sources {
            self.places[*field as usize] = match source {
                Source::Value(value) => Some(Place::Value(value.clone())),
                Source::Column(name) => match self.column_named(name) {
                    Ok(Some(index)) => Some(Place::Column(index)),
                    other => {
                        problems
                            .push(other.err().unwrap_or_else(|| format!("there is no column {name:?} for {field}")));
                        None
                    }
                },
            };
        }
        let given = |field| sources.iter().any(|(own, _)| *own == field);
        let length_given = given(Field::End) || given(Field::Duration);
        for &field in Field::VARIANTS {
            if given(field) || (length_given && matches!(field, Field::End | Field::Duration)) {
                continue;
            }
            match self.column_named(&field.to_string()) {
                Ok(found) => {
                    // A column that was mapped to one field does not also fill an optional field of its own name.
                    let free = |index: &usize| REQUIRED.contains(&field) || !self.columns().any(|own| own == *index);
                    self.places[field as usize] = found.filter(free).map(Place::Column);
                }
                Err(problem) => problems.push(problem),
            }
        }

        let lacks = |field: Field| !given(field) && !self.has(field);

        let mut missing: Vec<String> =
            REQUIRED.into_iter().filter(|&field| lacks(field)).map(|field| field.to_string()).collect();
        missing.extend((lacks(Field::End) && lacks(Field::Duration)).then(|| "end or duration".to_owned()));
        if !missing.is_empty() {
            problems.push(format!(
                "there is no column for {}; name one with --map FIELD=COLUMN, or give a value with --set FIELD=VALUE",
                missing.join(", ")
            ));
        } else if problems.is_empty() && self.columns().next().is_none() {
            problems.push("no field comes from the file".to_owned());
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
    }

    fn column_named(&self, name: &str) -> Result<Option<usize>, String> {
        let find =
            |same: &dyn Fn(&str) -> bool| (0..self.names.len()).filter(|&at| same(&self.names[at])).collect::<Vec<_>>();
        let mut found = find(&|own| own == clean(name));
        if found.is_empty() && !fold(name).is_empty() {
            found = find(&|own| fold(own) == fold(name));
        }
        match found[..] {
            [first, second, ..] => {
                Err(format!("columns {} and {} are both called {name:?}; rename one", first + 1, second + 1))
            }
            _ => Ok(found.first().copied()),
        }
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        Field::VARIANTS.iter().filter_map(|&field| self.column(field))
    }

    pub fn column(&self, field: Field) -> Option<usize> {
        if let Some(Place::Column(index)) = self.places[field as usize] { Some(index) } else { None }
    }

    pub fn has(&self, field: Field) -> bool {
        self.places[field as usize].is_some()
    }

    /// Empty where the field or its cell is absent.
    pub fn value<'a>(&'a self, field: Field, record: &'a StringRecord) -> &'a str {
        match &self.places[field as usize] {
            Some(Place::Column(index)) => clean(record.get(*index).unwrap_or_default()),
            Some(Place::Value(value)) => clean(value),
            None => "",
        }
    }

    pub fn records<'a>(&self, text: &'a str) -> csv::Reader<&'a [u8]> {
        reader(&text.as_bytes()[self.body_start..], self.delimiter)
    }

    /// Whether a row that does not read as a job is plainly something else: the header again, where
    /// files were joined; a comment with nothing else on its line; or a total that has no start.
    pub fn is_no_job(&self, record: &StringRecord, raw: &str) -> bool {
        let cell = |index| clean(record.get(index).unwrap_or_default());
        if self.columns().all(|index| fold(cell(index)) == fold(&self.names[index])) {
            return true;
        }
        let mut filled = record.iter().map(clean).filter(|cell| !cell.is_empty());
        let (first, start) = (filled.next().unwrap_or_default(), self.value(Field::Start, record));
        let comment = first.starts_with('#') && filled.next().is_none();
        let total = is_total(first) && (start == first || start.is_empty());
        (comment || total) && !raw.trim_end().contains(['\n', '\r'])
    }

    /// Why a row that may well read as a job cannot be taken for one.
    pub fn doubt(&self, record: &StringRecord) -> Option<String> {
        let first = record.iter().map(clean).find(|cell| !cell.is_empty())?;
        if first.starts_with("# ") {
            Some(format!("{first:?} begins a row that could be a comment or a job; remove the row, or its #"))
        } else if self.column(Field::Start).is_none() && is_total(first) {
            Some(format!("{first:?} begins a row that could be a total or a job; remove the row, or rename it"))
        } else {
            None
        }
    }
}

fn is_total(cell: &str) -> bool {
    ["total", "totals", "grandtotal", "subtotal", "sum"].contains(&fold(cell).as_str())
}

fn check(sources: &[(Field, Source)]) -> Result<(), String> {
    for (index, (field, source)) in sources.iter().enumerate() {
        if sources[..index].iter().any(|(earlier, _)| earlier == field) {
            return Err(format!("{field} is given twice by --map and --set"));
        }
        if *field == Field::Id && matches!(source, Source::Value(value) if !value.is_empty()) {
            return Err("--set id would make every row replace the one before; use --map id=COLUMN".to_owned());
        }
    }
    Ok(())
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |&field: &Field| match self.places[field as usize].as_ref()? {
            Place::Column(index) => Some(format!("{field} from {:?}", self.names[*index])),
            Place::Value(value) => Some(format!("{field} set to {value:?}")),
        };
        f.write_str(&Field::VARIANTS.iter().filter_map(describe).collect::<Vec<_>>().join(", "))
    }
}
