//! Reads one row of a roster.

use toml::{Table, Value};

use super::MAX_RULES;
use super::columns::Columns;
use super::field::{Field, TENANT_KEYS};
use super::rules::Patterns;
use super::values::{self, Bound, Share, ValueReader};
use crate::tabular::cell::{UNCALCULATED, clean, fold, is_absent, is_formula_error, is_total, shorten};
use crate::tabular::rows::{self, HeaderLine};

/// The cells of a row, before it is known what they mean.
pub(super) struct Cells {
    pub place: String,
    /// The cells that are not blank, each with its column.
    filled: Vec<(usize, String)>,
    shape: Result<(), String>,
    is_one_line: bool,
}

impl Cells {
    pub fn new(header: &HeaderLine, row: &rows::Row, place: String) -> Cells {
        let cells = row.record.iter().map(clean).enumerate().take(header.names.len() + 1);
        let filled = cells.filter(|(_, cell)| !cell.is_empty()).map(|(column, cell)| (column, cell.to_owned()));
        let is_one_line = !row.raw.trim_end().contains(['\n', '\r']);
        Cells { place, filled: filled.collect(), shape: header.check_shape(row), is_one_line }
    }

    pub fn get(&self, column: usize) -> &str {
        self.filled.binary_search_by_key(&column, |(column, _)| *column).map_or("", |index| &self.filled[index].1)
    }

    /// Returns whether this is what a database's client prints around a table: a line of dashes, or "(2 rows)".
    fn is_query_decoration(&self) -> bool {
        let is_dashes = |cell: &str| cell.starts_with("--") && cell.trim_matches(['-', '+']).is_empty();
        let is_count = |cell: &str| cell.starts_with('(') && cell.contains(" row") && cell.ends_with(')');
        match &self.filled[..] {
            [(_, cell)] if is_count(cell) => true,
            cells => cells.iter().all(|(_, cell)| is_dashes(cell)),
        }
    }
}

/// What one row says about its tenant.
pub(super) struct Row {
    pub place: String,
    pub tenant: String,
    pub from: Option<Bound>,
    pub until: Option<Bound>,
    /// The values of those [`TENANT_KEYS`] that are filled in.
    pub values: Vec<(Field, Value)>,
    pub share: Option<Share>,
    pub owners: Vec<String>,
    pub rules: Vec<Table>,
}

impl Row {
    pub fn value(&self, field: Field) -> Option<&Value> {
        self.values.iter().find(|(given, _)| *given == field).map(|(_, value)| value)
    }
}

/// Reads the rows of one roster.
pub(super) struct RowReader<'a> {
    columns: &'a Columns,
    values: ValueReader<'a>,
    /// How many tenant rules the rows so far have made.
    pub rule_count: usize,
}

impl<'a> RowReader<'a> {
    pub fn new(columns: &'a Columns, values: ValueReader<'a>) -> Self {
        RowReader { columns, values, rule_count: 0 }
    }

    /// Returns `None` for a row that is plainly about no tenant.
    pub fn read(&mut self, cells: &Cells) -> Result<Option<Row>, String> {
        if self.can_skip(cells)? {
            return Ok(None);
        }
        cells.shape.clone()?;
        let columns = self.columns;
        let reader = &mut self.values;

        let tenant = one_value(columns, cells, Field::Tenant, |cell, _| values::name(cell))?;
        let tenant = tenant.ok_or("the row has no tenant; fill it in, or remove the row")?;
        let from = one_value(columns, cells, Field::From, |cell, _| reader.bound(cell, Field::From))?.flatten();
        let until = one_value(columns, cells, Field::Until, |cell, _| reader.bound(cell, Field::Until))?;
        let after_last_day = one_value(columns, cells, Field::LastDay, |cell, _| reader.bound(cell, Field::LastDay))?;
        if until.is_some() && after_last_day.is_some() && until != after_last_day {
            return Err("`until` must be the day after the last day".to_owned());
        }
        let until = until.or(after_last_day).flatten();
        if from.as_ref().zip(until.as_ref()).is_some_and(|(from, until)| until.at <= from.at) {
            return Err("the row is never in force: `until` is exclusive and must be after `from`".to_owned());
        }

        let mut values = Vec::new();
        for field in TENANT_KEYS {
            let value = one_value(columns, cells, field, |cell, header| reader.value(field, cell, header))?;
            values.extend(value.map(|value| (field, value)));
        }
        // An export may give a department's own row that department.
        values.retain(|(field, value)| *field != Field::Parent || value.as_str() != Some(&tenant));
        let share = one_value(columns, cells, Field::Share, |cell, _| values::share(cell))?;
        let owners = each_value(columns, cells, Field::Owners, |cell, _| values::addresses(cell))?;
        let owners = owners.into_iter().flat_map(|(_, addresses)| addresses).collect();

        let mut patterns = Patterns::default();
        for field in Field::all().filter(|field| field.is_rule()) {
            each_value(columns, cells, field, |cell, _| patterns.add(field, cell))?;
        }
        let has_other_rule_columns =
            columns.fields.iter().flatten().any(|field| field.is_rule() && field.key() != "cluster");
        let rules = patterns.into_rules(has_other_rule_columns)?;
        self.rule_count += rules.len();
        if self.rule_count > MAX_RULES {
            return Err(format!("with this row, the roster is over the limit of {MAX_RULES} tenant rules"));
        }
        Ok(Some(Row { place: cells.place.clone(), tenant, from, until, values, share, owners, rules }))
    }

    /// Returns whether a row is a comment, a total, the header again, or has nothing in the columns that are read. It
    /// fails for a row that could as well be a tenant.
    fn can_skip(&self, cells: &Cells) -> Result<bool, String> {
        let Some((first_column, first)) = cells.filled.first() else { return Ok(false) };
        let field_of = |column: usize| self.columns.fields.get(column).copied().flatten();
        let mut read = cells.filled.iter().filter(|(column, _)| field_of(*column).is_some());
        let is_comment = first.starts_with('#') && !is_formula_error(first);
        if is_comment && cells.filled.len() == 1 && cells.is_one_line {
            return Ok(true);
        }
        if cells.is_query_decoration() {
            return Ok(true);
        }
        if cells.shape.is_err() {
            return Ok(false);
        }
        if is_comment && (first.starts_with("# ") || field_of(*first_column) == Some(Field::Tenant)) {
            let first = shorten(first);
            return Err(format!(
                "{first:?} begins a row that could be a comment or a tenant; remove the row, or its #"
            ));
        }
        let is_sum = |(column, _): &(usize, String)| {
            column == first_column
                || matches!(field_of(*column), Some(Field::Budget | Field::GpuQuota | Field::FairShare))
        };
        if is_total(first) && read.clone().all(is_sum) {
            return Ok(true);
        }
        let is_number =
            |(column, cell): &(usize, String)| column == first_column || !cell.contains(char::is_alphabetic);
        if is_total(first) && read.clone().all(is_number) {
            return Err(format!(
                "{first:?} begins a row that could be a total or a tenant; remove the row, or rename it"
            ));
        }
        // A tenant may be called "team", so one cell does not make a header.
        let is_header_shaped = read.clone().count() != 1 || self.columns.fields.iter().flatten().count() == 1;
        Ok(is_header_shaped && read.all(|(column, cell)| fold(cell) == fold(&self.columns.headers[*column])))
    }
}

/// Reads each of a field's cells that has a value. `read` is also given the column's header, and its error continues a
/// text that quotes the cell.
fn each_value<T>(
    columns: &Columns,
    cells: &Cells,
    field: Field,
    mut read: impl FnMut(&str, &str) -> Result<T, String>,
) -> Result<Vec<(usize, T)>, String> {
    let mut values = Vec::new();
    for column in columns.of(field) {
        let cell = cells.get(column);
        let header = &columns.headers[column];
        // A tenant may be called "NA" or "unknown".
        if cell.is_empty() || (field != Field::Tenant && is_absent(cell)) {
            continue;
        }
        let value = match cell {
            UNCALCULATED => {
                Err("is a formula with no saved value; open the workbook in a spreadsheet, and save it".into())
            }
            _ if is_formula_error(cell) => Err("is a spreadsheet's error; fix the formula".into()),
            _ => read(cell, header),
        };
        values.push((
            column,
            value.map_err(|problem| format!("{:?} in the column {header:?} {problem}", shorten(cell)))?,
        ));
    }
    Ok(values)
}

/// Reads a field that has one value, on which its columns must agree.
fn one_value<T: PartialEq>(
    columns: &Columns,
    cells: &Cells,
    field: Field,
    read: impl FnMut(&str, &str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let mut values = each_value(columns, cells, field, read)?.into_iter();
    let Some((first_column, first)) = values.next() else { return Ok(None) };
    match values.find(|(_, other)| *other != first) {
        None => Ok(Some(first)),
        Some((other_column, _)) => {
            let [first, other] = [first_column, other_column].map(|column| &columns.headers[column]);
            let key = field.key();
            let advice = if fold(first) == fold(other) {
                "remove one".to_owned()
            } else {
                format!("remove one, or give the roster columns = {{ {key} = {first:?} }}")
            };
            Err(format!("the columns {first:?} and {other:?} both give `{key}`, and they differ; {advice}"))
        }
    }
}
