//! Finds the header of a CSV file, its delimiter and each field's column.

use std::fmt;

use csv::StringRecord;
use gpuledger_service::tabular::cell::{clean, fold, is_total};
use gpuledger_service::tabular::rows::HeaderLine;
use strum::{EnumCount, VariantArray};

use super::{Field, ImportError, Source};

/// A job needs these fields, and also an end or a duration.
const REQUIRED: [Field; 4] = [Field::Tenant, Field::Start, Field::Gpus, Field::Model];
const MAX_COLUMNS_SHOWN: usize = 40;

/// A field's [`Source`], with the name of a column resolved to its index.
enum Binding {
    Column(usize),
    Value(String),
}

/// The header line of a CSV file, and where each field is found under it.
pub(super) struct Header {
    pub line: HeaderLine,
    bindings: [Option<Binding>; Field::COUNT],
}

impl Header {
    /// Finds the first line that, under some delimiter, has a column for every field that needs one. If there is none,
    /// the error is about the line that came closest.
    pub fn find(text: &str, sources: &[(Field, Source)]) -> Result<Header, ImportError> {
        check_sources(sources).map_err(ImportError::Mapping)?;
        let mut best_closeness = None;
        let mut best_problem = "the file is empty".to_owned();
        for line in HeaderLine::candidates(text) {
            let mut header = Header { line, bindings: Default::default() };
            let Err(problem) = header.bind_fields(sources) else { return Ok(header) };

            let closeness = Some((header.bound_columns().count(), header.line.names.len()));
            if closeness > best_closeness {
                let line = gpuledger_model::text::line_at(text, header.line.start);
                let shown = &header.line.names[..header.line.names.len().min(MAX_COLUMNS_SHOWN)];
                best_closeness = closeness;
                best_problem = format!("line {line}: {problem}. The columns there are {shown:?}");
            }
        }
        Err(ImportError::Mapping(best_problem))
    }

    /// Binds the fields in `sources` as given, and each other field to the column of its own name.
    fn bind_fields(&mut self, sources: &[(Field, Source)]) -> Result<(), String> {
        let mut problems = Vec::new();
        for (field, source) in sources {
            match source {
                Source::Value(value) => self.bindings[*field as usize] = Some(Binding::Value(value.clone())),
                Source::Column(name) => match self.column_named(name) {
                    Ok(Some(index)) => self.bindings[*field as usize] = Some(Binding::Column(index)),
                    Ok(None) => problems.push(format!("there is no column {name:?} for {field}")),
                    Err(problem) => problems.push(problem),
                },
            }
        }

        let is_given = |field| sources.iter().any(|(given, _)| *given == field);
        let is_length_given = is_given(Field::End) || is_given(Field::Duration);
        for &field in Field::VARIANTS {
            if is_given(field) || (is_length_given && matches!(field, Field::End | Field::Duration)) {
                continue;
            }
            match self.column_named(&field.to_string()) {
                Ok(found) => {
                    // A column that was mapped to one field does not also fill an optional field of its own name.
                    let is_free =
                        |index: &usize| REQUIRED.contains(&field) || !self.bound_columns().any(|bound| bound == *index);
                    self.bindings[field as usize] = found.filter(is_free).map(Binding::Column);
                }
                Err(problem) => problems.push(problem),
            }
        }

        let lacks = |field: Field| !is_given(field) && !self.has(field);
        let mut missing: Vec<String> =
            REQUIRED.into_iter().filter(|&field| lacks(field)).map(|field| field.to_string()).collect();
        if lacks(Field::End) && lacks(Field::Duration) {
            missing.push("end or duration".to_owned());
        }
        if !missing.is_empty() {
            problems.push(format!(
                "there is no column for {}; name one with --map FIELD=COLUMN, or give a value with --set FIELD=VALUE",
                missing.join(", ")
            ));
        } else if problems.is_empty() && self.bound_columns().next().is_none() {
            problems.push("no field comes from the file".to_owned());
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
    }

    /// Finds the column with exactly this name, or else the one that differs only in case and punctuation.
    fn column_named(&self, name: &str) -> Result<Option<usize>, String> {
        let find = |matches: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.line.names.len()).filter(|&index| matches(&self.line.names[index])).collect()
        };
        let mut found = find(&|column| column == clean(name));
        if found.is_empty() && !fold(name).is_empty() {
            found = find(&|column| fold(column) == fold(name));
        }
        match found[..] {
            [first, second, ..] => {
                Err(format!("columns {} and {} are both called {name:?}; rename one", first + 1, second + 1))
            }
            _ => Ok(found.first().copied()),
        }
    }

    fn bound_columns(&self) -> impl Iterator<Item = usize> {
        Field::VARIANTS.iter().filter_map(|&field| self.column(field))
    }

    pub fn column(&self, field: Field) -> Option<usize> {
        if let Some(Binding::Column(index)) = self.bindings[field as usize] { Some(index) } else { None }
    }

    pub fn has(&self, field: Field) -> bool {
        self.bindings[field as usize].is_some()
    }

    /// Returns the field's value in a row. It is empty if the field or its cell is absent.
    pub fn value<'a>(&'a self, field: Field, record: &'a StringRecord) -> &'a str {
        match &self.bindings[field as usize] {
            Some(Binding::Column(index)) => clean(record.get(*index).unwrap_or_default()),
            Some(Binding::Value(value)) => clean(value),
            None => "",
        }
    }

    /// Returns whether a row that cannot be read as a job is plainly something else: the header again, where files
    /// were joined; a comment with nothing else on its line; or a total that has no start.
    pub fn can_skip(&self, record: &StringRecord, raw: &str) -> bool {
        let cell = |index| clean(record.get(index).unwrap_or_default());
        if self.bound_columns().all(|index| fold(cell(index)) == fold(&self.line.names[index])) {
            return true;
        }
        let mut filled = record.iter().map(clean).filter(|cell| !cell.is_empty());
        let first = filled.next().unwrap_or_default();
        let start = self.value(Field::Start, record);
        let is_comment = first.starts_with('#') && filled.next().is_none();
        let is_total_row = is_total(first) && (start == first || start.is_empty());
        (is_comment || is_total_row) && !raw.trim_end().contains(['\n', '\r'])
    }

    /// Returns why a row is refused even if it can be read as a job: it could also be a comment or a total.
    pub fn ambiguity(&self, record: &StringRecord) -> Option<String> {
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

fn check_sources(sources: &[(Field, Source)]) -> Result<(), String> {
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
        let describe = |&field: &Field| match self.bindings[field as usize].as_ref()? {
            Binding::Column(index) => Some(format!("{field} from {:?}", self.line.names[*index])),
            Binding::Value(value) => Some(format!("{field} set to {value:?}")),
        };
        f.write_str(&Field::VARIANTS.iter().filter_map(describe).collect::<Vec<_>>().join(", "))
    }
}
