//! What a command can ask of the ledger, and the one place where that is carried out, whichever process has the store.

use std::path::Path;
use std::time::SystemTime;

use arrow_array::RecordBatch;
use gpuledger_model::config::Config;
use gpuledger_model::finding::Accepted;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

use super::{LedgerError, audit, scratch};
use crate::access::TokenOrder;
use crate::ledger::{
    CloseOrder, Contents, CreditOrder, Dismissal, ExportOrder, ImportOrder, Ledger, Question, ReassignOrder,
    RebookOrder, Retirement, UndoOrder,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// The text of the configuration.
    Config,
    Statement(Month),
    StatementByDay(Month),
    WhatIf {
        month: Month,
        by_day: bool,
    },
    CompareClosedTerms,
    LaterCorrections(Month),
    Explain(Question),
    Close(CloseOrder),
    Credit(CreditOrder),
    Reassign(ReassignOrder),
    Amendments,
    WithdrawAmendment(String),
    Import(ImportOrder),
    Imports,
    UndoImport(UndoOrder),
    /// Writes a file in the data folder, and gives its name.
    Copy(Contents),
    /// Writes Parquet files in a new folder in the data folder, and gives its name and what is in it.
    Export(ExportOrder),
    Verify,
    SetAside,
    Rebook(RebookOrder),
    Dismiss(Dismissal),
    Findings(Option<Timestamp>),
    Accept(String, Option<Accepted>),
    Alerts(usize),
    Control(Timestamp),
    /// With no reason, it resumes.
    SetPause(Option<String>),
    Nodes(Month),
    Retire(Retirement),
    IssueToken(TokenOrder),
    Tokens,
    RevokeToken(String),
    Audit(Timestamp),
}

/// `text` is the configuration, and `actor` is who asks, for the audit log.
pub(crate) fn execute(
    store: &Ledger,
    folder: &Path,
    text: &str,
    actor: &str,
    request: Request,
    tables: &[RecordBatch],
) -> Result<Value, LedgerError> {
    let now = SystemTime::now().into();
    let order = audit::order(store, &request);
    let entry = order.map(|(action, detail)| store.begin_audit(actor, action, &detail, now)).transpose()?;
    let answer = carry_out(store, folder, text, request, tables, now);
    // The action has happened either way, so its caller must hear of that.
    if let Some(Err(error)) = entry.map(|position| store.end_audit(position, &audit::outcome(&answer))) {
        tracing::error!("the audit log lacks the outcome of its last entry: {error}");
    }
    answer
}

fn carry_out(
    store: &Ledger,
    folder: &Path,
    text: &str,
    request: Request,
    tables: &[RecordBatch],
    now: Timestamp,
) -> Result<Value, LedgerError> {
    let config = &Config::parse(text)?;
    Ok(match request {
        Request::Config => text.into(),
        Request::Statement(month) => to_value(store.statement(month, config, now)?)?,
        Request::StatementByDay(month) => to_value(store.statement_by_day(month, config, now)?)?,
        Request::WhatIf { month, by_day } => to_value(store.what_if(month, by_day, config, now)?)?,
        Request::CompareClosedTerms => to_value(store.compare_closed_terms(text)?)?,
        Request::LaterCorrections(month) => to_value(store.later_corrections(month, &[], config, now)?)?,
        Request::Explain(question) => to_value(store.explain(&question, config, now)?)?,
        Request::Close(order) => to_value(store.close(&order, config, text, now)?)?,
        Request::Credit(order) => to_value(store.credit(&order, config, now)?)?,
        Request::Reassign(order) => to_value(store.reassign(&order, config, now)?)?,
        Request::Amendments => to_value(store.amendments()?)?,
        Request::WithdrawAmendment(id) => to_value(store.withdraw_amendment(&id)?)?,
        Request::Import(order) => to_value(store.import(&order, tables, config, now)?)?,
        Request::Imports => to_value(store.imports()?)?,
        Request::UndoImport(order) => to_value(store.undo_import(&order, config, now)?)?,
        Request::Copy(contents) => scratch::write(folder, |path| store.copy_to(path, contents, config, now))?.into(),
        Request::Export(order) => {
            to_value(scratch::write_folder(folder, |path| store.export(path, &order, config, now, &|| false))?)?
        }
        Request::Verify => to_value(store.verify()?)?,
        Request::SetAside => to_value(store.set_aside()?)?,
        Request::Rebook(order) => to_value(store.rebook(&order, now)?)?,
        Request::Dismiss(order) => store.dismiss(&order)?.into(),
        Request::Findings(since) => to_value(store.findings(since, config, now)?)?,
        Request::Accept(id, accepted) => to_value(store.accept(&id, accepted, config, now)?)?,
        Request::Alerts(most) => to_value(store.alerts(most)?)?,
        Request::Control(since) => to_value(store.control(since, config, now)?)?,
        Request::SetPause(reason) => store.set_pause(reason.as_deref(), now)?.into(),
        Request::Nodes(month) => to_value(store.nodes(month, config, now)?)?,
        Request::Retire(order) => to_value(store.retire(&order, now)?)?,
        Request::IssueToken(order) => to_value(store.issue_token(&order, now)?)?,
        Request::Tokens => to_value(store.tokens().list())?,
        Request::RevokeToken(id) => to_value(store.revoke_token(&id, now)?)?,
        Request::Audit(since) => to_value(store.audit(since)?)?,
    })
}

/// An operator's reason for an order, which is kept with it.
pub(crate) fn reason(text: &str) -> Result<String, String> {
    let fits = (1..=MAX_TEXT_BYTES).contains(&text.trim().len());
    fits.then(|| text.trim().to_owned()).ok_or_else(|| format!("a reason has 1 to {MAX_TEXT_BYTES} bytes"))
}
