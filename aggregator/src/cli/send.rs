//! `gpuledger send` sends each tenant's owners and receivers their statement, and says what came of each.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use gpuledger_billing::Status;
use gpuledger_billing::render::words;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use gpuledger_model::time::{Month, Timestamp, parse_duration, rfc3339};
use rust_decimal::Decimal;
use serde::Serialize;

use super::{CommonArgs, ListFormat};
use crate::ipc::LedgerClient;
use crate::sending::{Action, PlannedMessage, SendCommand, Unaddressed};
use crate::store::sent_statements::{Channel, MessageState, StatementMessage};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The arguments of `gpuledger send`.
#[derive(clap::Args)]
#[command(after_help = "It is safe to run this again: it sends only what has not been accepted yet.")]
pub struct SendArgs {
    /// Send the statements of this month
    #[arg(long, value_name = "YYYY-MM")]
    month: Month,
    /// Send only the statement of this tenant or department, and not those of its descendants
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Send only to this one of the owners' addresses, or to the receiver of this name
    #[arg(long, value_name = "RECIPIENT")]
    to: Option<String>,
    /// List the recipients and their totals, and neither store nor send anything
    #[arg(long)]
    dry_run: bool,
    /// Send another copy to those who have had theirs
    #[arg(long)]
    again: bool,
    /// Send the figures so far of a month that is not closed, marked as no bill
    #[arg(long)]
    allow_open: bool,
    /// Wait this long for a running server to try each message
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    wait: Duration,
    /// Print the outcome in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

/// What has become of one statement for one recipient.
#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Outcome {
    WouldSend,
    Sent,
    AlreadySent,
    /// It is in the outbox, and will be tried again.
    Waiting,
    Failed,
}

#[derive(Serialize)]
struct Row {
    tenant: String,
    total: Option<Decimal>,
    channel: Channel,
    to: String,
    outcome: Outcome,
    #[serde(with = "rfc3339::optional")]
    sent_at: Option<Timestamp>,
    failure: Option<String>,
}

/// The command's result, which is also its JSON.
#[derive(Serialize)]
struct Summary {
    month: Month,
    status: Status,
    currency: String,
    messages: Vec<Row>,
    no_recipient: Vec<Unaddressed>,
}

pub fn run(common: &CommonArgs, args: SendArgs) -> anyhow::Result<()> {
    let SendArgs { month, tenant, to, dry_run, again, allow_open, wait, format } = args;
    let ledger = common.existing_ledger()?;
    let mut plan = ledger.send_statements(SendCommand { month, tenant, to, allow_open, again, dry_run })?;
    if !dry_run {
        deliver(&ledger, month, &mut plan.messages, wait)?;
    }
    let lacks_mail = ledger.config.config.mail.is_none();
    let is_served = ledger.is_served();
    drop(ledger);

    let messages = plan.messages.into_iter().map(|planned| row(planned, dry_run)).collect();
    let summary =
        Summary { month, status: plan.status, currency: plan.currency, messages, no_recipient: plan.unaddressed };
    format.print(&summary, || table(&summary))?;
    if lacks_mail && summary.messages.iter().any(|row| row.channel == Channel::Mail) {
        eprintln!("warning: the configuration has no [mail] table, and no mail can be sent without one");
    }
    check_outcomes(&summary, is_served)
}

/// Has each queued message tried once, and brings `messages` up to date. It waits for a server no longer than `wait`.
fn deliver(ledger: &LedgerClient, month: Month, messages: &mut [PlannedMessage], wait: Duration) -> anyhow::Result<()> {
    let queued = messages.iter().filter(|planned| planned.action == Action::Queue);
    ledger.deliver_unless_served(&queued.map(|planned| planned.message.clone()).collect::<Vec<_>>())?;

    let started = Instant::now();
    loop {
        let stored = ledger.statement_messages(month)?.into_iter();
        let mut by_id: HashMap<String, StatementMessage> =
            stored.map(|message| (message.id.clone(), message)).collect();
        for planned in &mut *messages {
            if let Some(message) = by_id.remove(&planned.message.id) {
                planned.message = message;
            }
        }
        if messages.iter().all(|planned| planned.message.attempts > 0) || started.elapsed() >= wait {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn row(PlannedMessage { total, action, message }: PlannedMessage, dry_run: bool) -> Row {
    let outcome = match message.state {
        _ if action == Action::Skip => Outcome::AlreadySent,
        _ if dry_run => Outcome::WouldSend,
        MessageState::Delivered => Outcome::Sent,
        MessageState::Waiting => Outcome::Waiting,
        MessageState::GivenUp => Outcome::Failed,
    };
    Row {
        tenant: message.tenant,
        total,
        channel: message.recipient.channel,
        to: message.recipient.to,
        outcome,
        sent_at: message.settled.filter(|_| message.state == MessageState::Delivered),
        failure: message.failure,
    }
}

fn table(summary: &Summary) -> String {
    let Summary { month, status, currency, messages, no_recipient } = summary;
    let mut text = format!("Statements for {month} ({status}), in {currency}\n");
    let cells = |row: &Row| {
        let mut outcome = row.outcome.to_string().replace('_', " ");
        if let Some(sent_at) = row.sent_at.filter(|_| row.outcome == Outcome::AlreadySent) {
            outcome += &format!(" at {}", sent_at.floor(1_000));
        }
        if let Some(failure) = &row.failure {
            outcome += &format!(": {failure}");
        }
        let texts = [&row.tenant, &words::total(row.total), &row.channel.to_string(), &row.to, &outcome];
        texts.map(|text| printable(text)).into()
    };
    if !messages.is_empty() {
        let header = ["Tenant", "Total", "By", "To", "Outcome"].map(str::to_owned);
        text += &format!("\n{}\n", layout(header.into(), messages.iter().map(cells).collect(), 1..2));
    }
    if !no_recipient.is_empty() {
        let rows = no_recipient.iter().map(|total| vec![printable(&total.tenant), words::total(total.cost)]);
        let table = layout(vec!["Tenant".to_owned(), "Total".to_owned()], rows.collect(), 1..2);
        text += &format!("\nThese tenants have charges, and no owner or receiver to send to:\n\n{table}\n");
    }
    if messages.is_empty() && no_recipient.is_empty() {
        text += "\nThere are no charges, and so nothing to send.\n";
    }
    text
}

/// Fails unless every message has been accepted.
fn check_outcomes(summary: &Summary, is_served: bool) -> anyhow::Result<()> {
    ensure!(
        !summary.messages.is_empty() || summary.no_recipient.is_empty(),
        "there is nobody to send to; give the tenants `owners`, or a [[receiver]] with `statements = true`"
    );
    let count = |outcome| summary.messages.iter().filter(|row| row.outcome == outcome).count();
    let failed = count(Outcome::Failed);
    let waiting = count(Outcome::Waiting);
    let retries = if is_served && waiting > 0 { "The server keeps trying those that wait. " } else { "" };
    ensure!(
        failed + waiting == 0,
        "not every statement was delivered ({failed} failed, {waiting} waiting). {retries}\
         Run the command again, without --again, to try only these"
    );
    Ok(())
}
