//! The requests that a command can make of the ledger, and the one function that carries them out in either process.

use std::path::Path;
use std::time::SystemTime;

use arrow_array::RecordBatch;
use gpuledger_billing::Statement;
use gpuledger_model::config::Config;
use gpuledger_model::finding::Accepted;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

use super::{LedgerError, audit, scratch};
use crate::access::IssueTokenCommand;
use crate::ledger::{
    CloseCommand, CopyContents, CreditCommand, DismissCommand, ExplainQuery, ExportCommand, ImportCommand, Ledger,
    MoveCostCommand, ReassignCommand, RebookCommand, ReportQuery, RetireCommand, UndoCommand,
};
use crate::sending::SendCommand;

/// One operation on the ledger. Its serialised form is part of the socket's protocol.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Returns the text of the configuration.
    Config,
    Statement(Month),
    /// Returns a month's statement with its overviews, narrowed to each of these tenants in turn.
    Report(ReportQuery, Vec<String>),
    /// Puts a month's statements into the outbox.
    SendStatements(SendCommand),
    /// Lists a month's messages in the outbox of statements.
    StatementMessages(Month),
    /// Returns the account codes of a statement's journal.
    Accounts(Box<Statement>),
    /// Returns each closed month, and whether its terms differ from the configuration's.
    CompareClosedTerms,
    /// Returns the corrections that later months make to this one.
    LaterCorrections(Month),
    Explain(ExplainQuery),
    Close(CloseCommand),
    Credit(CreditCommand),
    Reassign(ReassignCommand),
    MoveCost(MoveCostCommand),
    /// Lists the credits, the reassignments and the moves of cost.
    Amendments,
    /// Takes back the amendment that has this id.
    WithdrawAmendment(String),
    /// Returns the grants as they stood at this time, or as they stand now.
    Grants(Option<Timestamp>),
    /// Imports the tables that come with the request.
    Import(ImportCommand),
    Imports,
    UndoImport(UndoCommand),
    /// Writes a database file in the data folder, and returns its name.
    Copy(CopyContents),
    /// Writes Parquet files in a new folder in the data folder, and returns that folder's name and contents.
    Export(ExportCommand),
    Verify,
    /// Lists the batches that were set aside.
    SetAside,
    /// Books batches that were set aside.
    Rebook(RebookCommand),
    /// Leaves batches that were set aside unbooked for good, or takes that decision back.
    Dismiss(DismissCommand),
    /// Lists the open findings, and with a time also those that have ended since then.
    Findings(Option<Timestamp>),
    /// Accepts the finding that has this id, or takes its acceptance back.
    Accept(String, Option<Accepted>),
    /// Lists at most this many of the latest alerts.
    Alerts(usize),
    /// Returns the state of the fleet's control loops, with their actions since this time.
    Control(Timestamp),
    /// Pauses control for this reason, or resumes it if there is none.
    SetPause(Option<String>),
    /// Has the paused nodes restart the jobs that keep an MPS limit.
    OrderRestarts,
    /// Lists the nodes, with their coverage in this month.
    Nodes(Month),
    Retire(RetireCommand),
    IssueToken(IssueTokenCommand),
    Tokens,
    /// Revokes the token that has this id.
    RevokeToken(String),
    /// Lists the entries of the audit log since this time.
    Audit(Timestamp),
}

/// Carries out a request. If it changes anything, it is entered in the audit log under the name `actor`.
pub(crate) fn execute(
    ledger: &Ledger,
    folder: &Path,
    config_text: &str,
    actor: &str,
    request: Request,
    tables: &[RecordBatch],
) -> Result<Value, LedgerError> {
    let now = SystemTime::now().into();
    let audit_position = match audit::describe(ledger, &request) {
        Some((action, detail)) => Some(ledger.begin_audit(actor, action, &detail, now)?),
        None => None,
    };

    let response = dispatch(ledger, folder, config_text, request, tables, now);

    // The action has happened even if its outcome cannot be logged, so the caller must still get the response.
    if let Some(position) = audit_position
        && let Err(error) = ledger.end_audit(position, &audit::outcome(&response))
    {
        tracing::error!("the audit log lacks the outcome of its last entry: {error}");
    }
    response
}

fn dispatch(
    ledger: &Ledger,
    folder: &Path,
    config_text: &str,
    request: Request,
    tables: &[RecordBatch],
    now: Timestamp,
) -> Result<Value, LedgerError> {
    let config = &Config::parse(config_text)?;
    Ok(match request {
        Request::Config => config_text.into(),
        Request::Statement(month) => to_value(ledger.statement(month, config, now)?)?,
        Request::Report(query, scope) => to_value(ledger.report(&query, &scope, config, now)?)?,
        Request::SendStatements(command) => to_value(ledger.queue_statements(&command, config, now)?)?,
        Request::StatementMessages(month) => to_value(ledger.statement_messages(month)?)?,
        Request::Accounts(statement) => to_value(ledger.accounts(&statement, config)?)?,
        Request::CompareClosedTerms => to_value(ledger.compare_closed_terms(config_text)?)?,
        Request::LaterCorrections(month) => to_value(ledger.later_corrections(month, &[], config, now)?)?,
        Request::Explain(query) => to_value(ledger.explain(&query, config, now)?)?,
        Request::Close(command) => to_value(ledger.close(&command, config, config_text, now)?)?,
        Request::Credit(command) => to_value(ledger.credit(&command, config, now)?)?,
        Request::Reassign(command) => to_value(ledger.reassign(&command, config, now)?)?,
        Request::MoveCost(command) => to_value(ledger.move_cost(&command, config, now)?)?,
        Request::Amendments => to_value(ledger.amendments()?)?,
        Request::WithdrawAmendment(id) => to_value(ledger.withdraw_amendment(&id)?)?,
        Request::Grants(as_of) => to_value(ledger.grant_statuses(config, as_of.unwrap_or(now), now)?)?,
        Request::Import(command) => to_value(ledger.import(&command, tables, config, now)?)?,
        Request::Imports => to_value(ledger.imports()?)?,
        Request::UndoImport(command) => to_value(ledger.undo_import(&command, config, now)?)?,
        Request::Copy(contents) => scratch::write(folder, |path| ledger.copy_to(path, contents, config, now))?.into(),
        Request::Export(command) => {
            to_value(scratch::write_folder(folder, |path| ledger.export(path, &command, config, now, &|| false))?)?
        }
        Request::Verify => to_value(ledger.verify()?)?,
        Request::SetAside => to_value(ledger.set_aside()?)?,
        Request::Rebook(command) => to_value(ledger.rebook(&command, now)?)?,
        Request::Dismiss(command) => ledger.dismiss(&command)?.into(),
        Request::Findings(since) => to_value(ledger.findings(since, config, now)?)?,
        Request::Accept(id, accepted) => to_value(ledger.accept(&id, accepted, config, now)?)?,
        Request::Alerts(limit) => to_value(ledger.alerts(limit)?)?,
        Request::Control(since) => to_value(ledger.control(since, config, now)?)?,
        Request::SetPause(reason) => ledger.set_pause(reason.as_deref(), now)?.into(),
        Request::OrderRestarts => to_value(ledger.order_restarts(now)?)?,
        Request::Nodes(month) => to_value(ledger.nodes(month, config, now)?)?,
        Request::Retire(command) => to_value(ledger.retire(&command, now)?)?,
        Request::IssueToken(command) => to_value(ledger.issue_token(&command, now)?)?,
        Request::Tokens => to_value(ledger.tokens().list())?,
        Request::RevokeToken(id) => to_value(ledger.revoke_token(&id, now)?)?,
        Request::Audit(since) => to_value(ledger.audit(since)?)?,
    })
}

/// Trims and checks the reason that an operator gives for a change, which is stored with that change.
pub(crate) fn parse_reason(text: &str) -> Result<String, String> {
    let text = text.trim();
    if !(1..=MAX_TEXT_BYTES).contains(&text.len()) {
        return Err(format!("a reason has 1 to {MAX_TEXT_BYTES} bytes"));
    }
    Ok(text.to_owned())
}
