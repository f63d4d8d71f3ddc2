//! Writes a journal's entries as rows, one for each posting.

use rust_decimal::Decimal;

use super::{Accounts, Entry, Posting, entries};
use crate::exact::with_places;
use crate::render::sheet::Type::Text;
use crate::render::sheet::{Column, MONEY, Sheet, Value};
use crate::statement::{Statement, Status};

struct Row<'a> {
    statement: &'a Statement,
    accounts: &'a Accounts,
    entry: &'a Entry<'a>,
    posting: &'a Posting<'a>,
}

impl Row<'_> {
    /// Writes `amount` if it belongs on this side, and otherwise zero. No amount is negative.
    fn side(&self, amount: Decimal) -> Value {
        with_places(amount.max(Decimal::ZERO), self.statement.total.scale()).into()
    }

    /// Returns the month's last day, so that the entry falls in the month's accounting period.
    fn date(&self) -> Option<String> {
        self.statement.month.next().first_day().pred_opt().map(|day| day.to_string())
    }

    fn status(&self) -> &'static str {
        match self.statement.status {
            Status::Closed => "final",
            Status::Open => "draft",
            Status::WhatIf => "what-if",
        }
    }
}

fn columns<'a>() -> Vec<Column<Row<'a>>> {
    vec![
        ("date", Text, |row| row.date().into()),
        ("reference", Text, |row| (&row.entry.reference).into()),
        ("status", Text, |row| row.status().into()),
        ("company", Text, |row| row.accounts.company.as_ref().into()),
        ("account", Text, |row| row.posting.account.into()),
        ("cost_centre", Text, |row| row.posting.cost_centre.as_ref().into()),
        ("debit", MONEY, |row| row.side(row.posting.amount)),
        ("credit", MONEY, |row| row.side(-row.posting.amount)),
        ("currency", Text, |row| (&row.statement.currency).into()),
        ("month", Text, |row| row.statement.month.into()),
        ("tenant", Text, |row| row.entry.tenant.into()),
        ("description", Text, |row| (&row.entry.description).into()),
    ]
}

/// Returns the header of a journal.
pub fn column_names() -> Vec<&'static str> {
    columns().into_iter().map(|(name, ..)| name).collect()
}

/// Makes the journal of a statement. Usage that has no price cannot be posted, so it is left out.
pub fn sheet(statement: &Statement, accounts: &Accounts) -> Sheet {
    let entries = entries(statement, accounts);
    let mut rows = Vec::new();
    for entry in &entries {
        rows.extend(entry.postings.iter().map(|posting| Row { statement, accounts, entry, posting }));
    }
    Sheet::new(&columns(), rows)
}
