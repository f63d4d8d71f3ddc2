//! Turns a statement into double entries for the general ledger.
//!
//! An entry debits what one tenant owes to its cost centres, and credits the sum to the operator. A tenant that changed
//! its parent has one entry for each parent. A department's journal therefore has whole entries of the month's journal,
//! under the same references, and posting both can be noticed.
//!
//! A closed month's journal is final, so the entries, their order and their wording must never change.

mod accounts;
mod sheet;

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::text::{join_with_and, printable};
use gpuledger_model::time::Month;
use rust_decimal::Decimal;

pub use self::accounts::Accounts;
pub use self::sheet::{column_names, sheet};
use crate::statement::{Statement, Status, TenantTotal, short_id};

/// Postings that add up to zero.
struct Entry<'a> {
    reference: String,
    tenant: &'a str,
    description: String,
    postings: Vec<Posting<'a>>,
}

/// One row of an entry.
struct Posting<'a> {
    account: &'a str,
    cost_centre: Option<String>,
    /// A debit is positive, and a credit is negative.
    amount: Decimal,
}

/// What a tenant was charged while it had one line of ancestors.
#[derive(Default)]
struct Charges<'a> {
    /// The net sum for each expense account and cost centre.
    sums: BTreeMap<(&'a str, Option<String>), Decimal>,
    has_own_charges: bool,
    corrected_months: BTreeSet<Month>,
    unpriced_gpu_hours: Decimal,
}

/// Returns the entries in the order of the tenants. Charges that change no account's balance make no entry.
fn entries<'a>(statement: &'a Statement, accounts: &'a Accounts) -> Vec<Entry<'a>> {
    let mut entries = Vec::new();
    for total in &statement.tenants {
        for (ancestors, charges) in charges_by_ancestors(statement, total, accounts) {
            let postings = postings(&charges, accounts);
            if !postings.is_empty() {
                entries.push(Entry {
                    reference: reference(statement, accounts, &total.tenant, &ancestors),
                    tenant: &total.tenant,
                    description: description(statement, &total.tenant, &ancestors, &charges),
                    postings,
                });
            }
        }
    }
    entries
}

fn charges_by_ancestors<'a>(
    statement: &Statement,
    total: &TenantTotal,
    accounts: &'a Accounts,
) -> BTreeMap<Vec<String>, Charges<'a>> {
    let lines = total.lines.iter().map(|line| (line, statement.month));
    // A correction in an earlier currency is posted through its exchange, which is a further correction.
    let in_currency = total.corrections.iter().filter(|correction| correction.currency == statement.currency);
    let corrections = in_currency.map(|correction| (&correction.line, correction.corrects.month));

    let mut by_ancestors: BTreeMap<Vec<String>, Charges> = BTreeMap::new();
    for (line, month) in lines.chain(corrections) {
        let charges = by_ancestors.entry(total.ancestors_of(line).to_vec()).or_default();
        charges.unpriced_gpu_hours += line.unpriced_gpu_hours();
        if line.cost.is_none() {
            continue;
        }
        if month == statement.month {
            charges.has_own_charges = true;
        } else {
            charges.corrected_months.insert(month);
        }
        let account = accounts.expense_account(line);
        for part in total.parts_of(line) {
            *charges.sums.entry((account, part.name)).or_default() += part.cost.unwrap_or_default();
        }
    }
    by_ancestors
}

/// Returns the tenant's side of an entry, and then the operator's. Cost that only moves between cost centres leaves
/// nothing for the operator's side.
fn postings<'a>(charges: &Charges<'a>, accounts: &'a Accounts) -> Vec<Posting<'a>> {
    let mut postings = Vec::new();
    for (&(account, ref cost_centre), &amount) in &charges.sums {
        postings.push(Posting { account, cost_centre: cost_centre.clone(), amount });
    }
    let owed: Decimal = charges.sums.values().sum();
    postings.push(Posting {
        account: accounts.recovery_account(),
        cost_centre: accounts.recovery_cost_centre.clone(),
        amount: -owed,
    });
    postings.retain(|posting| !posting.amount.is_zero());
    postings
}

/// Returns the word that marks a journal which must not be posted, or `None` for a final one.
fn mark(status: Status) -> Option<&'static str> {
    match status {
        Status::Closed => None,
        Status::Open => Some("DRAFT"),
        Status::WhatIf => Some("WHAT-IF"),
    }
}

/// The reference depends on no amount and no hash. A month that is closed again after a restore so keeps its
/// references, and posting it a second time is still noticed.
fn reference(statement: &Statement, accounts: &Accounts, tenant: &str, ancestors: &[String]) -> String {
    let id = short_id('J', &serde_json::json!([statement.month, tenant, ancestors]));
    let reference = format!("{}-{}-{id}", accounts.reference_prefix(), statement.month);
    match mark(statement.status) {
        Some(mark) => format!("{mark}-{reference}"),
        None => reference,
    }
}

fn description(statement: &Statement, tenant: &str, ancestors: &[String], charges: &Charges) -> String {
    let month = statement.month;
    let payer = match ancestors.first() {
        Some(parent) => format!("{tenant} in {parent}"),
        None => tenant.to_owned(),
    };
    let corrected = join_with_and(charges.corrected_months.iter().map(Month::to_string));
    let mut text = match (charges.has_own_charges, charges.corrected_months.is_empty()) {
        (_, true) => format!("GPU charges for {month}: {payer}"),
        (true, false) => format!("GPU charges for {month} and corrections of {corrected}: {payer}"),
        (false, false) => format!("Corrections of GPU charges for {corrected}: {payer}"),
    };
    if charges.unpriced_gpu_hours > Decimal::ZERO {
        text += &format!(" (without {} unpriced GPU-hours)", charges.unpriced_gpu_hours.normalize());
    }
    if statement.simulated {
        text = format!("Simulated. {text}");
    }
    if let Some(mark) = mark(statement.status) {
        text = format!("{mark}, not for posting. {text}");
    }
    printable(&text)
}
