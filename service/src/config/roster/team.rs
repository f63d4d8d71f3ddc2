//! Writes the rows of each tenant as one `[[tenant]]`, and as dated entries for what those rows say between dates.

use std::collections::{HashMap, HashSet};

use gpuledger_model::config::Appendix;
use gpuledger_model::time::{DAY_MS, HOUR_MS, Timestamp};
use toml::Value;

use super::Fault;
use super::field::{Field, TENANT_KEYS};
use super::row::Row;
use super::values::Bound;

/// The rows of one tenant, of which there is at least one.
struct Team<'a>(Vec<&'a Row>);

/// One value of a key, from the row that first gives it until it ends.
struct Term<'a> {
    row: &'a Row,
    value: &'a Value,
    until: Option<&'a Bound>,
    /// The last row that gives the value.
    latest_row: &'a Row,
}

fn start(row: &Row) -> Timestamp {
    row.from.as_ref().map_or(Timestamp(i64::MIN), |from| from.at)
}

fn end(until: Option<&Bound>) -> Timestamp {
    until.map_or(Timestamp(i64::MAX), |until| until.at)
}

fn is_dated(row: &Row) -> bool {
    row.from.is_some() || row.until.is_some()
}

/// Returns the list that gives a key between dates, and the key of that list's entries.
fn dated_form(field: Field, value: &Value) -> Option<(&'static str, &'static str)> {
    match field {
        Field::Parent => Some(("parent", "parent")),
        Field::CostCentre if value.is_table() => Some(("funding", "shares")),
        Field::CostCentre => Some(("funding", "cost_centre")),
        Field::Discount => Some(("discount", "percent")),
        Field::Budget => Some(("budget", "amount")),
        _ => None,
    }
}

/// Writes all the tenants, in the order of their first rows, and returns their names. `has_ends` says that the roster
/// has a column for the end of a row.
pub(super) fn write_all(rows: &[Row], has_ends: bool, appendix: &mut Appendix) -> Result<Vec<String>, Fault> {
    check_spellings(rows)?;
    let mut positions = HashMap::new();
    let mut teams: Vec<Team> = Vec::new();
    for row in rows {
        let position = *positions.entry(&row.tenant).or_insert(teams.len());
        if position == teams.len() {
            teams.push(Team(Vec::new()));
        }
        teams[position].0.push(row);
    }
    for team in &teams {
        team.write(has_ends, appendix)?;
    }
    Ok(teams.iter().map(|team| team.0[0].tenant.clone()).collect())
}

/// Refuses two names that differ only in case, since they would divide one team's or one department's bill.
fn check_spellings(rows: &[Row]) -> Result<(), Fault> {
    let mut first_spellings = HashMap::new();
    for row in rows {
        for name in [row.tenant.as_str()].into_iter().chain(row.value(Field::Parent).and_then(Value::as_str)) {
            let (first, place) = *first_spellings.entry(name.to_lowercase()).or_insert((name, &row.place));
            if first != name {
                let message = format!("{name:?} differs only in case from {first:?} on {place}; spell them alike");
                return Err(Fault::at(&row.place, message));
            }
        }
    }
    Ok(())
}

fn contradiction(field: Field, (row, value): (&Row, &Value), (other_row, other): (&Row, &Value)) -> Fault {
    let advice = match dated_form(field, value) {
        Some(_) if field == Field::CostCentre => {
            "give the rows a `from` and an `until` that do not overlap, or write a split in one cell, as in \
             4711=60; 4712=40"
        }
        Some(_) => "give the rows a `from` and an `until` that do not overlap",
        None => "it has no dates, so make them agree",
    };
    let key = field.key();
    let message = format!("`{key}` of {:?} is {value} here, and {other} on {}; {advice}", row.tenant, other_row.place);
    Fault::at(&row.place, message)
}

impl<'a> Team<'a> {
    fn write(&self, has_ends: bool, appendix: &mut Appendix) -> Result<(), Fault> {
        self.check_gaps()?;
        if !has_ends {
            self.check_blank_discounts()?;
        }
        let first = self.0[0];
        let name = Value::from(first.tenant.as_str());
        appendix.entry("tenant", &first.place);
        appendix.value("name", &name, &first.place);
        appendix.array("owners", &self.owners());
        appendix.array("match", &self.rules());

        let mut terms = Vec::new();
        for field in TENANT_KEYS {
            let values = self.0.iter().filter_map(|&row| Some((row, row.value(field)?)));
            let (dated, undated): (Vec<_>, Vec<_>) =
                values.partition(|(row, value)| is_dated(row) && dated_form(field, value).is_some());
            if let Some(&(row, value)) = undated.first() {
                if let Some(&other) = undated.iter().find(|(_, other)| *other != value) {
                    return Err(contradiction(field, other, (row, value)));
                }
                if value.is_table() {
                    terms.push((field, Term { row, value, until: None, latest_row: row }));
                } else {
                    appendix.value(field.key(), value, &row.place);
                }
            }
            terms.extend(join_periods(field, dated, has_ends)?.into_iter().map(|term| (field, term)));
        }

        for (field, Term { row, value, until, .. }) in terms {
            let Some((list, key)) = dated_form(field, value) else { continue };
            appendix.entry(list, &row.place);
            appendix.value("tenant", &name, &row.place);
            appendix.value(key, value, &row.place);
            for (key, date) in dates(row.from.as_ref(), until) {
                appendix.value(key, &date, &row.place);
            }
        }
        Ok(())
    }

    /// Returns the owners in the rows that end last, so that a former owner gets no more statements.
    fn owners(&self) -> Vec<(Value, &'a str)> {
        let with_owners = self.0.iter().copied().filter(|row| !row.owners.is_empty());
        let last_end = with_owners.clone().map(|row| end(row.until.as_ref())).max();
        let mut seen = HashSet::new();
        let mut owners = Vec::new();
        for row in with_owners.filter(|row| Some(end(row.until.as_ref())) == last_end) {
            let new = row.owners.iter().filter(|owner| seen.insert(owner.to_lowercase()));
            owners.extend(new.map(|owner| (Value::from(owner.as_str()), row.place.as_str())));
        }
        owners
    }

    fn rules(&self) -> Vec<(Value, &'a str)> {
        let mut seen = HashSet::new();
        let mut rules = Vec::new();
        for &row in &self.0 {
            for mut rule in row.rules.iter().cloned() {
                for (key, date) in dates(row.from.as_ref(), row.until.as_ref()) {
                    rule.entry(key).or_insert(date);
                }
                let rule = Value::from(rule);
                if seen.insert(rule.to_string()) {
                    rules.push((rule, row.place.as_str()));
                }
            }
        }
        rules
    }

    /// Refuses a blank discount after a dated one in a roster with no ends, since it could mean none or the same.
    fn check_blank_discounts(&self) -> Result<(), Fault> {
        let mut rows: Vec<&Row> = self.0.iter().copied().filter(|row| is_dated(row)).collect();
        // Of the rows that begin together, one is kept, and it has a discount if any of them has.
        rows.sort_by_key(|row| (start(row), row.value(Field::Discount).is_none()));
        rows.dedup_by_key(|row| start(row));
        for (earlier, row) in rows.iter().zip(rows.iter().skip(1)) {
            if let Some(discount) = earlier.value(Field::Discount)
                && discount.as_str() != Some("0%")
                && row.value(Field::Discount).is_none()
            {
                let message = format!(
                    "`discount` of {:?} is blank here, and {discount} on {}; write 0% to end it, or repeat it",
                    row.tenant, earlier.place
                );
                return Err(Fault::at(&row.place, message));
            }
        }
        Ok(())
    }

    /// Refuses a gap of one day between two rows, which comes of writing the last day as `until`.
    fn check_gaps(&self) -> Result<(), Fault> {
        let mut rows: Vec<&Row> = self.0.iter().copied().filter(|row| is_dated(row)).collect();
        rows.sort_by_key(|row| start(row));
        let Some(mut last_to_end) = rows.first().copied() else { return Ok(()) };
        for row in rows {
            if let (Some(until), Some(from)) = (&last_to_end.until, &row.from)
                && (from.at - until.at - DAY_MS).abs() <= HOUR_MS
            {
                let message = format!(
                    "no row of {:?} covers {}, because `until` is exclusive and {} begins a day later; write {}, or \
                     call the column \"last day\"",
                    row.tenant, until.text, row.place, from.text
                );
                return Err(Fault::at(&last_to_end.place, message));
            }
            if end(row.until.as_ref()) > end(last_to_end.until.as_ref()) {
                last_to_end = row;
            }
        }
        Ok(())
    }
}

fn dates(from: Option<&Bound>, until: Option<&Bound>) -> Vec<(&'static str, Value)> {
    let bounds = [("from", from), ("until", until)];
    bounds.into_iter().filter_map(|(key, bound)| Some((key, bound?.text.as_str().into()))).collect()
}

/// Joins the rows that give a key the same value into one term, so that a row which changes only another key does not
/// cut the statement's lines. In a roster with no column for the ends, a value lasts until the next one begins.
fn join_periods<'a>(
    field: Field,
    mut values: Vec<(&'a Row, &'a Value)>,
    has_ends: bool,
) -> Result<Vec<Term<'a>>, Fault> {
    values.sort_by_key(|(row, _)| start(row));
    let mut terms: Vec<Term> = Vec::new();
    for (row, value) in values {
        let until = row.until.as_ref();
        match terms.last_mut() {
            Some(last) if last.value == value && start(row) <= end(last.until) => {
                last.latest_row = row;
                if end(until) > end(last.until) {
                    last.until = until;
                }
                continue;
            }
            Some(last) if !has_ends && start(last.latest_row) < start(row) => last.until = row.from.as_ref(),
            Some(last) if start(row) < end(last.until) => {
                return Err(contradiction(field, (row, value), (last.latest_row, last.value)));
            }
            _ => {}
        }
        terms.push(Term { row, value, until, latest_row: row });
    }
    Ok(terms)
}
