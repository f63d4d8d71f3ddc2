//! An administrator's routes. Each becomes the request that the command would make, and is audited like it.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use gpuledger_billing::{Preview, Statement};
use gpuledger_model::finding::Accepted;
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::Refusal;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::{Call, failure, json};
use super::route::Reply;
use crate::access::{Grant, Issued, Role, Secret, Token, TokenOrder};
use crate::ipc::{self, LedgerError, Request};
use crate::ledger::{CloseOrder, Closing, CreditOrder, ReassignOrder, Retirement};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Close {
    /// Close it despite unpriced usage, a missing cost centre or too much unknown time.
    override_reason: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ClosedStatement {
    #[serde(flatten)]
    statement: Box<Statement>,
    /// Only a dry run has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    preview: Option<Preview>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Acceptance {
    reason: String,
    /// A date or a time.
    until: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reason {
    reason: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Retire {
    node: String,
    cluster: Option<String>,
    /// Only this GPU of it.
    gpu_uuid: Option<String>,
    /// A date or a time; without it, from its last record.
    from: Option<String>,
    reason: Option<String>,
    /// Put it back in service instead.
    #[serde(default)]
    undo: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    role: Role,
    tenant: Option<String>,
    node: Option<String>,
    cluster: Option<String>,
    name: Option<String>,
    /// A date or a time.
    expires: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct MadeToken {
    #[serde(flatten)]
    token: Token,
    /// It is shown this once.
    secret: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Changed {
    /// False if it was so already.
    changed: bool,
}

fn body<T: DeserializeOwned>(call: &Call) -> Result<T, Refusal> {
    let text = if call.body.is_empty() { b"{}" } else { &call.body[..] };
    serde_json::from_slice(text)
        .map_err(|error| Refusal::bad(format!("the body is not the JSON that this route takes: {error}")))
}

fn reason(text: &str) -> Result<String, Refusal> {
    ipc::reason(text).map_err(Refusal::bad)
}

fn instant(call: &Call, name: &str, text: &str) -> Result<Timestamp, Refusal> {
    call.instant(text).ok_or_else(|| Refusal::bad(format!("`{name}`: expected a date or a time, such as 2030-01-31")))
}

fn id(call: &Call) -> Result<String, Refusal> {
    Ok(call.text("id")?.unwrap_or_default().to_owned())
}

fn order<T: DeserializeOwned>(call: &Call, request: Request) -> Result<T, Refusal> {
    let actor = format!("token {} from {}", call.caller.token().map(Token::label).unwrap_or_default(), call.address);
    match ipc::execute(call.store(), &call.api.parts.folder, &call.file.text, &actor, request, &[]) {
        Ok(answer) => serde_json::from_value(answer).map_err(failure),
        Err(LedgerError::Store(error)) => Err(error.into()),
        Err(error) => Err(failure(error)),
    }
}

fn relay(call: &Call, request: Request) -> Reply {
    json(order::<Value>(call, request)?)
}

pub(super) fn close(call: &Call) -> Reply {
    let Close { override_reason, dry_run } = body(call)?;
    let override_reason = override_reason.as_deref().map(reason).transpose()?;
    match order(call, Request::Close(CloseOrder { month: call.month()?, override_reason, dry_run }))? {
        Closing::Closed { statement, preview, .. } => json(ClosedStatement { statement, preview }),
        Closing::Already(statement) => json(statement),
        Closing::Refused { objections, gaps, preview, .. } => {
            let error = format!("it was not closed: {}", objections.join("; "));
            let answer =
                serde_json::json!({"error": error, "objections": objections, "gaps": gaps, "preview": preview});
            Ok((StatusCode::CONFLICT, Json(answer)).into_response())
        }
    }
}

pub(super) fn credit(call: &Call) -> Reply {
    let own: CreditOrder = body(call)?;
    relay(call, Request::Credit(CreditOrder { reason: reason(&own.reason)?, ..own }))
}

pub(super) fn reassign(call: &Call) -> Reply {
    let own: ReassignOrder = body(call)?;
    relay(call, Request::Reassign(ReassignOrder { reason: reason(&own.reason)?, ..own }))
}

pub(super) fn undo_amendment(call: &Call) -> Reply {
    order::<()>(call, Request::WithdrawAmendment(id(call)?))?;
    json(Changed { changed: true })
}

pub(super) fn accept(call: &Call) -> Reply {
    let own: Acceptance = body(call)?;
    let accepted = Accepted { reason: reason(&own.reason)?, until: instant(call, "until", &own.until)? };
    if accepted.until <= call.now {
        return Err(Refusal::bad("`until` has passed"));
    }
    relay(call, Request::Accept(id(call)?, Some(accepted)))
}

pub(super) fn unaccept(call: &Call) -> Reply {
    relay(call, Request::Accept(id(call)?, None))
}

pub(super) fn pause(call: &Call) -> Reply {
    json(Changed { changed: order(call, Request::SetPause(Some(reason(&body::<Reason>(call)?.reason)?)))? })
}

pub(super) fn resume(call: &Call) -> Reply {
    json(Changed { changed: order(call, Request::SetPause(None))? })
}

pub(super) fn retire(call: &Call) -> Reply {
    let Retire { node, cluster, gpu_uuid, from, reason: why, undo } = body(call)?;
    let from = from.map(|own| instant(call, "from", &own)).transpose()?;
    let reason = why.as_deref().map(reason).transpose()?;
    relay(call, Request::Retire(Retirement { node, cluster, gpu_uuid, from, reason, undo }))
}

pub(super) fn create_token(call: &Call) -> Reply {
    let NewToken { role, tenant, node, cluster, name, expires } = body(call)?;
    let expires = expires.map(|own| instant(call, "expires", &own)).transpose()?;
    let (grant, secret) = (Grant { role, tenant, node, cluster, name }, Secret::random().map_err(failure)?);
    let request = Request::IssueToken(TokenOrder { grant, sha256: secret.sha256(), expires, replace: false });
    json(MadeToken { token: order::<Issued>(call, request)?.token, secret: secret.reveal() })
}

pub(super) fn revoke_token(call: &Call) -> Reply {
    relay(call, Request::RevokeToken(id(call)?))
}
