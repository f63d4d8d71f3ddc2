//! Closes a month: checks that nothing speaks against it, and then freezes its statement.

mod chain;
mod freeze;

use std::collections::BTreeSet;

use gpuledger_billing::{Cause, Closed, NodeGap, Preview, Statement, Status};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

pub(super) use self::chain::Chain;
use super::statement::BillingContext;
use super::{Ledger, booking, imports, refuse};
use crate::store::StoreError;
use crate::store::month::{DetailTarget, NodeMonth};

/// A command to close a month.
#[derive(Serialize, Deserialize)]
pub struct CloseCommand {
    pub month: Month,
    /// With a reason, the month is closed despite the objections that can be overridden.
    pub override_reason: Option<String>,
    /// Only say whether the month would close.
    pub dry_run: bool,
}

/// What came of a command to close a month.
#[derive(Debug, Serialize, Deserialize)]
pub enum CloseOutcome {
    Closed {
        statement: Box<Statement>,
        /// An earlier month that has usage and is still open.
        left_open: Option<Month>,
        /// Only a dry run has a preview.
        preview: Option<Preview>,
    },
    /// The month was closed before, with this statement.
    Already(Box<Statement>),
    Refused {
        objections: Vec<String>,
        /// The unattributed and unobserved time of each node that has any, the largest first.
        gaps: Vec<String>,
        can_override: bool,
        /// Only a dry run has a preview.
        preview: Option<Preview>,
    },
}

/// What speaks against closing a month.
struct CloseReview {
    objections: Vec<String>,
    gaps: Vec<String>,
    can_override: bool,
}

impl Ledger {
    /// Closes a month, or says why not. `config_text` is the text that `config` was read from.
    pub fn close(
        &self,
        command: &CloseCommand,
        config: &Config,
        config_text: &str,
        now: Timestamp,
    ) -> Result<CloseOutcome, StoreError> {
        self.write(&self.writers.commands, |transaction| {
            close(&BillingContext::load(transaction, config, now)?, command, config_text)
        })
    }
}

fn close(context: &BillingContext, command: &CloseCommand, config_text: &str) -> Result<CloseOutcome, StoreError> {
    let &BillingContext { transaction, ref chain, now, .. } = context;
    let month = command.month;
    if let Some(closed) = chain.months.get(month) {
        return Ok(CloseOutcome::Already(chain.statement(closed)?.into()));
    }
    let end = context.terms(month).range.end;
    if now < end {
        return refuse(format!("{month} cannot be closed before it has ended, at {end}"));
    }

    let corrections_detail = transaction.open_detail()?;
    let computed = context.open_statement(month, Some(DetailTarget::Closing(corrections_detail)))?;
    let mut statement = computed.statement;
    let nodes = computed.fleet_time.by_node()?;

    let CloseReview { objections, gaps, can_override } = review(context, &statement, &nodes)?;
    let is_overridden = !objections.is_empty() && can_override && command.override_reason.is_some();
    let is_refused = !objections.is_empty() && !is_overridden;
    if is_refused || command.dry_run {
        // Working the month out has written its detail.
        transaction.roll_back()?;
    }
    let preview = if command.dry_run { Some(preview(context, &statement)?) } else { None };
    if is_refused {
        return Ok(CloseOutcome::Refused { objections, gaps, can_override, preview });
    }

    statement.status = Status::Closed;
    statement.closed = Some(Closed {
        at: now,
        hash: String::new(),
        previous_month: chain.months.in_closing_order().last().map(|closed| closed.month),
        previous_hash: chain.months.in_closing_order().last().map(|closed| closed.hash.clone()),
        tolerated: [booking::overlaps_since(transaction, statement.start)?, gaps].concat(),
        override_reason: if is_overridden { command.override_reason.clone() } else { None },
        overridden: objections,
    });
    let left_open = last_open_before(context, month)?;
    if !command.dry_run {
        freeze::freeze(context, &mut statement, config_text, corrections_detail, nodes)?;
    }
    Ok(CloseOutcome::Closed { statement: statement.into(), left_open, preview })
}

fn review(context: &BillingContext, statement: &Statement, nodes: &NodeMonth) -> Result<CloseReview, StoreError> {
    let nodes = nodes.coverage()?.into_iter().map(|coverage| NodeGap {
        name: format!("{}/{}", coverage.cluster, coverage.node),
        capacity: coverage.capacity,
        unattributed: coverage.unattributed,
        unobserved: coverage.unobserved,
    });
    let gpuledger_billing::Review { mut objections, gaps } =
        gpuledger_billing::review_close(statement, context.config, nodes.collect());
    objections.extend(booking::objection_to_close(context.transaction)?);
    objections.extend(objections_to_imports(context, statement)?);

    // An override would list these sums as billed, although they are in no total.
    let unsettled = gpuledger_billing::unsettled_currencies(statement);
    let can_override = unsettled.is_empty();
    objections.extend(unsettled);
    Ok(CloseReview { objections, gaps, can_override })
}

/// Checks the imports of the month itself, and of each closed month whose changed usage it bills.
fn objections_to_imports(context: &BillingContext, statement: &Statement) -> Result<Vec<String>, StoreError> {
    let mut objections = Vec::new();
    if let Some(objection) = imports::objection_to_close(context.transaction, &(statement.start..statement.end))? {
        objections.push(objection);
    }

    let corrections = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
    let of_usage =
        corrections.filter(|correction| matches!(correction.cause, Cause::LateUsage | Cause::WithdrawnUsage));
    let changed: BTreeSet<Month> = of_usage.map(|correction| correction.corrects.month).collect();
    for closed in changed.into_iter().filter_map(|month| context.chain.months.get(month)) {
        if let Some(objection) = imports::objection_to_close(context.transaction, &closed.range)? {
            objections.push(format!("This close corrects the usage of {}. {objection}", closed.month));
        }
    }
    Ok(objections)
}

/// Compares the statement with the previous month's, for a dry run.
fn preview(context: &BillingContext, statement: &Statement) -> Result<Preview, StoreError> {
    let before = context.statement(statement.month.previous())?;
    // A statement does not say which rates priced idle time, so the month is priced again.
    let terms = context.terms(statement.month);
    let priced = context.price(&terms)?;
    Ok(gpuledger_billing::preview_close(&terms, &priced, statement, &before))
}

/// Returns the last open month before `month`, if it has usage.
fn last_open_before(context: &BillingContext, month: Month) -> Result<Option<Month>, StoreError> {
    let mut before = month.previous();
    while context.chain.months.get(before).is_some() {
        before = before.previous();
    }
    Ok(context.transaction.has_usage(&context.terms(before).range)?.then_some(before))
}
