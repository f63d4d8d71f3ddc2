//! Describes a request and its outcome for the audit log.

use gpuledger_model::time::Timestamp;
use nix::unistd::{User, geteuid};
use serde_json::{Value, json};

use super::{LedgerError, Request};
use crate::access::IssueTokenCommand;
use crate::ledger::{CopyContents, ImportCommand, Ledger, RetireCommand};
use crate::sending::SendCommand;

/// Names the user who runs this process, and the one who called `sudo`, if any.
pub(super) fn current_user() -> String {
    let name = match User::from_uid(geteuid()) {
        Ok(Some(user)) => user.name,
        _ => geteuid().to_string(),
    };
    match std::env::var("SUDO_USER") {
        Ok(caller) => format!("user {name}, by sudo from {caller}"),
        Err(_) => format!("user {name}"),
    }
}

/// Returns the name and the details of a request's action, or `None` if the request only reads.
///
/// The match has no wildcard, so that a new request does not compile until it is listed here.
pub(super) fn describe(ledger: &Ledger, request: &Request) -> Option<(&'static str, Value)> {
    let time = |time: &Option<Timestamp>| time.map(|time| time.to_string());
    Some(match request {
        Request::Close(command) if command.dry_run => return None,
        Request::Close(command) => {
            ("close", json!({"month": command.month, "override_reason": command.override_reason}))
        }
        Request::Credit(command) => ("credit", json!(command)),
        Request::Reassign(command) => ("reassign", json!(command)),
        Request::MoveCost(command) => ("move_cost", json!(command)),
        Request::WithdrawAmendment(id) => ("undo_amendment", json!({"id": id})),
        Request::Import(command) if command.dry_run => return None,
        Request::Import(ImportCommand { file, sha256, resolution, unmetered, .. }) => {
            ("import", json!({"file": file, "sha256": sha256, "resolution": resolution, "unmetered": unmetered}))
        }
        Request::UndoImport(command) if command.dry_run => return None,
        Request::UndoImport(command) => ("undo_import", json!({"id": command.import_id})),
        Request::Rebook(command) if command.dry_run => return None,
        Request::Rebook(command) => {
            let earlier_by_seconds = command.earlier_by.map(|shift| shift.as_secs_f64());
            ("book_set_aside", json!({"node": command.node, "earlier_by_seconds": earlier_by_seconds}))
        }
        Request::Dismiss(command) if command.reason.is_some() => ("dismiss_set_aside", json!(command)),
        Request::Dismiss(command) => ("undo_dismissal", json!({"node": command.node})),
        Request::SendStatements(command) if command.dry_run => return None,
        Request::SendStatements(SendCommand { month, tenant, to, allow_open, again, .. }) => {
            ("send", json!({"month": month, "tenant": tenant, "to": to, "allow_open": allow_open, "again": again}))
        }
        Request::Copy(CopyContents::Backup) => ("backup", json!({})),
        Request::Accept(id, Some(accepted)) => {
            ("accept", json!({"id": id, "reason": accepted.reason, "until": accepted.until.to_string()}))
        }
        Request::Accept(id, None) => ("unaccept", json!({"id": id})),
        Request::SetPause(Some(reason)) => ("pause", json!({"reason": reason})),
        Request::SetPause(None) => ("resume", json!({})),
        Request::OrderRestarts => ("restart_limited_jobs", json!({})),
        Request::Retire(RetireCommand { node, cluster, gpu_uuid, from, reason, undo }) => (
            if *undo { "undo_retirement" } else { "retire" },
            json!({"node": node, "cluster": cluster, "gpu_uuid": gpu_uuid, "from": time(from), "reason": reason}),
        ),
        Request::IssueToken(IssueTokenCommand { grant, expires, .. }) => {
            let mut detail = json!(grant);
            detail["expires"] = json!(time(expires));
            ("create_token", detail)
        }
        // Only a known id is logged, since any other text may be a secret that was given by mistake.
        Request::RevokeToken(id) => {
            ("revoke_token", json!({"id": ledger.tokens().find_by_id(id).map(|token| &token.id)}))
        }
        Request::Config
        | Request::Statement(_)
        | Request::Report(..)
        | Request::StatementMessages(_)
        | Request::Accounts(_)
        | Request::CompareClosedTerms
        | Request::LaterCorrections(_)
        | Request::Explain(_)
        | Request::Amendments
        | Request::Grants(_)
        | Request::Imports
        | Request::Copy(CopyContents::Views(_) | CopyContents::WhatIf(_))
        | Request::Export(_)
        | Request::Verify
        | Request::SetAside
        | Request::Findings(_)
        | Request::Alerts(_)
        | Request::Control(_)
        | Request::Nodes(_)
        | Request::Tokens
        | Request::Audit(_) => return None,
    })
}

/// Says whether a request succeeded, with the id of any token, amendment or import that it made.
pub(super) fn outcome(response: &Result<Value, LedgerError>) -> String {
    let value = match response {
        Ok(value) => value,
        Err(error) => return format!("failed: {error}"),
    };
    if value.get("Refused").is_some() {
        return "failed: the month is not ready to close".to_owned();
    }
    match ["/token/id", "/entry/id", "/import_id"].into_iter().find_map(|pointer| value.pointer(pointer)) {
        None | Some(Value::Null) => "done".to_owned(),
        Some(Value::String(id)) => format!("done: {id}"),
        Some(id) => format!("done: {id}"),
    }
}
