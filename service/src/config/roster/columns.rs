//! Finds a roster's header, and decides which field each column gives.
//!
//! A column that is none of ours is ignored. One that looks like ours, but cannot be taken for it, is refused until the
//! configuration says what it is, because ignoring it could change a bill.

use std::collections::HashMap;

use gpuledger_model::config::RosterSettings;

use super::Fault;
use super::field::Field;
use super::row::Cells;
use crate::tabular::cell::{fold, is_absent, shorten};
use crate::tabular::rows::HeaderLine;

const MAX_COLUMNS: usize = 1_000;
const MAX_COLUMNS_SHOWN: usize = 40;

/// The columns of a roster, each with the field that it gives, if any.
pub(super) struct Columns {
    pub headers: Vec<String>,
    pub fields: Vec<Option<Field>>,
}

impl Columns {
    pub fn of(&self, field: Field) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(move |&column| self.fields[column] == Some(field))
    }

    fn has(&self, field: Field) -> bool {
        self.fields.contains(&Some(field))
    }

    /// Returns whether some column says when a row ends.
    pub fn has_ends(&self) -> bool {
        self.has(Field::Until) || self.has(Field::LastDay)
    }

    pub fn used(&self) -> Vec<(String, String)> {
        let columns = self.fields.iter().zip(&self.headers);
        columns.filter_map(|(field, header)| Some((field.as_ref()?.key().to_owned(), header.clone()))).collect()
    }

    pub fn ignored(&self) -> Vec<String> {
        let columns = self.fields.iter().zip(&self.headers);
        columns.filter(|(field, header)| field.is_none() && !header.is_empty()).map(|(_, name)| name.clone()).collect()
    }

    /// Returns the field that an ignored column may have been meant to give.
    fn suspected_field(&self, header: &str) -> Option<Field> {
        let folded = fold(header);
        let is_missing = |field| match field {
            // A date of any other kind is common in an export, so one end of a period is suspect only beside the other,
            // or beside a discount, which would otherwise apply for all time.
            Field::From => (self.has_ends() || self.has(Field::Discount)) && !self.has(Field::From),
            Field::Until => (self.has(Field::From) || self.has(Field::Discount)) && !self.has_ends(),
            _ => !self.has(field),
        };
        let is_mistyped = |field: &Field| {
            // "Shared" and "Shape" are one letter from "Share".
            let is_distinctive = *field != Field::Share;
            is_distinctive
                && (field.is_rule() || !self.has(*field))
                && !field.is_false_friend(header)
                && field.is_mistyped_as(&folded)
        };
        let is_mentioned = |field: &Field| is_missing(*field) && field.is_mentioned_by(&folded);
        Field::all().find(is_mistyped).or_else(|| Field::all().find(is_mentioned))
    }
}

/// Recognises headers by their usual spellings, and by what the configuration says.
pub(super) struct Finder<'a> {
    /// The fields by each of their folded spellings.
    spellings: HashMap<String, Field>,
    /// The fields that `columns` names, each with its header.
    given: Vec<(Field, &'a str)>,
    ignore: &'a [String],
}

fn is_same_header(first: &str, second: &str) -> bool {
    first == second || (!fold(first).is_empty() && fold(first) == fold(second))
}

impl<'a> Finder<'a> {
    pub fn new(settings: &'a RosterSettings) -> Result<Self, Fault> {
        let with_spellings = |field: Field| field.spellings().into_iter().map(move |spelling| (spelling, field));
        let spellings: HashMap<String, Field> = Field::all().flat_map(with_spellings).collect();
        let mut given = Vec::new();
        for (key, header) in &settings.roster.columns {
            let Some(&field) = spellings.get(&fold(key)) else {
                let keys: Vec<&str> = Field::all().map(Field::key).collect();
                return Err(Fault::of_file(format!(
                    "`columns` of the roster on line {} of the configuration has the unknown key `{key}`; write \
                     FIELD = \"HEADER\" with one of the fields {}",
                    settings.line,
                    keys.join(", ")
                )));
            };
            given.push((field, header.as_str()));
        }
        Ok(Finder { spellings, given, ignore: &settings.roster.ignore })
    }

    /// Returns the line that has the most headers of ours, or `None` if the text is blank.
    pub fn header(&self, text: &str) -> Option<HeaderLine> {
        let closeness = |line: &HeaderLine| {
            let known = line.names.iter().take(MAX_COLUMNS).filter(|header| self.field(header).is_some());
            (known.count(), line.names.iter().filter(|header| !header.is_empty()).count(), line.names.len())
        };
        let rated = HeaderLine::candidates(text).map(|line| (closeness(&line), line));
        rated.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, line)| line)
    }

    /// Refuses a header that lacks the tenant, or a column that the configuration names.
    pub fn check_header(&self, headers: &[String]) -> Result<(), String> {
        if headers.len() > MAX_COLUMNS {
            return Err(format!("the header is over the limit of {MAX_COLUMNS} columns"));
        }
        let is_absent = |wanted: &str| !headers.iter().any(|header| is_same_header(header, wanted));
        let problem = if let Some((field, wanted)) = self.given.iter().find(|(_, wanted)| is_absent(wanted)) {
            format!("there is no column {wanted:?} for `{}`", field.key())
        } else if let Some((field, wanted)) = self.given.iter().find(|(field, name)| self.field(name) != Some(*field)) {
            format!("the column {wanted:?} cannot give `{}`, since it is ignored or gives another field", field.key())
        } else if !headers.iter().any(|header| self.field(header) == Some(Field::Tenant)) {
            "there is no column for the tenant; name one \"tenant\", or give the roster columns = { tenant = \"NAME\" }"
                .to_owned()
        } else {
            return Ok(());
        };
        let shown: Vec<_> = headers.iter().take(MAX_COLUMNS_SHOWN).map(|header| shorten(header)).collect();
        Err(format!("{problem}. The columns there are {shown:?}"))
    }

    /// Gives each column its field.
    pub fn bind(&self, headers: Vec<String>, rows: &[Cells]) -> Result<Columns, String> {
        let fields = headers.iter().map(|header| self.field(header)).collect();
        let mut columns = Columns { headers, fields };
        let any_cell = |column, test: fn(&str) -> bool| rows.iter().any(|row| test(row.get(column)));
        // An "Owner" beside an "Owner Email" has people's names.
        narrow(&mut columns, Field::Owners, |column, _| any_cell(column, |cell| cell.contains('@')));
        for field in [Field::Tenant, Field::Parent, Field::Owners] {
            narrow(&mut columns, field, |_, header| !field.is_second_choice(&fold(header)));
        }

        // Without cost centres, a "Share" is something else, such as Slurm's fair share.
        if !columns.has(Field::CostCentre) {
            for field in &mut columns.fields {
                field.take_if(|field| *field == Field::Share);
            }
        }

        for (column, header) in columns.headers.iter().enumerate() {
            let is_decided = self.is_ignored(header) || self.field(header).is_some() || self.usual(header).is_some();
            if is_decided || !any_cell(column, |cell| !is_absent(cell)) {
                continue;
            }
            if let Some(advice) = unsupported_term(header) {
                return Err(format!(
                    "the column {header:?} is not read; {advice}, or give the roster ignore = [{header:?}]"
                ));
            }
            if let Some(field) = columns.suspected_field(header) {
                let key = field.key();
                let inclusive = if field == Field::Until { " (last_day if the day itself counts)" } else { "" };
                return Err(format!(
                    "the column {header:?} looks like `{key}`, but is not read as that; rename it, or give the roster \
                     columns = {{ {key} = {header:?} }}{inclusive} or ignore = [{header:?}]"
                ));
            }
        }
        Ok(columns)
    }

    fn is_ignored(&self, header: &str) -> bool {
        self.ignore.iter().any(|ignored| is_same_header(header, ignored))
    }

    fn field(&self, header: &str) -> Option<Field> {
        if self.is_ignored(header) {
            return None;
        }
        let given = self.given.iter().find(|(_, wanted)| is_same_header(header, wanted)).map(|&(field, _)| field);
        given.or_else(|| self.usual(header).filter(|usual| !self.given.iter().any(|(field, _)| field == usual)))
    }

    /// Returns the field that a header usually means. It may be a plural, or have a number, as in "Owner 2".
    fn usual(&self, header: &str) -> Option<Field> {
        let folded = fold(header);
        let find = |word: &str| {
            let forms = [Some(word), word.strip_suffix('s'), word.strip_suffix("es")];
            forms.into_iter().flatten().find_map(|form| self.spellings.get(form).copied())
        };
        // A row that begins with "team-1" must not pass for the header.
        let numbered = || find(folded.trim_end_matches(char::is_numeric)).filter(|&field| field != Field::Tenant);
        find(&folded).or_else(numbered).filter(|field| !field.is_false_friend(header))
    }
}

/// Returns what to write instead, if a header is about a term that a roster gives in another way.
fn unsupported_term(header: &str) -> Option<&'static str> {
    let folded = fold(header);
    let has_any = |words: &[&str]| words.iter().any(|word| folded.contains(word));
    let ends_with_any = |words: &[&str]| words.iter().any(|word| folded.ends_with(word));
    let is_date = ends_with_any(&["from", "until", "validto", "start", "end", "startdate", "enddate"]);
    if is_date && folded.starts_with("discount") {
        Some("give the discount a row of its own, with the columns `from` and `until`")
    } else if has_any(&["split", "secondcostcent", "secondarycostcent"]) {
        Some("write a split in the cost centre's cell, as in 4711=60; 4712=40")
    } else {
        None
    }
}

/// Keeps only those of a field's columns that are `preferred`, if any is.
fn narrow(columns: &mut Columns, field: Field, preferred: impl Fn(usize, &str) -> bool) {
    let (kept, dropped): (Vec<usize>, Vec<usize>) =
        columns.of(field).partition(|&column| preferred(column, &columns.headers[column]));
    if !kept.is_empty() {
        for column in dropped {
            columns.fields[column] = None;
        }
    }
}
