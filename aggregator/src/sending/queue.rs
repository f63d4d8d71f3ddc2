//! Works out which statements of a month have yet to be sent to whom, and puts them into the outbox.

use std::collections::BTreeSet;

use gpuledger_billing::{Statement, Status};
use gpuledger_model::config::Config;
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::content;
use super::recipients::recipients;
use crate::ledger::{Ledger, Pricing, Report, ReportQuery, refuse};
use crate::store::sent_statements::{Channel, MessageState, Recipient, StatementMessage};
use crate::store::{StoreError, Transaction};

/// An order to send a month's statements.
#[derive(Serialize, Deserialize)]
pub struct SendCommand {
    pub month: Month,
    /// Only the statement of this tenant or department is sent.
    pub tenant: Option<String>,
    /// Only this address or receiver is sent anything.
    pub to: Option<String>,
    pub allow_open: bool,
    /// A recipient that has its statement is sent another copy.
    pub again: bool,
    pub dry_run: bool,
}

/// What a command has queued, or would queue.
#[derive(Serialize, Deserialize)]
pub struct SendPlan {
    pub status: Status,
    pub currency: String,
    pub messages: Vec<PlannedMessage>,
    pub unaddressed: Vec<Unaddressed>,
}

/// One statement for one recipient.
#[derive(Serialize, Deserialize)]
pub struct PlannedMessage {
    pub total: Option<Decimal>,
    pub action: Action,
    pub message: StatementMessage,
}

/// What a command does about one recipient.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Queue,
    /// An earlier command has delivered the statement.
    Skip,
}

/// A tenant or department that is on the statement, and has nobody of its own to send to.
#[derive(Serialize, Deserialize)]
pub struct Unaddressed {
    pub tenant: String,
    pub cost: Option<Decimal>,
}

impl Ledger {
    /// Queues what each recipient has not accepted yet. A dry run only says what that is.
    pub fn queue_statements(
        &self,
        command: &SendCommand,
        config: &Config,
        now: Timestamp,
    ) -> Result<SendPlan, StoreError> {
        let month = command.month;
        let whole = self.statement(month, config, now)?;
        check(command, &whole, config)?;
        let addressed = addressed(command, &whole, config)?;
        let query =
            ReportQuery { month, pricing: Pricing::AsClosed, with_days: !command.dry_run, in_full: !command.dry_run };
        let scopes: Vec<Vec<String>> = addressed.iter().map(|(tenant, _)| vec![tenant.clone()]).collect();
        let reports = self.reports(&query, &scopes, config, now)?;

        // One transaction reads what was sent and adds to it, so two commands cannot both queue a statement.
        let messages = self.write_outbox(|transaction| {
            let earlier = transaction.statement_messages(month)?;
            let mut messages = Vec::new();
            for ((tenant, recipients), report) in addressed.iter().zip(&reports) {
                for recipient in recipients {
                    let planned = plan(&report.statement, tenant, recipient, &earlier, command.again, now);
                    if planned.action == Action::Queue && !command.dry_run {
                        queue(transaction, &planned.message, report)?;
                    }
                    messages.push(planned);
                }
            }
            Ok(messages)
        })?;
        if !command.dry_run {
            self.wake_statement_sender();
        }

        let unaddressed = selected_names(command, &whole)
            .into_iter()
            .filter(|name| recipients(name, config).is_empty())
            .map(|name| Unaddressed { tenant: name.clone(), cost: total_of(name, &whole) })
            .collect();
        Ok(SendPlan { status: whole.status, currency: whole.currency, messages, unaddressed })
    }

    /// Returns all messages of a month, the oldest first.
    pub fn statement_messages(&self, month: Month) -> Result<Vec<StatementMessage>, StoreError> {
        self.store().transaction(|transaction| transaction.statement_messages(month))
    }
}

fn check(command: &SendCommand, whole: &Statement, config: &Config) -> Result<(), StoreError> {
    let month = command.month;
    if whole.status != Status::Closed && !command.allow_open {
        return refuse(format!(
            "{month} is open, so its statements are not bills yet; run `gpuledger close --month {month}` first, \
             or pass --allow-open to send the figures so far"
        ));
    }
    if let Some(name) = &command.tenant
        && !config.tenants.is_known(name)
        && !whole.tenants.iter().any(|total| total.is_under(name))
    {
        return refuse(format!("the statement of {month} has no tenant {name:?}"));
    }
    Ok(())
}

/// Returns each tenant or department that has a statement, and that the command is about.
fn selected_names<'a>(command: &SendCommand, whole: &'a Statement) -> BTreeSet<&'a String> {
    let departments = whole.parents.iter().filter_map(|group| group.name.as_ref());
    let names = whole.tenants.iter().map(|total| &total.tenant).chain(departments);
    names.filter(|&name| command.tenant.as_ref().is_none_or(|only| only == name)).collect()
}

/// Returns what the statement of a tenant or department comes to.
fn total_of(name: &str, whole: &Statement) -> Option<Decimal> {
    match whole.family_totals(name) {
        Some((cost, _)) => cost,
        None => whole.tenants.iter().find(|total| total.tenant == name)?.cost,
    }
}

/// Returns each tenant or department that has a statement and somebody to send it to.
fn addressed(
    command: &SendCommand,
    whole: &Statement,
    config: &Config,
) -> Result<Vec<(String, Vec<Recipient>)>, StoreError> {
    let mut addressed = Vec::new();
    for name in selected_names(command, whole) {
        let mut recipients = recipients(name, config);
        if let Some(to) = &command.to {
            recipients.retain(|recipient| recipient.is_same(&Recipient { channel: recipient.channel, to: to.clone() }));
        }
        let needs_mail = recipients.iter().any(|recipient| recipient.channel == Channel::Mail);
        if needs_mail && config.mail.is_none() && !command.dry_run {
            return refuse(format!("the configuration has no [mail] table, which the owners of {name:?} need"));
        }
        if !recipients.is_empty() {
            addressed.push((name.clone(), recipients));
        }
    }
    match &command.to {
        Some(to) if addressed.is_empty() => {
            refuse(format!("{to:?} is not an owner or a receiver for any of these statements"))
        }
        _ => Ok(addressed),
    }
}

/// Decides what `recipient` is owed. `earlier` has all messages of the month.
fn plan(
    statement: &Statement,
    tenant: &str,
    recipient: &Recipient,
    earlier: &[StatementMessage],
    again: bool,
    now: Timestamp,
) -> PlannedMessage {
    let total = statement.priced_total();
    let is_final = statement.status == Status::Closed;
    let is_copy = |message: &&StatementMessage| {
        message.is_final == is_final && message.tenant == tenant && message.recipient.is_same(recipient)
    };
    let copies: Vec<&StatementMessage> = earlier.iter().filter(is_copy).collect();
    let id = match copies.last() {
        Some(&last) if last.state != MessageState::Delivered => last.id.clone(),
        Some(&last) if !again => return PlannedMessage { total, action: Action::Skip, message: last.clone() },
        _ => new_id(statement, tenant, recipient, copies.is_empty() && !again),
    };
    let message = StatementMessage {
        id,
        month: statement.month,
        is_final,
        tenant: tenant.to_owned(),
        recipient: recipient.clone(),
        state: MessageState::Waiting,
        queued: now,
        attempts: 0,
        not_before: Timestamp::default(),
        settled: None,
        failure: None,
    };
    PlannedMessage { total, action: Action::Queue, message }
}

/// Makes a message's id. That of a bill's first copy follows from the month's hash, so a ledger that is restored from
/// before the sending gives the same id again. Any other is random, or a mail program would hide it as a duplicate.
fn new_id(statement: &Statement, tenant: &str, recipient: &Recipient, is_first_copy: bool) -> String {
    match &statement.closed {
        Some(closed) if is_first_copy => {
            let identity = serde_json::json!([closed.hash, tenant, recipient]).to_string();
            format!("msg_{}", hex::encode(&Digest::sha256(identity.as_bytes()).0[..16]))
        }
        _ => format!("msg_{}", uuid::Uuid::new_v4().simple()),
    }
}

fn queue(transaction: Transaction, message: &StatementMessage, report: &Report) -> Result<(), StoreError> {
    let StatementMessage { tenant, recipient, queued, .. } = message;
    let body = content::body(report, tenant, recipient.channel, *queued)
        .map_err(|error| StoreError::Refused(format!("cannot write the statement of {tenant:?}: {error}")))?;
    transaction.queue_statement(message, &body)
}
