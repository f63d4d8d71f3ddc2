//! What the audit log says of a request.

use gpuledger_model::time::Timestamp;
use nix::unistd::{User, geteuid};
use serde_json::{Value, json};

use super::{LedgerError, Request};
use crate::access::TokenOrder;
use crate::ledger::{Contents, ImportOrder, Ledger, Retirement};

/// Who runs this command.
pub(super) fn this_user() -> String {
    let name = User::from_uid(geteuid()).ok().flatten().map_or_else(|| geteuid().to_string(), |own| own.name);
    let behind = std::env::var("SUDO_USER").map(|own| format!(", by sudo from {own}")).unwrap_or_default();
    format!("user {name}{behind}")
}

/// The action and its detail, or `None` for one that only reads. A new request has to be sorted here to compile.
pub(super) fn order(store: &Ledger, request: &Request) -> Option<(&'static str, Value)> {
    let time = |own: &Option<Timestamp>| own.map(|own| own.to_string());
    Some(match request {
        Request::Close(order) if order.dry_run => return None,
        Request::Close(order) => ("close", json!({"month": order.month, "override_reason": order.override_reason})),
        Request::Credit(order) => ("credit", json!(order)),
        Request::Reassign(order) => ("reassign", json!(order)),
        Request::WithdrawAmendment(id) => ("undo_amendment", json!({"id": id})),
        Request::Import(order) if order.dry_run => return None,
        Request::Import(ImportOrder { file, sha256, resolution, unmetered, .. }) => {
            ("import", json!({"file": file, "sha256": sha256, "resolution": resolution, "unmetered": unmetered}))
        }
        Request::UndoImport(order) if order.dry_run => return None,
        Request::UndoImport(order) => ("undo_import", json!({"id": order.import_id})),
        Request::Rebook(order) if order.dry_run => return None,
        Request::Rebook(order) => {
            let earlier_by_seconds = order.earlier_by.map(|shift| shift.as_secs_f64());
            ("book_set_aside", json!({"node": order.node, "earlier_by_seconds": earlier_by_seconds}))
        }
        Request::Dismiss(order) if order.reason.is_some() => ("dismiss_set_aside", json!(order)),
        Request::Dismiss(order) => ("undo_dismissal", json!({"node": order.node})),
        Request::Copy(Contents::Backup) => ("backup", json!({})),
        Request::Accept(id, Some(own)) => {
            ("accept", json!({"id": id, "reason": own.reason, "until": time(&Some(own.until))}))
        }
        Request::Accept(id, None) => ("unaccept", json!({"id": id})),
        Request::SetPause(Some(reason)) => ("pause", json!({"reason": reason})),
        Request::SetPause(None) => ("resume", json!({})),
        Request::Retire(Retirement { node, cluster, gpu_uuid, from, reason, undo }) => (
            if *undo { "undo_retirement" } else { "retire" },
            json!({"node": node, "cluster": cluster, "gpu_uuid": gpu_uuid, "from": time(from), "reason": reason}),
        ),
        Request::IssueToken(TokenOrder { grant, expires, .. }) => {
            let mut detail = json!(grant);
            detail["expires"] = json!(time(expires));
            ("create_token", detail)
        }
        // What is no id may be a secret that was given in its place.
        Request::RevokeToken(id) => ("revoke_token", json!({"id": store.tokens().with_id(id).map(|own| &own.id)})),
        Request::Config
        | Request::Statement(_)
        | Request::StatementByDay(_)
        | Request::WhatIf { .. }
        | Request::CompareClosedTerms
        | Request::LaterCorrections(_)
        | Request::Explain(_)
        | Request::Amendments
        | Request::Imports
        | Request::Copy(Contents::Views(_) | Contents::WhatIf(_))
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

pub(super) fn outcome(answer: &Result<Value, LedgerError>) -> String {
    match answer {
        Err(error) => format!("failed: {error}"),
        Ok(closing) if closing.get("Refused").is_some() => "failed: the month is not ready to close".to_owned(),
        Ok(made) => {
            let id = ["/token/id", "/entry/id", "/import_id"].into_iter().find_map(|own| made.pointer(own));
            let id = id.filter(|own| !own.is_null()).map(|own| own.as_str().map_or(own.to_string(), str::to_owned));
            id.map_or("done".to_owned(), |id| format!("done: {id}"))
        }
    }
}
