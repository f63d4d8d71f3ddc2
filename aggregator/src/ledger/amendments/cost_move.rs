//! Moves cost of a tenant's closed month to another cost centre.

use std::collections::BTreeMap;

use gpuledger_billing::{ChargedCentres, CostMove, Statement, short_id};
use gpuledger_model::config::{Code, Config};
use gpuledger_model::money::{Amount, Currency};
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::StoredAmendment;
use crate::ledger::statement::BillingContext;
use crate::ledger::{Ledger, refuse};
use crate::store::{StoreError, Transaction};

/// The word for no cost centre.
const NONE: &str = "none";

/// A command to move cost of a tenant's closed month to another cost centre.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CostMoveOrder")]
pub struct MoveCostCommand {
    pub month: Month,
    pub tenant: String,
    /// The cost centre that the cost leaves, or `none`. It may be left out if only one bears the tenant's cost.
    pub from: Option<String>,
    /// The cost centre that gets the cost, or `none`.
    pub to: String,
    /// The amount as it was typed. The default is all that the cost centre bears for the tenant and the month.
    pub amount: Option<String>,
    pub reason: String,
}

/// What a command asks for, once its texts have been read.
struct Order<'a> {
    command: &'a MoveCostCommand,
    to: Option<String>,
    amount: Option<Decimal>,
}

impl Ledger {
    /// Stores a move, unless the ledger has the same one already.
    pub fn move_cost(
        &self,
        command: &MoveCostCommand,
        config: &Config,
        now: Timestamp,
    ) -> Result<StoredAmendment<CostMove>, StoreError> {
        self.write(&self.writers.commands, |transaction| {
            move_cost(&BillingContext::load(transaction, config, now)?, command)
        })
    }
}

fn move_cost(context: &BillingContext, command: &MoveCostCommand) -> Result<StoredAmendment<CostMove>, StoreError> {
    let MoveCostCommand { month, tenant, reason, .. } = command;
    if context.chain.months.get(*month).is_none() {
        return refuse(format!(
            "{month} is open, so its cost follows the configuration; give {tenant:?} a [[funding]] with dates instead"
        ));
    }
    let statement = context.statement(*month)?;
    let later = context.later_statements(*month)?;
    let charged = ChargedCentres::new(&statement, &later, tenant);
    let currency = Currency::try_from(statement.currency.clone()).map_err(StoreError::unreadable)?;

    let named_from = command.from.as_deref().map(|text| parse_cost_centre(text, &charged)).transpose()?;
    let order = Order {
        command,
        to: parse_cost_centre(&command.to, &charged)?,
        amount: command.amount.as_deref().map(|text| parse_amount(text, currency)).transpose()?,
    };

    // A repeat is looked for first, since the move that it repeats has changed what the cost centres bear.
    let shown_in = context.chain.months.next_open(*month);
    let is_repeated = |earlier: &CostMove| earlier.id == order.id(named_from.as_ref().unwrap_or(&earlier.from));
    if let Some(entry) = context.transaction.cost_moves()?.into_iter().find(is_repeated) {
        let shown_in = entry.billed_in.unwrap_or(shown_in);
        return Ok(StoredAmendment { entry, shown_in, repeat: true, warning: None });
    }

    let (from, amount) = order.source(named_from, &charged.balances(), currency)?;
    let entry = CostMove {
        id: order.id(&from),
        made: context.now,
        month: *month,
        tenant: tenant.clone(),
        parts: charged.divide(&from, amount),
        from,
        to: order.to,
        amount,
        currency: statement.currency.clone(),
        reason: reason.clone(),
        billed_in: None,
    };
    context.transaction.add_cost_move(&entry)?;

    let unknown_centre = entry.to.as_ref().filter(|name| !is_in_use(name, context, later.iter().chain([&statement])));
    let warning = unknown_centre.map(|name| format!("no tenant has the cost centre {name:?}; check its spelling"));
    Ok(StoredAmendment { entry, shown_in, repeat: false, warning })
}

impl Order<'_> {
    fn id(&self, from: &Option<String>) -> String {
        let MoveCostCommand { month, tenant, reason, .. } = self.command;
        short_id('M', &serde_json::json!([month, tenant, from, self.to, self.amount, reason]))
    }

    /// Returns the cost centre that the cost leaves, and the amount. `named` is the one that the command names.
    fn source(
        &self,
        named: Option<Option<String>>,
        balances: &BTreeMap<Option<String>, Decimal>,
        currency: Currency,
    ) -> Result<(Option<String>, Decimal), StoreError> {
        let MoveCostCommand { month, tenant, .. } = self.command;
        let Some(first) = balances.keys().next() else {
            return refuse(format!("{tenant:?} has no cost for {month}; see `gpuledger report --month {month}`"));
        };
        let listed = balances.iter().map(|(name, cost)| format!("{cost} {} on {}", currency.code(), describe(name)));
        let present = format!("for {month}, {tenant:?} has {}", join_with_and(listed));

        let from = match named {
            Some(from) => from,
            None if balances.len() == 1 => first.clone(),
            None => return refuse(format!("{present}; choose one with --from")),
        };
        let Some(&balance) = balances.get(&from) else {
            return refuse(format!("there is nothing to move from {}: {present}", describe(&from)));
        };
        if from == self.to {
            return refuse(format!("that cost is on {} already", describe(&from)));
        }
        match self.amount {
            Some(amount) if amount > balance => refuse(format!("{amount} is more than there is to move: {present}")),
            amount => Ok((from, amount.unwrap_or(balance))),
        }
    }
}

fn describe(cost_centre: &Option<String>) -> String {
    cost_centre.as_ref().map_or("no cost centre".to_owned(), |name| format!("{name:?}"))
}

/// An empty text means no cost centre. So does the word for it, unless the tenant was charged to one of that name.
fn parse_cost_centre(text: &str, charged: &ChargedCentres) -> Result<Option<String>, StoreError> {
    if charged.has_named(text) {
        return Ok(Some(text.to_owned()));
    }
    if text.is_empty() || text == NONE {
        return Ok(None);
    }
    let code: Code = text.parse().map_err(StoreError::Refused)?;
    Ok(Some(code.as_str().to_owned()))
}

fn parse_amount(text: &str, currency: Currency) -> Result<Decimal, StoreError> {
    if text.trim().starts_with('-') {
        return refuse("the amount cannot be negative; to move cost back, exchange --from and --to");
    }
    let amount: Amount = text.parse().map_err(StoreError::Refused)?;
    match amount.minor_units(currency).map_err(StoreError::Refused)? {
        0 => refuse("a move of nothing changes nothing"),
        minor_units => Ok(currency.to_decimal(minor_units)),
    }
}

/// Whether one of the statements or the present configuration has a cost centre of this name.
fn is_in_use<'a>(name: &str, context: &BillingContext, statements: impl Iterator<Item = &'a Statement>) -> bool {
    let mut billed = statements.flat_map(|statement| &statement.cost_centres);
    let rules = &context.config.tenants;
    let mut configured = rules.known_names().flat_map(|tenant| rules.funding(tenant, context.now));
    billed.any(|group| group.name.as_deref() == Some(name)) || configured.any(|share| share.cost_centre == name)
}

/// Refuses to undo the move `id` while a later one takes cost from where it has put it. That cost centre would be
/// credited with cost that it never bore.
pub(super) fn check_undo(transaction: Transaction, id: &str) -> Result<(), StoreError> {
    let mut moves = transaction.cost_moves()?.into_iter().skip_while(|entry| entry.id != id);
    let Some(undone) = moves.next() else { return Ok(()) };
    match moves.find(|later| later.month == undone.month && later.tenant == undone.tenant && later.from == undone.to) {
        Some(later) => refuse(format!("{} has moved cost on from {}; undo that first", later.id, describe(&undone.to))),
        None => Ok(()),
    }
}
