//! Credits a tenant with an amount, or charges it one.

use gpuledger_billing::{Cause, Credit, Line, Statement, short_id};
use gpuledger_model::config::Config;
use gpuledger_model::money::{Amount, Currency};
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::StoredAmendment;
use crate::ledger::statement::BillingContext;
use crate::ledger::{Ledger, refuse};
use crate::store::StoreError;

/// A command to credit a tenant for a month, or for one line of it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CreditOrder")]
pub struct CreditCommand {
    pub month: Month,
    pub tenant: String,
    pub line: Option<String>,
    /// The amount as it was typed. A negative amount is a charge.
    pub amount: String,
    pub reason: String,
}

impl Ledger {
    /// Stores a credit, unless the ledger has the same one already.
    pub fn credit(
        &self,
        command: &CreditCommand,
        config: &Config,
        now: Timestamp,
    ) -> Result<StoredAmendment<Credit>, StoreError> {
        self.write(&self.writers.commands, |transaction| {
            credit(&BillingContext::load(transaction, config, now)?, command)
        })
    }
}

fn credit(context: &BillingContext, command: &CreditCommand) -> Result<StoredAmendment<Credit>, StoreError> {
    let CreditCommand { month, tenant, line, amount, reason } = command;
    let statement = context.statement(*month)?;
    let later = context.later_statements(*month)?;
    let billed = billed_lines(&statement, &later, tenant);
    if billed.is_empty() {
        return refuse(format!("the statement of {month} has no tenant {tenant:?}"));
    }
    if let Some(line) = line
        && billed.iter().all(|billed| billed.id != *line)
    {
        return refuse(format!("{tenant:?} has no line {line:?} in {month}"));
    }

    let amount = parse_amount(amount, Currency::try_from(statement.currency.clone()).map_err(StoreError::unreadable)?)?;
    let id = short_id('K', &serde_json::json!([month, tenant, line, amount, reason]));
    let shown_in = context.chain.months.next_open(*month);
    if let Some(entry) = context.transaction.credits()?.into_iter().find(|credit| credit.id == id) {
        return Ok(StoredAmendment {
            shown_in: entry.billed_in.unwrap_or(shown_in),
            entry,
            repeat: true,
            warning: None,
        });
    }

    let entry = Credit {
        id,
        made: context.now,
        month: *month,
        tenant: tenant.clone(),
        line: line.clone(),
        amount,
        currency: statement.currency.clone(),
        reason: reason.clone(),
        billed_in: None,
    };
    context.transaction.add_credit(&entry)?;

    let cost: Decimal = billed.iter().filter_map(|line| line.cost).sum();
    let warning = (amount > cost).then(|| format!("that is more than the {cost} that it was billed for {month}"));
    Ok(StoredAmendment { entry, shown_in, repeat: false, warning })
}

/// Returns the tenant's lines in `statement`, and the corrections of that month in it and in the `later` statements.
fn billed_lines<'a>(statement: &'a Statement, later: &'a [Statement], tenant: &str) -> Vec<&'a Line> {
    let find_tenant = |statement: &'a Statement| statement.tenants.iter().find(|total| total.tenant == tenant);
    let mut lines = Vec::new();
    if let Some(total) = find_tenant(statement) {
        lines.extend(&total.lines);
    }
    for total in std::iter::once(statement).chain(later).filter_map(find_tenant) {
        for correction in &total.corrections {
            let is_charge = !matches!(correction.cause, Cause::Exchange | Cause::CostMove);
            if is_charge && correction.corrects.month == statement.month {
                lines.push(&correction.line);
            }
        }
    }
    lines
}

fn parse_amount(text: &str, currency: Currency) -> Result<Decimal, StoreError> {
    let (sign, digits) = match text.trim().strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text),
    };
    let amount: Amount = digits.parse().map_err(StoreError::Refused)?;
    match amount.minor_units(currency).map_err(StoreError::Refused)? {
        0 => refuse("a credit of nothing changes nothing"),
        minor_units => Ok(currency.to_decimal(sign * minor_units)),
    }
}
